"""Registers `torch.ops.pullback.<op>` and `<op>_grad`, which take canonical ops."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from pullback._autodiff import OPS
from pullback._autodiff.op import (
    Extents,
    Flags,
    Op,
    input_shapes,
    run_backward,
    run_forward,
    shape_of,
    with_stand_ins,
)

_SCHEMA_TYPES = {
    "packed": "bool",
    "p": "float",
    "k": "int",
    "keepdim": "bool",
    "axis": "int[]?",
    "diagonal": "int",
    "shape": "SymInt[]",
    "functors": "str",
    "scale": "float?",
    "x_summed": "int[]",
    "y_summed": "int[]",
}


def _empty(shape: Extents, dtype: torch.dtype, *models: Tensor | None) -> Tensor:
    """Both the kernel and its fake allocate here, so their strides cannot differ."""
    present = [model for model in models if model is not None]
    for model in present:
        if model.shape == shape:
            return torch.empty_like(model, dtype=dtype)
    return present[0].new_empty(shape, dtype=dtype)


def _outputs(op: Op, x: Tensor, y: Tensor | None) -> Any:
    shape = op.result_shape(shape_of(x), shape_of(y))
    result = _empty(shape, torch.float32 if op.wide_result and x.itemsize == 2 else x.dtype, x, y)
    return result if op.output_count == 1 else (result, _empty(shape, torch.int64, result))


def _gradients(op: Op, x: Tensor | None, y: Tensor | None, grad: Tensor, needs: Flags) -> Any:
    """A custom op cannot return None, so a gradient that is not needed is empty."""
    dtype = (grad if x is None else x).dtype
    return tuple(
        _empty(shape, dtype, value, grad) if needed else grad.new_empty(0)
        for shape, value, needed in zip(input_shapes(op, x, y, grad), (x, y), needs, strict=True)
    )


def _define(kind: type[Op]) -> tuple[Any, Any]:
    fields = "".join(f", {_SCHEMA_TYPES[f.name]} {f.name}" for f in dataclasses.fields(kind))

    def forward(x: Tensor, y: Tensor | None, *attributes: Any) -> Any:
        op = kind(*attributes)
        return run_forward(op, x, y, _outputs(op, x, y))

    def backward(x: Any, y: Any, kept: Any, grad: Tensor, needs: Flags, *attributes: Any) -> Any:
        op = kind(*attributes)
        out = _gradients(op, x, y, grad, needs)
        run_backward(
            op, *with_stand_ins(x, y, input_shapes(op, x, y, grad)), kept, grad, needs, out
        )
        return out

    saved = "Tensor? x, Tensor? y, Tensor? kept"
    returns = ", ".join(["Tensor"] * kind.output_count)
    forward_op = torch.library.custom_op(
        f"pullback::{kind.name}",
        forward,
        mutates_args=(),
        schema=f"(Tensor x, Tensor? y{fields}) -> ({returns})",
    )
    backward_op = torch.library.custom_op(
        f"pullback::{kind.name}_grad",
        backward,
        mutates_args=(),
        schema=f"({saved}, Tensor grad, bool[] needs{fields}) -> (Tensor, Tensor)",
    )
    forward_op.register_fake(lambda x, y, *rest: _outputs(kind(*rest), x, y))
    backward_op.register_fake(
        lambda x, y, kept, grad, needs, *rest: _gradients(kind(*rest), x, y, grad, needs)
    )
    return forward_op, backward_op


# The canonical form of expand_as is an expand.
CUSTOM_OPS = {name: _define(kind) for name, kind in OPS.items() if name != "expand_as"}


def call_forward(op: Op, x: Tensor, y: Tensor | None) -> Any:
    return CUSTOM_OPS[op.name][0](x, y, *vars(op).values())


def call_backward(op: Op, x: Any, y: Any, kept: Any, grad: Tensor, needs: Flags) -> Any:
    gradients = CUSTOM_OPS[op.name][1](x, y, kept, grad, needs, *vars(op).values())
    return tuple(g if needed else None for g, needed in zip(gradients, needs, strict=True))
