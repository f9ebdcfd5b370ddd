"""Gated and fused activations."""

from typing import Any

from pullback._core import run
from pullback._types import Array, Functors, Needs, Outputs


def swiglu(x: Array, y: Array | None = None, *, out: Array | None = None) -> Array:
    """silu(x) * y.

    Without y, x is packed: the first half of its last axis is the gate and the second half is y.
    """
    return run("swiglu", x, y, out)


def swiglu_grad(
    x: Array, y: Array | None, grad: Array, *, needs: Needs = (True, True), out: Outputs = None
) -> tuple[Array, Array]:
    """The gradients (dx, dy) of `swiglu`. If y is None, dx holds both halves and dy is None."""
    return tuple(run("swiglu_grad", x, y, grad, needs, out))


def fused_elemwise_activation(
    x: Array,
    y: Array,
    functors: Functors,
    *,
    axis: int | None = None,
    scale: float | None = None,
    save_intermediate: bool = False,
    out: Any = None,
) -> Any:
    """U(x op y) or x op U(y), in one pass.

    Args:
        functors: A formula such as "relu(x + y)" or "x * sigmoid(y)", or two names, the outer
            function first. op is + or *. U is scale, relu, tanh, sigmoid, silu, gelu_tanh or
            gelu_erf.
        axis: None broadcasts as NumPy does. Otherwise the smaller operand drops its trailing 1s
            and starts at this axis of the other.
        scale: The factor of the activation "scale", which requires it.
        save_intermediate: Return (result, intermediate), where the second is U(y) or x op y.
    """
    return run("fused_elemwise_activation", x, y, functors, axis, scale, save_intermediate, out)


def fused_elemwise_activation_grad(
    x: Array,
    y: Array,
    grad: Array,
    functors: Functors,
    *,
    axis: int | None = None,
    scale: float | None = None,
    result: Array | None = None,
    intermediate: Array | None = None,
    needs: Needs = (True, True),
    out: Outputs = None,
) -> tuple[Array, ...]:
    """The gradients (dx, dy) of `fused_elemwise_activation`.

    A `Shape` may stand in for x or y where its values are not needed, or where the forward's
    `result` or `intermediate` is enough. A third flag in `needs` asks for the gradient at the
    intermediate too.
    """
    inputs = x, y, grad, result, intermediate
    return tuple(run("fused_elemwise_activation_grad", *inputs, functors, axis, scale, needs, out))
