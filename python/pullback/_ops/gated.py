"""Gated units with any activation."""

import functools
import math
from dataclasses import replace
from typing import Any

from pullback._autodiff.framework import Framework
from pullback._autodiff.registration import differentiable
from pullback._autodiff.terms import product, total
from pullback._core import run
from pullback._ops.activations import activate, second_derivative
from pullback._ops.fused import kernel_activation
from pullback._ops.swiglu import Swiglu
from pullback._types import Accumulate, Array, Arrays, Flags, Needs, Outputs, Varies


def gated(
    x: Array,
    y: Array | None = None,
    activation: str = "silu",
    *,
    interleaved: bool = False,
    limit: float | None = None,
    alpha: float = 1.0,
    offset: float = 0.0,
    out: Array | None = None,
) -> Array:
    """U(alpha a) / alpha * (b + offset), with a = min(x, limit) and b = clamp(y, -limit, limit).

    U is "relu", "tanh", "sigmoid", "silu", "gelu_tanh" or "gelu_erf". Without y, x is packed: its
    last axis holds the gate and y as halves or, if `interleaved`, as even and odd elements.
    """
    shape = {"interleaved": interleaved, "limit": limit, "alpha": alpha, "offset": offset}
    return run("gated", x, y, activation=activation, **shape, out=out)


def gated_grad(
    x: Array,
    y: Array | None,
    grad: Array,
    activation: str = "silu",
    *,
    interleaved: bool = False,
    limit: float | None = None,
    alpha: float = 1.0,
    offset: float = 0.0,
    needs: Needs = (True, True),
    out: Outputs = None,
    accumulate: Accumulate = False,
) -> tuple[Array, Array]:
    """The gradients (dx, dy) of `gated`, each 0 at and past its limit.

    If y is None, dx is packed as x is, and dy is None.
    """
    shape = {"interleaved": interleaved, "limit": limit, "alpha": alpha, "offset": offset}
    rest = {"needs": needs, "out": out, "accumulate": accumulate}
    return tuple(run("gated_grad", x, y, grad, activation=activation, **shape, **rest))


@differentiable("gated")
class Gated(Swiglu):
    activation: str
    interleaved: bool
    limit: float | None
    alpha: float
    offset: float

    def _unpacked(self, fw: Framework, x: Array, y: Array) -> Arrays:
        if not self.packed:
            return x, y
        return (x[..., 0::2], x[..., 1::2]) if self.interleaved else fw.halves(x)

    def _clamps(self) -> bool:
        return self.limit is not None and self.limit != math.inf

    def _flat_past_limit(self, fw: Framework, size: Array, term: Array) -> Array:
        if term is None or not self._clamps():
            return term
        return fw.held(size >= fw.number(self.limit, size), 0, term)

    def _factors(self, fw: Framework, x: Array, y: Array) -> Arrays:
        """The activation's argument, and what its value is multiplied by."""
        if self._clamps():
            limit: Any = self.limit
            edge = fw.number(limit, x)
            x = fw.held(x >= edge, limit, x)
            y = fw.held(y >= edge, limit, fw.held(y <= -edge, -limit, y))
        x = x if self.alpha == 1 else x * fw.number(self.alpha, x)
        return x, y + fw.number(self.offset, y) if self.offset else y

    def _slopes(self, fw: Framework, x: Array, y: Array, needs: Flags) -> Arrays:
        apart = replace(self, packed=False, interleaved=False)
        return fw.backward(apart, (x, y, None), (fw.xp.ones_like(x),), needs)

    def composed(self, fw: Framework, *inputs: Any) -> Arrays:
        t, factor = self._factors(fw, *self._unpacked(fw, *inputs))
        gate = activate(fw, self.activation, t)
        return ((gate if self.alpha == 1 else gate / fw.number(self.alpha, t)) * factor,)

    def is_linear(self, varies: Varies) -> bool:
        return not (varies[0] or self._clamps() or self.offset)

    def tangent(self, fw: Framework, saved: Arrays, directions: Arrays) -> Arrays:
        (x, y), along = self._unpacked(fw, *saved[:2]), self._unpacked(fw, *directions)
        slopes = self._slopes(fw, x, y, [u is not None for u in along])
        return (total(*map(product, slopes, along)),)

    def hvp(self, fw: Framework, saved: Arrays, grads: Arrays, directions: Arrays) -> Arrays:
        (x, y), (u, v) = self._unpacked(fw, *saved[:2]), self._unpacked(fw, *directions)
        t, factor = self._factors(fw, x, y)
        sigmoid = functools.partial(kernel_activation, fw, "sigmoid")
        bend = product(second_derivative(fw, self.activation, t, sigmoid), factor, self.alpha)
        xx = product(grads[0], self._flat_past_limit(fw, x, bend))
        slope, _ = replace(self, offset=1.0)._slopes(fw, x, fw.xp.zeros_like(y), (True, False))
        xy = grads[0] * self._flat_past_limit(fw, abs(y), slope)

        of_x, of_y = total(product(xx, u), product(xy, v)), product(xy, u)
        if not self.packed:
            return of_x, of_y
        return fw.interleave(of_x, of_y) if self.interleaved else fw.concat([of_x, of_y], -1), None
