"""The rotary embedding."""

from pullback._core import run
from pullback._types import Accumulate, Array


def rope(
    x: Array, cos: Array, sin: Array, *, interleaved: bool = False, out: Array | None = None
) -> Array:
    """Turns each pair (a, b) of x's last axis into (a cos - b sin, b cos + a sin).

    The tables have one entry for each of h pairs, and their leading axes broadcast to x's. Pair i
    is elements (i, i + h) or, if `interleaved`, (2i, 2i + 1). Any elements past 2h are copied.
    """
    return run("rope", x, cos, sin, interleaved=interleaved, out=out)


def rope_grad(
    grad: Array,
    cos: Array,
    sin: Array,
    *,
    interleaved: bool = False,
    out: Array | None = None,
    accumulate: Accumulate = False,
) -> Array:
    """The gradient of `rope` with respect to x."""
    return run("rope_grad", grad, cos, sin, interleaved=interleaved, out=out, accumulate=accumulate)
