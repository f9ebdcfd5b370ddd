"""The autograd Functions for any transform or tracer. Each serves every op."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function, forward_ad

from pullback._autodiff import OPS, terms
from pullback._autodiff.batching import batch
from pullback._autodiff.op import Flags, Framework, Op, Pair, as_sequence, saved_values
from pullback.torch._custom_ops import CUSTOM_OPS, call_backward, call_forward


@contextmanager
def _forward_mode(ctx: Any) -> Iterator[tuple[Any, ...]]:
    """Gives the saved values. Inside `jvp`, PyTorch would drop the tangents of outer levels."""
    with forward_ad._set_fwd_grad_enabled(True):
        yield tuple(t if t is None else forward_ad.unpack_dual(t).primal for t in ctx.saved_tensors)


class Forward(Function):
    """A canonical op, under any transform."""

    @staticmethod
    def forward(op: Op, x: Tensor, y: Tensor | None) -> Any:
        return call_forward(op, x, y)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.op, x, y = inputs
        outputs = as_sequence(output)
        ctx.result = outputs[0].shape, outputs[0].dtype
        saved = saved_values(ctx.op, x, y, outputs)
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*saved)
        ctx.mark_non_differentiable(*outputs[1:])
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Any, ...]:
        return None, *_gradients(ctx, grad, ctx.needs_input_grad[1:])

    @staticmethod
    def jvp(ctx: Any, _: None, u: Tensor | None, v: Tensor | None) -> Any:
        with _forward_mode(ctx) as saved:
            tangent = terms.tangent(TORCH, ctx.op, saved, (u, v), *ctx.result).clone()
        return tangent if ctx.op.output_count == 1 else (tangent, None)

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], op: Op, x: Tensor, y: Tensor | None) -> Any:
        op, inputs = batch(torch, op, info.batch_size, (x, y), axes[1:], (False, False))
        return Forward.apply(op, *inputs), 0


def _backward(op: Op, x: Any, y: Any, kept: Any, grad: Tensor, needs: Flags) -> Any:
    # Under the vmap of `is_grads_batched`, a Function would drop out of the graph.
    run = call_backward if torch._C._functorch.is_legacy_batchedtensor(grad) else Backward.apply
    return run(op, x, y, kept, grad, needs)


def _gradients(ctx: Any, grad: Tensor | None, needs: Flags) -> Any:
    x, y, kept = ctx.saved_tensors
    return (None, None) if grad is None else _backward(ctx.op, x, y, kept, grad, needs)


def _second_gradients(ctx: Any, u: Any, v: Any, wanted: Flags) -> tuple[Any, ...]:
    direction = u if ctx.needs[0] else None, v if ctx.needs[1] else None
    return terms.second_gradients(TORCH, ctx.op, ctx.saved_tensors, direction, wanted)


class Backward(Function):
    """The backward kernel as an op of its own, so that it can be differentiated in turn."""

    @staticmethod
    def forward(op: Op, x: Any, y: Any, kept: Any, grad: Tensor, needs: Flags) -> Any:
        return call_backward(op, x, y, kept, grad, needs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Pair) -> None:
        ctx.op, *values, ctx.needs = inputs
        ctx.gradients = [g if g is None else (g.shape, g.dtype) for g in output]
        ctx.save_for_backward(*values)
        ctx.save_for_forward(*values)
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, u: Tensor | None, v: Tensor | None) -> tuple[Any, ...]:
        return None, *_second_gradients(ctx, u, v, ctx.needs_input_grad[1:5]), None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> tuple[Any, ...]:
        _, u, v, _, dgrad, _ = tangents
        with _forward_mode(ctx) as (x, y, kept, grad):
            bent = terms.curvature(TORCH, ctx.op, (x, y, kept), grad, (u, v), ctx.needs)
            moved = (
                (None, None) if dgrad is None else _backward(ctx.op, x, y, kept, dgrad, ctx.needs)
            )
            sums = map(terms.total, bent, moved)
            return tuple(
                grad.new_zeros(like[0], dtype=like[1]) if term is None and like else term
                for term, like in zip(sums, ctx.gradients, strict=True)
            )

    @staticmethod
    def vmap(info: Any, axes: Sequence[Any], op: Op, *arguments: Any) -> Any:
        *values, needs = arguments
        op, values = batch(torch, op, info.batch_size, values, axes[1:5], needs)
        return Backward.apply(op, *values, needs), tuple(0 if needed else None for needed in needs)


TORCH = Framework(
    xp=torch,
    forward=lambda op, x, y: as_sequence(Forward.apply(op, x, y)),
    backward=_backward,
    cast=lambda array, dtype: array.to(dtype),
    broadcast_to=lambda array, shape: array.expand(shape),
    concat=torch.cat,
    take_rows=lambda array, rows: array.gather(-2, rows),
    add_rows=lambda term, rows, shape: term.new_zeros(shape).scatter_add(-2, rows, term),
)


def _register_autograd(name: str) -> None:
    """For a custom op without the Function round it, as in an exported graph."""

    def save_forward(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        x, y, *attributes = inputs
        ctx.op = OPS[name](*attributes)
        ctx.save_for_backward(*saved_values(ctx.op, x, y, as_sequence(output)))

    def save_backward(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.op, ctx.needs = OPS[name](*inputs[5:]), inputs[4]
        ctx.save_for_backward(*inputs[:4])

    def first(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Any, ...]:
        wanted = ctx.needs_input_grad
        return *_gradients(ctx, grad, wanted[:2]), *(None for _ in wanted[2:])

    def second(ctx: Any, u: Tensor, v: Tensor) -> tuple[Any, ...]:
        wanted = ctx.needs_input_grad
        return *_second_gradients(ctx, u, v, wanted[:4]), *(None for _ in wanted[4:])

    forward_op, backward_op = CUSTOM_OPS[name]
    forward_op.register_autograd(first, setup_context=save_forward)
    backward_op.register_autograd(second, setup_context=save_backward)


for _name in CUSTOM_OPS:
    _register_autograd(_name)
