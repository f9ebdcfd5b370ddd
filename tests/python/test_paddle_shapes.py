"""The shapes and attributes that Paddle's own tests use."""

import numpy as np
import pytest

import pullback
import reference
from calls import FUSED, assert_same_bits, differentiate
from samples import ALL_DTYPES, FLOATS, FORMULAS, NUMBERS, PADDLE_SHAPES, random, randoms


def cases(name):
    return pytest.mark.parametrize("case", PADDLE_SHAPES[name], ids=lambda c: str(list(c.values())))


def aligned(small, rank, axis):
    """The shape that broadcasts as `small` does when it is placed at the axis."""
    return small if axis < 0 else ([1] * axis + small + [1] * rank)[:rank]


@cases("fused")
@pytest.mark.parametrize("swapped", [False, True])
def test_fused(case, swapped):
    big, small, grad = randoms(case["x"], case["y"], case["x"])
    placed = small.reshape(aligned(case["y"], big.ndim, case["axis"]))
    order = slice(None, None, -1 if swapped else 1)
    inputs = [big, small][order]
    for functors in FORMULAS:
        attributes = {"functors": functors, "axis": case["axis"], "scale": 0.1}
        result, gradients = differentiate(FUSED, inputs, attributes, grad)
        exact = reference.fused_elemwise_activation(*[big, placed][order], grad, functors, 0.1)
        exact[0].check(result, "float32")
        for expected, array, gradient in zip(exact[1:], inputs, gradients, strict=True):
            expected.reshaped(array.shape).check(gradient, "float32")

        again, inner = getattr(pullback, FUSED)(*inputs, **attributes, save_intermediate=True)
        assert_same_bits(again, result)
        assert inner.shape == (inputs[1] if functors.startswith("x") else result).shape


@cases("swiglu")
@pytest.mark.parametrize("dtype", FLOATS)
def test_swiglu(case, dtype):
    inputs = randoms(*case.values(), dtype=dtype)
    grad = random(pullback.swiglu(*inputs).shape, dtype, seed=9)
    result, gradients = differentiate("swiglu", inputs, {}, grad)
    x, y = (*inputs, None)[:2]
    reference.check_all(reference.swiglu(x, y, grad), [result, *gradients], dtype)


@cases("dist")
@pytest.mark.parametrize("dtype", FLOATS)
def test_dist(case, dtype):
    x, y, grad = randoms(case["x"], case["y"], (), dtype=dtype)
    p = float(case["p"])
    result, gradients = differentiate("dist", [x, y], {"p": p}, grad)
    reference.check_all(reference.dist(x, y, grad, p), [result, *gradients], dtype)


@cases("p_norm")
@pytest.mark.parametrize("dtype", FLOATS)
def test_p_norm(case, dtype):
    p, axis, keepdim = float(case["p"]), case["axis"], case["keepdim"]
    x, grad = randoms(case["x"], np.zeros(case["x"]).sum(axis, keepdims=keepdim).shape, dtype=dtype)
    result, gradients = differentiate(
        "p_norm", [x], {"p": p, "axis": axis, "keepdim": keepdim}, grad
    )
    reference.check_all(reference.p_norm(x, grad, p, axis), [result, *gradients], dtype)


@cases("triangle")
@pytest.mark.parametrize("op", ["tril", "triu"])
def test_triangle(case, op):
    for dtype in ALL_DTYPES:
        x, grad = randoms(case["x"], case["x"], dtype=dtype)
        for diagonal in case["diagonals"]:
            result, (dx,) = differentiate(op, [x], {"diagonal": diagonal}, grad)
            assert_same_bits([result, dx], [getattr(np, op)(v, diagonal) for v in (x, grad)])


def check_sum(actual, terms, shape):
    """That `actual` is the terms, summed down to the shape."""
    if terms.dtype.kind in "biu":
        assert_same_bits(actual, reference.sum_to(terms, shape).astype(actual.dtype))
        return
    for part in (np.real, np.imag) if terms.dtype.kind == "c" else (np.asarray,):
        reference.expand_grad(shape, part(terms)).check(part(actual), part(terms).dtype)


@pytest.mark.parametrize("case", PADDLE_SHAPES["expand"] + PADDLE_SHAPES["expand_as"], ids=str)
@pytest.mark.parametrize("dtype", NUMBERS)
def test_expand(case, dtype):
    x = random(case["x"], dtype)
    if "y" in case:
        result, target = pullback.expand_as(x, np.zeros(case["y"], "uint16")), case["y"]
    else:
        result, target = pullback.expand(x, case["shape"]), case["shape"]
    kept = [x.shape[i - len(target)] if n == -1 else n for i, n in enumerate(target)]
    assert_same_bits(result, np.broadcast_to(x, kept))

    grad = random(kept, dtype, seed=9)
    for backward in (pullback.expand_grad, pullback.expand_as_grad):
        assert backward(x, grad).dtype == dtype
        check_sum(backward(x, grad), grad, x.shape)


@cases("sum")
@pytest.mark.parametrize("dtype", ALL_DTYPES)
def test_sum(case, dtype):
    x, axis = random(case["x"], dtype), case["axis"]
    kept = [1 if axis is None or i in axis else n for i, n in enumerate(x.shape)]
    result = pullback.sum(x, axis, keepdim=True)
    assert result.dtype == ("int64" if x.dtype.kind in "biu" else dtype)
    check_sum(result, x, kept)
    assert_same_bits(pullback.sum(x, axis), result.squeeze(axis and tuple(axis)))


@cases("subtract")
@pytest.mark.parametrize("dtype", NUMBERS)
def test_add_and_subtract(case, dtype):
    x, y = randoms(case["x"], case["y"], dtype=dtype)
    assert_same_bits([pullback.add(x, y), pullback.subtract(x, y)], [x + y, x - y])
