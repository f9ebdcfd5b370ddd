"""Norms, distances and nearest neighbours."""

from pullback._core import run
from pullback._types import Array, Axes, DType, Needs, Outputs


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
    return run("p_norm", x, p, axis, keepdim, dtype, out)


def p_norm_grad(
    x: Array,
    grad: Array,
    p: float = 2.0,
    axis: Axes = None,
    *,
    keepdim: bool = False,
    result: Array | None = None,
    out: Array | None = None,
) -> Array:
    """The gradient of `p_norm`. The forward's `result`, in 32 bits or more, saves a sweep."""
    return run("p_norm_grad", x, grad, result, p, axis, keepdim, out)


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
    return run("dist", x, y, p, axis, keepdim, dtype, out)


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
    out: Outputs = None,
) -> tuple[Array, Array]:
    """The gradients (dx, dy) of `dist`, each in its input's shape."""
    return tuple(run("dist_grad", x, y, grad, result, p, axis, keepdim, needs, out))


def cdist(x1: Array, x2: Array, p: float = 2.0, *, out: Array | None = None) -> Array:
    """The (..., n, m) distances between the rows of x1 (..., n, d) and of x2 (..., m, d).

    It always subtracts, so near neighbours stay apart far from the origin.
    """
    return run("cdist", x1, x2, p, None, out)


def cdist_grad(
    x1: Array,
    x2: Array,
    grad: Array,
    p: float = 2.0,
    *,
    result: Array | None = None,
    needs: Needs = (True, True),
    out: Outputs = None,
) -> tuple[Array, Array]:
    """The gradients (dx1, dx2) of `cdist`. The forward's `result` can save a sweep."""
    return tuple(run("cdist_grad", x1, x2, grad, result, p, needs, out))


def nearest(
    x1: Array, x2: Array, p: float = 2.0, *, k: int = 1, out: Outputs = None
) -> tuple[Array, Array]:
    """For each row of x1, the k nearest rows of x2, without storing all the distances.

    Returns (distances, indices), both (..., n, k), in rising order. A NaN comes first, and of
    equal distances the lower row number. p is above 0, and k is at most 64.
    """
    return tuple(run("nearest", x1, x2, p, k, out))


def nearest_grad(
    x1: Array,
    x2: Array,
    indices: Array,
    grad: Array,
    p: float = 2.0,
    *,
    needs: Needs = (True, True),
    out: Outputs = None,
) -> tuple[Array, Array]:
    """The gradients (dx1, dx2) of the distances that `nearest` returned with these indices."""
    return tuple(run("nearest_grad", x1, x2, indices, grad, p, needs, out))
