"""For each chunk of rows: a product, the loss and its gradient in place, two more products."""

from collections.abc import Iterator

import torch
from torch import Tensor

from pullback._autodiff import head
from pullback._autodiff.head import Operands, Options
from pullback._core import kernel
from pullback._ops.cross_entropy import CrossEntropy
from pullback._types import Arrays, Extents, Flags
from pullback.torch._framework import TORCH

_EXPAND = kernel("expand")

_WIDENED_CLASSES = 2048
_CACHE_LINE = 64


def _add_product(total: Tensor, a: Tensor, b: Tensor) -> None:
    if a.dtype == total.dtype:
        total.addmm_(a, b)
    else:
        torch.addmm(total, a, b, out_dtype=total.dtype, out=total)


def _product_dtype(dtype: torch.dtype, device: torch.device) -> torch.dtype:
    """16 bits only where their products can be added to float32. PyTorch has that on some GPUs."""
    if dtype.itemsize == 2:
        factor = torch.zeros((8, 8), dtype=dtype, device=device)
        try:
            _add_product(factor.float(), factor, factor)
        except RuntimeError:
            return torch.float32
    return dtype


class Chunks:
    """One call, whose products are in `dtype` or wider. Every result has the wide type."""

    def __init__(self, operands: Operands, dtype: torch.dtype, options: Options) -> None:
        self.operands, self.op = operands, CrossEntropy(**options).unreduced()
        hidden, weight, bias, class_weight, labels = operands
        self.device, self.classes = hidden.device, len(weight)
        self.wide, self.dtype = TORCH.wide_type(dtype), _product_dtype(dtype, self.device)
        self.weight = weight if weight.itemsize < self.dtype.itemsize else weight.to(self.dtype)
        self.bias = bias if bias is None else bias.to(self.dtype)
        self.class_weight = class_weight if class_weight is None else class_weight.to(self.wide)
        self.counted = head.counted_rows(TORCH, labels, options)

    def losses(self) -> Tensor:
        losses = self._zeros(self.counted.shape)
        for rows, _, logits, labels in self._chunks():
            inputs = logits, labels, self.class_weight
            losses[None][rows] = self.op.kernel.run(inputs, vars(self.op), None, None)[0]
        return losses

    def losses_and_gradients(self, grad: Tensor | None, needs: Flags) -> tuple[Tensor, Arrays]:
        """`grad` is that of each row's loss. None gives the gradients of their sum."""
        losses = self._zeros(self.counted.shape)
        pairs = zip(self.operands.trained, needs, strict=True)
        gradients = [self._zeros(x.shape) if needed else None for x, needed in pairs]
        dhidden, dweight, dbias, dclass_weight = gradients
        is_amplified = grad is None and self.dtype == torch.float16
        if grad is None:
            grad = self._largest_safe_gain() if is_amplified else losses.new_ones(())
        of_rows, options = grad.expand(losses.shape), vars(self.op) | {"return_loss": True}

        for rows, hidden, logits, labels in self._chunks(adds_to_weight=dweight is not None):
            g = of_rows[None][rows]
            if dclass_weight is not None:
                dclass_weight += self.op.weight_gradient(TORCH, (logits, labels), g)
            inputs = logits, labels, g, self.class_weight, None
            dlogits, losses[None][rows] = self.op.grad_kernel.run(
                inputs, options, None, (logits, None)
            )
            if dhidden is not None:
                of_chunk = losses.new_zeros(hidden.shape)
                for classes, weight in self._weight_blocks():
                    _add_product(of_chunk, dlogits[:, classes], weight)
                dhidden[None][rows] = of_chunk
            if dweight is not None:
                _add_product(dweight, dlogits.T, hidden)
            if dbias is not None:
                dbias += dlogits.sum(0, dtype=self.wide)

        if is_amplified:
            gradients = [x if x is None else x.div_(grad) for x in gradients]
        return losses, gradients

    def _chunks(
        self, adds_to_weight: bool = False
    ) -> Iterator[tuple[tuple[Tensor, ...], Tensor, Tensor, Tensor]]:
        """Each one's indices, hidden rows, logits and labels. The logits share one buffer."""
        all_rows = self._rows()
        count = len(all_rows[0])
        row_bytes = self.classes * self.dtype.itemsize
        step = head.chunk_rows(row_bytes, self.device.type == "cpu", adds_to_weight)
        buffer = self._logits_buffer(min(step, count))
        for begin in range(0, count, step):
            rows = tuple(index[begin : begin + step] for index in all_rows)
            hidden = self.operands.hidden[None][rows].to(self.dtype)
            hidden.masked_fill_(~self.counted[None][rows][:, None], 0)  # It may hold NaN.
            logits = buffer[: len(hidden)]
            for classes, weight in self._weight_blocks():
                if self.bias is None:
                    torch.mm(hidden, weight.T, out=logits[:, classes])
                else:
                    torch.addmm(self.bias[classes], hidden, weight.T, out=logits[:, classes])
            yield rows, hidden, logits, self.operands.labels[None][rows]

    def _rows(self) -> tuple[Tensor, ...]:
        """An index for each axis, so that no layout needs a copy. A new axis serves a lone row."""
        counted = self.counted[None]
        if self.device.type != "cpu":  # Dropping the ignored rows would need a wait.
            ranges = [torch.arange(extent, device=self.device) for extent in counted.shape]
            return tuple(grid.flatten() for grid in torch.meshgrid(ranges, indexing="ij"))
        rows: tuple[Tensor, ...] = counted.nonzero(as_tuple=True)
        labels = self.operands.labels[None][rows]
        head.check_labels(labels, self.classes, self.op.ignore_index)
        return rows

    def _weight_blocks(self) -> Iterator[tuple[slice, Tensor]]:
        """A narrower weight is widened a block at a time, or its copy would outweigh a chunk."""
        if self.weight.dtype == self.dtype:
            yield slice(None), self.weight
            return
        for begin in range(0, self.classes, _WIDENED_CLASSES):
            classes = slice(begin, begin + _WIDENED_CLASSES)
            yield classes, self.weight[classes].to(self.dtype)

    def _logits_buffer(self, rows: int) -> Tensor:
        """Its rows are an odd number of cache lines apart, so that a column is in many sets."""
        line = _CACHE_LINE // self.dtype.itemsize
        lines = (self.classes + line - 1) // line | 1
        return self._zeros((rows, lines * line), self.dtype)[:, : self.classes]

    def _zeros(self, shape: Extents, dtype: torch.dtype | None = None) -> Tensor:
        """A kernel's output is in huge pages, which fault in a third of the time."""
        zero = torch.zeros((), dtype=dtype or self.wide, device=self.device)
        return _EXPAND.run((zero,), {"shape": tuple(shape)}, None, None)[0]

    def _largest_safe_gain(self) -> Tensor:
        """The loss scale is not known yet, so the logits' gradient goes to the top of float16."""
        scale, softcap = abs(self.op.scale), self.op.softcap
        largest_logit = softcap or scale * torch.finfo(torch.float16).max
        z_slope = 2 * self.op.z_loss * (largest_logit + self.classes.bit_length())
        weight = torch.ones((), dtype=self.wide, device=self.device)
        if self.class_weight is not None and self.classes:
            weight = self.class_weight.abs().max()
        return 2**15 / (scale * (weight + z_slope)).clamp(min=2**-32)
