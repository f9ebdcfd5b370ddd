"""Chooses a call's path: straight to the kernel, or through all of PyTorch's machinery."""

import dataclasses
import functools
import sys
from collections.abc import Callable
from numbers import Number
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.compiler import is_compiling

from pullback._autodiff import OPS, check_operands
from pullback._autodiff.linear import Expand
from pullback._autodiff.norms import Norm
from pullback._autodiff.op import Extents, Op, check, reshaped, shape_of
from pullback._core import run_kernel
from pullback.torch._autograd import Forward
from pullback.torch._eager import PLAIN_TYPES, apply_eager, apply_eager_rounded, is_intercepted

_OWN_OPS = {
    "p_norm": torch.linalg.vector_norm,
    "dist": lambda x: torch.dist(x, x),
    "cdist": lambda x: torch.cdist(x, x),
    "nearest": lambda x: torch.cdist(x, x),
}

# Only swiglu's can be kept: a caller's attributes may be mutable, or equal like 1 and True.
_BUILDERS: dict[str, Callable[..., Op]] = {**OPS, "swiglu": functools.cache(OPS["swiglu"])}


def apply(name: str, x: Any, y: Any, *attributes: Any) -> Any:
    """A custom op costs several times as much as a small kernel, so plain tensors go round it."""
    if (
        is_compiling()
        or type(x) not in PLAIN_TYPES
        or not (y is None or type(y) in PLAIN_TYPES)
        or is_intercepted()
    ):
        return _apply_generally(name, x, y, *attributes)
    op = _BUILDERS[name](*attributes)
    tracks = (x.requires_grad or (y is not None and y.requires_grad)) and is_grad_enabled()
    try:
        if isinstance(op, Norm) and x.itemsize == 2:
            return _apply_16_bit_norm(op, x, y, tracks)
        kernel = op.forward(x, y)
        return apply_eager(x, y, op, kernel) if tracks else run_kernel(kernel, None)
    except (TypeError, ValueError):
        # The kernel looks at dtypes and devices anyway, so they are asked for only if it objects.
        if not x.is_meta and (y is None or (y.dtype is x.dtype and y.is_cpu is x.is_cpu)):
            raise
    return _apply_generally(name, x, y, *attributes)


def _apply_16_bit_norm(op: Norm, x: Tensor, y: Any, tracks: bool) -> Any:
    """The float32 result is written only if the backward or autocast wants it."""
    x, y, rounds = _for_16_bit_norm(op, x, y)
    if rounds and tracks and op.keeps_output:
        return apply_eager_rounded(x, y, op, op.forward(x, y))
    kernel = op.forward_as(x, y, None) if rounds else op.forward(x, y)
    return apply_eager(x, y, op, kernel) if tracks else run_kernel(kernel, None)


@torch.compiler.allow_in_graph
def _apply_generally(name: str, x: Any, y: Any, *attributes: Any) -> Any:
    """Dynamo records this as one call. The tracers behind it then see every step."""
    op = OPS[name](*attributes)
    x, y = _promoted(op, x, y)
    check(_with_hints(op), _hints(x.shape), _hints(shape_of(y)), x.dtype)
    op, x_shape, y_shape = op.canonical(shape_of(x), shape_of(y))
    x, y = reshaped(x, x_shape), reshaped(y, y_shape)

    distributed = sys.modules.get("torch.distributed.tensor")
    if distributed and any(isinstance(value, distributed.DTensor) for value in (x, y)):
        from pullback.torch._dtensor import on_shards

        attributes = tuple(vars(op).values())
        return on_shards(op, x, y, lambda x, y: apply(op.name, x, y, *attributes))
    rounds = False
    if isinstance(op, Norm) and x.itemsize == 2:
        x, y, rounds = _for_16_bit_norm(op, x, y)
    outputs = Forward.apply(op, x, y)
    return outputs.to(x.dtype) if rounds else outputs


def _promoted(op: Op, x: Any, y: Any) -> tuple[Tensor, Tensor | None]:
    """Tensors of one dtype and device, by PyTorch's rules for numbers and 0-d tensors."""
    operands = [x] if y is None else [x, y]
    check_operands(op.name, operands, Tensor | Number | torch.SymInt | torch.SymFloat)
    dtype = torch.result_type(x, operands[-1])
    tensors = [value for value in operands if isinstance(value, Tensor)]
    device = next((t.device for t in tensors if not t.is_cpu), torch.device("cpu"))

    def convert(value: Any) -> Tensor:
        if not isinstance(value, Tensor):
            return torch.full((), value, dtype=dtype, device=device)
        return value.to(device if value.ndim == 0 else value.device, dtype)

    return convert(x), None if y is None else convert(y)


def _hints(shape: Extents) -> Extents:
    """The checks run on the extents that are being traced with, which adds no guard."""
    if not isinstance(shape, tuple | list):
        return shape
    return [n.node.hint or 2 if isinstance(n, torch.SymInt) else n for n in shape]


def _with_hints(op: Op) -> Op:
    return dataclasses.replace(op, shape=_hints(op.shape)) if isinstance(op, Expand) else op


@functools.cache
def _autocast_widens(name: str, device: str, dtype: torch.dtype) -> bool:
    """Asks PyTorch's own op, since the answer depends on the device and the version."""
    probe = torch.empty((0, 1), dtype=dtype, device=device)
    return bool(_OWN_OPS[name](probe).dtype != dtype)


def _for_16_bit_norm(op: Op, x: Tensor, y: Any) -> tuple[Tensor, Any, bool]:
    """The operands to use, and whether the kernel's float32 result is to be rounded to theirs."""
    device = "cpu" if x.is_cpu else x.device.type  # Building a device object is slow.
    autocasts = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    if not (autocasts and _autocast_widens(op.name, device, x.dtype)):
        return x, y, op.wide_result
    if op.wide_result:
        return x, y, False
    return x.float(), y.float() if y.dtype is x.dtype else y, False
