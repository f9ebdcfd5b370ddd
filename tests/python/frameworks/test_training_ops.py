"""The norms, gates, rope and cross-entropy in each framework, against PyTorch's in float64."""

import itertools
import math
from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import paddle
import pytest
import torch

import expressions
import paddle_arrays
import pullback.jax
import pullback.paddle
import pullback.torch
import torch_arrays
from calls import EVERY_OPTION, GPT_OSS, TRAINING_CALLS, Call, assert_same_bits
from composed_forms import composed_form
from pullback.torch._framework import TORCH
from samples import bfloat16, random, randoms

# Each takes `function(module, *inputs)`, of which the first `count` inputs are differentiated. It
# gives the result and the gradients and, with directions, the derivatives of those along them.


def in_torch(function, arrays, count, grad, directions=None, module=pullback.torch):
    inputs = [torch_arrays.to_torch(x, requires_grad=i < count) for i, x in enumerate(arrays)]
    grad, twice = torch_arrays.to_torch(grad, requires_grad=True), directions is not None
    result = function(module, *inputs)
    found = [result, *torch.autograd.grad(result, inputs[:count], grad, create_graph=twice)]
    if twice:
        along, wanted = list(map(torch_arrays.to_torch, directions)), [grad, *inputs[:count]]
        found += torch.autograd.grad(found[1:], wanted, along, materialize_grads=True)
    return list(map(torch_arrays.to_numpy, found))


def in_jax(function, arrays, count, grad, directions=None):
    def first(inputs, held):
        result, pull = jax.vjp(lambda *xs: function(pullback.jax, *xs, *held), *inputs)
        return [result, *pull(grad)]

    def every(inputs, held):
        if directions is None:
            return first(inputs, held)
        found, changes = jax.jvp(partial(first, held=held), [inputs], [directions])
        return found + changes

    with jax.enable_x64(), jax.default_device(jax.devices("cpu")[0]):
        program = jax.jit(every, compiler_options={"xla_backend_optimization_level": 0})
        return list(map(np.asarray, program(arrays[:count], arrays[count:])))


def in_paddle(function, arrays, count, grad, directions=None):
    inputs = [paddle_arrays.to_paddle(x, stop_gradient=i >= count) for i, x in enumerate(arrays)]
    grad, twice = paddle_arrays.to_paddle(grad), directions is not None
    result = function(pullback.paddle, *inputs)
    found = [result, *paddle.grad(result, inputs[:count], grad, create_graph=twice)]
    if twice:
        along = [paddle_arrays.to_paddle(u, stop_gradient=True) for u in directions]
        paddle.autograd.backward(found[1:], along)
        found += [x * 0 if x.grad is None else x.grad for x in (grad, *inputs[:count])]
    return list(map(paddle_arrays.to_numpy, found))


@pytest.fixture(params=[in_torch, in_jax, in_paddle])
def derivatives(request):
    return request.param


def exact(function, arrays, count, grad, directions=None):
    def double(arrays):
        return [x if x.dtype.kind in "iu" else x.astype("float64") for x in arrays]

    along = directions and double(directions)
    return in_torch(function, double(arrays), count, *double([grad]), along, expressions)


def assert_close(actual, expected, tolerance):
    """Relative to the largest value of each row."""
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.shape == theirs.shape
        size = abs(np.atleast_1d(theirs)).max(-1, keepdims=True, initial=0)
        assert (abs(ours.astype("float64") - theirs) <= tolerance * size).all(), (ours, theirs)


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


def calling(op, **attributes):
    return lambda module, *inputs: getattr(module, op)(*inputs, **attributes)


def in_composed_form(function, arrays, count, grad, directions=None):
    class Composed:
        def __getattr__(self, op):
            def run(*inputs, **attributes):
                call = Call(op, [], attributes)
                call.arguments = lambda inputs: (inputs, attributes)
                return composed_form(TORCH, call)(*inputs)

            return run

    return in_torch(function, arrays, count, grad, directions, Composed())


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


def bias_only(module, x, bias):
    return module.layer_norm(x, None, bias)


def of_weights(module, logits, weight, labels):
    return module.cross_entropy(logits, labels, class_weight=weight)


WEIGHTED = {
    "rms_norm": (calling("rms_norm"), [(6,)]),
    "layer_norm": (calling("layer_norm"), [(6,), (6,)]),
    "only a bias": (bias_only, [(6,)]),
    "rope": (calling("rope"), [(3,), (3,)]),
    "cross_entropy": (of_weights, [(6,)]),
}
MIXES = [
    ("bfloat16", "float32", "bfloat16"),
    ("bfloat16", "bfloat16", "float32"),
    ("bfloat16", "float16", "float64"),
    ("float32", "bfloat16", "float64"),
]


@pytest.mark.parametrize("mix", MIXES, ids="-".join)
@pytest.mark.parametrize("name", WEIGHTED)
def test_a_weight_keeps_its_dtype_and_its_digits_and_never_widens_x(name, mix, derivatives):
    (function, shapes), is_loss = WEIGHTED[name], name == "cross_entropy"
    dtypes = [mix[0], *mix[-len(shapes) :]]
    inputs = [
        abs(random(s, t, i))
        for i, (s, t) in enumerate(zip([(50, 6), *shapes], dtypes, strict=True))
    ]
    grad = random((), "float32") if is_loss else random((50, 6), mix[0], seed=9)
    arguments = function, inputs + [np.arange(50) % 6] * is_loss, len(inputs), grad
    actual = derivatives(*arguments)
    assert [x.dtype for x in actual] == [grad.dtype, *dtypes]
    for ours, theirs in zip(actual, exact(*arguments), strict=True):
        assert_close([ours], [theirs], 2**-8 if ours.itemsize == 2 else 2e-5)


def test_the_gradient_of_a_weight_is_not_summed_in_16_bits(derivatives):
    ones = np.ones((32768, 2), bfloat16)
    *_, dweight = derivatives(calling("rms_norm", eps=0.0), [ones, ones[0]], 2, ones)
    assert dweight.tolist() == [32768] * 2


@pytest.mark.parametrize("used", [0, 1])
@pytest.mark.parametrize("count", [1, 2])
def test_one_output_of_add_rms_norm(used, count, derivatives):
    def function(module, x, weight, residual):
        return module.add_rms_norm(residual, x, weight)[used] * weight

    *inputs, grad = randoms((3, 4), (4,), (3, 4), (3, 4), dtype="float64")
    arguments = function, inputs, count, grad, [np.cos(x) for x in inputs[:count]]
    assert_close(derivatives(*arguments), exact(*arguments), 1e-11)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32"])
def test_labels_of_any_integer_type(dtype, derivatives):
    logits, grad, labels = random((3, 200)), random(()), np.array([156, 0, 1])  # 156 wraps to -100.
    for loss in (LOSS, calling("cross_entropy", ignore_index=2**32)):
        actual = derivatives(loss, [logits, labels.astype(dtype)], 1, grad)
        assert_close(actual, exact(LOSS, [logits, labels], 1, grad), 1e-6)


@pytest.mark.parametrize("shape", [(0, 4), (3, 0)], ids=str)
@pytest.mark.parametrize("op", ["rms_norm", "layer_norm"])
def test_an_empty_norm(op, shape, derivatives):
    x, weight = randoms(shape, shape[1:])
    assert_same_bits(derivatives(calling(op), [x, weight], 2, x), [x, x, np.zeros_like(weight)])


FRAMEWORKS = {
    "torch": SimpleNamespace(module=pullback.torch, array=torch.tensor),
    "jax": SimpleNamespace(module=pullback.jax, array=jax.numpy.array),
    "paddle": SimpleNamespace(module=pullback.paddle, array=paddle.to_tensor),
}
X, ROW, LABELS = np.ones((2, 4), "float32"), np.ones(4, "float32"), np.int32([0, 1])


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "error", "message"),
    [
        ("rms_norm", [X, X], {}, ValueError, r"weight must have shape \(4,\), got \(2, 4\)"),
        ("rms_norm", [LABELS], {}, TypeError, "x .*int32"),
        ("rms_norm", [X, ROW * 1j], {}, TypeError, "weight .*complex64"),
        ("layer_norm", [X], {"eps": -1}, ValueError, "eps .*got -1"),
        ("add_rms_norm", [X, ROW], {}, ValueError, "residual must have shape"),
        ("gated", [X], {"activation": "gelu"}, ValueError, "activation must be one of"),
        ("gated", [X], {"activation": None}, TypeError, "activation must be a string"),
        ("rope", [X, ROW, ROW], {}, ValueError, ".*one entry for each pair"),
        ("cross_entropy", [X, X[:, 0]], {}, TypeError, "labels .*float32"),
        ("cross_entropy", [X, LABELS > 0], {}, TypeError, "labels .*bool"),
        ("cross_entropy", [X, LABELS[:, None]], {}, ValueError, "labels must have the shape"),
        ("cross_entropy", [X, LABELS], {"reduction": "max"}, ValueError, "reduction must be"),
    ],
)
def test_errors(op, inputs, attributes, error, message, framework):
    module, array = vars(FRAMEWORKS[framework]).values()
    with pytest.raises(error, match=f"^{op}: {message}"):
        getattr(module, op)(*map(array, inputs), **attributes)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_label_out_of_range(framework):
    module, array = vars(FRAMEWORKS[framework]).values()
    errors = (ValueError, jax.errors.JaxRuntimeError)  # XLA may report it after the call returns.
    with pytest.raises(errors, match=r"cross_entropy: labels .* 4 classes, got 4"):
        float(module.cross_entropy(array(X), array(LABELS + 3)))
    composed = in_composed_form(LOSS, [X, LABELS + 3], 1, np.ones((), "float32"))
    assert np.isnan(composed[0])


def test_paddles_spellings():
    pp, functional = pullback.paddle, paddle.nn.functional
    x, weight, labels = paddle.randn([2, 4]), paddle.rand([4]), paddle.to_tensor([3, 1])
    for ours, theirs in [
        (pp.layer_norm(x, weight, epsilon=9e-4), functional.layer_norm(x, 4, weight, epsilon=9e-4)),
        (pp.rms_norm(x, epsilon=0.5, name="n"), pp.rms_norm(x, eps=0.5)),
        (pp.cross_entropy(x, labels, weight=weight), functional.cross_entropy(x, labels, weight)),
    ]:
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), rtol=1e-5, atol=1e-6)
    with pytest.raises(TypeError, match="eps and epsilon are one argument"):
        pp.add_rms_norm(x, x, eps=0.1, epsilon=0.1)


def test_paddle_shares_no_gradient_and_guards_the_total():
    x, residual = (paddle_arrays.to_paddle(array) for array in randoms((2, 4), (2, 4)))
    result, total = pullback.paddle.add_rms_norm(x, residual)
    (result.sin() + total).sum().backward()
    assert x.grad.data_ptr() != residual.grad.data_ptr()
    grad, fresh = paddle.ones([2, 4]), paddle_arrays.to_paddle(X)
    for _ in range(2):
        pullback.paddle.add_rms_norm(fresh, residual)[1].backward(grad)
    assert_same_bits([grad.numpy(), fresh.grad.numpy()], [X, 2 * X])
    result, total = pullback.paddle.add_rms_norm(x, residual)
    with paddle.no_grad():
        total.scale_(2)
    with pytest.raises(OSError, match="modified by an inplace operation"):
        result.sum().backward()


def test_jax_saves_only_what_the_backward_needs():
    def saved(function, *inputs):
        return sorted(leaf.shape for leaf in jax.tree.leaves(jax.vjp(function, *inputs)[1]))

    pj, table = pullback.jax, jax.numpy.ones((1, 2))
    assert (
        saved(pj.add_rms_norm, X, -X, ROW) == saved(pj.layer_norm, X, ROW, -ROW) == [(2, 4), (4,)]
    )
    assert saved(lambda x: pj.rope(x, table, -table), X) == [(1, 2)] * 2
    assert saved(lambda x: pj.cross_entropy(x, LABELS, reduction="none"), X) == [
        (2,),
        (2, 2),
        (2, 4),
    ]
