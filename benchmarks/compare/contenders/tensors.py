"""What the contenders that work on PyTorch's tensors share."""

from collections.abc import Callable, Sequence

import ml_dtypes
import torch
from torch import Tensor

from .. import inputs
from ..cases import Case, TrainingCase
from ..inputs import Array
from . import Rival

Forward = Callable[..., Tensor]


def to_tensor(array: Array, dtype: torch.dtype | None = None) -> Tensor:
    """`dtype` is for floats: labels keep theirs."""
    bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
    values = bits.view(getattr(torch, array.dtype.name))
    dtype = dtype if dtype and values.is_floating_point() else values.dtype
    return values.to(dtype, copy=True)  # In PyTorch's own, aligned memory.


def to_arrays(tensors: Sequence[Tensor]) -> list[Array]:
    return [
        t.detach().view(torch.int16).numpy().view(ml_dtypes.bfloat16)
        if t.dtype is torch.bfloat16
        else t.detach().numpy()
        for t in tensors
    ]


def with_backward(forward: Forward, leaves: Sequence[Tensor], *grads: Tensor) -> Rival:
    def step() -> Sequence[Tensor]:
        result = forward(*leaves)
        results = result if isinstance(result, tuple) else (result,)
        return *results, *torch.autograd.grad(results, leaves, grads or None)

    return Rival(step, to_arrays)


def torch_rivals(
    case: Case, spellings: dict[str, Forward], dtype: torch.dtype | None = None
) -> dict[str, Rival]:
    leaves = [to_tensor(a, dtype).requires_grad_(case.uses_autograd) for a in inputs.operands(case)]
    if not case.uses_autograd:

        def alone(forward: Forward) -> Rival:
            return Rival(lambda: (forward(*leaves),), to_arrays)

        return {name: alone(forward) for name, forward in spellings.items()}
    grad = to_tensor(inputs.result_gradient(case), dtype)
    return {name: with_backward(forward, leaves, grad) for name, forward in spellings.items()}


def job_rivals(
    case: TrainingCase,
    spellings: Callable[..., dict[str, Forward]],
    dtype: torch.dtype | None = None,
) -> dict[str, Rival]:
    """`spellings` is given the job's constants."""
    trained, gradients = inputs.trained_and_gradients(case)
    leaves = [to_tensor(a, dtype).requires_grad_() for a in trained]
    grads = [to_tensor(a, dtype) for a in gradients]
    forwards = spellings(*(to_tensor(a, dtype) for a in case.job.constants()))
    return {name: with_backward(forward, leaves, *grads) for name, forward in forwards.items()}
