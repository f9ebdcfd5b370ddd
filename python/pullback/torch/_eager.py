"""The short way for plain tensors. Each Python call here adds to a small op's time."""

from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch._C import (
    _are_functorch_transforms_active,
    _has_storage,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import Function, forward_ad

from pullback._autodiff.op import (
    Kernel,
    Op,
    as_sequence,
    reshaped,
    run_backward,
    saved_values,
    shape_of,
)
from pullback._core import Shape, run_kernel
from pullback.torch._autograd import TORCH

PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def is_intercepted() -> bool:
    """Whether a transform or a tracer must see each op."""
    intercepted: bool = (
        _are_functorch_transforms_active()
        or _len_torch_dispatch_stack() > 0
        or forward_ad._current_level >= 0
        or _is_tracing()
    )
    return intercepted


class Eager(Function):
    """With `setup_context`, a Function would cost twice as much."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor | None, op: Op, kernel: Kernel) -> Any:
        outputs = run_kernel(kernel, None)
        saved = saved_values(op, x, y, as_sequence(outputs))
        ctx.save_for_backward(*saved)
        # A shape stands in for an input that is not saved.
        ctx.call = (
            op,
            None if saved[0] is x else Shape(x.shape),
            None if y is None or saved[1] is y else Shape(y.shape),
        )
        return outputs

    @staticmethod
    def backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Any, ...]:
        op, x_stand_in, y_stand_in = ctx.call
        x, y, kept = ctx.saved_tensors
        needs = ctx.needs_input_grad[:2]
        inputs = x_stand_in or x, y_stand_in or y
        is_plain = type(grad) in PLAIN_TYPES and _has_storage(grad)
        if is_plain and not is_grad_enabled() and not is_intercepted():
            dx, dy = run_backward(op, inputs[0], inputs[1], kept, grad, needs)
            return dx, dy, None, None
        shapes = [shape_of(value) for value in inputs]
        op, x_shape, y_shape = op.canonical(*shapes)
        gradients = TORCH.backward(
            op, reshaped(x, x_shape), reshaped(y, y_shape), kept, grad, needs
        )
        return *map(reshaped, gradients, shapes), None, None


class EagerRounded(Eager):
    """Keeps a 16-bit norm's float32 result, and rounds it without another node in the graph."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor | None, op: Op, kernel: Kernel) -> Any:
        return Eager.forward(ctx, x, y, op, kernel).to(dtype=x.dtype)


# Function.apply, without its checks for the transforms that the caller has ruled out.
apply_eager = super(Function, Eager).apply
apply_eager_rounded = super(Function, EagerRounded).apply
