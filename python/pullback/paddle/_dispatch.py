"""Checks a call and brings it to its canonical form."""

from numbers import Number
from typing import Any

import paddle
from paddle import Tensor

from pullback._autodiff import check_operands
from pullback._autodiff.op import Op, check, reshaped, shape_of
from pullback.paddle._autograd import PADDLE

# Under auto_cast, a result has the dtype of Paddle's own op. Its lists can change with each call.
_OWN_OPS = {
    "swiglu": lambda x: paddle.nn.functional.swiglu(x, x),
    "fused_elemwise_activation": lambda x: x + x,
    "p_norm": lambda x: paddle.linalg.vector_norm(x, axis=0),
    "dist": lambda x: paddle.dist(x, x),
    "cdist": lambda x: paddle.cdist(x, x),
    "nearest": lambda x: paddle.cdist(x, x),
    "tril": paddle.tril,
    "triu": paddle.triu,
    "expand": lambda x: paddle.expand(x, (2, 1)),
    "expand_as": lambda x: paddle.expand_as(x, x),
}


def apply(op: Op, x: Any, y: Any = None) -> Any:
    if not paddle.in_dynamic_mode():
        raise RuntimeError(f"{op.name}: pullback.paddle works only in Paddle's dynamic mode")
    operands = [x] if y is None else [x, y]
    check_operands(op.name, operands, Tensor | Number)
    dtype = _promoted_dtype(operands)
    if paddle.is_autocast_enabled():
        dtype = _OWN_OPS[op.name](paddle.ones((1, 1), dtype)).dtype
    place = next((value.place for value in operands if isinstance(value, Tensor)), None)

    def convert(value: Any) -> Tensor:
        if isinstance(value, Tensor):
            return PADDLE.cast(value, dtype)
        return paddle.to_tensor(value, dtype, place)

    x, y = convert(x), None if y is None else convert(y)
    check(op, shape_of(x), shape_of(y), dtype)
    op, x_shape, y_shape = op.canonical(shape_of(x), shape_of(y))
    result, *indices = PADDLE.forward(op, reshaped(x, x_shape), reshaped(y, y_shape))
    return (result, *indices) if indices else PADDLE.cast(result, dtype)


def _promoted_dtype(operands: list[Any]) -> Any:
    """Asks Paddle's own addition, on as few elements as can be."""
    if all(isinstance(value, Tensor) and value.dtype == operands[0].dtype for value in operands):
        return operands[0].dtype
    first, *rest = (
        value.new_zeros([0] * min(value.ndim, 1)) if isinstance(value, Tensor) else value
        for value in operands
    )
    return paddle.to_tensor(sum(rest, first)).dtype
