"""`accumulate`, and `copy` as a cast. The C++ cases hold both to the reference."""

import inspect

import ml_dtypes
import numpy as np
import pytest

import pullback
from calls import assert_same_bits
from pullback import Shape
from samples import randoms

FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]


def backwards(dtype):
    x, y, grad, row, square = (
        array.astype(dtype) for array in randoms((4, 6), (4, 6), (4, 6), (4,), (4, 4))
    )
    return {
        "swiglu_grad": (x, y, grad),
        "p_norm_grad": (x, row, 3.0, 1),
        "dist_grad": (x, y[0], row, 2.0, 1),
        "cdist_grad": (x, y, square),
        "nearest_grad": (x, y, pullback.nearest(x, y, k=4)[1], square),
        "fused_elemwise_activation_grad": (x, y[0], grad, "x * tanh(y)"),
        "tril_grad": (grad,),
        "triu_grad": (grad,),
        "expand_grad": (Shape((6,)), grad),
        "expand_as_grad": (Shape((4, 1)), grad),
    }


def test_every_backward_takes_it():
    for name in pullback.__all__:
        if name.endswith("_grad"):
            parameters = inspect.signature(getattr(pullback, name)).parameters
            assert parameters["accumulate"].default is False


@pytest.mark.parametrize("name", backwards(np.float32))
@pytest.mark.parametrize("dtype", FLOATS[:3])
def test_a_float32_output_gets_the_unrounded_gradient(name, dtype):
    backward, inputs = getattr(pullback, name), backwards(dtype)[name]
    is_narrow = [getattr(value, "dtype", None) == dtype for value in inputs]
    wide = backward(
        *(v.astype("float32") if n else v for v, n in zip(inputs, is_narrow, strict=True))
    )
    gradients = wide if isinstance(wide, tuple) else (wide,)
    totals = tuple(np.full_like(gradient, 0.25) for gradient in gradients)
    backward(*inputs, accumulate=True, out=totals if isinstance(wide, tuple) else totals[0])
    for total, gradient in zip(totals, gradients, strict=True):
        np.testing.assert_allclose(total, gradient + 0.25, rtol=1e-6, atol=1e-6)


def test_a_flag_for_each_output():
    inputs = backwards(np.float32)["swiglu_grad"]
    dx, dy = pullback.swiglu_grad(*inputs)
    total = np.ones(dy.shape, ">f4")  # The kernel sees a copy of it.
    results = pullback.swiglu_grad(*inputs, accumulate=(False, True), out=(None, total))
    assert_same_bits(results[0], dx)
    assert results[1] is total
    np.testing.assert_array_equal(total, dy + 1)


def test_an_unwanted_gradient_needs_no_output():
    inputs = backwards(np.float32)["cdist_grad"]
    dx1 = pullback.cdist_grad(*inputs)[0]
    total = np.ones_like(dx1)
    pullback.cdist_grad(*inputs, needs=(True, False), accumulate=True, out=(total, None))
    assert_same_bits(total, dx1 + 1)


@pytest.mark.parametrize(
    ("accumulate", "error", "message"),
    [
        (True, ValueError, "dy must be supplied to accumulate"),
        ((True,), ValueError, "one for each of the 2 gradients, got 1"),
        ("yes", TypeError, "accumulate must be"),
    ],
)
def test_a_refusal_writes_nothing(accumulate, error, message):
    inputs = backwards(np.float32)["swiglu_grad"]
    total = np.ones((4, 6), np.float32)
    with pytest.raises(error, match=f"swiglu_grad: .*{message}"):
        pullback.swiglu_grad(*inputs, accumulate=accumulate, out=(total, None))
    assert (total == 1).all()


@pytest.mark.parametrize("source", FLOATS)
@pytest.mark.parametrize("target", FLOATS)
def test_copy_casts(source, target):
    x = randoms((37, 5))[0].astype(source).T
    out = np.empty(x.shape, target)
    assert pullback.copy(x, out=out) is out
    assert_same_bits(out, x.astype(np.float32).astype(target))  # x holds only float32 values.


def test_a_double_is_rounded_once():
    just_past_a_tie = np.array([1 + 2**-8 + 2**-40])
    assert pullback.copy(just_past_a_tie, out=np.empty(1, ml_dtypes.bfloat16))[0] == 1 + 2**-7
