"""What the contenders that work on PyTorch's tensors share."""

from collections.abc import Callable, Sequence

import ml_dtypes
import torch
from torch import Tensor

from .. import inputs
from ..cases import Case
from ..inputs import Array
from . import Rival

Forward = Callable[..., Tensor]


def _to_tensor(array: Array, dtype: torch.dtype | None) -> Tensor:
    bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
    values = bits.view(getattr(torch, array.dtype.name))
    return values.to(dtype or values.dtype, copy=True)  # In PyTorch's own, aligned memory.


def to_arrays(tensors: Sequence[Tensor]) -> list[Array]:
    return [
        t.detach().view(torch.int16).numpy().view(ml_dtypes.bfloat16)
        if t.dtype is torch.bfloat16
        else t.detach().numpy()
        for t in tensors
    ]


def with_backward(forward: Forward, leaves: Sequence[Tensor], grad: Tensor | None = None) -> Rival:
    def step() -> Sequence[Tensor]:
        result = forward(*leaves)
        return result, *torch.autograd.grad(result, leaves, grad)

    return Rival(step, to_arrays)


def torch_rivals(
    case: Case, spellings: dict[str, Forward], dtype: torch.dtype | None = None
) -> dict[str, Rival]:
    leaves = [
        _to_tensor(a, dtype).requires_grad_(case.uses_autograd) for a in inputs.operands(case)
    ]
    if not case.uses_autograd:

        def alone(forward: Forward) -> Rival:
            return Rival(lambda: (forward(*leaves),), to_arrays)

        return {name: alone(forward) for name, forward in spellings.items()}
    grad = _to_tensor(inputs.result_gradient(case), dtype)
    return {name: with_backward(forward, leaves, grad) for name, forward in spellings.items()}
