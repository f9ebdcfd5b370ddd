"""The ops of a training step stay inside the accuracy bound, and give the published values."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pullback
import row_reference
from calls import assert_same_bits
from reference import Exact, widen
from samples import ACTIVATIONS, FLOATS, randoms, wide_type
from test_accuracy import draw_array

LEADING = st.lists(st.integers(0, 4), max_size=3)
WIDTHS = st.integers(1, 9) | st.sampled_from([16, 33, 64, 70])
SHAPES = st.builds(lambda leading, width: (*leading, width), LEADING, WIDTHS)
FEW = settings(max_examples=40)


def draw_options(data, **choices):
    """Each is left out, or takes one of its choices."""
    optional = {name: st.sampled_from(values) for name, values in choices.items()}
    return data.draw(st.fixed_dictionaries({}, optional=optional))


def draw_weight(data, shape, dtype, *, optional=True):
    own = data.draw(st.sampled_from([wide_type(dtype), dtype, *[None] * optional]))
    return None if own is None else draw_array(data, shape, own)


def check_norm(exact, actual, x, weight):
    of_weight = x.dtype if weight is None else weight.dtype
    dtypes = [x.dtype, x.dtype, None if weight is None else of_weight, of_weight]
    for expected, array, dtype in zip(exact, actual, dtypes, strict=False):
        if dtype is None:
            assert array is None
        else:
            expected.check(array, dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@FEW
@given(data=st.data(), shape=SHAPES)
def test_rms_norms(dtype, data, shape):
    x, residual, grad, grad_total = (draw_array(data, shape, dtype) for _ in range(4))
    weight = draw_weight(data, shape[-1:], dtype)
    options = draw_options(data, eps=[0, 0.5], offset=[1, -0.3])

    def exact(x):
        plain = {"centered": False, "eps": 1e-6}
        return row_reference.normalization(x, weight, None, grad, **plain | options)

    gradients = pullback.rms_norm_grad(x, weight, grad, **options)
    check_norm(exact(x), [pullback.rms_norm(x, weight, **options), *gradients], x, weight)

    result, total = pullback.add_rms_norm(x, residual, weight, **options)
    assert_same_bits(total, x + residual)
    expected = exact(total)
    added = widen(grad_total)
    expected[1] = Exact(expected[1].value + added, expected[1].sensitivity + abs(added))
    gradients = pullback.add_rms_norm_grad(total, weight, grad, grad_total, **options)
    check_norm(expected, [result, *gradients], x, weight)


@pytest.mark.parametrize("dtype", FLOATS)
@FEW
@given(data=st.data(), shape=SHAPES)
def test_layer_norm(dtype, data, shape):
    x, grad = (draw_array(data, shape, dtype) for _ in range(2))
    weight, bias = (draw_weight(data, shape[-1:], dtype) for _ in range(2))
    options = draw_options(data, eps=[0, 0.5])
    result = pullback.layer_norm(x, weight, bias, **options)
    gradients = pullback.layer_norm_grad(x, weight, grad, **options)
    plain = {"centered": True, "eps": 1e-5}
    exact = row_reference.normalization(x, weight, bias, grad, **plain | options)
    check_norm(exact, [result, *gradients], x, weight)


@pytest.mark.parametrize("activation", ACTIVATIONS[1:])
@FEW
@given(data=st.data(), shape=SHAPES, dtype=st.sampled_from(FLOATS), packed=st.booleans())
def test_gated(activation, data, shape, dtype, packed):
    x = draw_array(data, (*shape[:-1], shape[-1] * (1 + packed)), dtype)
    y, grad = None if packed else draw_array(data, shape, dtype), draw_array(data, shape, dtype)
    options = draw_options(data, limit=[1, 2.5], alpha=[1.702, 0.25], offset=[1, -0.3])
    options["interleaved"] = packed and data.draw(st.booleans())
    result = pullback.gated(x, y, activation, **options)
    dx, dy = pullback.gated_grad(x, y, grad, activation, **options)
    assert (dy is None) == packed
    exact = row_reference.gated(x, y, grad, activation, **options)
    for expected, array in zip(exact, [result, dx, dy], strict=False):
        expected.check(array, dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@FEW
@given(data=st.data(), shape=SHAPES, interleaved=st.booleans())
def test_rope(dtype, data, shape, interleaved):
    x, grad = (draw_array(data, shape, dtype) for _ in range(2))
    leading = [data.draw(st.sampled_from([1, extent])) for extent in shape[:-1]]
    pairs = shape[-1] // 2 - data.draw(st.integers(0, shape[-1] // 2))
    table = (*leading[data.draw(st.integers(0, len(leading))) :], pairs)
    cos, sin = (draw_weight(data, table, dtype, optional=False) for _ in range(2))
    result, dx = row_reference.rope(x, cos, sin, grad, interleaved=interleaved)
    result.check(pullback.rope(x, cos, sin, interleaved=interleaved), dtype)
    dx.check(pullback.rope_grad(grad, cos, sin, interleaved=interleaved), dtype)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("dtype", FLOATS)
@FEW
@given(data=st.data(), shape=SHAPES, label_type=st.sampled_from(["int32", "int64"]))
def test_cross_entropy(dtype, reduction, data, shape, label_type):
    logits = draw_array(data, shape, dtype)
    options = {"reduction": reduction} | draw_options(
        data, ignore_index=[0, -1], label_smoothing=[0.1, 1], z_loss=[1e-4, 0.5]
    )
    options |= draw_options(data, scale=[0.125, 3.3], softcap=[2, 30])
    if (weight := draw_weight(data, shape[-1:], dtype)) is not None:
        options["class_weight"] = abs(weight)
    labels = draw_array(data, shape[:-1], label_type)
    labels %= shape[-1] + 1
    labels[labels == shape[-1]] = options.get("ignore_index", -100)
    grad = draw_weight(data, shape[:-1] if reduction == "none" else (), dtype, optional=False)

    loss, dlogits = row_reference.cross_entropy(logits, labels, grad, **options)
    result, stats = pullback.cross_entropy(logits, labels, save_stats=True, **options)
    loss.check(result, wide_type(dtype))
    assert_same_bits(pullback.cross_entropy(logits, labels, **options), result)
    both = pullback.cross_entropy_grad(logits, labels, grad, return_loss=True, **options)
    dlogits.check(both[0], dtype)
    loss.check(both[1], wide_type(dtype))
    dlogits.check(pullback.cross_entropy_grad(logits, labels, grad, stats=stats, **options), dtype)


def assert_published(actual, values):
    np.testing.assert_allclose(actual, values, rtol=1e-6, atol=1e-6)


def test_published_losses():
    logits = np.float32([1, 2, 3])
    assert_published(pullback.cross_entropy(logits, 2), 0.407606)
    assert_published(pullback.cross_entropy(logits, 2, label_smoothing=0.1), 0.507606)
    assert_published(pullback.cross_entropy_grad(logits, 2, 1), [0.090031, 0.244728, -0.334759])
    assert logits.tolist() == [1, 2, 3]
    assert_published(pullback.cross_entropy(np.zeros((2, 2)), [0, -100]), np.log(2))
    assert_published(pullback.cross_entropy([-30.0] * 3, 0, softcap=30), np.log(3))
    assert_published(pullback.cross_entropy([60.0, 0, -60], 1, softcap=30), 28.920827)
    weighted = pullback.cross_entropy([[0, 0], [0, np.log(3)]], [0, 1], class_weight=[1.0, 3])
    assert_published(weighted, 0.389048)
    dlogits, loss = pullback.cross_entropy_grad(np.float32([20, 0]), 0, 1, return_loss=True)
    assert_published(np.append(dlogits, loss) * 1e9, [-2.061154, 2.061154, 2.061154])


def test_published_norms_and_gates():
    x, grad = np.float32([3, 4]), np.float32([1, 0])
    assert_published(pullback.rms_norm(x * 1e30, eps=0), [0.848528, 1.131371])
    assert_published(pullback.rms_norm_grad(x, None, grad, eps=0)[0], [0.181019, -0.135765])
    assert_published(pullback.rms_norm_grad(x, grad[::-1], grad, eps=0), [[0, 0], [0.848528, 0]])
    dx, _ = pullback.add_rms_norm_grad(x, None, grad, grad, eps=0)
    assert_published(dx, [1.181019, -0.135765])
    close = np.float32([1e4, 1e4 + 1, 1e4 + 2])
    assert_published(pullback.layer_norm(close, eps=0), [-1.224745, 0, 1.224745])
    ones = np.ones((32768, 2), "bfloat16")
    assert pullback.rms_norm_grad(ones, ones[0], ones, eps=0)[1].tolist() == [32768] * 2

    gpt_oss = {"interleaved": True, "limit": 7, "alpha": 1.702, "offset": 1}
    assert_published(pullback.gated([8.0, -9], **gpt_oss), [-41.999719])
    assert not pullback.gated_grad([8.0, -9], None, [1.0], **gpt_oss)[0].any()


@pytest.mark.parametrize("dtype", FLOATS)
def test_gated_is_swiglu_by_default(dtype):
    x, grad = randoms((5, 134), (5, 67), dtype=dtype)
    assert_same_bits(pullback.gated(x), pullback.swiglu(x))
    assert_same_bits(pullback.gated_grad(x, None, grad)[0], pullback.swiglu_grad(x, None, grad)[0])
