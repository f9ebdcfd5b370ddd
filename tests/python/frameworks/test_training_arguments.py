"""The dtypes, errors and saved values of the training ops, in each framework."""

from types import SimpleNamespace

import jax
import numpy as np
import paddle
import pytest
import torch

import paddle_arrays
import pullback.jax
import pullback.paddle
import pullback.torch
from calls import assert_same_bits
from differentiating import (
    assert_close,
    calling,
    exact,
    in_composed_form,
    in_jax,
    in_paddle,
    in_torch,
)
from samples import bfloat16, random, randoms


@pytest.fixture(params=[in_torch, in_jax, in_paddle])
def derivatives(request):
    return request.param


LOSS = calling("cross_entropy")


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
