"""The norms, gates, rope and cross-entropy in each framework, against PyTorch's in float64."""

import itertools
import math

import numpy as np
import pytest

from calls import EVERY_OPTION, GPT_OSS, TRAINING_CALLS, Call
from composed_forms import composed_form
from differentiating import (
    assert_close,
    calling,
    exact,
    in_composed_form,
    in_jax,
    in_paddle,
    in_torch,
)
from pullback.torch._framework import TORCH
from samples import random, randoms


@pytest.fixture(params=[in_torch, in_jax, in_paddle])
def derivatives(request):
    return request.param


MORE_CALLS = [
    Call("rms_norm", [(5,)], {"offset": 1.0}),
    Call("layer_norm", [(2, 5), (5,)], {"eps": 0.5}),
    Call("gated", [(4, 6)], {"activation": "tanh", "limit": 1.5, "alpha": 0.7}),
    Call("gated", [(9,), (9,)], {"activation": "relu", "offset": -2.0}),
    Call("rope", [(3, 2, 7), (3, 1, 2), (3, 1, 2)], {"interleaved": True}),
    Call("cross_entropy", [(5,), ()], {"z_loss": 0.3}),
    Call("cross_entropy", [(7, 5), (5,), (7,)], {"reduction": "sum", "label_smoothing": 1.0}),
    Call("cross_entropy", [(7, 5), (5,), (7,)], {"reduction": "none", "scale": -2.0}),
]


def setting(call):
    inputs = call.inputs("float64")
    directions = [random(x.shape, "float64", 20 + i) for i, x in enumerate(inputs)]
    return inputs, call.differentiable, call.grad("float64"), directions[: call.differentiable]


@pytest.mark.parametrize("call", [*TRAINING_CALLS, *MORE_CALLS], ids=str)
def test_first_and_second_derivatives(call, derivatives):
    assert_close(derivatives(call.apply, *setting(call)), exact(call.apply, *setting(call)), 1e-11)


@pytest.mark.parametrize("call", [*TRAINING_CALLS, *MORE_CALLS], ids=str)
def test_the_composed_form(call):
    actual = in_torch(lambda _, *inputs: composed_form(TORCH, call)(*inputs), *setting(call))
    assert_close(actual, exact(call.apply, *setting(call)), 1e-11)


EVERY_WAY = pytest.mark.parametrize("derivatives", [in_torch, in_jax, in_paddle, in_composed_form])


@EVERY_WAY
@pytest.mark.parametrize("op", ["rms_norm", "layer_norm"])
def test_rows_whose_squares_overflow_underflow_or_cancel(op, derivatives):
    x, u, grad, weight, dweight = randoms((4, 5), (4, 5), (4, 5), (5,), (5,))
    sizes = np.float32([[1e30], [1e-30], [1], [1]])
    x, u = x * sizes + np.float32([[0], [0], [0], [1e4]]), u * sizes
    arguments = calling(op, eps=0.0), [x, weight], 2, grad, [u, dweight]
    assert_close(derivatives(*arguments), exact(*arguments), 1e-5)


@EVERY_WAY
@pytest.mark.parametrize("op", ["rms_norm", "layer_norm"])
def test_a_row_of_zeros_with_no_eps(op, derivatives):
    x, grad = np.zeros((1, 3), "float32"), random((1, 3))
    assert not np.any(derivatives(calling(op, eps=0.0), [x], 1, grad, [grad]))


@pytest.mark.parametrize(
    ("label", "derivatives"),
    [*itertools.product([0, 1], [in_torch, in_jax, in_paddle]), (0, in_composed_form)],
)
def test_a_confident_row_keeps_the_digits_of_every_derivative(label, derivatives):
    logits, u, p = np.float32([[20, 0]]), np.float32([[3, 1]]), 1 / (1 + math.exp(20))
    slope = [[label - p, p - label]]
    expected = [20 * label + p, slope, np.vdot(slope, u), [[2 * p, -2 * p]]]
    inputs = [logits, np.array([label])]
    actual = derivatives(calling("cross_entropy"), inputs, 1, np.ones((), "float32"), [u])
    assert_close(actual, list(map(np.array, expected)), 1e-5)


@EVERY_WAY
@pytest.mark.parametrize("options", [{}, {"z_loss": 0.1, "scale": 2.0}], ids=str)
def test_masked_classes_and_ignored_rows_reach_no_derivative(options, derivatives):
    logits, u, weight, dweight, grad = randoms((3, 4), (3, 4), (4,), (4,), ())
    labels = np.array([2, -100, 3])

    def loss(module, logits, weight, labels):
        return module.cross_entropy(logits, labels, class_weight=weight, **options)

    logits[0, :2] = -1e4
    expected = exact(loss, [logits, abs(weight), labels], 2, grad, [u, dweight])
    logits[0, :2], logits[1], u[1] = -np.inf, [np.nan, np.inf, -np.inf, 0], np.nan
    if derivatives is in_composed_form:  # PyTorch's own backward multiplies it by 0.
        u[1] = 0
    assert_close(
        derivatives(loss, [logits, abs(weight), labels], 2, grad, [u, dweight]), expected, 1e-5
    )


@EVERY_WAY
def test_the_mean_of_no_rows_is_zero(derivatives):
    def loss(module, logits, weight, labels):
        return module.cross_entropy(logits, labels, class_weight=weight, **EVERY_OPTION)

    *inputs, grad = randoms((2, 3), (3,), ())
    actual = derivatives(loss, [*inputs, np.array([-100, -100])], 2, grad, inputs)
    assert not any(map(np.any, actual))


def shared_grad(module, x, r):
    return module.rms_norm(x, eps=0.0) + r


def both_outputs(module, x, residual):
    result, total = module.add_rms_norm(x, residual, eps=0.0)
    return result + total


def weighted(module, logits, labels, weight):
    return module.cross_entropy(logits, labels, class_weight=weight)


LN2, LN3, LOSS = math.log(2), math.log(3), calling("cross_entropy")
CAPPED, DX = calling("cross_entropy", softcap=30.0), [0.181019, -0.135765]
ONE_CLASS = np.where(np.arange(100_000) == 99_999, 10, -np.inf)
# From other libraries' reports: (function, inputs, grad, the result and some gradients).
REPORTS = {
    "a plain loss": (LOSS, [[1.0, 2, 3], 2], 1, [0.407606, [0.090031, 0.244728, -0.334759]]),
    "smoothing": (calling("cross_entropy", label_smoothing=0.1), [[1.0, 2, 3], 2], 1, [0.507606]),
    "a shared grad": (
        shared_grad,
        [[3.0, 4], [0.0, 0]],
        [1, 0],
        [[0.848528, 1.131371], DX, [1, 0]],
    ),
    "an ignored row": (LOSS, [np.zeros((2, 2)), [0, -100]], 1, [LN2, [[-0.5, 0.5], [0, 0]]]),
    "a first block of -inf": (LOSS, [ONE_CLASS, 99_999], 1, [0, np.zeros(100_000)]),
    "capped padding": (CAPPED, [[-30.0] * 3, 0], 1, [LN3]),
    "a wrong cap": (CAPPED, [[60.0, 0, -60], 1], 1, [28.920827, [0.070651, -1, 0]]),
    "class weights": (weighted, [[[0, 0], [0, LN3]], [0, 1], [1.0, 3]], 1, [0.389048]),
    "a zero weight": (
        calling("rms_norm", eps=0.0),
        [[3.0, 4], [0.0, 1]],
        [1, 0],
        [[0, 1.131371], [0, 0], [0.848528, 0]],
    ),
    "a lost residual": (
        both_outputs,
        [[1.0, 1], [2.0, 3]],
        [1, 0],
        [[3.848528, 5.131371], *[[1.181019, -0.135765]] * 2],
    ),
    "past the limits": (
        calling("gated", **GPT_OSS | {"limit": 7}),
        [[8.0, -9]],
        [1],
        [[-41.999719], [0, 0]],
    ),
    "at the limits": (
        calling("gated", **GPT_OSS | {"limit": 7}),
        [[7.0, -7]],
        [1],
        [[-41.999719], [0, 0]],
    ),
}


@pytest.mark.parametrize("name", REPORTS)
def test_a_case_that_broke_another_library(name, derivatives):
    function, inputs, grad, expected = REPORTS[name]
    arrays = [x.astype("float32") if x.dtype.kind == "f" else x for x in map(np.array, inputs)]
    actual = derivatives(function, arrays, max(len(expected) - 1, 1), np.array(grad, "float32"))
    for ours, theirs in zip(actual, expected, strict=False):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-6)


def test_a_mean_of_many_rows_keeps_its_digits(derivatives):
    rows = 1_000_003
    inputs = [np.zeros((rows, 2), "float32"), np.zeros(rows, "int32"), np.float32([0.1, 1])]
    loss, dlogits = derivatives(weighted, inputs, 1, np.ones((), "float32"))
    np.testing.assert_allclose([loss, dlogits[-1, 1] * rows], [LN2, 0.5], rtol=1e-6)
