"""Inputs of the kinds that broke other libraries."""

import numpy as np
import pytest

import pullback
from calls import differentiate
from samples import HARD_CASES, check_hard_case


@pytest.mark.parametrize("case", HARD_CASES, ids=lambda case: case["name"])
def test_hard_case(case):
    check_hard_case(case, differentiate)


def test_cdist_is_exact_far_from_the_origin():
    steps = np.arange(32, dtype="float32")
    rows = np.stack([4096 + steps / 4, 0 * steps], axis=1)
    np.testing.assert_array_equal(pullback.cdist(rows, rows), abs(steps[:, None] - steps) / 4)


def test_nearest_puts_nan_first_and_breaks_ties_by_row():
    others = np.array([[3.0], [1.0], [np.nan], [-1.0], [1.0]])
    distances, indices = pullback.nearest(np.zeros((1, 1)), others, k=4)
    np.testing.assert_array_equal(distances, [[np.nan, 1, 1, 1]])
    np.testing.assert_array_equal(indices, [[2, 1, 3, 4]], strict=True)


def test_paddles_documented_values():
    np.testing.assert_allclose(pullback.swiglu([1.0, 2.0]), [1.46211720], rtol=1e-7)
    np.testing.assert_allclose(pullback.swiglu([1.0, 2], [1.0, 2]), [0.7310586, 3.5231881], 1e-7)
    x, y = np.full((2, 2), 3.0), np.array([[3.0, 3], [3, 1]])
    assert [pullback.dist(x, y, p) for p in (0, 2, np.inf, -np.inf)] == [1, 2, 2, 0]
