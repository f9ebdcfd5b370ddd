"""The options of cdist and nearest in the plain functions."""

import numpy as np
import pytest

import pullback
from calls import assert_same_bits
from forms import Foreign
from samples import random, randoms


def squares(x1, x2):
    return ((x1[:, None] - x2) ** 2).sum(-1)


def test_squares_and_their_gradients():
    x1, x2, grad = randoms((4, 3), (5, 3), (4, 5), dtype="float64")
    terms = 2 * grad[..., None] * (x1[:, None] - x2)
    distances, rows = pullback.nearest(x1, x2, k=5, squared=True)
    np.testing.assert_allclose(pullback.cdist(x1, x2, squared=True), squares(x1, x2))
    np.testing.assert_allclose(distances, np.sort(squares(x1, x2)))
    for dx1, dx2 in (
        pullback.cdist_grad(x1, x2, grad, squared=True),
        pullback.nearest_grad(x1, x2, rows, np.take_along_axis(grad, rows, 1), squared=True),
    ):
        np.testing.assert_allclose(dx1, terms.sum(1))
        np.testing.assert_allclose(dx2, -terms.sum(0))


def test_a_graph_of_every_other_row():
    x = random((100, 3), "float64")
    rows = pullback.nearest(x, x, k=100, exclude_self=True)[1]
    np.testing.assert_array_equal(rows[:, :-1], np.argsort(squares(x, x))[:, 1:])
    assert (rows[:, -1] == -1).all()


def test_padding_is_not_read_and_gets_no_gradient():
    x1, x2 = np.float32([[0], [np.nan]]), np.float32([[3], [np.inf], [np.nan]])
    distances, rows = pullback.nearest(x1, x2, k=2, lengths1=1, lengths2=1)
    assert (distances.tolist(), rows.tolist()) == ([[3, np.inf], [np.inf] * 2], [[0, -1], [-1, -1]])
    dx1, dx2 = pullback.nearest_grad(x1, x2, rows, distances)
    assert (dx1.tolist(), dx2.tolist()) == ([[-3], [0]], [[3], [0], [0]])


def test_forms_of_lengths():
    x = random((2, 3, 1))
    forms = [[2, 2], (2, 2), [2], 2, np.uint16(2), Foreign(np.int32([2, 2]))]
    for lengths in forms + [np.array([2, 2], code) for code in np.typecodes["AllInteger"]]:
        rows = pullback.nearest(x, x, lengths1=lengths, lengths2=lengths)[1]
        assert rows.tolist() == [[[0], [1], [-1]]] * 2
    assert pullback.nearest(x[:0], x[:0], lengths1=[])[1].shape == (0, 3, 1)


@pytest.mark.parametrize(
    ("lengths", "error", "message"),
    [
        (2.0, TypeError, "be integers, got float64"),
        (True, TypeError, "be integers, got bool"),
        ([1.5, 2], TypeError, "be integers, got float64"),
        ([[1], [1, 2]], TypeError, "be integers"),
        ([1, 2, 3], ValueError, r"broadcast to the batch's shape, \(2,\), got \(3,\)"),
        ([1, 4], ValueError, "be from 0 to the 3 rows of its cloud, got 4"),
        (-1, ValueError, "be from 0 to the 3 rows of its cloud, got -1"),
    ],
)
def test_bad_lengths(lengths, error, message):
    x = random((2, 3, 1))
    with pytest.raises(error, match=f"^nearest: lengths2 must {message}"):
        pullback.nearest(x, x, lengths2=lengths)


@pytest.mark.parametrize("narrow", ["float16", "bfloat16"])
@pytest.mark.parametrize("which", [0, 1])
def test_a_16_bit_cloud_beside_a_float32_one(which, narrow):
    mixed = randoms((4, 3), (5, 3))
    mixed[which] = mixed[which].astype(narrow)
    wide = [x.astype("float32") for x in mixed]
    distances, rows = pullback.nearest(*mixed, k=2)
    assert_same_bits([distances, rows], pullback.nearest(*wide, k=2))
    exact = np.sqrt(squares(*wide))
    np.testing.assert_allclose(pullback.cdist(*mixed), exact, rtol=1e-6, strict=True)
    for gradients in (
        pullback.cdist_grad(*mixed, exact),
        pullback.nearest_grad(*mixed, rows, distances),
    ):
        assert [g.dtype for g in gradients] == [x.dtype for x in mixed]
