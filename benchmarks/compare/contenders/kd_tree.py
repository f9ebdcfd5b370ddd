"""SciPy's KDTree, built and then searched."""

from functools import partial

import scipy
from scipy.spatial import KDTree

from ..cases import Case
from ..clouds import clouds
from ..inputs import Array
from ..machine import THREADS
from . import Rival

VERSION = scipy.__version__


def rivals(case: Case) -> dict[str, Rival]:
    if case.op != "tree search":
        return {}
    a, b = clouds(case)

    def search(leaf: int, workers: int) -> tuple[Array]:
        tree = KDTree(b, leafsize=leaf, balanced_tree=False)
        return (tree.query(a, k=range(1, case.attrs["k"] + 1), workers=workers)[0],)

    # Starting its threads can cost it more than a small search does.
    counts = {THREADS} if len(a) > 10_000 else {THREADS, 1}
    return {
        f"KDTree, leafsize {leaf}, workers {count}": Rival(partial(search, leaf, count))
        for leaf in (32, 64)
        for count in counts
    }
