"""RMSNorm and LayerNorm, over the last axis."""

from dataclasses import dataclass
from typing import Any, ClassVar

from pullback._autodiff.composed import widened
from pullback._autodiff.framework import Framework
from pullback._autodiff.registration import differentiable
from pullback._autodiff.rows import RowOp, over_rows
from pullback._autodiff.terms import only, product, total
from pullback._core import run
from pullback._ops.standardizing import standardized
from pullback._types import Accumulate, Array, Arrays, Flags, Needs, Outputs, Varies


def rms_norm(
    x: Array,
    weight: Array | None = None,
    *,
    eps: float = 1e-6,
    offset: float = 0.0,
    out: Array | None = None,
) -> Array:
    """x / sqrt(mean(x^2) + eps) * (weight + offset), over the last axis, rounded once.

    The weight may be float32 beside a 16-bit x. Without one, `offset` is not used.
    """
    return run("rms_norm", x, weight, eps=eps, offset=offset, out=out)


def rms_norm_grad(
    x: Array,
    weight: Array | None,
    grad: Array,
    *,
    eps: float = 1e-6,
    offset: float = 0.0,
    needs: Needs = (True, True),
    out: Outputs = None,
    accumulate: Accumulate = False,
) -> tuple[Array, Array]:
    """The gradients (dx, dweight) of `rms_norm`. Without a weight, dweight is None."""
    rest = {"needs": needs, "out": out, "accumulate": accumulate}
    return tuple(run("rms_norm_grad", x, weight, grad, eps=eps, offset=offset, **rest))


def add_rms_norm(
    x: Array,
    residual: Array,
    weight: Array | None = None,
    *,
    eps: float = 1e-6,
    offset: float = 0.0,
    out: Outputs = None,
) -> tuple[Array, Array]:
    """(rms_norm(total), total), where total is x + residual, rounded to their dtype."""
    return tuple(run("add_rms_norm", x, residual, weight, eps=eps, offset=offset, out=out))


def add_rms_norm_grad(
    total: Array,
    weight: Array | None,
    grad: Array,
    grad_total: Array | None = None,
    *,
    eps: float = 1e-6,
    offset: float = 0.0,
    needs: Needs = (True, True),
    out: Outputs = None,
    accumulate: Accumulate = False,
) -> tuple[Array, Array]:
    """The gradients (dx, dweight) of `add_rms_norm`. dx is that of both x and residual."""
    inputs = total, weight, grad, grad_total
    rest = {"needs": needs, "out": out, "accumulate": accumulate}
    return tuple(run("add_rms_norm_grad", *inputs, eps=eps, offset=offset, **rest))


def layer_norm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    eps: float = 1e-5,
    out: Array | None = None,
) -> Array:
    """(x - mean(x)) / sqrt(variance(x) + eps) * weight + bias, over the last axis.

    The weight and the bias may be float32 beside a 16-bit x.
    """
    return run("layer_norm", x, weight, bias, eps=eps, out=out)


def layer_norm_grad(
    x: Array,
    weight: Array | None,
    grad: Array,
    *,
    eps: float = 1e-5,
    needs: Needs = (True, True, True),
    out: Outputs = None,
    accumulate: Accumulate = False,
) -> tuple[Array, Array, Array]:
    """The gradients (dx, dweight, dbias) of `layer_norm`.

    dbias has the weight's dtype. Without a weight it has x's, and dweight is None.
    """
    rest = {"needs": needs, "out": out, "accumulate": accumulate}
    return tuple(run("layer_norm_grad", x, weight, grad, eps=eps, **rest))


@dataclass(unsafe_hash=True)
class Normalization(RowOp):
    """Its inputs are x, a weight and perhaps a bias. n and r are as in `standardized`."""

    centers: ClassVar[bool]
    eps: float

    def _gain(self, fw: Framework, weight: Array) -> Array:
        return weight

    def _weighted(self, fw: Framework, term: Array, weight: Array) -> Array:
        return term if weight is None else product(term, self._gain(fw, weight))

    def _normalized(self, fw: Framework, x: Array) -> Array:
        return fw.forward(self, x, *[None] * (len(self.inputs) - 1))[0]

    def _jacobian(self, fw: Framework, x: Array, u: Array) -> Array:
        """That of n, times u. It is symmetric, so the backward kernel gives it."""
        if u is None:
            return None
        count = len(self.inputs)
        return fw.backward(self, (x, *[None] * count), (u,), (True, *[False] * (count - 1)))[0]

    def composed(self, fw: Framework, *inputs: Any) -> Arrays:
        x, weight, *bias = inputs
        n, _ = standardized(fw, x, self.eps, self.centers)
        return (total(self._weighted(fw, n, weight), *bias),)

    def decomposed(self, fw: Framework, *inputs: Any) -> Arrays:
        x, weight, *bias = widened(fw, inputs)
        return (total(self._weighted(fw, self._normalized(fw, x), weight), *bias),)

    def decomposed_backward(
        self, fw: Framework, saved: Arrays, grads: Arrays, needs: Flags
    ) -> Arrays:
        x, weight, grad = widened(fw, [*saved[:2], *grads])
        return [
            self._jacobian(fw, x, self._weighted(fw, grad, weight)) if needs[0] else None,
            over_rows(fw, grad * self._normalized(fw, x)) if needs[1] else None,
            *[over_rows(fw, grad) if needed else None for needed in needs[2:]],
        ]

    def tangent(self, fw: Framework, saved: Arrays, directions: Arrays) -> Arrays:
        (x, weight, *_), (u, dweight, *dbias) = saved, directions
        direct = None if dweight is None else self._normalized(fw, x) * dweight
        return (total(self._weighted(fw, self._jacobian(fw, x, u), weight), direct, *dbias),)

    def hvp(self, fw: Framework, saved: Arrays, grads: Arrays, directions: Arrays) -> Arrays:
        (x, weight, *_), (grad,), (u, dweight, *dbias) = saved, grads, directions
        of_x, dn = self._jacobian(fw, x, product(grad, dweight)), self._jacobian(fw, x, u)
        if u is not None:
            n, mean = self._normalized(fw, x), fw.row_mean
            v, (_, r) = (
                self._weighted(fw, grad, weight),
                standardized(fw, x, self.eps, self.centers),
            )
            bend = mean(n * u) * self._jacobian(fw, x, v) + mean(n * v) * dn + n * mean(v * dn)
            of_x = total(of_x, -r * bend)
        return of_x, over_rows(fw, product(grad, dn)), *[None] * len(dbias)


@differentiable("rms_norm")
class RmsNorm(Normalization):
    centers = False
    offset: float

    @staticmethod
    def counterpart(xp: Any, x: Array) -> Array:
        found = xp.nn.functional.rms_norm(x, x.shape[-1:], x.new_ones(x.shape[-1:]))
        return found[0] if isinstance(found, tuple) else found  # Paddle's also gives r.

    def _gain(self, fw: Framework, weight: Array) -> Array:
        return weight + fw.number(self.offset, weight) if self.offset else weight

    def is_linear(self, varies: Varies) -> bool:
        return not varies[0] and self.offset == 0


@differentiable("layer_norm")
class LayerNorm(Normalization):
    centers = True

    @staticmethod
    def counterpart(xp: Any, x: Array) -> Array:
        return xp.nn.functional.layer_norm(x, x.shape[-1:])

    def kernel_suffices(self, inputs: Arrays, needs: Flags) -> bool:
        """The kernel never sees the bias, and gives its gradient another input's dtype."""
        x, weight, bias = inputs
        return bias is None or bias.dtype is (x if weight is None else weight).dtype

    def is_linear(self, varies: Varies) -> bool:
        return tuple(varies) in ((False, True, True), (False, True, None))


@differentiable("add_rms_norm")
class AddRmsNorm(RowOp):
    """It is the `RmsNorm` of the total, which stands for x with no residual once it is saved."""

    adds_residual = True
    eps: float
    offset: float

    def _norm(self) -> RmsNorm:
        return RmsNorm(self.eps, self.offset)

    def composed(self, fw: Framework, *inputs: Any) -> Arrays:
        return *self._norm().composed(fw, inputs[0], inputs[2]), inputs[0]

    def decomposed(self, fw: Framework, *inputs: Any) -> Arrays:
        x = inputs[0] + inputs[1]
        return *self._norm().decomposed(fw, x, inputs[2]), x

    def decomposed_backward(
        self, fw: Framework, saved: Arrays, grads: Arrays, needs: Flags
    ) -> Arrays:
        dx, dweight = self._norm().decomposed_backward(fw, saved[::2], grads[:1], needs[::2])
        return only(needs, [total(dx, grads[1]), None, dweight])

    def gradients(self, fw: Framework, saved: Arrays, grads: Arrays, needs: Flags) -> Arrays:
        dx, dweight = grads[1], None
        if grads[0] is not None:
            dx, _, dweight = fw.backward(self, saved, grads, (any(needs[:2]), False, needs[2]))
        return only(needs, [dx, dx, dweight])

    def tangent(self, fw: Framework, saved: Arrays, directions: Arrays) -> Arrays:
        u = total(*directions[:2])
        return *self._norm().tangent(fw, saved[::2], (u, directions[2])), u

    def hvp(self, fw: Framework, saved: Arrays, grads: Arrays, directions: Arrays) -> Arrays:
        of_x, of_weight = self._norm().hvp(fw, saved[::2], grads[:1], directions[::2])
        return of_x, None, of_weight
