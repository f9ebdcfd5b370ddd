"""One large term, and then many small ones, which it would swallow one partial sum at a time."""

import numpy as np
import pytest

import pullback
from pullback import fused_elemwise_activation_grad as fused_grad
from reference import Exact, widen


def sums_of_rows(x):
    yield pullback.sum(x, 0)
    yield pullback.p_norm(x, 1, 0)
    yield fused_grad(x, x[0], x, "scale(x + y)", scale=1, needs=(False, True))[1]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(1 << 21,), (1 << 15, 64), (512, 4096)], ids=str)
def test_small_terms_of_any_size_are_kept(shape, dtype):
    """However many terms a partial sum has, at one of these sizes it is just under half a place."""
    x = np.empty(shape, dtype)
    for halvings in np.arange(0, np.log2(len(x) / 32), 0.5):
        x[1:], x[0] = 0.49 * np.finfo(dtype).eps / 2**halvings, 1
        total = np.asarray(1 + (len(x) - 1) * widen(x[1]))
        for actual in sums_of_rows(x):
            Exact(total, total).check(actual, dtype)
