"""The public functions. `name` is accepted, as in Paddle's own, and ignored.

`to_static` does not rewrite a function that is `unified`. It would lose its keyword-only arguments.
"""

from collections.abc import Sequence

from paddle import Tensor
from paddle.jit.marker import unified

from pullback._autodiff.arguments import either
from pullback._ops.chamfer import chamfer_distance
from pullback._types import Axes, Functors, Lengths
from pullback.paddle._autograd import PADDLE
from pullback.paddle._dispatch import apply, shape_of

_RMS_EPS, _LAYER_EPS = 1e-6, 1e-5


def swiglu(x: Tensor, y: Tensor | None = None, name: str | None = None) -> Tensor:
    """Stands in for `paddle.nn.functional.swiglu`."""
    return apply("swiglu", (x, y), {"packed": y is None})


def gated(
    x: Tensor,
    y: Tensor | None = None,
    activation: str = "silu",
    *,
    interleaved: bool = False,
    limit: float | None = None,
    alpha: float = 1.0,
    offset: float = 0.0,
    name: str | None = None,
) -> Tensor:
    """`swiglu` with any activation, and with the clamp, slope and offset of gpt-oss."""
    attributes = {
        "packed": y is None,
        "activation": activation,
        "interleaved": interleaved,
        "limit": limit,
        "alpha": alpha,
        "offset": offset,
    }
    return apply("gated", (x, y), attributes)


def _eps(op: str, default: float, eps: float, epsilon: float | None) -> float:
    return eps if epsilon is None else either(op, default, eps=eps, epsilon=epsilon)


@unified
def rms_norm(
    x: Tensor,
    weight: Tensor | None = None,
    *,
    eps: float = _RMS_EPS,
    offset: float = 0.0,
    epsilon: float | None = None,
    name: str | None = None,
) -> Tensor:
    """x / sqrt(mean(x^2) + eps) * (weight + offset), over the last axis."""
    attributes = {"eps": _eps("rms_norm", _RMS_EPS, eps, epsilon), "offset": offset}
    return apply("rms_norm", (x, weight), attributes)


@unified
def add_rms_norm(
    x: Tensor,
    residual: Tensor,
    weight: Tensor | None = None,
    *,
    eps: float = _RMS_EPS,
    offset: float = 0.0,
    epsilon: float | None = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """The `rms_norm` of x + residual, and that sum."""
    attributes = {"eps": _eps("add_rms_norm", _RMS_EPS, eps, epsilon), "offset": offset}
    result, total = apply("add_rms_norm", (x, residual, weight), attributes)
    return result, total


@unified
def layer_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    eps: float = _LAYER_EPS,
    epsilon: float | None = None,
    name: str | None = None,
) -> Tensor:
    """Paddle's layer_norm over the last axis, so without its `normalized_shape`."""
    attributes = {"eps": _eps("layer_norm", _LAYER_EPS, eps, epsilon)}
    return apply("layer_norm", (x, weight, bias), attributes)


def rope(
    x: Tensor, cos: Tensor, sin: Tensor, *, interleaved: bool = False, name: str | None = None
) -> Tensor:
    """The rotary embedding. The tables have one entry for each pair, not for each element."""
    return apply("rope", (x, cos, sin), {"interleaved": interleaved})


@unified
def cross_entropy(
    logits: Tensor,
    labels: Tensor,
    *,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    scale: float = 1.0,
    softcap: float | None = None,
    class_weight: Tensor | None = None,
    weight: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """Paddle's cross_entropy with hard labels, which have no axis for the classes."""
    if weight is not None:
        class_weight = either("cross_entropy", None, class_weight=class_weight, weight=weight)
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
    x: Tensor | float,
    y: Tensor | float,
    functors: Functors,
    *,
    axis: int | None = None,
    scale: float | None = None,
    name: str | None = None,
) -> Tensor:
    """Takes Paddle's pair of names, such as ("relu", "elementwise_add"), or "relu(x + y)"."""
    attributes = {"functors": functors, "axis": axis, "scale": scale}
    return apply("fused_elemwise_activation", (x, y), attributes)


def p_norm(
    x: Tensor, p: float = 2.0, axis: Axes = None, *, keepdim: bool = False, name: str | None = None
) -> Tensor:
    """Stands in for `paddle.linalg.vector_norm`. An empty sequence of axes means none."""
    return apply("p_norm", (x,), {"p": p, "axis": axis, "keepdim": keepdim})


def dist(
    x: Tensor | float,
    y: Tensor | float,
    p: float = 2.0,
    axis: Axes = None,
    *,
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor:
    """Stands in for `paddle.dist`, and can also reduce over some axes only."""
    return apply("dist", (x, y), {"p": p, "axis": axis, "keepdim": keepdim})


def cdist(
    x1: Tensor | None = None,
    x2: Tensor | None = None,
    p: float = 2.0,
    compute_mode: str | None = None,
    name: str | None = None,
    *,
    x: Tensor | None = None,
    y: Tensor | None = None,
    squared: bool = False,
) -> Tensor:
    """Stands in for `paddle.cdist`, whose names x and y it accepts. `compute_mode` is ignored."""
    inputs = either("cdist", None, x1=x1, x=x), either("cdist", None, x2=x2, y=y)
    return apply("cdist", inputs, {"p": p, "squared": squared})


def nearest(
    x1: Tensor,
    x2: Tensor,
    p: float = 2.0,
    *,
    k: int = 1,
    squared: bool = False,
    lengths1: Lengths = None,
    lengths2: Lengths = None,
    exclude_self: bool = False,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """The k smallest of each row of `cdist`, and their indices, without storing that matrix."""
    attributes = {"p": p, "k": k, "squared": squared, "exclude_self": exclude_self}
    distances, indices = apply("nearest", (x1, x2, lengths1, lengths2), attributes)
    return distances, indices


@unified
def chamfer(
    x1: Tensor,
    x2: Tensor,
    p: float = 2.0,
    *,
    squared: bool | None = None,
    lengths1: Lengths = None,
    lengths2: Lengths = None,
    reduction: str = "mean",
    directions: str = "both",
    name: str | None = None,
) -> Tensor:
    """For each pair of clouds, the reduced distances from each row to its nearest in the other."""
    options = squared, lengths1, lengths2, reduction, directions
    return chamfer_distance(PADDLE, apply, x1, x2, p, *options)


def tril(x: Tensor, diagonal: int = 0, name: str | None = None) -> Tensor:
    """Stands in for `paddle.tril`."""
    return apply("tril", (x,), {"diagonal": diagonal})


def triu(x: Tensor, diagonal: int = 0, name: str | None = None) -> Tensor:
    """Stands in for `paddle.triu`."""
    return apply("triu", (x,), {"diagonal": diagonal})


def expand(x: Tensor, shape: Sequence[int], name: str | None = None) -> Tensor:
    """Stands in for `paddle.expand`."""
    return apply("expand", (x,), {"shape": shape})


@unified
def expand_as(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """Stands in for `paddle.expand_as`."""
    return apply("expand_as", (x,), {"shape": shape_of("expand_as", "y", y)})
