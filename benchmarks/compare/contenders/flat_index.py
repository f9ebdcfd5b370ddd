"""The exact search of faiss, on an index that is already built."""

from functools import partial

import faiss
import numpy as np

from ..cases import Case
from ..clouds import clouds
from ..inputs import Array
from . import Rival

VERSION = faiss.__version__
_USUAL_THRESHOLD = faiss.cvar.distance_compute_blas_threshold


def rivals(case: Case) -> dict[str, Rival]:
    if case.op != "wide search":
        return {}
    a, b = clouds(case)
    index = faiss.IndexFlatL2(b.shape[1])
    index.add(b)

    def search(threshold: int) -> tuple[Array]:
        faiss.cvar.distance_compute_blas_threshold = threshold
        return (np.sqrt(index.search(a, case.attrs["k"])[0]),)

    return {
        "faiss": Rival(partial(search, _USUAL_THRESHOLD)),
        "faiss, always by BLAS": Rival(partial(search, 0)),
    }
