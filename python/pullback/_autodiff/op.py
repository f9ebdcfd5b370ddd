"""The form that every differentiable op has: inputs x and y, of which y may be None."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeAlias

from pullback._core import Abstract, Shape, run_gradients, run_kernel
from pullback._types import Array, DType

Extents: TypeAlias = Any  # A tuple of integers, which may be symbolic. None for an absent y.
Pair: TypeAlias = tuple[Array, Array]
Flags: TypeAlias = Sequence[bool]
# A name, inputs and attributes. XLA passes these by their keys, and ops.cpp reads them in order.
Kernel: TypeAlias = tuple[str, tuple[Array, ...], dict[str, Any]]
Labels: TypeAlias = tuple[int | None, ...]


@dataclass(frozen=True)
class Framework:
    """What derivatives beyond the first are written in. All of it is differentiable."""

    xp: Any  # torch, jax.numpy or paddle.
    forward: Callable[["Op", Array, Array], Sequence[Array]]
    backward: Callable[["Op", Array, Array, Array, Array, Flags], Pair]
    cast: Callable[[Array, DType], Array]
    broadcast_to: Callable[[Array, Extents], Array]
    concat: Callable[[Sequence[Array], int], Array]
    take_rows: Callable[[Array, Array], Array]  # result[..., i, j] = a[..., rows[..., i, j], j]
    add_rows: Callable[[Array, Array, Extents], Array]  # Its transpose, into zeros of a shape.


@dataclass(unsafe_hash=True)
class Op:
    """An op and its attributes. The methods after `canonical` need the form that it returns.

    It is never changed. Every call builds one, and `frozen` would make that twice as slow.
    """

    name: ClassVar[str]
    unary: ClassVar[bool] = False
    output_count: ClassVar[int] = 1
    broadcasts: ClassVar[bool] = True
    wide_result: ClassVar[bool] = False  # 16-bit inputs give float32, which the backward can use.

    @property
    def reads(self) -> Flags:
        """Whether the backward needs the values of x and of y."""
        return True, True

    @property
    def keeps_output(self) -> bool:
        """Whether the backward takes the last output."""
        return False

    def forward(self, x: Array, y: Array) -> Kernel:
        raise NotImplementedError

    def backward(self, x: Array, y: Array, kept: Array, grad: Array) -> Kernel:
        """A `Shape` stands in for an input that it does not read."""
        raise NotImplementedError

    def canonical(self, x: Extents, y: Extents) -> tuple["Op", Extents, Extents]:
        """The same op with plain attributes, and its inputs' shapes padded with 1s to one rank."""
        return self, *same_rank(x, y)

    def result_shape(self, x: Extents, y: Extents) -> Extents:
        return broadcast(x, y)

    def summed_axes(self) -> tuple[Sequence[int], Sequence[int]]:
        """For each input that is not read: the axes that its gradient is summed over."""
        return (), ()

    def batched(self, whole: Flags) -> Self:
        """The op with one more leading axis, which an input has whole or as an extent of 1."""
        return self

    def labels(self, rank: int) -> tuple[Labels, Labels, Labels]:
        """For x, y and the result: the axis of the result along which each axis can be sharded."""
        raise NotImplementedError

    def tangent(self, fw: Framework, x: Array, y: Array, kept: Array, u: Array, v: Array) -> Array:
        """The result's derivative in the direction (u, v). None is 0, here and in `curvature`."""
        raise NotImplementedError

    def curvature(
        self, fw: Framework, x: Array, y: Array, kept: Array, grad: Array, u: Array, v: Array
    ) -> Pair:
        """The gradients' derivative in the direction (u, v), and so also its transpose."""
        return None, None


def as_tuple(integers: Any) -> Extents:
    """From an integer or a sequence of them, as Python's own or symbolic integers."""
    is_many = isinstance(integers, Sequence) or getattr(integers, "ndim", 0) > 0
    items = integers if is_many else [integers]
    return tuple(item.item() if hasattr(item, "item") else item for item in items)


def same_rank(x: Extents, y: Extents) -> tuple[Extents, Extents]:
    if y is None:
        return tuple(x), None
    return (1,) * (len(y) - len(x)) + tuple(x), (1,) * (len(x) - len(y)) + tuple(y)


def broadcast(x: Extents, y: Extents) -> Extents:
    return tuple(x) if y is None else tuple(b if a == 1 else a for a, b in zip(x, y, strict=True))


def shape_of(array: Array) -> Extents:
    return None if array is None else tuple(array.shape)


def reshaped(array: Array, shape: Extents) -> Array:
    return array if array is None or tuple(array.shape) == tuple(shape) else array.reshape(shape)


def as_sequence(outputs: Any) -> Sequence[Array]:
    return outputs if isinstance(outputs, tuple) else (outputs,)


def saved_values(op: Op, x: Array, y: Array, outputs: Sequence[Array]) -> tuple[Array, ...]:
    """What the backward needs: (x, y, kept), with None for the rest."""
    reads_x, reads_y = op.reads
    return x if reads_x else None, y if reads_y else None, outputs[-1] if op.keeps_output else None


def input_shapes(op: Op, x: Array, y: Array, grad: Array) -> list[Extents]:
    """From the saved values of a canonical op."""
    return [
        shape_of(value) if read else tuple(1 if i in axes else n for i, n in enumerate(grad.shape))
        for value, read, axes in zip((x, y), op.reads, op.summed_axes(), strict=True)
    ]


def with_stand_ins(x: Array, y: Array, shapes: Sequence[Extents]) -> Pair:
    return (
        Shape(shapes[0]) if x is None else x,
        Shape(shapes[1]) if y is None and shapes[1] is not None else y,
    )


def run_forward(op: Op, x: Array, y: Array, out: Any = None) -> Any:
    """The op's one output, or a tuple of them."""
    return run_kernel(op.forward(x, y), out)


def run_backward(
    op: Op, x: Array, y: Array, kept: Array, grad: Array, needs: Flags, out: Pair = (None, None)
) -> Pair:
    kernel = op.backward(x, y, kept, grad)
    return (run_kernel(kernel, out[0]), None) if op.unary else run_gradients(kernel, needs, out)


def check(op: Op, x: Extents, y: Extents, dtype: DType) -> None:
    """Raises what the kernel would for inputs of these shapes."""
    run_forward(op, Abstract(op.name, x, dtype), None if y is None else Abstract(op.name, y, dtype))
