"""swiglu and the fused activations."""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from pullback import _core
from pullback._autodiff.op import (
    Extents,
    Flags,
    Framework,
    Kernel,
    Labels,
    Op,
    Pair,
    broadcast,
    same_rank,
    shape_of,
)
from pullback._autodiff.terms import product, sum_to, total
from pullback._types import Array, Functors

_parse = functools.cache(_core.Functors)
_reads = functools.cache(lambda functors: _parse(functors).reads)


@dataclass(unsafe_hash=True)
class Fused(Op):
    name = "fused_elemwise_activation"
    functors: Functors
    axis: int | None = None
    scale: float | None = None
    x_summed: Sequence[int] = ()
    y_summed: Sequence[int] = ()

    @property
    def form(self) -> _core.Functors:
        return _parse(self.functors if isinstance(self.functors, str) else tuple(self.functors))

    @property
    def reads(self) -> Flags:
        return _reads(self.functors if isinstance(self.functors, str) else tuple(self.functors))

    def _attributes(self) -> dict[str, Any]:
        return {"functors": self.functors, "axis": self.axis, "scale": self.scale}

    def forward(self, x: Array, y: Array) -> Kernel:
        return self.name, (x, y), self._attributes() | {"save_intermediate": False}

    def backward(self, x: Array, y: Array, kept: Array, grad: Array) -> Kernel:
        return self.name + "_grad", (x, y, grad, None, None), self._attributes()

    def canonical(self, x: Extents, y: Extents) -> tuple[Op, Extents, Extents]:
        """This restates the kernel's rule for `axis`, since the extents may be symbolic."""
        if self.axis is not None and (axis := operator.index(self.axis)) >= 0 and x != y:
            if (len(x), math.prod(x)) < (len(y), math.prod(y)):
                x = ((1,) * axis + x + (1,) * len(y))[: len(y)]
            else:
                y = ((1,) * axis + y + (1,) * len(x))[: len(x)]
        x, y = same_rank(x, y)
        result = broadcast(x, y)
        summed = [tuple(i for i, n in enumerate(shape) if n != result[i]) for shape in (x, y)]
        scale = float(self.scale) if self.scale is not None and self._scales else None
        return Fused(self.form.formula, None, scale, *summed), x, y

    def summed_axes(self) -> tuple[Sequence[int], Sequence[int]]:
        return self.x_summed, self.y_summed

    def batched(self, whole: Flags) -> Self:
        x_summed, y_summed = (
            (() if is_whole else (0,)) + tuple(axis + 1 for axis in axes)
            for is_whole, axes in zip(whole, self.summed_axes(), strict=True)
        )
        return replace(self, x_summed=x_summed, y_summed=y_summed)

    def labels(self, rank: int) -> tuple[Labels, Labels, Labels]:
        return (tuple(range(rank)),) * 3

    @property
    def _scales(self) -> bool:
        return self.form.activation == "scale"

    def _argument(self, x: Array, y: Array, u: Array, v: Array) -> Pair:
        """The activation's argument, unless it was not saved, and that argument's derivative."""
        if not self.form.activation_is_outer:
            return y, v
        if self.form.multiplies:
            return x * y, total(product(u, y), product(x, v))
        return total(x, y), total(u, v)

    def _slope(self, fw: Framework, t: Array) -> Array:
        if self._scales:
            return self.scale
        op = Fused(f"x + {self.form.activation}(y)")
        return fw.backward(op, None, t, None, fw.xp.ones_like(t), (False, True))[1]

    def tangent(self, fw: Framework, x: Array, y: Array, kept: Array, u: Array, v: Array) -> Array:
        t, dt = self._argument(x, y, u, v)
        change = product(dt, self._slope(fw, t))
        if self.form.activation_is_outer:
            return change
        if not self.form.multiplies:
            return total(u, change)
        return total(
            product(u, _activate(fw, self.form.activation, y, self.scale)), product(x, change)
        )

    def curvature(
        self, fw: Framework, x: Array, y: Array, kept: Array, grad: Array, u: Array, v: Array
    ) -> Pair:
        t, dt = self._argument(x, y, u, v)
        bent = product(grad, dt, _second_derivative(fw, self.form.activation, t))
        if not self.form.multiplies:
            hx, hy = bent if self.form.activation_is_outer else None, bent
        else:
            sloped = grad * self._slope(fw, t)
            hx = total(
                product(sloped, v), product(bent, y) if self.form.activation_is_outer else None
            )
            hy = total(product(sloped, u), product(bent, x))
        return sum_to(hx, shape_of(x)), sum_to(hy, shape_of(y))


def _activate(fw: Framework, activation: str, t: Array, scale: float | None = None) -> Array:
    return fw.forward(Fused(f"{activation}(x + y)", None, scale), t, fw.xp.zeros_like(t))[0]


def _second_derivative(fw: Framework, activation: str, t: Array) -> Array:
    """The kernels give an activation's value and slope. Only this is written again here."""
    if activation in ("scale", "relu"):
        return None
    t = fw.xp.clip(t, -1e3, 1e3)  # It is 0 out there, and inf * 0 would be NaN.

    def logistic(z: Array) -> Pair:
        """The sigmoid's first and second derivatives."""
        p, q = _activate(fw, "sigmoid", z), _activate(fw, "sigmoid", -z)
        return p * q, p * q * (q - p)

    match activation:
        case "sigmoid":
            return logistic(t)[1]
        case "tanh":
            return 8 * logistic(2 * t)[1]
        case "silu":
            first, second = logistic(t)
            return 2 * first + t * second
        case "gelu_tanh":
            linear = math.sqrt(8 / math.pi)
            cubic = 0.044715 * linear * t * t
            first, second = logistic(t * (linear + cubic))
            return first * (2 * linear + 12 * cubic) + t * second * (linear + 3 * cubic) ** 2
        case "gelu_erf":
            return fw.xp.exp(-0.5 * t * t) * (2 - t * t) / math.sqrt(2 * math.pi)
    raise NotImplementedError(f"{Fused.name}: {activation} has no second derivative")


_GATED = Fused("x * silu(y)")


@dataclass(unsafe_hash=True)
class Swiglu(Op):
    name = "swiglu"
    broadcasts = False
    packed: bool

    def forward(self, x: Array, y: Array) -> Kernel:
        return "swiglu", (x, y), {}

    def backward(self, x: Array, y: Array, kept: Array, grad: Array) -> Kernel:
        return "swiglu_grad", (x, y, grad), {}

    def result_shape(self, x: Extents, y: Extents) -> Extents:
        return (*x[:-1], x[-1] // 2) if self.packed else broadcast(x, y)

    def labels(self, rank: int) -> tuple[Labels, Labels, Labels]:
        return ((*range(rank - 1), None) if self.packed else tuple(range(rank)),) * 3

    def _up_and_gate(self, x: Array, y: Array) -> Pair:
        if not self.packed or x is None:
            return y, x
        half = x.shape[-1] // 2
        return x[..., half:], x[..., :half]

    def tangent(self, fw: Framework, x: Array, y: Array, kept: Array, u: Array, v: Array) -> Array:
        return _GATED.tangent(fw, *self._up_and_gate(x, y), None, *self._up_and_gate(u, v))

    def curvature(
        self, fw: Framework, x: Array, y: Array, kept: Array, grad: Array, u: Array, v: Array
    ) -> Pair:
        up, gate = _GATED.curvature(
            fw, *self._up_and_gate(x, y), None, grad, *self._up_and_gate(u, v)
        )
        return (fw.concat([gate, up], -1), None) if self.packed else (gate, up)
