"""Brings a call's operands to one dtype and device, by PyTorch's rules."""

import functools
from typing import Any

import torch
from torch import Tensor

from pullback._autodiff.op import OPS, Op
from pullback._autodiff.promotion import conformed, fits_16_bits, is_mixed, shares_dtype
from pullback._types import Arrays
from pullback.torch._framework import TORCH


def _category(dtype: torch.dtype) -> int:
    return 3 if dtype.is_complex else 2 if dtype.is_floating_point else int(dtype != torch.bool)


def _dtype_of(value: Any) -> torch.dtype:
    if isinstance(value, Tensor):
        return value.dtype
    if isinstance(value, (bool, torch.SymBool)):
        return torch.bool
    if isinstance(value, (int, torch.SymInt)):
        return torch.int64
    return torch.complex64 if isinstance(value, complex) else torch.get_default_dtype()


def _result_type(values: Arrays) -> torch.dtype:
    """`torch.result_type` of any number of operands, in a form that Dynamo can follow."""
    tensors = [value for value in values if isinstance(value, Tensor)]
    numbers = [value for value in values if not isinstance(value, Tensor)]
    dtype = None
    for rank in ([t for t in tensors if t.ndim > 0], [t for t in tensors if t.ndim == 0], numbers):
        if not rank:
            continue
        dtypes = [_dtype_of(value) for value in rank]
        own = dtypes[0]
        for other in dtypes[1:]:
            own = own if other == own else torch.promote_types(own, other)
        if dtype is None or (_category(own) > _category(dtype) and not dtype.is_floating_point):
            dtype = own
        elif own.is_complex:
            dtype = torch.promote_types(dtype, torch.complex64)
    return dtype


@functools.cache
def _probe(name: str, device: str, dtype: torch.dtype) -> bool:
    """Asks PyTorch's own op, since the answer depends on the device and the version."""
    matrix = torch.empty((0, 1), dtype=dtype, device=device)
    return bool(OPS[name].counterpart(torch, matrix).dtype != dtype)


@torch.compiler.assume_constant_result
def _counterpart_widens(name: str, device: str, dtype: torch.dtype) -> bool:
    return _probe(name, device, dtype)


@torch.compiler.assume_constant_result
def has_autocast(device: str) -> bool:
    return device == "cpu" or bool(torch.amp.is_autocast_available(device))


def autocast_widens(kind: type[Op], device: str, dtype: torch.dtype) -> bool:
    """For a 16-bit dtype."""
    return (
        kind.counterpart is not None
        and has_autocast(device)
        and torch.is_autocast_enabled(device)
        and _counterpart_widens(kind.name, device, dtype)
    )


def _keeps_its_digits(value: Any, dtype: torch.dtype) -> bool:
    """In this 16-bit dtype. PyTorch's own ops take a number or a 0-d tensor in float32."""
    if isinstance(value, Tensor):
        return bool(value.ndim > 0 or value.dtype == dtype)
    return fits_16_bits(value)


def promoted(op: Op, inputs: Arrays) -> tuple[list[Tensor | None], torch.dtype | None]:
    """The operands, and the 16-bit dtype that the results are then rounded to, if any."""
    kind = type(op)
    if is_mixed(TORCH, kind, inputs):
        return list(inputs), None
    sharing = shares_dtype(kind, inputs)
    values = [value for value, shares in zip(inputs, sharing, strict=True) if shares]
    dtype = _result_type(values)
    devices = [v.device for v in inputs if isinstance(v, Tensor) and (v.ndim > 0 or not v.is_cpu)]
    device = devices[0] if devices else torch.device("cpu")

    rounded = None
    if kind.takes_only_floats and dtype in (torch.float16, torch.bfloat16):
        rounded = None if autocast_widens(kind, device.type, dtype) else dtype
        needs_wide_inputs = rounded is None and not (op.wide_result or op.stays_wide())
        if needs_wide_inputs or not all(_keeps_its_digits(value, dtype) for value in values):
            dtype = torch.float32

    def convert(value: Any, role: str) -> Any:
        if value is not None and not isinstance(value, Tensor):
            own = _dtype_of(value) if role == "labels" else dtype
            return torch.full((), value, dtype=own, device=device)
        if value is not None and value.ndim == 0 and value.is_cpu and device.type != "cpu":
            value = value.to(device)
        return conformed(TORCH, value, role, dtype)

    roles = kind.inputs.values()
    return [convert(value, role) for value, role in zip(inputs, roles, strict=True)], rounded
