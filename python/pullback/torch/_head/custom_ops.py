"""Registers `torch.ops.pullback.linear_cross_entropy` and `_grad`, for a sum or for each row.

The forward gives the loss, then the gradients of a sum that `needs` asks for. Those are called
`ahead`. A call asks for none, and autograd's rule adds those that it will want, so an exported
program trains and infers at the right cost. The backward scales them, or computes the logits again.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from pullback._autodiff import head
from pullback._autodiff.head import NAME, Operands, Options
from pullback._autodiff.terms import only
from pullback._ops.cross_entropy import CrossEntropy
from pullback._torch_private import allowing_single_level, below_autograd
from pullback._types import Arrays
from pullback.torch._custom_ops import LIBRARY, implement, register_rules
from pullback.torch._framework import TORCH
from pullback.torch._head import autograd
from pullback.torch._head.chunks import Chunks
from pullback.torch._shapes import hint

_OPERANDS = "Tensor hidden, Tensor weight, Tensor? bias, Tensor? class_weight, Tensor labels"
_AHEAD = ", ".join(f"Tensor? {name}_ahead" for name in Operands._fields[:-1])
_GRADIENTS = "Tensor, Tensor, Tensor, Tensor"
_ATTRIBUTES = (
    "ScalarType dtype, str reduction, int ignore_index, float label_smoothing, float z_loss, "
    "float scale, float? softcap"
)
_NO_NEEDS, _NONE = [False] * 4, [None] * 4


def check(operands: Operands, dtype: torch.dtype, options: Options) -> None:
    head.check(operands, options, TORCH.wide_type(dtype), hint)
    for name, x in operands._asdict().items():
        if x is not None and x.device != (device := operands.hidden.device):
            raise ValueError(f"{NAME}: {name} must be on hidden's device, {device}, got {x.device}")


def undivided_loss(operands: Operands, dtype: torch.dtype, options: Options) -> Tensor:
    """A mean is still a sum."""
    options = {**options, "reduction": "sum"} if options["reduction"] == "mean" else options
    return _forward(*operands, _NO_NEEDS, dtype, *options.values())[0]


def _read(arguments: Sequence[Any]) -> tuple[Operands, Sequence[Any], torch.dtype, Options]:
    """The operands, the op's own arguments, and the attributes."""
    count = len(CrossEntropy.field_types)
    options = dict(zip(CrossEntropy.field_types, arguments[-count:], strict=True))
    return Operands(*arguments[:5]), arguments[5 : -count - 1], arguments[-count - 1], options


def _returned(gradients: Arrays, like: Tensor) -> list[Tensor]:
    """A custom op cannot return None, so a gradient that is not needed is empty."""
    return [like.new_empty(0) if gradient is None else gradient for gradient in gradients]


def _each_example(op: Any, size: int, axes: Sequence[Any], arguments: Sequence[Any]) -> Any:
    def example(x: Any, axis: Any, i: int) -> Any:
        if not isinstance(axis, int):
            return x
        return x.select(axis, i) if size else x.sum(axis, dtype=x.dtype)  # Zeros give the shapes.

    pairs = list(zip(arguments, axes, strict=True))
    outputs = [op(*(example(*pair, i) for pair in pairs)) for i in range(max(size, 1))]
    return tuple(torch.stack(parts)[:size] for parts in zip(*outputs, strict=True)), 0


class _Forward:
    custom_op: Any

    def kernel(self, *arguments: Any) -> Any:
        operands, (needs,), dtype, options = _read(arguments)
        check(operands, dtype, options)
        chunks = Chunks(operands, dtype, options)
        losses, ahead = (
            chunks.losses_and_gradients(None, needs) if any(needs) else (chunks.losses(), _NONE)
        )
        return losses if options["reduction"] == "none" else losses.sum(), *_returned(ahead, losses)

    def fake(self, *arguments: Any) -> Any:
        operands, (needs,), dtype, options = _read(arguments)
        check(operands, dtype, options)
        shape = operands.labels.shape if options["reduction"] == "none" else ()
        loss = operands.hidden.new_empty(shape, dtype=TORCH.wide_type(dtype))
        ahead = [x if x is None else loss.new_empty(x.shape) for x in only(needs, operands.trained)]
        return loss, *_returned(ahead, loss)

    def autograd(self, keys: Any, *arguments: Any) -> Any:
        operands, (asked,), dtype, options = _read(arguments)
        works_ahead = options["reduction"] == "sum" and torch.is_grad_enabled()
        own = [works_ahead and x is not None and x.requires_grad for x in operands.trained]
        needs = [a or b for a, b in zip(asked, own, strict=True)]
        arguments = *operands, needs, dtype, *options.values()
        loss, *ahead = below_autograd(self.custom_op, keys, arguments)
        call = autograd.Call(dtype, options, owns_ahead=not any(asked))
        with allowing_single_level():
            attached = autograd.Loss.apply((call, loss, only(own, ahead)), *operands)
        return attached, *_returned(only(asked, ahead), loss)

    def vmap(self, info: Any, axes: Sequence[Any], *arguments: Any) -> Any:
        """Examples that share a head are rows of one call, unless each needs its own gradients."""
        operands, (needs,), dtype, options = _read(arguments)
        of, size = Operands(*axes[:5]), info.batch_size
        if any(needs) or {of.weight, of.bias, of.class_weight} != {None}:
            return _each_example(self.custom_op, size, axes, arguments)
        hidden, labels = (
            x.expand(size, *x.shape) if axis is None else x.movedim(axis, 0)
            for x, axis in ((operands.hidden, of.hidden), (operands.labels, of.labels))
        )
        rows = operands._replace(hidden=hidden, labels=labels)
        losses = undivided_loss(rows, dtype, options | {"reduction": "none"})
        if options["reduction"] != "none":
            losses = losses[..., None].flatten(1).sum(1)
        return (losses, *_returned(_NONE, losses)), (0, *_NONE)


class _Backward:
    custom_op: Any

    def kernel(self, *arguments: Any) -> Any:
        operands, (grad, *ahead, needs), dtype, options = _read(arguments)
        if any(x is not None for x in ahead):
            gradients = autograd.scaled(only(needs, ahead), grad, operands, in_place=False)
        else:
            _, wide = Chunks(operands, dtype, options).losses_and_gradients(grad, needs)
            gradients = autograd.rounded(wide, operands)
        return tuple(_returned(gradients, grad))

    def fake(self, *arguments: Any) -> Any:
        operands, (grad, *_, needs), _, _ = _read(arguments)
        gradients = [
            x if x is None else x.new_empty(x.shape) for x in only(needs, operands.trained)
        ]
        return tuple(_returned(gradients, grad))

    def autograd(self, keys: Any, *arguments: Any) -> Any:
        operands, (grad, *_, needs), dtype, options = _read(arguments)
        gradients = below_autograd(self.custom_op, keys, arguments)
        call = autograd.Call(dtype, options)
        with allowing_single_level():
            return autograd.Gradients.apply((call, gradients, needs), *operands, grad)

    def vmap(self, info: Any, axes: Sequence[Any], *arguments: Any) -> Any:
        return _each_example(self.custom_op, info.batch_size, axes, arguments)


def _on_shards(*arguments: Any) -> Tensor:
    from pullback.torch._head import dtensor  # torch.distributed is slow to import.

    operands, _, dtype, options = _read(arguments)
    return dtensor.on_shards(operands, dtype, options)


for _schema in (
    f"{NAME}({_OPERANDS}, bool[] needs, {_ATTRIBUTES}) -> (Tensor, {_GRADIENTS})",
    f"{NAME}_grad({_OPERANDS}, Tensor grad, {_AHEAD}, bool[] needs, {_ATTRIBUTES})"
    f" -> ({_GRADIENTS})",
    f"{NAME}_on_shards({_OPERANDS}, {_ATTRIBUTES}) -> Tensor",
):
    LIBRARY.define(_schema, tags=torch.Tag.pt2_compliant_tag)
register_rules(NAME, _Forward())
register_rules(f"{NAME}_grad", _Backward())
implement(f"{NAME}_on_shards", "CompositeImplicitAutograd", _on_shards)


def _product_flops(hidden: Sequence[int], weight: Sequence[int]) -> int:
    """As if no row were ignored."""
    return 2 * math.prod(hidden) * weight[0]


def _forward_flops(*shapes: Any, **outputs: Any) -> int:
    operands, (needs,), _, _ = _read(shapes)
    return _product_flops(operands.hidden, operands.weight) * (1 + int(sum(needs[:2])))


def _backward_flops(*shapes: Any, **outputs: Any) -> int:
    operands, (_, *ahead, needs), _, _ = _read(shapes)
    products = 0 if any(x is not None for x in ahead) else 1 + int(sum(needs[:2]))
    return _product_flops(operands.hidden, operands.weight) * products


register_flop_formula(torch.ops.pullback.linear_cross_entropy)(_forward_flops)
register_flop_formula(torch.ops.pullback.linear_cross_entropy_grad)(_backward_flops)

_forward = torch.ops.pullback.linear_cross_entropy.default
on_shards = torch.ops.pullback.linear_cross_entropy_on_shards.default
