"""Arithmetic for derivatives, in which None is a zero that costs nothing."""

import functools
import operator

from pullback._autodiff.shapes import is_one
from pullback._types import Array, Arrays, Extents, Flags


def total(*terms: Array) -> Array:
    present = [term for term in terms if term is not None]
    return functools.reduce(operator.add, present) if present else None


def product(*factors: Array) -> Array:
    if any(factor is None for factor in factors):
        return None
    return functools.reduce(operator.mul, factors)


def only(needs: Flags, terms: Arrays) -> list[Array]:
    return [term if needed else None for term, needed in zip(terms, needs, strict=False)]


def sum_to(term: Array, shape: Extents) -> Array:
    if term is None:
        return None
    axes = tuple(i for i, n in enumerate(shape) if is_one(n) and not is_one(term.shape[i]))
    return term.sum(axes).reshape(shape) if axes else term
