"""vmap: every op takes the mapped axis as one more leading axis."""

from collections.abc import Sequence
from typing import Any

from pullback._autodiff.op import Flags, Op
from pullback._types import Array


def leading(xp: Any, array: Array, axis: int | None, size: int, whole: bool) -> Array:
    """Puts the mapped axis first. In an array that has none, its extent is 1 unless `whole`."""
    if array is None:
        return None
    if axis is not None:
        return xp.moveaxis(array, axis, 0)
    return xp.broadcast_to(array, (size if whole else 1, *array.shape))


def batch(
    xp: Any, op: Op, size: int, arrays: Sequence[Array], axes: Sequence[int | None], needs: Flags
) -> tuple[Op, list[Array]]:
    """The arrays are x and y, and then any that have the result's shape.

    An input whose gradient is needed must be whole, since each example has a gradient of its own.
    """
    whole = [needed or not op.broadcasts for needed in needs] + [True] * (len(arrays) - 2)
    moved = [leading(xp, a, axis, size, w) for a, axis, w in zip(arrays, axes, whole, strict=True)]
    return op.batched([array is None or array.shape[0] == size for array in moved[:2]]), moved
