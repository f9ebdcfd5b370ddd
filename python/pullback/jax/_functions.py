"""The public functions."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from pullback import _core
from pullback._autodiff.arguments import either, shape_argument
from pullback._autodiff.op import OPS
from pullback._ops.chamfer import chamfer_distance
from pullback._types import Axes, Functors, Lengths
from pullback.jax._calls import JAX
from pullback.jax._dispatch import apply, promoted


def swiglu(x: ArrayLike, y: ArrayLike | None = None) -> Array:
    """Gives silu(x) * y, or with x alone the same of the two halves of its last axis."""
    return apply("swiglu", (x, y), {"packed": y is None})


def gated(
    x: ArrayLike,
    y: ArrayLike | None = None,
    activation: str = "silu",
    *,
    interleaved: bool = False,
    limit: float | None = None,
    alpha: float = 1.0,
    offset: float = 0.0,
) -> Array:
    """Gives `swiglu` with any activation, and with the clamp, slope and offset of gpt-oss."""
    attributes = {
        "packed": y is None,
        "activation": activation,
        "interleaved": interleaved,
        "limit": limit,
        "alpha": alpha,
        "offset": offset,
    }
    return apply("gated", (x, y), attributes)


def rms_norm(
    x: ArrayLike, weight: ArrayLike | None = None, *, eps: float = 1e-6, offset: float = 0.0
) -> Array:
    """Gives x / sqrt(mean(x^2) + eps) * (weight + offset) over the last axis, in x's dtype."""
    return apply("rms_norm", (x, weight), {"eps": eps, "offset": offset})


def add_rms_norm(
    x: ArrayLike,
    residual: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    eps: float = 1e-6,
    offset: float = 0.0,
) -> tuple[Array, Array]:
    """Gives the `rms_norm` of x + residual, and that sum."""
    result, total = apply("add_rms_norm", (x, residual, weight), {"eps": eps, "offset": offset})
    return result, total


def layer_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    eps: float = 1e-5,
) -> Array:
    """Standardises the last axis of x, and then applies the weight and the bias."""
    return apply("layer_norm", (x, weight, bias), {"eps": eps})


def rope(x: ArrayLike, cos: ArrayLike, sin: ArrayLike, *, interleaved: bool = False) -> Array:
    """Turns the pairs of x's last axis, by tables with one entry for each pair."""
    return apply("rope", (x, cos, sin), {"interleaved": interleaved})


def cross_entropy(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    scale: float = 1.0,
    softcap: float | None = None,
    class_weight: ArrayLike | None = None,
) -> Array:
    """Gives the loss of logits (..., V) with integer labels (...), in 32 bits or more."""
    attributes = {
        "reduction": reduction,
        "ignore_index": ignore_index,
        "label_smoothing": label_smoothing,
        "z_loss": z_loss,
        "scale": scale,
        "softcap": softcap,
    }
    return apply("cross_entropy", (logits, labels, class_weight), attributes)


def fused_elemwise_activation(
    x: ArrayLike,
    y: ArrayLike,
    functors: Functors,
    *,
    axis: int | None = None,
    scale: ArrayLike | None = None,
) -> Array:
    """Computes a formula such as "gelu_tanh(x + y)" or "x * sigmoid(y)" in one pass."""
    if isinstance(scale, jax.core.Tracer):
        return _with_traced_scale(x, y, functors, axis, scale)
    attributes = {"functors": functors, "axis": axis, "scale": scale}
    return apply("fused_elemwise_activation", (x, y), attributes)


def _with_traced_scale(
    x: ArrayLike, y: ArrayLike, functors: Functors, axis: int | None, scale: Array
) -> Array:
    """A kernel's scale is a constant, so another call multiplies by this one, as its operand."""
    op, form = "fused_elemwise_activation", _core.Functors(functors)
    if form.activation != "scale":
        return fused_elemwise_activation(x, y, functors, axis=axis)
    if scale.ndim > 0 or jnp.iscomplexobj(scale):
        raise TypeError(f"{op}: scale must be a real number, got {jax.typeof(scale)}")
    inputs = promoted(OPS[op], (x, y))
    dtype = inputs[0].dtype
    wide = jnp.float32 if dtype in (jnp.float16, jnp.bfloat16) else dtype
    x, y, scale = (array.astype(wide) for array in (*inputs, scale))

    def scaled(array: ArrayLike) -> Array:
        return fused_elemwise_activation(array, scale, "scale(x * y)", scale=1)

    y = y if form.activation_is_outer else scaled(y)
    result = fused_elemwise_activation(x, y, functors, axis=axis, scale=1)
    return (scaled(result) if form.activation_is_outer else result).astype(dtype)


def p_norm(
    x: ArrayLike,
    p: float = 2.0,
    axis: Axes = None,
    *,
    keepdim: bool = False,
    keepdims: bool = False,
) -> Array:
    """Gives (sum |x|^p)^(1/p) over the axes: all for None, and none for an empty sequence."""
    keepdim = either("p_norm", False, keepdim=keepdim, keepdims=keepdims)
    return apply("p_norm", (x,), {"p": p, "axis": axis, "keepdim": keepdim})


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
    keepdim = either("dist", False, keepdim=keepdim, keepdims=keepdims)
    return apply("dist", (x, y), {"p": p, "axis": axis, "keepdim": keepdim})


def cdist(
    x1: ArrayLike,
    x2: ArrayLike,
    p: float = 2.0,
    compute_mode: str | None = None,
    *,
    squared: bool = False,
) -> Array:
    """Gives the distances between the rows of x1 and of x2. `compute_mode` is ignored."""
    return apply("cdist", (x1, x2), {"p": p, "squared": squared})


def nearest(
    x1: ArrayLike,
    x2: ArrayLike,
    p: float = 2.0,
    *,
    k: int = 1,
    squared: bool = False,
    lengths1: Lengths = None,
    lengths2: Lengths = None,
    exclude_self: bool = False,
) -> tuple[Array, Array]:
    """Gives each row of x1 its k nearest rows of x2: their distances and their indices."""
    attributes = {"p": p, "k": k, "squared": squared, "exclude_self": exclude_self}
    distances, indices = apply("nearest", (x1, x2, lengths1, lengths2), attributes)
    return distances, indices


def chamfer(
    x1: ArrayLike,
    x2: ArrayLike,
    p: float = 2.0,
    *,
    squared: bool | None = None,
    lengths1: Lengths = None,
    lengths2: Lengths = None,
    reduction: str = "mean",
    directions: str = "both",
) -> Array:
    """Gives each pair of clouds the reduced distances from each row to its nearest in the other."""
    options = squared, lengths1, lengths2, reduction, directions
    return chamfer_distance(JAX, apply, x1, x2, p, *options)


def tril(x: ArrayLike, diagonal: int = 0) -> Array:
    """Zeroes all but column - row <= diagonal of the last two axes."""
    return apply("tril", (x,), {"diagonal": diagonal})


def triu(x: ArrayLike, diagonal: int = 0) -> Array:
    """Zeroes all but column - row >= diagonal of the last two axes."""
    return apply("triu", (x,), {"diagonal": diagonal})


def expand(x: ArrayLike, shape: Sequence[int]) -> Array:
    """Like `jnp.broadcast_to`, but -1 keeps an extent."""
    return apply("expand", (x,), {"shape": shape})


def expand_as(x: ArrayLike, y: Array) -> Array:
    """Broadcasts x to the shape of y."""
    return apply("expand_as", (x,), {"shape": shape_argument("expand_as", "y", y)})
