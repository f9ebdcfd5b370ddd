"""PyTorch's own ops."""

import torch
from torch import Tensor
from torch.nn import functional

from ..cases import Case, TrainingCase
from . import Rival, formulas
from .tensors import Forward, job_rivals, torch_rivals

VERSION = torch.__version__

ACTIVATIONS: dict[str, Forward] = {
    "gelu_erf": functional.gelu,
    "gelu_tanh": lambda v: functional.gelu(v, approximate="tanh"),
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "silu": functional.silu,
    "tanh": torch.tanh,
}


def _swiglu(x: Tensor, y: Tensor | None = None) -> Tensor:
    gate, up = x.chunk(2, dim=-1) if y is None else (x, y)
    return functional.silu(gate) * up


def _selecting(case: Case, distances: Forward) -> Forward:
    k = case.attrs.get("k", 1)
    if case.op != "nearest":
        return distances
    if k == 1:
        return lambda x, y: distances(x, y).min(-1, keepdim=True).values
    return lambda x, y: distances(x, y).topk(k, largest=False).values


def composed(case: Case) -> Forward:
    """The plain spelling, which a compiler can see through."""
    if case.op == "swiglu":
        return _swiglu
    if case.op == "fused_elemwise_activation":
        return formulas.fused(case, ACTIVATIONS)
    if case.op in ("tril", "triu"):
        mask, diagonal = getattr(torch, case.op), case.attrs.get("diagonal", 0)
        return lambda x: mask(x, diagonal)
    if case.op == "expand_grad":
        return lambda x, grad: grad.sum_to_size(x.shape)
    p, axis = case.p, formulas.norm_axis(case)
    return _selecting(case, formulas.by_norm(case, lambda v: torch.linalg.vector_norm(v, p, axis)))


def spellings(case: Case) -> dict[str, Forward]:
    p = case.p

    def cdist(x: Tensor, y: Tensor) -> Tensor:
        """It has no 16-bit kernel, so this widens as autocast would."""
        wide = torch.promote_types(x.dtype, torch.float32)
        return torch.cdist(x.to(wide), y.to(wide), p).to(x.dtype)

    if case.op in ("cdist", "nearest"):
        return {"cdist": _selecting(case, cdist)}
    if case.op not in ("p_norm", "dist"):
        return {"composed": composed(case)}
    found = {
        "vector_norm": composed(case),
        "written out": formulas.by_norm(case, formulas.written_out_norm(torch, p, case.axis)),
    }
    x, y = case.shapes[0], case.shapes[-1]
    if case.op == "dist" and case.axis == -1 and len(x) == len(y) == 3 and x[1] == y[0] == 1:
        found["cdist"] = lambda x, y: cdist(x.squeeze(1), y.squeeze(0))
    return found


def rivals(case: Case) -> dict[str, Rival]:
    if isinstance(case, TrainingCase):
        return job_rivals(case, case.job.spellings)
    return torch_rivals(case, spellings(case))
