"""RMSNorm and LayerNorm, over the last axis."""

from pullback._core import run
from pullback._types import Accumulate, Array, Needs, Outputs


def rms_norm(
    x: Array,
    weight: Array | None = None,
    *,
    eps: float = 1e-6,
    offset: float = 0.0,
    out: Array | None = None,
) -> Array:
    """x / sqrt(mean(x^2) + eps) * (weight + offset), over the last axis, rounded once.

    The weight may be float32 beside a 16-bit x. Without one, `offset` is not used.
    """
    return run("rms_norm", x, weight, eps=eps, offset=offset, out=out)


def rms_norm_grad(
    x: Array,
    weight: Array | None,
    grad: Array,
    *,
    eps: float = 1e-6,
    offset: float = 0.0,
    needs: Needs = (True, True),
    out: Outputs = None,
    accumulate: Accumulate = False,
) -> tuple[Array, Array]:
    """The gradients (dx, dweight) of `rms_norm`. Without a weight, dweight is None."""
    rest = {"needs": needs, "out": out, "accumulate": accumulate}
    return tuple(run("rms_norm_grad", x, weight, grad, eps=eps, offset=offset, **rest))


def add_rms_norm(
    x: Array,
    residual: Array,
    weight: Array | None = None,
    *,
    eps: float = 1e-6,
    offset: float = 0.0,
    out: Outputs = None,
) -> tuple[Array, Array]:
    """(rms_norm(total), total), where total is x + residual, rounded to their dtype."""
    return tuple(run("add_rms_norm", x, residual, weight, eps=eps, offset=offset, out=out))


def add_rms_norm_grad(
    total: Array,
    weight: Array | None,
    grad: Array,
    grad_total: Array | None = None,
    *,
    eps: float = 1e-6,
    offset: float = 0.0,
    needs: Needs = (True, True),
    out: Outputs = None,
    accumulate: Accumulate = False,
) -> tuple[Array, Array]:
    """The gradients (dx, dweight) of `add_rms_norm`. dx is that of both x and residual."""
    inputs = total, weight, grad, grad_total
    rest = {"needs": needs, "out": out, "accumulate": accumulate}
    return tuple(run("add_rms_norm_grad", *inputs, eps=eps, offset=offset, **rest))


def layer_norm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    eps: float = 1e-5,
    out: Array | None = None,
) -> Array:
    """(x - mean(x)) / sqrt(variance(x) + eps) * weight + bias, over the last axis.

    The weight and the bias may be float32 beside a 16-bit x.
    """
    return run("layer_norm", x, weight, bias, eps=eps, out=out)


def layer_norm_grad(
    x: Array,
    weight: Array | None,
    grad: Array,
    *,
    eps: float = 1e-5,
    needs: Needs = (True, True, True),
    out: Outputs = None,
    accumulate: Accumulate = False,
) -> tuple[Array, Array, Array]:
    """The gradients (dx, dweight, dbias) of `layer_norm`.

    dbias has the weight's dtype. Without a weight it has x's, and dweight is None.
    """
    rest = {"needs": needs, "out": out, "accumulate": accumulate}
    return tuple(run("layer_norm_grad", x, weight, grad, eps=eps, **rest))
