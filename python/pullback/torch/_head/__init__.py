"""`linear_cross_entropy`: a model's head with its loss."""

from typing import Any

import torch
from torch import Tensor, fx
from torch.compiler import is_dynamo_compiling

from pullback._autodiff import head
from pullback._autodiff.head import NAME, Operands, Options
from pullback._torch_private import is_jit_tracing, takes_custom_ops
from pullback.torch._dispatch import is_dtensor
from pullback.torch._framework import TORCH
from pullback.torch._functions import cross_entropy
from pullback.torch._head import custom_ops
from pullback.torch._promotion import has_autocast

fx.wrap("_apply")  # `symbolic_trace` then records one call.


def linear_cross_entropy(
    hidden: Tensor,
    weight: Tensor,
    labels: Tensor,
    bias: Tensor | None = None,
    *,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    scale: float = 1.0,
    softcap: float | None = None,
    class_weight: Tensor | None = None,
) -> Tensor:
    """`cross_entropy` of `hidden @ weight.T + bias`, without ever holding all the logits."""
    options = {
        "reduction": reduction,
        "ignore_index": ignore_index,
        "label_smoothing": label_smoothing,
        "z_loss": z_loss,
        "scale": scale,
        "softcap": softcap,
    }
    return _apply((hidden, weight, bias, class_weight, labels), options)


def _apply(given: tuple[Any, ...], attributes: Options) -> Tensor:
    for name, x in zip(Operands._fields, given, strict=True):
        if not (isinstance(x, Tensor) or (x is None and name in head.OPTIONAL)):
            raise TypeError(f"{NAME}: {name} must be a tensor, got {type(x).__name__}")
        if x is not None and x.layout != (torch.jagged if x.is_nested else torch.strided):
            raise TypeError(f"{NAME}: {name} must be a dense or jagged tensor, got {x.layout}")
    operands, options = head.operands_of(TORCH, *given), head.options_of(TORCH, **attributes)
    dtype = _logits_dtype(operands)
    # Under these two, the custom op's own checks have to do.
    if not (is_dynamo_compiling() or is_jit_tracing()):
        custom_ops.check(operands, dtype, options)
    operands = head.with_wide_class_weight(TORCH, operands, TORCH.wide_type(dtype))

    kinds = [type(x) for x in given if x is not None]
    subclasses = [kind for kind in kinds if not TORCH.constant(takes_custom_ops, kind)]
    if subclasses and TORCH.constant(is_dtensor, subclasses[0]):
        return custom_ops.on_shards(*operands, dtype, *options.values())
    has_kernels = operands.hidden.device.type in ("cpu", "cuda", "meta")
    if subclasses or not has_kernels or torch.onnx.is_in_onnx_export():
        return _plain_form(operands, dtype, options)
    loss = custom_ops.undivided_loss(operands, dtype, options)
    if options["reduction"] != "mean":
        return loss
    return head.mean(TORCH, loss, *head.totals(TORCH, operands, options, loss.dtype))


def _logits_dtype(operands: Operands) -> torch.dtype:
    """The weight is never a reason to widen the hidden states."""
    dtype, device = operands.hidden.dtype, operands.hidden.device.type
    if dtype != torch.float64 and has_autocast(device) and torch.is_autocast_enabled(device):
        return torch.get_autocast_dtype(device)
    return dtype


def _plain_form(operands: Operands, dtype: torch.dtype, options: Options) -> Tensor:
    hidden, weight = TORCH.cast(operands.hidden, dtype), TORCH.cast(operands.weight, dtype)
    bias = None if operands.bias is None else TORCH.cast(operands.bias, dtype)
    counted = head.counted_rows(TORCH, operands.labels, options)
    logits = torch.nn.functional.linear(hidden.where(counted.unsqueeze(-1), 0), weight, bias)
    return cross_entropy(logits, operands.labels, class_weight=operands.class_weight, **options)
