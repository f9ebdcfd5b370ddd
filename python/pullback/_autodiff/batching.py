"""vmap: an op takes the mapped axis as one more leading axis, or else it is decomposed."""

from collections.abc import Sequence

from pullback._autodiff import dtypes
from pullback._autodiff.framework import Framework
from pullback._autodiff.op import Op
from pullback._types import Array, Arrays, Flags


def batch(
    fw: Framework, op: Op, size: int, arrays: Arrays, axes: Sequence[int | None], needs: Flags
) -> tuple[Op, list[Array]] | None:
    """The arrays are the inputs of a canonical op, and then any that have an output's shape.

    An input that is not mapped gets an extent of 1, unless its gradient is needed: each example
    has one of its own. None if no one call of the kernel serves all examples.
    """
    is_mapped = [needed or axis is not None for needed, axis in zip(needs, axes, strict=False)]
    return with_axis(fw, op, size, arrays, axes, is_mapped) if op.can_batch(is_mapped) else None


def with_axis(
    fw: Framework, op: Op, size: int, arrays: Arrays, axes: Sequence[int | None], is_mapped: Flags
) -> tuple[Op, list[Array]]:
    flags = op.mapped_inputs(is_mapped)
    every = [*flags, *[True] * (len(arrays) - len(flags))]
    moved = [
        array if mapped is None else leading(fw, array, axis, size if mapped else 1)
        for array, axis, mapped in zip(arrays, axes, every, strict=True)
    ]
    return op.batched(list(map(bool, flags))), moved


def leading(fw: Framework, array: Array, axis: int | None, extent: int) -> Array:
    """Puts the mapped axis first, or adds one of this extent."""
    if array is None:
        return None
    if axis is None:
        return fw.broadcast_to(array, (extent, *array.shape))
    return fw.move_to_front(array, axis)


def decomposed(fw: Framework, op: Op, inputs: Arrays) -> Arrays:
    """For the framework to map, where `batch` cannot."""
    return dtypes.cast(fw, op.decomposed(fw, *inputs), dtypes.of_outputs(fw, op, inputs))


def decomposed_backward(fw: Framework, op: Op, values: Arrays, needs: Flags) -> Arrays:
    saved, grads = op.split(values)
    found = op.decomposed_backward(fw, saved, grads, needs)
    return dtypes.cast(fw, found, dtypes.of_gradients(fw, op, saved, grads))
