"""A broadcast, stored."""

from collections.abc import Hashable, Sequence
from typing import Any, Self

from pullback._autodiff.framework import Framework
from pullback._autodiff.op import LinearOp, Op
from pullback._autodiff.registration import differentiable
from pullback._autodiff.shapes import Subscripts, is_known_as, is_one, padded
from pullback._core import run
from pullback._types import Accumulate, Array, Arrays, Extents, Flags


def expand(x: Array, shape: Sequence[int], *, out: Array | None = None) -> Array:
    """Repeats x along its axes of extent 1 and any new leading ones, into a real array.

    -1 keeps an extent.
    """
    return run("expand", x, shape=shape, out=out)


def expand_grad(
    x: Array, grad: Array, *, accumulate: Accumulate = False, out: Array | None = None
) -> Array:
    """Sums grad down to the shape of x, which may be a `Shape`."""
    return run("expand_grad", x, grad, accumulate=accumulate, out=out)


def expand_as(x: Array, y: Array, *, out: Array | None = None) -> Array:
    """Expands x to the shape of y, which may be a `Shape`."""
    return run("expand_as", x, y, out=out)


def expand_as_grad(
    x: Array, grad: Array, *, accumulate: Accumulate = False, out: Array | None = None
) -> Array:
    """Sums grad down to the shape of x, which may be a `Shape`."""
    return run("expand_as_grad", x, grad, accumulate=accumulate, out=out)


@differentiable("expand")
class Expand(LinearOp):
    """The canonical shape has -1 for every extent that is kept."""

    shape: Extents

    def composed(self, fw: Framework, *inputs: Any) -> Arrays:
        return (fw.expand(inputs[0], self.shape),)

    def canonical(self, shapes: Sequence[Extents]) -> tuple[Op, Sequence[Extents]]:
        x = padded(shapes[0], len(self.shape))
        pairs = zip(x, self.shape, strict=True)
        return Expand(tuple([n if is_one(m) and not is_one(n) else -1 for m, n in pairs])), [x]

    def subscripts(self, rank: int) -> Subscripts:
        axes = tuple(range(rank))
        return Subscripts([axes], [axes], unsharded=self.summed_axes("x"))

    def output_extents(self, extents: dict[Hashable, Any]) -> dict[Hashable, Any]:
        return {axis: self.shape[axis] for axis in self.summed_axes("x")}

    def summed_axes(self, name: str) -> Sequence[int]:
        return [axis for axis, extent in enumerate(self.shape) if not is_known_as(extent, -1)]

    def batched(self, is_mapped: Flags) -> Self:
        return type(self)((-1, *self.shape))


@differentiable("expand_as")
class ExpandAs(Expand):
    """It is checked under its own name, and is an expand from there on."""

    @classmethod
    def of(cls, fw: Framework, attributes: dict[str, Any]) -> Op:
        return Expand.of(fw, attributes)
