"""The jobs with pairs of points, beside the libraries that are made for them. pullback is first."""

from functools import partial

import torch
from torch import Tensor

import pullback.torch

from .. import inputs
from ..cases import Case
from . import Rival, ours
from .tensors import Forward, torch_rivals, with_backward

VERSION = f"pullback {ours.VERSION}; PyTorch {torch.__version__}"


def _chamfer_by_pullback(a: Tensor, b: Tensor) -> Tensor:
    return pullback.torch.chamfer(a, b, squared=False).mean()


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
        "pullback": _chamfer_by_pullback,
        "torch.cdist and min": _chamfer_by_cdist,
        "KeOps": _chamfer_by_keops,
    }
    return {name: with_backward(loss, clouds) for name, loss in losses.items()}


def rivals(case: Case) -> dict[str, Rival]:
    if case.op == "chamfer":
        return _chamfer_rivals(case)
    theirs = partial(torch.cdist, p=case.p)
    return torch_rivals(case, {"pullback": ours.forward_of(case), "torch.cdist": theirs})
