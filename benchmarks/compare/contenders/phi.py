"""Paddle in dynamic mode, by its own op where it has one."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import paddle
from paddle.nn import functional

from .. import inputs
from ..cases import Case, Shape
from ..inputs import Array, inverse
from . import Rival, formulas
from .formulas import Function

VERSION = paddle.__version__

ACTIVATIONS: dict[str, Function] = {
    "gelu_erf": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate=True),
    "relu": functional.relu,
    "sigmoid": functional.sigmoid,
    "silu": functional.silu,
    "tanh": paddle.tanh,
}


def _forward_of(case: Case) -> Function:
    p, axis = case.p, case.axis
    if case.op == "swiglu":
        return lambda *operands: functional.swiglu(*operands)
    if case.op == "fused_elemwise_activation":  # Its op of that name is for static graphs.
        return formulas.fused(case, ACTIVATIONS)
    if case.op in ("tril", "triu"):
        return partial(getattr(paddle, case.op), diagonal=case.attrs.get("diagonal", 0))
    if case.op == "expand_grad":
        axes = formulas.summed_axes(case)
        return lambda x, grad: grad.sum(axes).reshape(x.shape)
    if case.op == "cdist":
        return partial(paddle.cdist, p=p)
    if case.op == "nearest":
        k = case.attrs.get("k", 1)
        return lambda x, y: paddle.cdist(x, y, p).topk(k, largest=False)[0]
    if case.op == "dist" and axis is None:
        return partial(paddle.dist, p=p)
    return formulas.by_norm(case, partial(paddle.linalg.vector_norm, p=p, axis=axis))


def _to_tensor(array: Array, order: Shape) -> Any:
    """Paddle's bfloat16 is NumPy's uint16."""
    stored = array.transpose(order)
    tensor = paddle.to_tensor(stored.view(np.uint16) if array.dtype.name == "bfloat16" else stored)
    return tensor if list(order) == sorted(order) else tensor.transpose(inverse(order)).detach()


def _to_arrays(tensors: Sequence[Any]) -> list[Array]:
    arrays = [tensor.numpy() for tensor in tensors]
    return [a.view(ml_dtypes.bfloat16) if a.dtype == np.uint16 else a for a in arrays]


def rivals(case: Case) -> dict[str, Rival]:
    forward = _forward_of(case)
    leaves = [_to_tensor(a, case.order(i)) for i, a in enumerate(inputs.operands(case))]
    if not case.uses_autograd:
        return {"dynamic": Rival(lambda: (forward(*leaves),), _to_arrays)}
    for leaf in leaves:
        leaf.stop_gradient = False
    grad = _to_tensor(inputs.result_gradient(case), case.result_order)

    def step() -> Sequence[Any]:
        result = forward(*leaves)
        return result, *paddle.grad(result, leaves, grad)

    return {"dynamic": Rival(step, _to_arrays)}
