"""The public functions."""

from collections.abc import Sequence
from numbers import Number
from typing import Any

import torch
from torch import Tensor, fx

from pullback._autodiff.arguments import either, shape_argument
from pullback._ops.chamfer import chamfer_distance
from pullback._types import Axes, Functors, Lengths
from pullback.torch._dispatch import apply
from pullback.torch._framework import TORCH

fx.wrap("apply")  # `symbolic_trace` then records each op as one call.
fx.wrap("_chamfer")
fx.wrap("_machine_eps")


def swiglu(x: Tensor, y: Tensor | None = None) -> Tensor:
    """silu(x) * y. Without y, the two are the halves of the last axis of x."""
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
) -> Tensor:
    """U(alpha a) / alpha * (b + offset), with a = min(x, limit) and b = clamp(y, -limit, limit)."""
    attributes = {
        "packed": y is None,
        "activation": activation,
        "interleaved": interleaved,
        "limit": limit,
        "alpha": alpha,
        "offset": offset,
    }
    return apply("gated", (x, y), attributes)


def _machine_eps(*operands: object) -> float:
    """What `eps=None` means to PyTorch's rms_norm: that of the type it computes in."""
    is_double = any(getattr(x, "dtype", None) == torch.float64 for x in operands)
    return 2.0**-52 if is_double else 2.0**-23


def rms_norm(
    x: Tensor, weight: Tensor | None = None, *, eps: float | None = 1e-6, offset: float = 0.0
) -> Tensor:
    """x / sqrt(mean(x^2) + eps) * (weight + offset), over the last axis, in the dtype of x."""
    eps = _machine_eps(x) if eps is None else eps
    return apply("rms_norm", (x, weight), {"eps": eps, "offset": offset})


def add_rms_norm(
    x: Tensor,
    residual: Tensor,
    weight: Tensor | None = None,
    *,
    eps: float | None = 1e-6,
    offset: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """(rms_norm(total), total), where total is x + residual. The backward keeps only the total."""
    eps = _machine_eps(x, residual) if eps is None else eps
    result, total = apply("add_rms_norm", (x, residual, weight), {"eps": eps, "offset": offset})
    return result, total


def layer_norm(
    x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, *, eps: float = 1e-5
) -> Tensor:
    """(x - mean(x)) / sqrt(variance(x) + eps) * weight + bias, over the last axis."""
    return apply("layer_norm", (x, weight, bias), {"eps": eps})


def rope(x: Tensor, cos: Tensor, sin: Tensor, *, interleaved: bool = False) -> Tensor:
    """Turns the pairs of x's last axis. The tables have one entry for each pair, and broadcast."""
    return apply("rope", (x, cos, sin), {"interleaved": interleaved})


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
) -> Tensor:
    """The loss of logits (..., V) with labels (...). The classes are on the last axis."""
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
    dim: int | None = None,
) -> Tensor:
    """A formula such as "gelu_tanh(x + y)" or "x * sigmoid(y)", in one pass."""
    op = "fused_elemwise_activation"
    if dim is not None:
        axis = either(op, None, axis=axis, dim=dim)
    return apply(op, (x, y), {"functors": functors, "axis": axis, "scale": scale})


def _axes(op: str, axis: Axes, dim: Axes, *operands: object) -> object:
    """As in PyTorch, a 0-d operand takes the axis 0 or -1."""
    given = dim if axis is None else axis if dim is None else either(op, None, axis=axis, dim=dim)
    if given is None:
        return None
    for x in operands:
        if not (x.ndim == 0 if isinstance(x, Tensor) else isinstance(x, Number)):
            return given
    return () if given in (0, -1, (0,), (-1,), [0], [-1]) else given


def p_norm(
    x: Tensor, p: float = 2.0, axis: Axes = None, *, keepdim: bool = False, dim: Axes = None
) -> Tensor:
    """(sum |x|^p)^(1/p) over the axes. None means all of them, and an empty sequence none."""
    axes = _axes("p_norm", axis, dim, x)
    return apply("p_norm", (x,), {"p": p, "axis": axes, "keepdim": keepdim})


def dist(
    x: Tensor | float,
    y: Tensor | float,
    p: float = 2.0,
    axis: Axes = None,
    *,
    keepdim: bool = False,
    dim: Axes = None,
) -> Tensor:
    """The `p_norm` of x - y, which broadcast. The difference is never stored."""
    axes = _axes("dist", axis, dim, x, y)
    return apply("dist", (x, y), {"p": p, "axis": axes, "keepdim": keepdim})


def cdist(
    x1: Tensor,
    x2: Tensor,
    p: float = 2.0,
    compute_mode: str | None = None,
    *,
    squared: bool = False,
) -> Tensor:
    """The distances between the rows of x1 and of x2. `compute_mode` is ignored."""
    return apply("cdist", (x1, x2), {"p": p, "squared": squared})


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
) -> tuple[Tensor, Tensor]:
    """For each row of x1, the distances to its k nearest rows of x2, and their row numbers."""
    attributes = {"p": p, "k": k, "squared": squared, "exclude_self": exclude_self}
    distances, indices = apply("nearest", (x1, x2, lengths1, lengths2), attributes)
    return distances, indices


def _chamfer(*arguments: Any) -> Tensor:
    return chamfer_distance(TORCH, apply, *arguments)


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
) -> Tensor:
    """For each pair of clouds, the reduced distances from each row to its nearest in the other."""
    return _chamfer(x1, x2, p, squared, lengths1, lengths2, reduction, directions)


def tril(x: Tensor, diagonal: int = 0) -> Tensor:
    """On the last two axes, keeps column - row <= diagonal."""
    return apply("tril", (x,), {"diagonal": diagonal})


def triu(x: Tensor, diagonal: int = 0) -> Tensor:
    """On the last two axes, keeps column - row >= diagonal."""
    return apply("triu", (x,), {"diagonal": diagonal})


def expand(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Like `Tensor.expand`, but the result is a real array, not a view."""
    return apply("expand", (x,), {"shape": shape})


def expand_as(x: Tensor, y: Tensor) -> Tensor:
    """Expands x to the shape of y."""
    return apply("expand_as", (x,), {"shape": shape_argument("expand_as", "y", y)})
