"""The autograd nodes. Each takes outputs that are already computed, and gives them their history.

The short path and the custom ops share them, so both save the same values.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch import Tensor, is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from pullback._autodiff import derivatives
from pullback._autodiff.op import OPS, Op
from pullback._autodiff.shapes import with_unit_axes
from pullback._autodiff.terms import total
from pullback._torch_private import (
    SingleLevelFunction,
    forward_mode_enabled,
    is_intercepted,
    with_direct_backward,
)
from pullback._types import Arrays, Extents, Flags
from pullback.torch._framework import TORCH
from pullback.torch._shapes import shapes_of
from pullback.torch._short_path import short_path


@contextmanager
def in_forward_mode(ctx: Any) -> Iterator[Arrays]:
    """Gives the saved values. Inside `jvp`, PyTorch would drop the tangents of outer levels."""
    with forward_mode_enabled(True):
        yield [t if t is None else forward_ad.unpack_dual(t, level=0)[0] for t in ctx.saved_tensors]


def _save_for_any_transform(ctx: Any, saved: Arrays, outputs: Arrays) -> None:
    ctx.types = derivatives.types_of(outputs)
    ctx.save_for_forward(*saved)
    ctx.set_materialize_grads(False)


def _reshaped(arrays: Arrays, shapes: Sequence[Extents]) -> list[Tensor]:
    """Any array past the shapes stays as it is."""
    return [*map(with_unit_axes, arrays, shapes), *arrays[len(shapes) :]]


def _input_shapes(saved: Arrays, known: dict[int, Extents]) -> list[Extents]:
    shapes = [known.get(i, x if x is None else x.shape) for i, x in enumerate(saved[:-1])]
    return [shape if shape is None else tuple(shape) for shape in shapes]


class Forward(SingleLevelFunction):
    """An op that need not be canonical.

    `ctx.call` is the op, the shapes of at least those inputs that are not saved, and whether the
    backward kernel alone gives the gradients.
    """

    @staticmethod
    def forward(ctx: Any, call: tuple[Op, Arrays, Tensor], *inputs: Tensor) -> Any:
        op, outputs, last = call
        needs = ctx.needs_input_grad[1:]
        is_direct = op.kernel_suffices is None or op.kernel_suffices(inputs, needs)
        ctx.call = op, dict(enumerate(shapes_of(inputs))), is_direct
        ctx.save_for_backward(*op.saved(inputs, [last], needs))
        saved = op.saved(inputs, [last], [True] * len(inputs))
        _save_for_any_transform(ctx, saved, outputs[: op.differentiable_outputs])
        return outputs if len(outputs) > 1 else outputs[0]

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        op, known, is_direct = ctx.call
        saved, needs = ctx.saved_tensors, ctx.needs_input_grad
        if is_direct and not (is_dynamo_compiling() or is_grad_enabled() or is_intercepted()):
            found = SHORT_PATHS[op.name].backward(saved, grads, known, vars(op), needs)
            if found is not None:
                return found

        saved, needs = saved or (None,) * len(needs), needs[1:]
        grads, shapes = grads[: op.differentiable_outputs], _input_shapes(saved, known)
        if all(grad is None for grad in grads):
            return (None,) * (1 + len(needs))
        op, padded = op.canonical(shapes)
        gradients = op.gradients(TORCH, _reshaped(saved, padded), grads, needs)
        return None, *_reshaped(gradients, shapes)  # Autograd rounds a wide one.

    @staticmethod
    def jvp(ctx: Any, _: None, *directions: Tensor | None) -> Any:
        op, known, _ = ctx.call
        op, shapes = op.canonical(list(known.values()))
        with in_forward_mode(ctx) as saved:
            found = derivatives.tangents(
                TORCH, op, _reshaped(saved, shapes), _reshaped(directions, shapes), ctx.types
            )
            # A tangent may be written in place, so it must not be a broadcast or another's.
            tangents = [tangent.clone() for tangent in found]
        return *tangents, *[None] * (op.public_outputs - len(tangents))


class PlainForward(Forward):
    """For the short path, which has worked it all out, and on which there is no forward mode."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Any, Arrays, Any], *inputs: Tensor) -> Any:
        ctx.call, saved, outputs = call
        if saved:
            ctx.save_for_backward(*saved)
        if type(outputs) is tuple:
            ctx.set_materialize_grads(False)
        return outputs


class Backward(SingleLevelFunction):
    """The backward kernel of a canonical op. Its inputs are the saved values, then the grads."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Op, Arrays, Flags], *values: Tensor) -> Any:
        ctx.op, gradients, ctx.needs = call
        ctx.save_for_backward(*values)
        _save_for_any_transform(ctx, values, gradients)
        pairs = zip(gradients, [*ctx.needs, False], strict=False)
        ctx.mark_non_differentiable(*(gradient for gradient, needed in pairs if not needed))
        return tuple(gradients)

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Any, ...]:
        saved, grads = ctx.op.split(ctx.saved_tensors)
        directions = [u if needed else None for u, needed in zip(given, ctx.needs, strict=False)]
        needs = ctx.needs_input_grad[1:]
        return None, *derivatives.second_gradients(TORCH, ctx.op, saved, grads, directions, needs)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> Any:
        op, needs = ctx.op, ctx.needs
        (*directions, _), of_grads = op.split(tangents)
        with in_forward_mode(ctx) as values:
            saved, grads = op.split(values)
            terms = derivatives.hvp(TORCH, op, saved, grads, directions, needs)
            if any(tangent is not None for tangent in of_grads):
                first, *later = of_grads
                along = [grads[0].new_zeros(grads[0].shape) if first is None else first, *later]
                terms = list(map(total, terms, TORCH.backward(op, saved, along, needs)))
            terms = [
                grads[0].new_zeros(shape, dtype=dtype) if needed and term is None else term
                for term, needed, (shape, dtype) in zip(terms, needs, ctx.types, strict=False)
            ]
        return *terms, *[None] * (len(ctx.types) - len(terms))


def _named(base: type, suffix: str) -> dict[str, Any]:
    """A subclass for each op, so that a graph or a profile says which it is."""
    named: dict[str, Any] = {
        name: type(f"Pullback{kind.__name__}{suffix}", (base,), {}) for name, kind in OPS.items()
    }
    return {name: with_direct_backward(function).apply for name, function in named.items()}


attach_forward = _named(Forward, "")
attach_backward = _named(Backward, "Backward")
SHORT_PATHS = {
    name: short_path(OPS[name], attach) for name, attach in _named(PlainForward, "").items()
}
