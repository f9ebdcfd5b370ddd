"""The PyLayers, each of which serves every op."""

import itertools
import weakref
from typing import Any

import paddle
from paddle import Tensor
from paddle.autograd import PyLayer

from pullback._autodiff import derivatives, dtypes
from pullback._autodiff.op import Op
from pullback._types import Arrays, Flags
from pullback.paddle._framework import PaddleArrays


class _Call:
    """Hides a call's tensors from PyLayer, which gets those that need a gradient as one list.

    Given two arguments, `paddle.grad` with respect to one demands None for the other, and a PyLayer
    cannot tell when that is.
    """

    def __init__(self, op: Op, values: Arrays, needs: Flags = (), outputs: Arrays = ()) -> None:
        self.op = op
        self.values = values
        self.needs = needs  # For a backward: the gradients that it computes.
        self.outputs = outputs  # For a forward, if they are computed already.
        self.untracked_outputs: Arrays = ()
        self.tracked = [value is not None and not value.stop_gradient for value in values]

    def apply(self, layer: Any) -> Arrays:
        tensors = list(itertools.compress(self.values, self.tracked))
        if not tensors or not paddle.is_grad_enabled():
            return layer.run(self)  # type: ignore[no-any-return]
        outputs: Arrays = layer.apply(self, tensors)
        guard = _refusing_a_second_backward(self)
        for output in outputs:
            output.register_hook(guard)
        outputs, self.untracked_outputs = (*outputs, *self.untracked_outputs), ()
        return outputs

    def save(self, ctx: Any, values: Arrays) -> None:
        """From here on, only the context holds tensors, and only these."""
        self.values = [v if v is None else (weakref.ref(v), v.inplace_version) for v in values]
        self.outputs = ()
        ctx.call = self
        ctx.save_for_backward(*(value for value in values if value is not None))
        ctx.set_materialize_grads(False)  # In a copy of the node, that crashes Paddle 3.3.

    def saved(self, ctx: Any) -> Arrays:
        """Paddle checks the saved values of its own ops for changes, but not a PyLayer's."""
        tensors = iter(ctx.saved_tensor() if any(self.values) else ())
        values = [record and next(tensors) for record in self.values]
        for original, version in filter(None, self.values):
            if (tensor := original()) is not None and tensor.inplace_version != version:
                raise RuntimeError(
                    f"{self.op.name}: an input or a result that the backward needs was modified by "
                    "an inplace operation"
                )
        return values


def _refusing_a_second_backward(call: _Call) -> Any:
    """Paddle 3.3 frees a PyLayer's context in its first `backward`, and would crash in the next."""
    name, alive = call.op.name, weakref.ref(call)

    def hook(_: Tensor) -> None:
        if alive() is None:
            raise RuntimeError(
                f"{name}: Paddle cannot run a second backward through a PyLayer, even with "
                "retain_graph; add the losses up, or use paddle.grad for all but the last"
            )

    return hook


def _or_zeros(terms: Arrays, models: Arrays) -> list[Tensor]:
    return [paddle.zeros(*m) if t is None else t for t, m in zip(terms, models, strict=False)]


def _apart_from(given: Arrays, gradient: Tensor | None) -> Tensor | None:
    """Paddle adds into a gradient in place, so each needs memory of its own."""
    if gradient is not None and any(gradient is other for other in given):
        return gradient.clone()
    return gradient


class Forward(PyLayer):
    """A canonical op."""

    @staticmethod
    def run(call: _Call) -> Arrays:
        attributes = call.op.forward_attributes(PADDLE.is_16_bit(call.values[0]))
        return call.outputs or call.op.kernel.run(tuple(call.values), attributes, None, None)

    @staticmethod
    def forward(ctx: Any, call: _Call, _: list[Tensor]) -> Arrays:
        outputs, count = Forward.run(call), call.op.differentiable_outputs
        ctx.input_types = derivatives.types_of(list(itertools.compress(call.values, call.tracked)))
        # An output holds its node, so the node may hold only an alias of it.
        last = call.values[0] if call.op.adds_residual else outputs[-1].detach()
        call.save(ctx, call.op.saved(call.values, [last], call.tracked))
        call.untracked_outputs = outputs[count:]  # `mark_non_differentiable` would make a cycle.
        return outputs[:count]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[list[Tensor]]:
        call, found = ctx.call, [None] * len(ctx.input_types)
        if any(grad is not None for grad in grads):
            every = call.op.gradients(PADDLE, call.saved(ctx), grads, call.tracked)
            found = [_apart_from(grads, term) for term in itertools.compress(every, call.tracked)]
        rounded = dtypes.cast(PADDLE, found, [dtype for _, dtype in ctx.input_types])
        return (_or_zeros(rounded, ctx.input_types),)


class Sum(PyLayer):
    """Gives x + residual a history of its own, so that the op's node can save it as an input."""

    @staticmethod
    def run(call: _Call) -> Arrays:
        return call.outputs

    @staticmethod
    def forward(ctx: Any, call: _Call, _: list[Tensor]) -> Arrays:
        outputs = call.outputs
        call.save(ctx, ())
        return outputs

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[list[Tensor]]:
        return ([grad, grad.clone()] if all(ctx.call.tracked) else [grad],)


class Backward(PyLayer):
    """The backward kernel as an op of its own. It returns only the gradients that are needed."""

    @staticmethod
    def run(call: _Call) -> Arrays:
        op, (saved, grads) = call.op, call.op.split(call.values)
        out: list[Tensor | None] = [None] * len(call.needs)
        for i in op.unsaved_weights(call.needs):
            dtype = dtypes.of_gradients(PADDLE, op, saved, grads)[i]
            out[i] = grads[0].detach().new_empty(op.input_shapes(saved, grads)[i], dtype=dtype)
        gradients = op.run_backward(saved, grads, call.needs, out)
        return tuple(itertools.compress(gradients, call.needs))

    @staticmethod
    def forward(ctx: Any, call: _Call, _: list[Tensor]) -> Arrays:
        gradients = Backward.run(call)
        call.save(ctx, call.values)
        return gradients

    @staticmethod
    def backward(ctx: Any, *given: Tensor) -> tuple[list[Tensor]]:
        call = ctx.call
        values, directions = call.saved(ctx), _spread(given, call.needs)
        saved, grads = call.op.split(values)
        found = derivatives.second_gradients(
            PADDLE, call.op, saved, grads, directions, call.tracked
        )
        types = derivatives.types_of(list(itertools.compress(values, call.tracked)))
        return (_or_zeros(list(itertools.compress(found, call.tracked)), types),)


def _spread(arrays: Arrays, needs: Flags) -> Arrays:
    rest = iter(arrays)
    return [next(rest) if needed else None for needed in needs]


class Paddle(PaddleArrays):
    def forward(self, op: Op, *inputs: Tensor) -> Arrays:
        if not op.adds_residual:
            return _Call(op, inputs).apply(Forward)
        *results, total = Forward.run(_Call(op, inputs))
        # PyLayer would take `detach`, or a reshape that changes nothing, for a write in place.
        outputs = *results, total.transpose(list(range(total.ndim)))
        (total,) = _Call(op, inputs[:2], outputs=(total,)).apply(Sum)
        return _Call(op, (total, None, *inputs[2:]), outputs=outputs).apply(Forward)

    def backward(self, op: Op, saved: Arrays, grads: Arrays, needs: Flags) -> Arrays:
        return _spread(_Call(op, [*saved, *grads], needs).apply(Backward), needs)


PADDLE = Paddle()
