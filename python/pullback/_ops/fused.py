"""An addition or a product, fused with an activation."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pullback import _core
from pullback._autodiff.framework import Framework
from pullback._autodiff.op import Op
from pullback._autodiff.registration import differentiable
from pullback._autodiff.shapes import is_known_as, shapes_of
from pullback._autodiff.terms import product, sum_to, total
from pullback._core import run
from pullback._ops.activations import activate, second_derivative
from pullback._types import (
    Accumulate,
    Array,
    Arrays,
    Extents,
    Flags,
    Functors,
    Needs,
    Outputs,
    Varies,
)


def fused_elemwise_activation(
    x: Array,
    y: Array,
    functors: Functors,
    *,
    axis: int | None = None,
    scale: float | None = None,
    save_intermediate: bool = False,
    out: Any = None,
) -> Any:
    """U(x op y) or x op U(y), in one pass.

    Args:
        functors: A formula such as "relu(x + y)" or "x * sigmoid(y)", or two names, the outer
            function first. op is + or *. U is scale, relu, tanh, sigmoid, silu, gelu_tanh or
            gelu_erf.
        axis: None broadcasts as NumPy does. Otherwise the smaller operand drops its trailing 1s
            and starts at this axis of the other.
        scale: The factor of the activation "scale", which requires it.
        save_intermediate: Return (result, intermediate), where the second is U(y) or x op y.
    """
    return run(
        "fused_elemwise_activation",
        x,
        y,
        functors=functors,
        axis=axis,
        scale=scale,
        save_intermediate=save_intermediate,
        out=out,
    )


def fused_elemwise_activation_grad(
    x: Array,
    y: Array,
    grad: Array,
    functors: Functors,
    *,
    axis: int | None = None,
    scale: float | None = None,
    result: Array | None = None,
    intermediate: Array | None = None,
    needs: Needs = (True, True),
    accumulate: Accumulate = False,
    out: Outputs = None,
) -> tuple[Array, ...]:
    """The gradients (dx, dy) of `fused_elemwise_activation`.

    A `Shape` may stand in for x or y where its values are not needed, or where the forward's
    `result` or `intermediate` is enough. A third flag in `needs` asks for the gradient at the
    intermediate too.
    """
    inputs = x, y, grad, result, intermediate
    options = {"functors": functors, "axis": axis, "scale": scale}
    return tuple(
        run(
            "fused_elemwise_activation_grad",
            *inputs,
            **options,
            needs=needs,
            accumulate=accumulate,
            out=out,
        )
    )


class Form(NamedTuple):
    activation: str
    is_outer: bool
    multiplies: bool


def _parsed(functors: str) -> tuple[str, bool, bool]:
    parsed = _core.Functors(functors)
    return parsed.activation, parsed.activation_is_outer, parsed.multiplies


@functools.lru_cache(256)
def _reads(functors: str) -> Flags:
    return Fused.grad_kernel.reads({"functors": functors})[:2]


def kernel_activation(
    fw: Framework, activation: str, t: Array, scale: float | None = None
) -> Array:
    """Unlike `activate`, it has derivatives that do not cancel."""
    return fw.forward(Fused(f"{activation}(x + y)", scale=scale), t, fw.xp.zeros_like(t))[0]


@differentiable("fused_elemwise_activation")
class Fused(Op):
    functors: str
    axis: int | None = None
    scale: float | None = None
    x_summed: tuple[int, ...] = ()
    y_summed: tuple[int, ...] = ()

    def form(self, fw: Framework) -> Form:
        return Form(*fw.constant(_parsed, self.functors))

    def _placed_input(self, x: Extents, y: Extents) -> int | None:
        """Which input starts at `axis`. It restates the kernel's rule, for symbolic extents."""
        if self.axis is None or self.axis < 0 or (len(x) == len(y) and (self.axis == 0 or x == y)):
            return None
        if len(x) != len(y):
            return int(len(x) > len(y))
        # Paddle gives -1 for an extent that it does not know.
        sizes = [math.prod([1 << 20 if is_known_as(n, -1) else n for n in s]) for s in (x, y)]
        return 0 if sizes[0] < sizes[1] else 1

    def composed(self, fw: Framework, *inputs: Any) -> Arrays:
        operands = list(inputs)
        if (i := self._placed_input(*shapes_of(inputs))) is not None:
            missing = inputs[1 - i].ndim - self.axis - inputs[i].ndim
            operands[i] = inputs[i][(..., *(None,) * missing, *(0,) * -missing)]
        x, y = operands
        activation, is_outer, multiplies = self.form(fw)

        def unary(t: Array) -> Array:
            if activation == "scale":
                return t * fw.number(self.scale, t)
            return activate(fw, activation, t)

        y = y if is_outer else unary(y)
        joined = x * y if multiplies else x + y
        return (unary(joined) if is_outer else joined,)

    def reads(self) -> Flags:
        return _reads(self.functors)

    def keeps_output(self) -> bool:
        return False

    def canonical(self, shapes: Sequence[Extents]) -> tuple[Op, Sequence[Extents]]:
        shapes = list(shapes)
        if (i := self._placed_input(*shapes)) is not None:
            rank = len(shapes[1 - i])
            shapes[i] = ((1,) * (self.axis or 0) + shapes[i] + (1,) * rank)[:rank]
        return Op.canonical(replace(self, axis=None), shapes)

    def is_linear(self, varies: Varies) -> bool:
        activation, is_outer, multiplies = _parsed(self.functors)
        if multiplies and all(varies):
            return False
        return activation == "scale" or not (is_outer or varies[1])

    def _argument(self, form: Form, saved: Arrays, directions: Arrays) -> Arrays:
        """The activation's argument, unless it was not saved, and that argument's derivative."""
        (x, y, _), (u, v) = saved, directions
        if not form.is_outer:
            return y, v
        if form.multiplies:
            return x * y, total(product(u, y), product(x, v))
        return total(x, y), total(u, v)

    def _times_slope(self, fw: Framework, activation: str, t: Array, factor: Array) -> Array:
        if activation == "scale" or factor is None:
            return product(factor, self.scale)
        op, ones = Fused(f"x + {activation}(y)"), fw.xp.ones_like(t)
        return factor * fw.backward(op, (None, t, None), (ones,), (False, True))[1]

    def tangent(self, fw: Framework, saved: Arrays, directions: Arrays) -> Arrays:
        (x, y, _), u = saved, directions[0]
        activation, is_outer, multiplies = form = self.form(fw)
        change = self._times_slope(fw, activation, *self._argument(form, saved, directions))
        if is_outer:
            return (change,)
        if not multiplies:
            return (total(u, change),)
        direct = None if u is None else u * kernel_activation(fw, activation, y, self.scale)
        return (total(direct, product(x, change)),)

    def hvp(self, fw: Framework, saved: Arrays, grads: Arrays, directions: Arrays) -> Arrays:
        (x, y, _), (grad,), (u, v) = saved, grads, directions
        activation, is_outer, multiplies = form = self.form(fw)
        t, dt = self._argument(form, saved, directions)
        sigmoid = functools.partial(kernel_activation, fw, "sigmoid")
        bent = product(grad, dt, second_derivative(fw, activation, t, sigmoid))
        if multiplies:
            sloped = self._times_slope(fw, activation, t, grad)
            hx = total(product(sloped, v), product(bent, y) if is_outer else None)
            hy = total(product(sloped, u), product(bent, x))
        else:
            hx, hy = bent if is_outer else None, bent
        return list(map(sum_to, (hx, hy), shapes_of((x, y))))
