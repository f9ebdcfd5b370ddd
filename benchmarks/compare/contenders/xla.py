"""Jitted JAX. The forward and the backward are two programs, as in training."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
from jax import numpy as jnp

from .. import inputs
from ..cases import Case
from ..inputs import Array, inverse
from . import Rival, formulas
from .formulas import Function

VERSION = jax.__version__

ACTIVATIONS: dict[str, Function] = {
    "gelu_erf": partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": jax.nn.gelu,
    "relu": jax.nn.relu,
    "sigmoid": jax.nn.sigmoid,
    "silu": jax.nn.silu,
    "tanh": jnp.tanh,
}


def _swiglu(x: Any, y: Any = None) -> Any:
    gate, up = jnp.split(x, 2, axis=-1) if y is None else (x, y)
    return jax.nn.silu(gate) * up


def _composed(case: Case) -> Function:
    if case.op == "swiglu":
        return _swiglu
    if case.op == "fused_elemwise_activation":
        return formulas.fused(case, ACTIVATIONS)
    if case.op in ("tril", "triu"):
        return partial(getattr(jnp, case.op), k=case.attrs.get("diagonal", 0))
    if case.op == "expand_grad":
        return lambda x, grad: grad.sum(formulas.summed_axes(case)).reshape(x.shape)
    norm = formulas.by_norm(case, formulas.written_out_norm(jnp, case.p, formulas.norm_axis(case)))
    if case.op != "nearest":
        return norm
    k = case.attrs.get("k", 1)
    if k == 1:
        return lambda x, y: norm(x, y).min(-1, keepdims=True)
    return lambda x, y: -jax.lax.top_k(-norm(x, y), k)[0]


def rivals(case: Case) -> dict[str, Rival]:
    """JAX has no strides. Its arrays are in memory order, and the programs transpose them."""
    jax.config.update("jax_enable_x64", case.dtype == "float64")
    orders = [case.order(i) for i in range(len(case.shapes))]
    composed = _composed(case)

    def function(*stored: Any) -> Any:
        logical = (a.transpose(inverse(order)) for a, order in zip(stored, orders, strict=True))
        return composed(*logical).transpose(case.result_order)

    def read(outputs: Sequence[Any]) -> list[Array]:
        pairs = zip(outputs, [case.result_order, *orders], strict=False)
        return [jax.device_get(output).transpose(inverse(order)) for output, order in pairs]

    pairs = zip(inputs.operands(case), orders, strict=True)
    arrays = [jnp.array(array.transpose(order)) for array, order in pairs]
    forward = jax.jit(function)
    if not case.uses_autograd:
        return {"jit": Rival(lambda: (forward(*arrays).block_until_ready(),), read)}

    grad = jnp.array(inputs.result_gradient(case).transpose(case.result_order))
    forward_with_residuals = jax.jit(lambda *arrays: jax.vjp(function, *arrays))
    from_residuals = jax.jit(lambda pull, grad: pull(grad))
    from_inputs = jax.jit(lambda grad, *arrays: jax.vjp(function, *arrays)[1](grad))

    def saving() -> Any:
        result, pull = forward_with_residuals(*arrays)
        return _ready(result, *from_residuals(pull, grad))

    def recomputing() -> Any:
        result = forward(*arrays).block_until_ready()  # In training, grad would depend on it.
        return _ready(result, *from_inputs(grad, *arrays))

    return {"residuals": Rival(saving, read), "recomputed": Rival(recomputing, read)}


def _ready(*arrays: Any) -> list[Any]:
    return [array.block_until_ready() for array in arrays]
