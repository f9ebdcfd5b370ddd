"""`needs`, `out`, `accumulate`, stats and plain numbers in the ops of a training step."""

import itertools

import numpy as np
import pytest

import pullback
from calls import assert_same_bits
from operands import as_out, invocations
from samples import random, randoms

CALLS = invocations("bfloat16", 5, 38)
SEVERAL = ["rms_norm_grad", "add_rms_norm_grad", "layer_norm_grad", "gated_grad"]


@pytest.mark.parametrize("op", SEVERAL)
def test_every_subset_of_the_gradients(op):
    every = CALLS[op]()
    for needs in itertools.product([False, True], repeat=len(every)):
        out = tuple(np.full_like(gradient, 7) for gradient in every)
        allocated, supplied = CALLS[op](needs=needs), CALLS[op](needs=needs, out=out)
        for i, needed in enumerate(needs):
            if needed:
                assert supplied[i] is out[i]
                assert_same_bits([allocated[i], out[i]], [every[i]] * 2)
            else:
                assert allocated[i] is supplied[i] is None
                assert (out[i] == 7).all()


@pytest.mark.parametrize("op", [*SEVERAL, "rope_grad", "cross_entropy_grad"])
def test_float32_outputs_are_added_to_without_rounding(op):
    call = CALLS[op]
    only_gradients = {"return_loss": False} if op == "cross_entropy_grad" else {}
    narrow = {name: array for name, array in call.arrays.items() if array.dtype == "bfloat16"}
    wide = call(**{name: a.astype("float32") for name, a in narrow.items()}, **only_gradients)
    totals = [np.full_like(gradient, 0.25) for gradient in wide]
    for _ in range(2):
        call(accumulate=True, out=as_out(totals), **only_gradients)
    for total, gradient in zip(totals, wide, strict=True):
        np.testing.assert_allclose(total, 0.25 + 2 * gradient, rtol=1e-6, atol=1e-6)


def test_only_the_weights_gradient_is_added_to():
    dx, dweight = CALLS["rms_norm_grad"]()
    total = np.ones_like(dweight)
    results = CALLS["rms_norm_grad"](accumulate=(False, True), out=(None, total))
    assert results[1] is total
    assert_same_bits(results[0], dx)
    np.testing.assert_allclose(total, dweight + 1, rtol=1e-6, atol=1e-6)


def test_the_loss_is_never_added_to():
    call = CALLS["cross_entropy_grad"]
    dlogits, loss = call()
    out = np.zeros_like(dlogits), np.ones_like(loss)
    call(accumulate=True, out=out)
    np.testing.assert_array_equal(out[0], dlogits)
    assert_same_bits(out[1], loss)


@pytest.mark.parametrize("op", SEVERAL[:3])
def test_no_weight_has_no_gradient(op):
    out = [np.full_like(gradient, 7) for gradient in CALLS[op]()]
    assert CALLS[op](weight=None, out=tuple(out))[1] is None
    assert (out[1] == 7).all()


@pytest.mark.parametrize(
    ("op", "overwritten"),
    [
        ("rms_norm", ["x"]),
        ("add_rms_norm", ["x", "residual"]),
        ("layer_norm", ["x"]),
        ("gated", ["y"]),
        ("rope", ["x"]),
        ("rms_norm_grad", ["grad", None]),
        ("add_rms_norm_grad", ["grad_total", None]),
        ("layer_norm_grad", ["x", None, None]),
        ("gated_grad", ["x", "y"]),
        ("rope_grad", ["grad"]),
        ("cross_entropy_grad", ["logits", None]),
    ],
)
def test_in_place(op, overwritten):
    copies = {name: array.copy() for name, array in CALLS[op].arrays.items()}
    results = CALLS[op](**copies, out=as_out([copies.get(name) for name in overwritten]))
    assert results[0] is copies[overwritten[0]]
    assert_same_bits(results, CALLS[op]())


def test_stats_and_the_loss_are_returned_only_on_request():
    logits, labels = random((3, 5, 40), "float16"), np.arange(15).reshape(3, 5)
    loss = pullback.cross_entropy(logits, labels)
    dlogits = pullback.cross_entropy_grad(logits, labels, 1)
    assert (type(loss), loss.shape, loss.dtype) == (np.ndarray, (), "float32")
    assert (type(dlogits), dlogits.dtype) == (np.ndarray, "float16")

    same_loss, stats = pullback.cross_entropy(logits, labels, save_stats=True)
    assert (stats.shape, stats.dtype) == ((3, 5, 2), "float32")
    assert_same_bits(same_loss, loss)
    stats.flags.writeable = False
    assert_same_bits(pullback.cross_entropy_grad(logits, labels, 1, stats=stats), dlogits)
    for saved in (stats, None):
        both = pullback.cross_entropy_grad(logits, labels, 1, stats=saved, return_loss=True)
        assert_same_bits(both, (dlogits, loss))


@pytest.mark.parametrize("number", [2**17, 1.001, 1e-3])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_number_as_grad_is_taken_in_the_wide_type(dtype, number):
    """A loss scale need not fit float16."""
    logits, labels = random((64, 40), dtype), np.arange(64) % 40
    dlogits = pullback.cross_entropy_grad(logits, labels, number)
    assert_same_bits(dlogits, pullback.cross_entropy_grad(logits, labels, np.float32(number)))
    assert np.isfinite(dlogits).all()


def test_a_number_or_a_list_as_labels():
    (logits,) = randoms((2, 7))
    losses = pullback.cross_entropy(logits, np.int32([6, 3]), reduction="none")
    assert_same_bits(pullback.cross_entropy(logits, [6, 3], reduction="none"), losses)
    assert_same_bits(pullback.cross_entropy(logits[1], 3), losses[1])
    assert pullback.cross_entropy(logits[1], -100) == 0
