"""Arithmetic for derivatives, in which None is a zero that costs nothing."""

import functools
import operator
from collections.abc import Sequence

from pullback._autodiff.op import Extents, Flags, Framework, Op, Pair, reshaped
from pullback._types import Array, DType


def total(*terms: Array) -> Array:
    present = [term for term in terms if term is not None]
    return functools.reduce(operator.add, present) if present else None


def product(*factors: Array) -> Array:
    if any(factor is None for factor in factors):
        return None
    return functools.reduce(operator.mul, factors)


def sum_to(term: Array, shape: Extents) -> Array:
    if term is None:
        return None
    axes = tuple(axis for axis, extent in enumerate(shape) if extent != term.shape[axis])
    return reshaped(term.sum(axes) if axes else term, shape)


def _widened(fw: Framework, *arrays: Array) -> list[Array]:
    return [fw.cast(a, fw.xp.float32) if a is not None and a.itemsize == 2 else a for a in arrays]


def tangent(
    fw: Framework, op: Op, saved: Sequence[Array], direction: Pair, shape: Extents, dtype: DType
) -> Array:
    """`op.tangent`, computed in the wide type, with the result's shape and dtype."""
    term = op.tangent(fw, *_widened(fw, *saved, *direction))
    return fw.cast(fw.broadcast_to(term, shape), dtype)


def curvature(
    fw: Framework, op: Op, saved: Sequence[Array], grad: Array, direction: Pair, needs: Flags
) -> list[Array]:
    """`op.curvature`, computed in the wide type, for the inputs that are needed."""
    if direction[0] is direction[1] is None:
        return [None, None]
    terms = op.curvature(fw, *_widened(fw, *saved, grad, *direction))
    return [
        fw.cast(term, value.dtype) if needed and term is not None else None
        for term, value, needed in zip(terms, saved, needs, strict=False)
    ]


def second_gradients(
    fw: Framework, op: Op, values: Sequence[Array], direction: Pair, needs: Flags
) -> tuple[Array, ...]:
    """The backward of the backward, for its values x, y, kept and grad.

    kept is only a shortcut and gets none: `curvature` accounts for it through x and y.
    """
    *saved, grad = values
    dx, dy = curvature(fw, op, saved, grad, direction, needs)
    if not needs[3] or direction[0] is direction[1] is None:
        return dx, dy, None, None
    return dx, dy, None, tangent(fw, op, saved, direction, grad.shape, grad.dtype)
