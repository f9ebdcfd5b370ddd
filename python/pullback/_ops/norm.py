"""The p-norm of an array, or of a difference."""

import math
import operator
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from pullback._autodiff.framework import Framework
from pullback._autodiff.op import Op
from pullback._autodiff.registration import differentiable
from pullback._autodiff.shapes import Subscripts, is_known_as, rank_of, shapes_of
from pullback._autodiff.terms import product, sum_to, total
from pullback._core import run
from pullback._types import Accumulate, Array, Arrays, Axes, DType, Extents, Flags, Needs, Outputs


def p_norm(
    x: Array,
    p: float = 2.0,
    axis: Axes = None,
    *,
    keepdim: bool = False,
    dtype: DType = None,
    out: Array | None = None,
) -> Array:
    """(sum |x|^p)^(1/p) over the axes, without overflow or underflow of |x|^p.

    p = 0 counts the non-zeros, and p = inf and -inf give the largest and smallest magnitude.
    `axis=None` means all axes. For 16-bit inputs, `dtype` may ask for a float32 result.
    """
    return run("p_norm", x, p=p, axis=axis, keepdim=keepdim, dtype=dtype, out=out)


def p_norm_grad(
    x: Array,
    grad: Array,
    p: float = 2.0,
    axis: Axes = None,
    *,
    keepdim: bool = False,
    result: Array | None = None,
    accumulate: Accumulate = False,
    out: Array | None = None,
) -> Array:
    """The gradient of `p_norm`. The forward's `result`, in 32 bits or more, saves a sweep."""
    return run(
        "p_norm_grad",
        x,
        grad,
        result,
        p=p,
        axis=axis,
        keepdim=keepdim,
        accumulate=accumulate,
        out=out,
    )


def dist(
    x: Array,
    y: Array,
    p: float = 2.0,
    axis: Axes = None,
    *,
    keepdim: bool = False,
    dtype: DType = None,
    out: Array | None = None,
) -> Array:
    """The `p_norm` of x - y, which broadcast. The difference is never stored."""
    return run("dist", x, y, p=p, axis=axis, keepdim=keepdim, dtype=dtype, out=out)


def dist_grad(
    x: Array,
    y: Array,
    grad: Array,
    p: float = 2.0,
    axis: Axes = None,
    *,
    keepdim: bool = False,
    result: Array | None = None,
    needs: Needs = (True, True),
    accumulate: Accumulate = False,
    out: Outputs = None,
) -> tuple[Array, Array]:
    """The gradients (dx, dy) of `dist`, each in its input's shape."""
    inputs = x, y, grad, result
    return tuple(
        run(
            "dist_grad",
            *inputs,
            p=p,
            axis=axis,
            keepdim=keepdim,
            needs=needs,
            accumulate=accumulate,
            out=out,
        )
    )


def composed_norm(fw: Framework, t: Array, p: float, axes: Sequence[int], keepdim: bool) -> Array:
    """Each `where` keeps a derivative from an element or a norm whose gradient is defined as 0."""
    xp, held = fw.xp, fw.held

    def summed(array: Array, keepdim: bool = keepdim) -> Array:
        return fw.sum(array, axes, keepdim) if axes else array

    def extreme(array: Array, keepdim: bool = keepdim) -> Array:
        sign = math.copysign(1, p)
        return sign * fw.max(sign * array, axes, keepdim) if axes else array

    is_nan = ~(abs(t) <= math.inf)
    nans = held(~is_nan, 0, abs(fw.detach(t)))  # Paddle cannot save a constant NaN.
    t = held(is_nan, 1, t)
    is_zero, is_infinite = abs(t) <= 0, abs(t) >= math.inf
    size = held(is_zero, 0, held(is_infinite, math.inf, abs(held(is_zero | is_infinite, 1, t))))
    if p == 0:
        return summed(held(~is_zero, 1, size))

    def with_nans(norm: Array) -> Array:
        marks = summed(nans)
        return xp.where(xp.isnan(marks), marks, norm)

    if p == 1 or any(is_known_as(t.shape[axis], 0) for axis in axes):
        return with_nans(summed(size))
    if math.isinf(p):
        return with_nans(extreme(size))

    # In units of the element that weighs most, no power overflows. If that is 0 or inf, it decides.
    unit = fw.detach(extreme(size, keepdim=True))
    decided = (unit <= 0) | (unit >= math.inf)
    # Below p = 1 none does anyway, and an element still counts when its ratio would underflow.
    divisor = xp.ones_like(unit) if 0 < p < 1 else held(decided, 1, unit)
    # XLA multiplies by the reciprocal, which it would flush for the largest numbers.
    shrink = held(divisor > 1e30, 2.0**-30, xp.ones_like(divisor))

    def ratio(array: Array) -> Array:
        return array * shrink / (divisor * shrink)

    if p == 2:  # Unlike |t|, its square is smooth at 0.
        parts = (xp.real(t), xp.imag(t)) if fw.is_complex(t) else (t,)
        terms = total(*[ratio(held(is_infinite, 0, part)) ** 2 for part in parts])
    else:
        skipped = is_zero | decided | is_infinite
        base = ratio(held(skipped, 1, size))
        if abs(p) > 1:  # A huge p needs the unit's own ratio to be exactly 1.
            base = base + fw.detach(held(abs(size - unit) > 0, 0, held(skipped, 0, 1 - base)))
        terms = held(skipped, 0, base ** fw.number(p, size))
    root = held(decided, 1, summed(terms, keepdim=True)) ** fw.number(1 / p, size)
    return with_nans(summed(xp.where(decided, unit, divisor * root)))


@dataclass(unsafe_hash=True)
class NormOfDifference(Op):
    """The p-norm of something that is linear in the inputs."""

    takes_complex = True
    wide_result = True
    p: float

    def keeps_output(self) -> bool:
        return self.p not in (0, 1)

    def _difference(self, fw: Framework, inputs: Arrays, kept: Array) -> Array:
        raise NotImplementedError

    def _transposed(self, fw: Framework, term: Array, saved: Arrays) -> Arrays:
        """The transpose of `_difference`."""
        raise NotImplementedError

    def _reduced_axes(self, rank: int) -> tuple[int, ...]:
        """Of a difference of this rank."""
        raise NotImplementedError

    def _along(self, fw: Framework, t: Array, dt: Array) -> tuple[Array, Array, Array]:
        """At the difference t: the norm, its gradient, and its derivative along dt."""
        reduction = PNorm(self.p, self._reduced_axes(t.ndim), keepdim=True)
        (norm,) = fw.forward(reduction, t)
        moves = fw.cast(~(norm >= math.inf), norm.dtype)  # An infinite norm stays so.
        (weights,) = fw.backward(reduction, (t, None), (moves,), (True,))
        return norm, weights, sum_to(weights * dt, norm.shape)

    def tangent(self, fw: Framework, saved: Arrays, directions: Arrays) -> Arrays:
        *inputs, kept = saved
        t, dt = self._difference(fw, inputs, kept), self._difference(fw, directions, kept)
        return (self._along(fw, t, dt)[2].reshape(self.output_shapes(shapes_of(inputs))[0]),)

    def hvp(self, fw: Framework, saved: Arrays, grads: Arrays, directions: Arrays) -> Arrays:
        p, xp, (*inputs, kept) = self.p, fw.xp, saved
        if p in (0, 1) or math.isinf(p):
            return [None] * len(inputs)
        t, dt = self._difference(fw, inputs, kept), self._difference(fw, directions, kept)
        norm, weights, change = self._along(fw, t, dt)

        # The gradient is held where the norm is 0 or infinite and, unless p is 2, an element is 0.
        grad = grads[0].reshape(norm.shape)
        usable = ~((norm <= 0) | (norm >= math.inf) | (xp.isnan(norm) & (abs(grad) <= 0)))
        norm = xp.where(usable, norm, xp.ones_like(norm))
        if p == 2:
            term = (dt - weights * change) / norm
        else:  # The kernel's power is right at any p, so (|t| / norm)^(p - 2) comes from it.
            slope = weights / xp.where(~(abs(t) <= 0) & usable, t, xp.ones_like(t))
            term = dt * slope - weights * (change / norm)
        term = xp.where(usable, term, xp.zeros_like(term))
        return self._transposed(fw, (p - 1) * grad * term, saved)


@differentiable("p_norm")
class PNorm(NormOfDifference):
    axis: Extents
    keepdim: bool

    @staticmethod
    def counterpart(xp: Any, x: Array) -> Array:
        return xp.linalg.vector_norm(x, 2, 0)

    def composed(self, fw: Framework, *inputs: Any) -> Arrays:
        t = inputs[0] - inputs[1] if len(inputs) > 1 else inputs[0]
        return (composed_norm(fw, t, self.p, self._reduced_axes(t.ndim), self.keepdim),)

    def canonical(self, shapes: Sequence[Extents]) -> tuple[Op, Sequence[Extents]]:
        return Op.canonical(replace(self, axis=self._reduced_axes(rank_of(shapes))), shapes)

    def subscripts(self, rank: int) -> Subscripts:
        axes = tuple(range(rank))
        result = tuple([axis for axis in axes if self.keepdim or axis not in self.axis])
        return Subscripts([axes] * len(self.inputs), [result], unsharded=self.axis)

    def output_extents(self, extents: dict[Hashable, Any]) -> dict[Hashable, Any]:
        return dict.fromkeys(self.axis, 1)

    def batched(self, is_mapped: Flags) -> Self:
        return replace(self, axis=tuple(axis + 1 for axis in self.axis))

    def _difference(self, fw: Framework, inputs: Arrays, kept: Array) -> Array:
        return total(inputs[0], *(product(y, -1) for y in inputs[1:]))

    def _transposed(self, fw: Framework, term: Array, saved: Arrays) -> Arrays:
        return sum_to(term, saved[0].shape), *(-sum_to(term, y.shape) for y in saved[1:-1])

    def _reduced_axes(self, rank: int) -> tuple[int, ...]:
        if self.axis is None:
            return tuple(range(rank))
        return tuple([operator.index(axis) % rank for axis in self.axis])  # Never symbolic.


@differentiable("dist")
class Dist(PNorm):
    @staticmethod
    def counterpart(xp: Any, x: Array) -> Array:
        return xp.dist(x, x)
