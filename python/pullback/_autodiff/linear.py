"""Masks and expansions, whose backward needs no values."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from pullback._autodiff.op import Extents, Flags, Framework, Kernel, Labels, Op, as_tuple, same_rank
from pullback._core import Shape
from pullback._types import Array


@dataclass(unsafe_hash=True)
class Linear(Op):
    unary = True

    @property
    def reads(self) -> Flags:
        return False, False


@dataclass(unsafe_hash=True)
class Tril(Linear):
    name = "tril"
    diagonal: int

    def forward(self, x: Array, y: Array) -> Kernel:
        return self.name, (x,), {"diagonal": self.diagonal}

    def backward(self, x: Array, y: Array, kept: Array, grad: Array) -> Kernel:
        return self.name + "_grad", (grad,), {"diagonal": self.diagonal}

    def canonical(self, x: Extents, y: Extents) -> tuple[Op, Extents, Extents]:
        return replace(self, diagonal=operator.index(self.diagonal)), x, None

    def labels(self, rank: int) -> tuple[Labels, Labels, Labels]:
        labels = (*range(rank - 2), None, None)
        return labels, (), labels

    def tangent(self, fw: Framework, x: Array, y: Array, kept: Array, u: Array, v: Array) -> Array:
        limit = 2**30  # The frameworks add the diagonal to 32-bit indices.
        return getattr(fw.xp, self.name)(u, max(-limit, min(self.diagonal, limit)))


@dataclass(unsafe_hash=True)
class Triu(Tril):
    name = "triu"


@dataclass(unsafe_hash=True)
class Expand(Linear):
    """The canonical shape has -1 for every extent that is kept, so it suits a shard too."""

    name = "expand"
    shape: Extents

    def forward(self, x: Array, y: Array) -> Kernel:
        return self.name, (x,), {"shape": self.shape}

    def backward(self, x: Array, y: Array, kept: Array, grad: Array) -> Kernel:
        return self.name + "_grad", (x, grad), {}

    def canonical(self, x: Extents, y: Extents) -> tuple[Op, Extents, Extents]:
        x, shape = same_rank(x, as_tuple(self.shape))
        return (
            Expand(tuple(n if m == 1 != n else -1 for m, n in zip(x, shape, strict=True))),
            x,
            None,
        )

    def result_shape(self, x: Extents, y: Extents) -> Extents:
        return tuple(m if n == -1 else n for m, n in zip(x, self.shape, strict=True))

    def summed_axes(self) -> tuple[Sequence[int], Sequence[int]]:
        return [axis for axis, extent in enumerate(self.shape) if extent != -1], ()

    def batched(self, whole: Flags) -> Self:
        return replace(self, shape=(-1, *self.shape))

    def labels(self, rank: int) -> tuple[Labels, Labels, Labels]:
        labels = tuple(axis if extent == -1 else None for axis, extent in enumerate(self.shape))
        return labels, (), labels

    def tangent(self, fw: Framework, x: Array, y: Array, kept: Array, u: Array, v: Array) -> Array:
        return u  # Every tangent is broadcast to the result's shape.


@dataclass(unsafe_hash=True)
class ExpandAs(Expand):
    name = "expand_as"

    def forward(self, x: Array, y: Array) -> Kernel:
        return self.name, (x, Shape(self.shape)), {}
