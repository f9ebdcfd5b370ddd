"""The PyLayers, each of which serves every op."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import paddle
from paddle import Tensor
from paddle.autograd import PyLayer

from pullback._autodiff import terms
from pullback._autodiff.op import (
    Flags,
    Framework,
    Op,
    Pair,
    as_sequence,
    input_shapes,
    run_backward,
    run_forward,
    saved_values,
    with_stand_ins,
)


@dataclass
class _Call:
    """Hides a call's tensors from PyLayer, which gets those that need a gradient as one list.

    Given two arguments, `paddle.grad` with respect to one demands None for the other, and a PyLayer
    cannot tell when that is.
    """

    op: Op
    values: Sequence[Any]
    needs: Flags = ()  # For a backward: the gradients that it computes.

    def apply(self, layer: type[PyLayer]) -> Sequence[Tensor]:
        self.tracked = [value is not None and not value.stop_gradient for value in self.values]
        tensors = list(itertools.compress(self.values, self.tracked))
        return as_sequence(layer.apply(self, tensors) if tensors else layer.run(self))

    def save(self, ctx: Any, values: Sequence[Any]) -> None:
        """From here on, only the context holds tensors, and only these."""
        self.values = [value is not None for value in values]
        ctx.call = self
        ctx.save_for_backward(*itertools.compress(values, self.values))

    def saved(self, ctx: Any) -> list[Any]:
        tensors = iter(ctx.saved_tensor() if any(self.values) else ())
        return [next(tensors) if is_present else None for is_present in self.values]


class Forward(PyLayer):
    """A canonical op."""

    @staticmethod
    def run(call: _Call) -> Any:
        return run_forward(call.op, *call.values)

    @staticmethod
    def forward(ctx: Any, call: _Call, _: list[Tensor]) -> Any:
        outputs = Forward.run(call)
        x, y = call.values
        call.save(ctx, saved_values(call.op, x, y, as_sequence(outputs)))
        ctx.mark_non_differentiable(*as_sequence(outputs)[1:])
        return outputs

    @staticmethod
    def backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[list[Tensor]]:
        call = ctx.call
        x, y, kept = call.saved(ctx)
        gradients = _backward(call.op, x, y, kept, grad, call.tracked)
        return (list(itertools.compress(gradients, call.tracked)),)


class Backward(PyLayer):
    """The backward kernel as an op of its own. It returns only the gradients that are needed."""

    @staticmethod
    def run(call: _Call) -> Any:
        x, y, kept, grad = call.values
        inputs = with_stand_ins(x, y, input_shapes(call.op, x, y, grad))
        gradients = run_backward(call.op, *inputs, kept, grad, call.needs)
        return tuple(itertools.compress(gradients, call.needs))

    @staticmethod
    def forward(ctx: Any, call: _Call, _: list[Tensor]) -> Any:
        gradients = Backward.run(call)
        call.save(ctx, call.values)
        return gradients

    @staticmethod
    def backward(ctx: Any, *given: Tensor) -> tuple[list[Tensor]]:
        call = ctx.call
        values = call.saved(ctx)
        found = terms.second_gradients(
            PADDLE, call.op, values, _spread(given, call.needs), call.tracked
        )
        pairs = itertools.compress(zip(values, found, strict=True), call.tracked)
        return ([paddle.zeros_like(value) if term is None else term for value, term in pairs],)


def _spread(arrays: Sequence[Tensor], needs: Flags) -> Pair:
    return arrays[0] if needs[0] else None, arrays[-1] if needs[1] else None


def _backward(op: Op, x: Any, y: Any, kept: Any, grad: Tensor, needs: Flags) -> Pair:
    kept = None if kept is None else kept.detach()
    return _spread(_Call(op, (x, y, kept, grad), needs).apply(Backward), needs)


PADDLE = Framework(
    xp=paddle,
    forward=lambda op, x, y: _Call(op, (x, y)).apply(Forward),
    backward=_backward,
    cast=lambda array, dtype: array if array.dtype == dtype else array.astype(dtype),
    broadcast_to=paddle.broadcast_to,
    concat=paddle.concat,
    take_rows=lambda array, rows: paddle.take_along_axis(array, rows, -2, broadcast=False),
    add_rows=lambda term, rows, shape: paddle.put_along_axis(
        term.new_zeros(shape), rows, term, -2, reduce="add", broadcast=False
    ),
)
