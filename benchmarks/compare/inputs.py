"""A case's inputs, which every process draws alike."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .cases import Case, Shape

Array = NDArray[Any]

# Drawing every value would take longer than the timing, so each input repeats a table. The
# lengths are primes, which no row lines up with.
_TABLE_LENGTHS = (1_000_003, 999_983, 1_000_033)
_GRAD = 2


@functools.cache
def _table(stream: int, element: np.dtype[Any], magnitude: float) -> Array:
    normal = np.random.default_rng(stream).standard_normal(_TABLE_LENGTHS[stream])
    values = (normal * magnitude).astype(element)
    # The last bit tells x from y, so no x - y is 0, where the libraries' gradients differ.
    bits = values.view(f"u{element.itemsize}")
    bits[:] = bits >> 1 << 1 | stream % 2
    return values


def _draw(case: Case, stream: int, shape: Shape, order: Shape) -> Array:
    table = _table(stream, case.element, case.magnitude)
    return np.resize(table, [shape[axis] for axis in order]).transpose(inverse(order))


def inverse(order: Shape) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def operands(case: Case) -> list[Array]:
    return [_draw(case, i, shape, case.order(i)) for i, shape in enumerate(case.shapes)]


def result_gradient(case: Case) -> Array:
    return _draw(case, _GRAD, case.result_shape, case.result_order)
