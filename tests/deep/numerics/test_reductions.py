"""Sums and norms of 2^28 terms, along each axis. They take 4 GiB in float64.

The data repeats, so the exact total is that of a short array, times a power of two.
"""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from worst_errors import shares

import pullback
import reference
from reference import Exact
from samples import FLOATS, wide_type

TERMS = 1 << 28
PERIOD = 1 << 14


def layouts(flat, terms):
    """Views whose totals each have that many terms, and the axes that those lie along."""
    pairs = flat[: 2 * terms]
    yield pairs.reshape(2, terms), (1,)
    yield pairs.reshape(terms, 2), (0,)
    # The two matrices overlap, which halves the memory.
    yield as_strided(flat, (2, terms, 2), np.multiply([PERIOD, 2, 1], flat.itemsize)), (1,)
    yield pairs.reshape(-1, 2, PERIOD), (0, 2)


def spikes(dtype, p):
    """Each small term is just too small to change a large one that it is added to."""
    period = np.full(PERIOD, (0.49 * float(np.finfo(wide_type(dtype)).eps)) ** (1 / (p or 1)))
    period[:2] = 1.01
    return np.maximum(period, 2.0**-24 * (dtype == "float16"))


def similar(dtype, p):
    """One sign and one size, so a running total soon stops growing. It fits float16."""
    return np.random.default_rng(0).uniform(1, 2, PERIOD) * 2.0**-14


def repeated(period, terms):
    flat = np.empty((2 * terms // PERIOD + 1, PERIOD), period.dtype)
    flat[...] = period
    return flat.reshape(-1)


def check(row, period, p, table, peer):
    """The sum if p is None, or else the norm."""
    dtype = period.dtype.name
    long, short = (layouts(repeated(period, terms), terms) for terms in (TERMS, PERIOD))
    for (x, axis), (sample, _) in zip(long, short, strict=True):
        ones = np.ones(sample.sum(axis).shape, dtype)
        total = reference.p_norm(sample, ones, 1 if p is None else p, axis)[0]
        growth = (TERMS // PERIOD) ** (1 / total.value.dtype.type(p or 1))
        exact = Exact(total.value * growth, total.sensitivity * growth)

        def reduce(library, x=x, axis=axis):
            return library.sum(x, axis) if p is None else library.p_norm(x, p, axis)

        actual = reduce(pullback)
        story = f"axis {axis} of {x.shape} gave {actual} for {exact.value}"
        table.require(row, dtype, shares(exact, actual), lambda _, story=story: story)
        if peer:
            table.compare(row, dtype, shares(exact, reduce(peer)))


@pytest.mark.parametrize("pattern", [spikes, similar])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("p", [None, 2], ids=["sum", "euclidean"])
def test_long(p, dtype, pattern, table, peer):
    row = "sum of 2^28 terms" if p is None else f"norm of 2^28 terms, p = {p}"
    check(row, pattern(dtype, p).astype(dtype), p, table, peer)


# PyTorch sits these out: its general power would take most of the time of the whole stage.
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
@pytest.mark.parametrize(
    ("p", "size"),
    [(0, 1), (1, 1), (3, 1), (1.5, 1), (2.7, 1), (2, 2.0**100)],
    ids=["count", "manhattan", "whole", "half", "general", "rescaled"],
)
def test_long_at_other_p(p, size, dtype, table):
    size = size**8 if dtype == "float64" else size
    period = (spikes(dtype, p) * size).astype(dtype)
    check("norm of 2^28 terms, other p or rescaled", period, p, table, None)


@pytest.mark.parametrize("dtype", FLOATS)
def test_long_ties_share_one_gradient(dtype):
    """There are more of them than float32 can count one at a time."""
    x, y, grad = np.ones(TERMS - 3, dtype), np.zeros((), dtype), np.ones((), dtype)
    _, dy = pullback.dist_grad(x, y, grad, np.inf, needs=(False, True))
    Exact(np.array(-1.0), np.array(1.0)).check(dy, dtype)
