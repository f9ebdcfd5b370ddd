"""PyTorch as the shared code sees it. Its kernels are the custom ops."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from numpy import ndarray
from torch import Tensor

from pullback._autodiff.framework import Framework
from pullback._autodiff.op import Op
from pullback._torch_private import is_jit_tracing, may_have_tangent
from pullback._types import Arrays, Extents, Flags

# Exported programs store these signatures, in which even a unary op has the operands x and y.
FEWEST_OPERANDS = 2


def operands(values: Sequence[Any], filler: Any = None) -> list[Any]:
    return [*values, *[filler] * (FEWEST_OPERANDS - len(values))]


def without_lengths(op: Op | type[Op], of_inputs: Sequence[Any]) -> Sequence[Any]:
    """A stored signature can only grow at its end, so lengths come after the attributes."""
    return of_inputs[: len(op.inputs) - len(op.lengths)]


def call_forward(name: str, op: Op, inputs: Arrays) -> Arrays:
    first = without_lengths(op, inputs)
    arguments = *operands(first), *op.field_values(), *inputs[len(first) :]
    outputs = getattr(torch.ops.pullback, name).default(*arguments)
    return outputs if len(op.outputs) > 1 else (outputs,)


def sizes_are_tensors() -> bool:
    """As they are under `jit.trace`, where a custom op would take them as constants."""
    return not torch.compiler.is_dynamo_compiling() and is_jit_tracing()


@torch.compiler.assume_constant_result
def _constant(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


class Torch(Framework):
    xp = torch
    symbols = (torch.SymInt, torch.SymFloat, torch.SymBool)

    def forward(self, op: Op, *inputs: Tensor) -> Arrays:
        return call_forward(op.name, op, inputs)

    def backward(self, op: Op, saved: Arrays, grads: Arrays, needs: Flags) -> Arrays:
        inputs, wanted = without_lengths(op, saved), without_lengths(op, needs)
        gradients = getattr(torch.ops.pullback, f"{op.name}_grad").default(
            *operands(inputs), saved[-1], *grads, operands(wanted, False), *op.field_values()
        )
        return [gradients[i] if needed else None for i, needed in enumerate(needs)]

    def constant(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return _constant(function, *arguments)

    def is_constant(self, array: Any) -> bool:
        if not isinstance(array, Tensor):
            return True
        if not array.is_floating_point():
            return array.ndim > 0 or not sizes_are_tensors()
        return not (array.requires_grad or may_have_tangent(array))

    def cast(self, array: Tensor, dtype: torch.dtype) -> Tensor:
        return array if array.dtype == dtype else array.to(dtype)

    def beside(self, value: Any, like: Any) -> Tensor:
        device = like.device if isinstance(like, Tensor) else None
        if isinstance(value, Tensor):
            return value.to(device) if value.is_cpu and value.device != device else value
        if isinstance(value, (int, *self.symbols)):  # `tensor` would freeze a symbol.
            return torch.full((), value, device=device)
        # An array may have negative strides.
        return torch.tensor(value.copy() if isinstance(value, ndarray) else value, device=device)

    def may_be_zero(self, extent: Any) -> bool:
        """To Dynamo, a symbol is an int."""
        return torch.compiler.is_compiling() or super().may_be_zero(extent)

    def broadcast_to(self, array: Tensor, shape: Extents) -> Tensor:
        return array.expand(shape)

    def expand(self, array: Tensor, shape: Extents) -> Tensor:
        return array.expand(shape).clone()

    def concat(self, arrays: Arrays, axis: int) -> Tensor:
        return torch.cat(arrays, axis)

    def sigmoid(self, array: Tensor) -> Tensor:
        return array.sigmoid()

    def erfc(self, array: Tensor) -> Tensor:
        return array.erfc()

    def smallest(self, array: Tensor, k: int) -> Tensor:
        if torch.onnx.is_in_onnx_export():  # ONNX has no stable sort, but its TopK is stable.
            return array.topk(k, largest=False).indices
        return array.argsort(stable=True)[..., :k]

    def take(self, table: Tensor, indices: Tensor) -> Tensor:
        """Indexing would read a 0-d index as a number, and ONNX's takes no int32."""
        return table.index_select(0, indices.reshape(-1).long()).reshape(indices.shape)

    def take_along(self, array: Tensor, indices: Tensor, axis: int) -> Tensor:
        return array.gather(axis, indices)

    def add_along(self, terms: Tensor, indices: Tensor, axis: int, shape: Extents) -> Tensor:
        return terms.new_zeros(shape).scatter_add(axis, indices, terms)

    def move_to_front(self, array: Tensor, axis: int) -> Tensor:
        return array.movedim(axis, 0)  # Its alias moveaxis has no rule for an outer vmap.


TORCH = Torch()
