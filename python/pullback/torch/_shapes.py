"""Checks a call, and predicts its outputs, on sizes that may be symbolic."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import (
    guard_or_false,
    has_free_unbacked_symbols,
    is_nested_int,
)

from pullback._autodiff import checks, dtypes
from pullback._autodiff.op import Op
from pullback._autodiff.shapes import Labels, ones_of, rank_of
from pullback._types import Arrays, Extents, Flags
from pullback.torch._framework import TORCH


def _with_plain_ones(shape: Extents) -> Extents:
    """As in PyTorch's own broadcasting, a size that depends on the data is taken not to be 1."""
    return tuple([n if isinstance(n, int) or not guard_or_false(n == 1) else 1 for n in shape])


def shapes_of(tensors: Arrays) -> list[Extents]:
    return [None if tensor is None else _with_plain_ones(tensor.shape) for tensor in tensors]


def hint(value: Any) -> Any:
    """The value that is being traced with. Reading it adds no guard."""
    if not isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
        return value
    if is_nested_int(value) or has_free_unbacked_symbols(value):
        return None
    return value.node.hint


def check(kind: type[Op], op: Op, shapes: Sequence[Extents], inputs: Arrays) -> None:
    checks.check(kind, op, shapes, [None if x is None else x.dtype for x in inputs], hint)


def check_devices(op: Op, inputs: Arrays) -> None:
    present = [(name, x) for name, x in zip(op.inputs, inputs, strict=True) if x is not None]
    for name, tensor in present[1:]:
        if tensor.device != (device := present[0][1].device):
            raise ValueError(
                f"{op.name}: {name} must be on the call's device, {device}, got {tensor.device}"
            )


def canonical(op: Op, shapes: Sequence[Extents], inputs: Arrays) -> tuple[Op, Sequence[Extents]]:
    check(type(op), op, shapes, inputs)
    return op.canonical(shapes)


def _empty(
    labels: Labels, shape: Extents, dtype: torch.dtype, of_models: Sequence[Labels], models: Arrays
) -> Tensor:
    """In the axis order of the first model with its axes and no zero stride, as a kernel's own."""
    for of_model, model in zip(of_models, models, strict=True):
        if model is None or of_model != labels:
            continue
        has_its_shape = ones_of(_with_plain_ones(model.shape)) == ones_of(shape)
        strides = zip(ones_of(shape), model.stride(), strict=False)
        if has_its_shape and all(one or not guard_or_false(step == 0) for one, step in strides):
            return torch.empty_like(model, dtype=dtype)
    return next(model for model in models if model is not None).new_empty(shape, dtype=dtype)


def empty_outputs(op: Op, inputs: Arrays) -> list[Tensor]:
    """The kernel and its fake both allocate here, so their strides cannot differ."""
    check_devices(op, inputs)
    op, shapes = canonical(op, shapes_of(inputs), inputs)
    of_inputs, of_outputs, _ = op.subscripts(rank_of(shapes))
    types = zip(op.output_shapes(shapes), dtypes.of_outputs(TORCH, op, inputs), strict=True)
    return [
        _empty(labels, shape, dtype, of_inputs, inputs)
        for labels, (shape, dtype) in zip(of_outputs, types, strict=True)
    ]


def empty_gradients(op: Op, saved: Arrays, grads: Arrays, needs: Flags) -> list[Tensor | None]:
    of_values, of_gradients, _ = op.backward_subscripts(saved, grads)
    models = [*saved[:-1], None, *grads]
    shapes, types = op.input_shapes(saved, grads), dtypes.of_gradients(TORCH, op, saved, grads)
    return [
        _empty(labels, _with_plain_ones(shape), dtype, of_values, models) if needed else None
        for labels, shape, dtype, needed in zip(of_gradients, shapes, types, needs, strict=False)
    ]
