"""A case's inputs, which every process draws alike."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .cases import Case, Shape, TrainingCase

Array = NDArray[Any]

# Drawing every value would take longer than the timing, so each input repeats a table. The
# lengths are primes, which no row lines up with.
_TABLE_LENGTHS = (1_000_003, 999_983, 1_000_033, 999_979, 1_000_037)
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


def labels(rows: int, classes: int) -> Array:
    return np.random.default_rng(0).integers(classes, size=rows)


def trained_and_gradients(case: TrainingCase) -> tuple[list[Array], list[Array]]:
    """A job's trained operands, and a gradient for each result. All of x's shape lie as x does."""
    trained, results = case.job.trained(), case.job.results()

    def draw(stream: int, shape: Shape) -> Array:
        if not shape:
            return np.ones((), np.promote_types(case.element, np.float32))  # That of a loss.
        order = case.order(0) if shape == case.shapes[0] else tuple(range(len(shape)))
        return _draw(case, stream, shape, order)

    arrays = [draw(*pair) for pair in enumerate(trained + results)]
    return arrays[: len(trained)], arrays[len(trained) :]
