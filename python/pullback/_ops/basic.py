"""Sums, arithmetic, fills and copies."""

from collections.abc import Sequence

from pullback._core import run
from pullback._types import Array, Axes, DType


def sum(
    x: Array,
    axis: Axes = None,
    *,
    keepdim: bool = False,
    dtype: DType = None,
    out: Array | None = None,
) -> Array:
    """The sum over the axes. None means all of them, and an empty sequence means none.

    bool and integers give int64. `dtype` may ask for the input's own type, or for float32 from a
    16-bit float.
    """
    return run("sum", x, axis=axis, keepdim=keepdim, dtype=dtype, out=out)


def add(x: Array, y: Array, *, out: Array | None = None) -> Array:
    """x + y, which broadcast. Integers wrap."""
    return run("add", x, y, out=out)


def subtract(x: Array, y: Array, *, out: Array | None = None) -> Array:
    """x - y, which broadcast. Integers wrap."""
    return run("subtract", x, y, out=out)


def scale(
    x: Array,
    scale: complex = 1.0,
    bias: complex = 0.0,
    *,
    bias_after_scale: bool = True,
    out: Array | None = None,
) -> Array:
    """scale * x + bias, or scale * (x + bias). Integers take integer values only, and wrap."""
    return run("scale", x, scale=scale, bias=bias, bias_after_scale=bias_after_scale, out=out)


def full(
    shape: int | Sequence[int], value: complex, dtype: DType = None, *, out: Array | None = None
) -> Array:
    """An array of one value: NumPy float32, unless `dtype` or `out` says otherwise.

    A value that is outside the dtype's range, or has a fraction for an integer dtype, is refused.
    """
    return run("full", shape=shape, value=value, dtype=dtype, out=out)


def copy(x: Array, *, out: Array | None = None) -> Array:
    """A dense copy that keeps every bit. An `out` of another float dtype gets x rounded once."""
    return run("copy", x, out=out)
