"""The triangles of a matrix."""

from typing import Any

from pullback._autodiff.framework import Framework
from pullback._autodiff.op import LinearOp
from pullback._autodiff.registration import differentiable
from pullback._autodiff.shapes import Subscripts
from pullback._core import run
from pullback._types import Accumulate, Array, Arrays


def tril(x: Array, diagonal: int = 0, *, out: Array | None = None) -> Array:
    """On the last two axes, keeps column - row <= diagonal. The rest is 0, even if it was NaN."""
    return run("tril", x, diagonal=diagonal, out=out)


def tril_grad(
    grad: Array, diagonal: int = 0, *, accumulate: Accumulate = False, out: Array | None = None
) -> Array:
    """The gradient of `tril`."""
    return run("tril_grad", grad, diagonal=diagonal, accumulate=accumulate, out=out)


def triu(x: Array, diagonal: int = 0, *, out: Array | None = None) -> Array:
    """On the last two axes, keeps column - row >= diagonal. The rest is 0, even if it was NaN."""
    return run("triu", x, diagonal=diagonal, out=out)


def triu_grad(
    grad: Array, diagonal: int = 0, *, accumulate: Accumulate = False, out: Array | None = None
) -> Array:
    """The gradient of `triu`."""
    return run("triu_grad", grad, diagonal=diagonal, accumulate=accumulate, out=out)


@differentiable("tril")
class Tril(LinearOp):
    diagonal: int

    def composed(self, fw: Framework, *inputs: Any) -> Arrays:
        diagonal = self.diagonal
        if isinstance(diagonal, int):  # The frameworks add it to 32-bit indices.
            diagonal = max(-(2**30), min(diagonal, 2**30))
        return (getattr(fw.xp, self.name)(inputs[0], diagonal),)

    def subscripts(self, rank: int) -> Subscripts:
        return super().subscripts(rank)._replace(unsharded=(rank - 2, rank - 1))


@differentiable("triu")
class Triu(Tril):
    pass
