"""The jobs with pairs of points, beside the libraries that are made for them. pullback is first."""

from functools import partial

import scipy
import torch
from scipy.spatial import KDTree
from torch import Tensor

import pullback
import pullback.torch

from .. import inputs
from ..cases import Case
from ..machine import THREADS
from . import Rival, ours
from .tensors import Forward, torch_rivals, with_backward

VERSION = f"pullback {ours.VERSION}; PyTorch {torch.__version__}; SciPy {scipy.__version__}"


def _chamfer_by_nearest(a: Tensor, b: Tensor) -> Tensor:
    return pullback.torch.nearest(a, b)[0].mean() + pullback.torch.nearest(b, a)[0].mean()


def _chamfer_by_cdist(a: Tensor, b: Tensor) -> Tensor:
    distances = torch.cdist(a, b)
    return distances.min(-1).values.mean() + distances.min(-2).values.mean()


def _chamfer_by_keops(a: Tensor, b: Tensor) -> Tensor:
    """KeOps has no gradient for min, so it finds the neighbours and PyTorch measures them."""
    from pykeops.torch import LazyTensor  # Importing it compiles code, so only when it is needed.

    squares = LazyTensor(a.detach()[:, :, None]).sqdist(LazyTensor(b.detach()[:, None]))
    to_b = a - b.gather(1, squares.argmin(2).expand(-1, -1, 3))
    to_a = b - a.gather(1, squares.argmin(1).expand(-1, -1, 3))
    return to_b.norm(dim=-1).mean() + to_a.norm(dim=-1).mean()


def _chamfer_rivals(case: Case) -> dict[str, Rival]:
    clouds = [torch.tensor(cloud, requires_grad=True) for cloud in inputs.operands(case)]
    losses: dict[str, Forward] = {
        "pullback": _chamfer_by_nearest,
        "torch.cdist and min": _chamfer_by_cdist,
        "KeOps": _chamfer_by_keops,
    }
    return {name: with_backward(loss, clouds) for name, loss in losses.items()}


def _search_rivals(case: Case) -> dict[str, Rival]:
    a, b = inputs.operands(case)

    def by_tree(workers: int) -> tuple[inputs.Array]:
        tree = KDTree(b, balanced_tree=False, compact_nodes=False)  # Its fastest build.
        return (tree.query(a, k=[1], workers=workers)[0],)

    return {
        "pullback": Rival(lambda: pullback.nearest(a, b)[:1]),
        "KDTree, one thread": Rival(partial(by_tree, 1)),
        "KDTree, all threads": Rival(partial(by_tree, THREADS)),
    }


def rivals(case: Case) -> dict[str, Rival]:
    if case.op == "chamfer":
        return _chamfer_rivals(case)
    if case.op == "search":
        return _search_rivals(case)
    theirs = partial(torch.cdist, p=case.p)
    return torch_rivals(case, {"pullback": ours.forward_of(case), "torch.cdist": theirs})
