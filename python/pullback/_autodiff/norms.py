"""The norms. Each is the p_norm of a difference that is linear in x and y."""

import math
import operator
from dataclasses import dataclass, replace
from typing import Any, Self

from pullback._autodiff.op import (
    Extents,
    Flags,
    Framework,
    Kernel,
    Labels,
    Op,
    Pair,
    as_tuple,
    broadcast,
    reshaped,
    same_rank,
    shape_of,
)
from pullback._autodiff.terms import product, sum_to, total
from pullback._types import Array


@dataclass(unsafe_hash=True)
class Norm(Op):
    wide_result = True
    p: float

    @property
    def keeps_output(self) -> bool:
        return self.p not in (0, 1)

    def _attributes(self) -> dict[str, Any]:
        return {"p": self.p}

    def forward(self, x: Array, y: Array) -> Kernel:
        return self.forward_as(x, y, "float32" if x.itemsize == 2 else None)

    def forward_as(self, x: Array, y: Array, dtype: str | None) -> Kernel:
        return self.name, (x,) if self.unary else (x, y), self._attributes() | {"dtype": dtype}

    def backward(self, x: Array, y: Array, kept: Array, grad: Array) -> Kernel:
        inputs = (x, grad, kept) if self.unary else (x, y, grad, kept)
        return self.name + "_grad", inputs, self._attributes()

    def _difference(self, fw: Framework, x: Array, y: Array, kept: Array) -> Array:
        raise NotImplementedError

    def _transposed(self, fw: Framework, term: Array, x: Array, y: Array, kept: Array) -> Pair:
        """The transpose of `_difference`."""
        raise NotImplementedError

    def _reduction(self, rank: int) -> "PNorm":
        """The norm of a difference of this rank, keeping its axes."""
        raise NotImplementedError

    def _along(self, fw: Framework, t: Array, dt: Array) -> tuple[Array, Array, Array]:
        """At the difference t: the norm, its gradient, and its derivative along dt."""
        reduction = self._reduction(t.ndim)
        norm = fw.forward(reduction, t, None)[0]
        weights = fw.backward(reduction, t, None, None, fw.xp.ones_like(norm), (True, False))[0]
        return norm, weights, sum_to(weights * dt, norm.shape)

    def tangent(self, fw: Framework, x: Array, y: Array, kept: Array, u: Array, v: Array) -> Array:
        t, dt = self._difference(fw, x, y, kept), self._difference(fw, u, v, kept)
        return reshaped(self._along(fw, t, dt)[2], self.result_shape(x.shape, shape_of(y)))

    def curvature(
        self, fw: Framework, x: Array, y: Array, kept: Array, grad: Array, u: Array, v: Array
    ) -> Pair:
        p, xp = self.p, fw.xp
        if p in (0, 1) or math.isinf(p):
            return None, None
        t, dt = self._difference(fw, x, y, kept), self._difference(fw, u, v, kept)
        norm, weights, change = self._along(fw, t, dt)

        # The gradient is held at 0 where the norm is 0 and, unless p is 2, where an element is.
        usable = norm != 0
        norm = xp.where(usable, norm, xp.ones_like(norm))
        if p != 2:
            ratio = xp.where(t != 0, abs(t) / norm, xp.ones_like(t))
            dt = dt * xp.where((t != 0) & usable, ratio ** (p - 2), xp.zeros_like(t))
        factor = xp.where(usable, (p - 1) * reshaped(grad, norm.shape) / norm, xp.zeros_like(norm))
        return self._transposed(fw, factor * (dt - weights * change), x, y, kept)


@dataclass(unsafe_hash=True)
class Dist(Norm):
    name = "dist"
    axis: Extents
    keepdim: bool

    def _attributes(self) -> dict[str, Any]:
        return {"p": self.p, "axis": self.axis, "keepdim": self.keepdim}

    def canonical(self, x: Extents, y: Extents) -> tuple[Op, Extents, Extents]:
        x, y = same_rank(x, y)
        every = range(len(x))
        axis = tuple(every if self.axis is None else (every[i] for i in as_tuple(self.axis)))
        return type(self)(float(self.p), axis, bool(self.keepdim)), x, y

    def _result_axes(self, rank: int) -> list[int]:
        return [axis for axis in range(rank) if self.keepdim or axis not in self.axis]

    def result_shape(self, x: Extents, y: Extents) -> Extents:
        shape = broadcast(x, y)
        return tuple(1 if i in self.axis else shape[i] for i in self._result_axes(len(x)))

    def batched(self, whole: Flags) -> Self:
        return replace(self, axis=tuple(axis + 1 for axis in self.axis))

    def labels(self, rank: int) -> tuple[Labels, Labels, Labels]:
        kept = self._result_axes(rank)
        inputs = tuple(None if axis in self.axis else kept.index(axis) for axis in range(rank))
        return inputs, inputs, tuple(inputs[axis] for axis in kept)

    def _difference(self, fw: Framework, x: Array, y: Array, kept: Array) -> Array:
        return total(x, product(y, -1))

    def _transposed(self, fw: Framework, term: Array, x: Array, y: Array, kept: Array) -> Pair:
        return sum_to(term, x.shape), None if y is None else -sum_to(term, y.shape)

    def _reduction(self, rank: int) -> "PNorm":
        return PNorm(self.p, self.axis, keepdim=True)


@dataclass(unsafe_hash=True)
class PNorm(Dist):
    name = "p_norm"
    unary = True


@dataclass(unsafe_hash=True)
class Cdist(Norm):
    name = "cdist"

    def canonical(self, x: Extents, y: Extents) -> tuple[Op, Extents, Extents]:
        return Cdist(float(self.p)), *same_rank(x, y)

    def result_shape(self, x: Extents, y: Extents) -> Extents:
        return *broadcast(x[:-2], y[:-2]), x[-2], y[-2]

    def labels(self, rank: int) -> tuple[Labels, Labels, Labels]:
        batch, rows, columns = range(rank - 2), rank - 2, rank - 1
        return (*batch, rows, None), (*batch, columns, None), (*batch, rows, columns)

    def _others(self, fw: Framework, y: Array, kept: Array) -> Array:
        """For each row of x, the rows of y that it is compared with."""
        return y[..., None, :, :]

    def _others_transposed(self, fw: Framework, term: Array, y: Array, kept: Array) -> Array:
        return term.sum(-3)

    def _difference(self, fw: Framework, x: Array, y: Array, kept: Array) -> Array:
        return total(
            None if x is None else x[..., None, :],
            None if y is None else -self._others(fw, y, kept),
        )

    def _transposed(self, fw: Framework, term: Array, x: Array, y: Array, kept: Array) -> Pair:
        others = self._others_transposed(fw, term, y, kept)
        return sum_to(term.sum(-2), x.shape), -sum_to(others, y.shape)

    def _reduction(self, rank: int) -> "PNorm":
        return PNorm(self.p, (rank - 1,), keepdim=True)


@dataclass(unsafe_hash=True)
class Nearest(Cdist):
    name = "nearest"
    output_count = 2
    wide_result = False
    k: int

    @property
    def keeps_output(self) -> bool:
        return True

    def forward(self, x: Array, y: Array) -> Kernel:
        return self.name, (x, y), {"p": self.p, "k": self.k}

    def backward(self, x: Array, y: Array, kept: Array, grad: Array) -> Kernel:
        return self.name + "_grad", (x, y, kept, grad), {"p": self.p}

    def canonical(self, x: Extents, y: Extents) -> tuple[Op, Extents, Extents]:
        return Nearest(float(self.p), operator.index(self.k)), *same_rank(x, y)

    def result_shape(self, x: Extents, y: Extents) -> Extents:
        return *super().result_shape(x, y)[:-1], self.k

    def labels(self, rank: int) -> tuple[Labels, Labels, Labels]:
        of_x = super().labels(rank)[0]
        return of_x, (*of_x[:-2], None, None), of_x

    def _rows(self, fw: Framework, y: Array, kept: Array) -> tuple[Array, Extents]:
        """The indices as (..., n k, d), and the shape of y with the same leading axes."""
        *batch, n, k = kept.shape
        rows = fw.broadcast_to(kept.reshape((*batch, n * k, 1)), (*batch, n * k, y.shape[-1]))
        return rows, (*batch, *y.shape[-2:])

    def _others(self, fw: Framework, y: Array, kept: Array) -> Array:
        rows, shape = self._rows(fw, y, kept)
        return fw.take_rows(fw.broadcast_to(y, shape), rows).reshape((*kept.shape, shape[-1]))

    def _others_transposed(self, fw: Framework, term: Array, y: Array, kept: Array) -> Array:
        rows, shape = self._rows(fw, y, kept)
        return fw.add_rows(term.reshape(rows.shape), rows, shape)
