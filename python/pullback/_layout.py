"""Ops that mask or repeat elements, for every dtype."""

from collections.abc import Sequence

from pullback._core import run
from pullback._types import Array


def tril(x: Array, diagonal: int = 0, *, out: Array | None = None) -> Array:
    """On the last two axes, keeps column - row <= diagonal. The rest is 0, even if it was NaN."""
    return run("tril", x, diagonal, out)


def tril_grad(grad: Array, diagonal: int = 0, *, out: Array | None = None) -> Array:
    """The gradient of `tril`."""
    return run("tril_grad", grad, diagonal, out)


def triu(x: Array, diagonal: int = 0, *, out: Array | None = None) -> Array:
    """On the last two axes, keeps column - row >= diagonal. The rest is 0, even if it was NaN."""
    return run("triu", x, diagonal, out)


def triu_grad(grad: Array, diagonal: int = 0, *, out: Array | None = None) -> Array:
    """The gradient of `triu`."""
    return run("triu_grad", grad, diagonal, out)


def expand(x: Array, shape: Sequence[int], *, out: Array | None = None) -> Array:
    """Repeats x along its axes of extent 1 and any new leading ones, into a real array.

    -1 keeps an extent.
    """
    return run("expand", x, shape, out)


def expand_grad(x: Array, grad: Array, *, out: Array | None = None) -> Array:
    """Sums grad down to the shape of x, which may be a `Shape`."""
    return run("expand_grad", x, grad, out)


def expand_as(x: Array, y: Array, *, out: Array | None = None) -> Array:
    """Expands x to the shape of y, which may be a `Shape`."""
    return run("expand_as", x, y, out)


def expand_as_grad(x: Array, grad: Array, *, out: Array | None = None) -> Array:
    """Sums grad down to the shape of x, which may be a `Shape`."""
    return run("expand_as_grad", x, grad, out)
