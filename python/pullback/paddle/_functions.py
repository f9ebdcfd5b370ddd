"""The public functions. `name` is accepted, as in Paddle's own, and ignored."""

from collections.abc import Sequence

from paddle import Tensor

from pullback._autodiff import either, shape_argument
from pullback._autodiff.elementwise import Fused, Swiglu
from pullback._autodiff.linear import Expand, ExpandAs, Tril, Triu
from pullback._autodiff.norms import Cdist, Dist, Nearest, PNorm
from pullback._types import Axes, Functors
from pullback.paddle._dispatch import apply


def swiglu(x: Tensor, y: Tensor | None = None, name: str | None = None) -> Tensor:
    """Stands in for `paddle.nn.functional.swiglu`."""
    return apply(Swiglu(packed=y is None), x, y)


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
    return apply(Fused(functors, axis, scale), x, y)


def p_norm(
    x: Tensor, p: float = 2.0, axis: Axes = None, *, keepdim: bool = False, name: str | None = None
) -> Tensor:
    """Stands in for `paddle.linalg.vector_norm`. An empty sequence of axes means none."""
    return apply(PNorm(p, axis, keepdim), x)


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
    return apply(Dist(p, axis, keepdim), x, y)


def cdist(
    x1: Tensor | None = None,
    x2: Tensor | None = None,
    p: float = 2.0,
    compute_mode: str | None = None,
    name: str | None = None,
    *,
    x: Tensor | None = None,
    y: Tensor | None = None,
) -> Tensor:
    """Stands in for `paddle.cdist`, whose names x and y it accepts. `compute_mode` is ignored."""
    return apply(Cdist(p), either("cdist", None, x1=x1, x=x), either("cdist", None, x2=x2, y=y))


def nearest(
    x1: Tensor, x2: Tensor, p: float = 2.0, *, k: int = 1, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The k smallest of each row of `cdist`, and their indices, without storing that matrix."""
    distances, indices = apply(Nearest(p, k), x1, x2)
    return distances, indices


def tril(x: Tensor, diagonal: int = 0, name: str | None = None) -> Tensor:
    """Stands in for `paddle.tril`."""
    return apply(Tril(diagonal), x)


def triu(x: Tensor, diagonal: int = 0, name: str | None = None) -> Tensor:
    """Stands in for `paddle.triu`."""
    return apply(Triu(diagonal), x)


def expand(x: Tensor, shape: Sequence[int], name: str | None = None) -> Tensor:
    """Stands in for `paddle.expand`."""
    return apply(Expand(shape), x)


def expand_as(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """Stands in for `paddle.expand_as`."""
    return apply(ExpandAs(shape_argument(y)), x)
