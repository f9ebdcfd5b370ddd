"""An op's derivatives beyond the first backward, computed in the wide type and rounded once."""

from collections.abc import Sequence
from typing import TypeAlias

from pullback._autodiff import dtypes
from pullback._autodiff.composed import widened
from pullback._autodiff.framework import Framework
from pullback._autodiff.op import Op
from pullback._autodiff.terms import only
from pullback._types import Array, Arrays, DType, Extents, Flags

Type: TypeAlias = tuple[Extents, DType]


def types_of(arrays: Arrays) -> list[Type | None]:
    return [None if array is None else (tuple(array.shape), array.dtype) for array in arrays]


def tangents(
    fw: Framework, op: Op, saved: Arrays, directions: Arrays, types: Sequence[Type | None]
) -> list[Array]:
    """Of the differentiable outputs that are given a type. Some direction is not None."""
    terms = op.tangent(fw, widened(fw, saved), widened(fw, directions))
    like = next(term for term in terms if term is not None)

    def typed(term: Array, shape: Extents, dtype: DType) -> Array:
        whole = fw.zeros(like, shape) if term is None else fw.broadcast_to(term, shape)
        return fw.cast(whole, dtype)

    return [kind and typed(term, *kind) for term, kind in zip(terms, types, strict=True)]


def hvp(
    fw: Framework, op: Op, saved: Arrays, grads: Arrays, directions: Arrays, needs: Flags
) -> Arrays:
    """For the inputs that are needed. It is also its own transpose."""
    if all(direction is None for direction in directions):
        return [None] * len(directions)
    terms = op.hvp(fw, widened(fw, saved), widened(fw, grads), widened(fw, directions))
    return dtypes.cast(fw, only(needs, terms), dtypes.of_gradients(fw, op, saved, grads))


def second_gradients(
    fw: Framework, op: Op, saved: Arrays, grads: Arrays, directions: Arrays, needs: Flags
) -> list[Array]:
    """The backward of the backward, for each of `saved` and then of `grads`.

    The kept output is only a shortcut and gets none: `hvp` accounts for it through the inputs.
    """
    of_inputs = hvp(fw, op, saved, grads, directions, needs)
    if not any(needs[len(saved) :]) or all(direction is None for direction in directions):
        return [*of_inputs, None, *[None] * len(grads)]
    return [*of_inputs, None, *tangents(fw, op, saved, directions, types_of(grads))]
