"""The public functions."""

from collections.abc import Sequence

from jax import Array
from jax.typing import ArrayLike

from pullback._autodiff import either, shape_argument
from pullback._autodiff.elementwise import Fused, Swiglu
from pullback._autodiff.linear import Expand, ExpandAs, Tril, Triu
from pullback._autodiff.norms import Cdist, Dist, Nearest, PNorm
from pullback._types import Axes, Functors
from pullback.jax._dispatch import apply


def swiglu(x: ArrayLike, y: ArrayLike | None = None) -> Array:
    """Gives silu(x) * y, or with x alone the same of the two halves of its last axis."""
    return apply(Swiglu(packed=y is None), x, y)[0]


def fused_elemwise_activation(
    x: ArrayLike,
    y: ArrayLike,
    functors: Functors,
    *,
    axis: int | None = None,
    scale: float | None = None,
) -> Array:
    """Computes a formula such as "gelu_tanh(x + y)" or "x * sigmoid(y)" in one pass."""
    return apply(Fused(functors, axis, scale), x, y)[0]


def p_norm(
    x: ArrayLike,
    p: float = 2.0,
    axis: Axes = None,
    *,
    keepdim: bool = False,
    keepdims: bool = False,
) -> Array:
    """Gives (sum |x|^p)^(1/p) over the axes: all for None, and none for an empty sequence."""
    return apply(PNorm(p, axis, either("p_norm", False, keepdim=keepdim, keepdims=keepdims)), x)[0]


def dist(
    x: ArrayLike,
    y: ArrayLike,
    p: float = 2.0,
    axis: Axes = None,
    *,
    keepdim: bool = False,
    keepdims: bool = False,
) -> Array:
    """Gives the `p_norm` of x - y, which broadcast, without storing the difference."""
    return apply(Dist(p, axis, either("dist", False, keepdim=keepdim, keepdims=keepdims)), x, y)[0]


def cdist(x1: ArrayLike, x2: ArrayLike, p: float = 2.0, compute_mode: str | None = None) -> Array:
    """Gives the distances between the rows of x1 and of x2. `compute_mode` is ignored."""
    return apply(Cdist(p), x1, x2)[0]


def nearest(x1: ArrayLike, x2: ArrayLike, p: float = 2.0, *, k: int = 1) -> tuple[Array, Array]:
    """Gives each row of x1 its k nearest rows of x2: their distances and their indices."""
    distances, indices = apply(Nearest(p, k), x1, x2)
    return distances, indices


def tril(x: ArrayLike, diagonal: int = 0) -> Array:
    """Zeroes all but column - row <= diagonal of the last two axes."""
    return apply(Tril(diagonal), x)[0]


def triu(x: ArrayLike, diagonal: int = 0) -> Array:
    """Zeroes all but column - row >= diagonal of the last two axes."""
    return apply(Triu(diagonal), x)[0]


def expand(x: ArrayLike, shape: Sequence[int]) -> Array:
    """Like `jnp.broadcast_to`, but -1 keeps an extent."""
    return apply(Expand(shape), x)[0]


def expand_as(x: ArrayLike, y: Array) -> Array:
    """Broadcasts x to the shape of y."""
    return apply(ExpandAs(shape_argument(y)), x)[0]
