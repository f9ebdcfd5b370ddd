"""Random shapes, strides and attributes stay inside the accuracy bound."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, mutually_broadcastable_shapes

import pullback
import reference
from calls import CALLS, FUSED, differentiate, outputs_of
from samples import FLOATS, FORMULAS, POWERS, random

SHAPES = array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=7)
PAIRS = mutually_broadcastable_shapes(num_shapes=2, max_dims=3, min_side=0, max_side=9)


def draw_array(data, shape, dtype):
    """An array whose axes are stored in any order, with gaps and in either direction."""
    values = random(shape, dtype, data.draw(st.integers(0, 2**31)))
    order = data.draw(st.permutations(range(len(shape))))
    steps = [data.draw(st.sampled_from([1, 1, -1, 2])) for _ in shape]
    storage = np.zeros([shape[axis] * abs(steps[axis]) for axis in order], dtype)
    view = storage.transpose(np.argsort(order))[(..., *(slice(None, None, s) for s in steps))]
    view[...] = values
    return view


def draw_reduction(data, shape):
    axes = st.lists(st.sampled_from(range(len(shape))), unique=True) if shape else st.just([])
    axis = data.draw(st.none() | axes.map(tuple))
    keepdim = data.draw(st.booleans())
    attributes = {"p": data.draw(st.sampled_from(POWERS)), "axis": axis}
    return attributes, keepdim, np.zeros(shape).sum(axis, keepdims=keepdim).shape


def check(op, inputs, attributes, grad, **more):
    result, gradients = differentiate(op, inputs, attributes | more, grad)
    exact = getattr(reference, op)(*inputs, grad, **attributes)
    reference.check_all(exact, [result, *gradients], grad.dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@given(data=st.data(), shape=SHAPES)
def test_swiglu(dtype, data, shape):
    x, y, grad = (draw_array(data, shape, dtype) for _ in range(3))
    check("swiglu", [x, y], {}, grad)


@pytest.mark.parametrize("functors", FORMULAS)
@settings(max_examples=25)
@given(data=st.data(), shapes=PAIRS, dtype=st.sampled_from(FLOATS))
def test_fused(functors, data, shapes, dtype):
    x, y, grad = (draw_array(data, s, dtype) for s in (*shapes.input_shapes, shapes.result_shape))
    check(FUSED, [x, y], {"functors": functors, "scale": -0.3}, grad)


@pytest.mark.parametrize("dtype", FLOATS)
@given(data=st.data(), shape=SHAPES)
def test_p_norm(dtype, data, shape):
    attributes, keepdim, reduced = draw_reduction(data, shape)
    dtype = dtype_with_room(dtype, attributes["p"])
    x, grad = draw_array(data, shape, dtype), draw_array(data, reduced, dtype)
    check("p_norm", [x], attributes, grad, keepdim=keepdim)


@pytest.mark.parametrize("dtype", FLOATS)
@given(data=st.data(), shapes=PAIRS)
def test_dist(dtype, data, shapes):
    attributes, keepdim, reduced = draw_reduction(data, shapes.result_shape)
    dtype = dtype_with_room(dtype, attributes["p"])
    x, y, grad = (draw_array(data, shape, dtype) for shape in (*shapes.input_shapes, reduced))
    check("dist", [x, y], attributes, grad, keepdim=keepdim)


def dtype_with_room(dtype, p):
    """At p = 1/2 the norm grows as the square of the length, which overflows float16."""
    return "bfloat16" if (dtype, p) == ("float16", 0.5) else dtype


def draw_clouds(data, dtype):
    batches = data.draw(mutually_broadcastable_shapes(num_shapes=2, max_dims=2, max_side=3))
    n, m, d = (data.draw(st.integers(1, most)) for most in (20, 40, 19))
    first, second = batches.input_shapes
    x1, x2 = draw_array(data, (*first, n, d), dtype), draw_array(data, (*second, m, d), dtype)
    return x1, x2, (*batches.result_shape, n, m)


@pytest.mark.parametrize("dtype", FLOATS)
@given(data=st.data(), p=st.sampled_from(POWERS))
def test_cdist(dtype, data, p):
    dtype = dtype_with_room(dtype, p)
    x1, x2, shape = draw_clouds(data, dtype)
    check("cdist", [x1, x2], {"p": p}, draw_array(data, shape, dtype))


@pytest.mark.parametrize("dtype", FLOATS)
@given(data=st.data(), p=st.sampled_from([1, 2, 3, 1.5, np.inf]))
def test_nearest(dtype, data, p):
    x1, x2, shape = draw_clouds(data, dtype)
    k = data.draw(st.integers(1, shape[-1]))
    grad = draw_array(data, (*shape[:-1], k), dtype)
    distances, indices = pullback.nearest(x1, x2, p, k=k)

    scattered = np.zeros(shape, dtype)
    np.put_along_axis(scattered, indices, grad, -1)
    every, *gradients = reference.cdist(x1, x2, scattered, p)
    assert (np.diff(np.sort(indices)) > 0).all()
    for values in (np.sort(every.value)[..., :k], np.take_along_axis(every.value, indices, -1)):
        reference.Exact(values, values).check(distances, dtype)
    reference.check_all(gradients, pullback.nearest_grad(x1, x2, indices, grad, p), dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@given(data=st.data(), shapes=PAIRS)
def test_expand_grad(dtype, data, shapes):
    shape, grad = shapes.input_shapes[0], draw_array(data, shapes.result_shape, dtype)
    actual = pullback.expand_grad(pullback.Shape(shape), grad)
    reference.expand_grad(shape, grad).check(actual, dtype)


@pytest.mark.parametrize("call", CALLS, ids=str)
def test_backward_agrees_with_finite_differences(call):
    inputs, grad = call.inputs("float64"), call.grad("float64")
    _, *gradients = outputs_of(call, inputs, grad)
    step = 1e-6
    for array, gradient in zip(inputs, gradients, strict=False):
        for index in np.ndindex(array.shape):
            losses = []
            for change in (step, -2 * step):
                array[index] += change
                losses.append(np.sum(call.apply(pullback, *inputs) * grad))
            array[index] += step
            assert gradient[index] == pytest.approx((losses[0] - losses[1]) / (2 * step), abs=1e-6)
