"""Chooses a call's way: straight to the kernel, through the dispatcher, or by its composed form."""

import sys
from numbers import Number
from typing import Any

import torch
from numpy import ndarray
from torch import Tensor
from torch.compiler import is_dynamo_compiling

import pullback.torch._custom_ops  # noqa: F401
from pullback._autodiff import composed
from pullback._autodiff.arguments import check_operands
from pullback._autodiff.attributes import is_immutable
from pullback._autodiff.checks import needs_composed_form
from pullback._autodiff.op import OPS, Op
from pullback._autodiff.promotion import with_lengths
from pullback._torch_private import is_intercepted, is_jit_tracing, takes_custom_ops
from pullback._types import Arrays
from pullback.torch import _jagged, _shapes
from pullback.torch._autograd import SHORT_PATHS
from pullback.torch._framework import TORCH, call_forward, sizes_are_tensors
from pullback.torch._promotion import promoted


def apply(name: str, inputs: tuple[Any, ...], attributes: dict[str, Any]) -> Any:
    """The op's one output, or a tuple of them.

    A custom op costs several times as much as a small kernel, so plain tensors go round it.
    """
    if not (is_dynamo_compiling() or is_intercepted()):
        outputs = SHORT_PATHS[name].forward(inputs, attributes)
        if outputs is not None:
            return outputs
    return _apply_generally(OPS[name], inputs, attributes)


def _apply_generally(kind: type[Op], given: Arrays, attributes: dict[str, Any]) -> Any:
    """Dynamo follows all of this, and records one custom op."""
    if is_dynamo_compiling():  # It turns a NumPy scalar into a 0-d array.
        given = [torch.as_tensor(v) if isinstance(v, ndarray) and v.ndim == 0 else v for v in given]
    if kind.lengths:
        given = with_lengths(TORCH, kind, given)
    check_operands(kind, given, (Tensor, Number, *TORCH.symbols))
    op = kind.of(TORCH, attributes)
    inputs, rounded = promoted(op, given)
    _check_layouts(kind, inputs)
    _shapes.check_devices(op, inputs)
    # Under these two, the custom op's own checks have to do.
    if not (is_dynamo_compiling() or is_jit_tracing()):
        _shapes.check(kind, op, _shapes.shapes_of(inputs), inputs)

    outputs = _run(op, inputs)[: op.public_outputs]
    if rounded is not None:
        outputs = composed.rounded(TORCH, op, outputs, rounded)
    return tuple(outputs) if len(outputs) > 1 else outputs[0]


def _check_layouts(kind: type[Op], inputs: Arrays) -> None:
    for name, x in zip(kind.inputs, inputs, strict=True):
        if x is not None and x.layout != (torch.jagged if x.is_nested else torch.strided):
            got = f"a nested tensor of {x.layout}" if x.is_nested else x.layout
            raise TypeError(f"{kind.name}: {name} must be a dense or jagged tensor, got {got}")


def is_dtensor(kind: type) -> bool:
    module = sys.modules.get("torch.distributed.tensor")  # It is slow to import.
    return module is not None and issubclass(kind, module.DTensor)


def _run(op: Op, inputs: Arrays) -> Arrays:
    tensors = [x for x in inputs if x is not None]
    if (
        needs_composed_form(type(op), tensors[0].dtype)
        or tensors[0].device.type not in ("cpu", "cuda", "meta")
        or torch.onnx.is_in_onnx_export()
        or (sizes_are_tensors() and not is_immutable(tuple(op.field_values())))
    ):
        return composed.forward(TORCH, op, inputs)
    subclasses = [x for x in tensors if not TORCH.constant(takes_custom_ops, type(x))]
    if not subclasses:
        return TORCH.forward(op, *inputs)
    if TORCH.constant(is_dtensor, type(subclasses[0])):
        return call_forward(f"{op.name}_on_shards", op, inputs)
    if subclasses[0].is_nested and (outputs := _jagged.on_values(op, inputs, _run)) is not None:
        return outputs
    return composed.forward(TORCH, op, inputs)
