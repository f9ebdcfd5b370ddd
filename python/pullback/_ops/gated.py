"""Gated units with any activation."""

from pullback._core import run
from pullback._types import Accumulate, Array, Needs, Outputs


def gated(
    x: Array,
    y: Array | None = None,
    activation: str = "silu",
    *,
    interleaved: bool = False,
    limit: float | None = None,
    alpha: float = 1.0,
    offset: float = 0.0,
    out: Array | None = None,
) -> Array:
    """U(alpha a) / alpha * (b + offset), with a = min(x, limit) and b = clamp(y, -limit, limit).

    U is "relu", "tanh", "sigmoid", "silu", "gelu_tanh" or "gelu_erf". Without y, x is packed: its
    last axis holds the gate and y as halves or, if `interleaved`, as even and odd elements.
    """
    shape = {"interleaved": interleaved, "limit": limit, "alpha": alpha, "offset": offset}
    return run("gated", x, y, activation=activation, **shape, out=out)


def gated_grad(
    x: Array,
    y: Array | None,
    grad: Array,
    activation: str = "silu",
    *,
    interleaved: bool = False,
    limit: float | None = None,
    alpha: float = 1.0,
    offset: float = 0.0,
    needs: Needs = (True, True),
    out: Outputs = None,
    accumulate: Accumulate = False,
) -> tuple[Array, Array]:
    """The gradients (dx, dy) of `gated`, each 0 at and past its limit.

    If y is None, dx is packed as x is, and dy is None.
    """
    shape = {"interleaved": interleaved, "limit": limit, "alpha": alpha, "offset": offset}
    rest = {"needs": needs, "out": out, "accumulate": accumulate}
    return tuple(run("gated_grad", x, y, grad, activation=activation, **shape, **rest))
