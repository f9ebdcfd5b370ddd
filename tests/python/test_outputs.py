"""`out`, `needs` and `Shape`."""

import pickle

import numpy as np
import pytest

import pullback
import reference
from calls import CALLS, assert_same_bits
from pullback import Shape
from pullback import fused_elemwise_activation as fused
from pullback import fused_elemwise_activation_grad as fused_grad
from samples import random, randoms


@pytest.mark.parametrize("call", CALLS, ids=str)
def test_a_strided_out_is_written_and_returned(call):
    expected = call.apply(pullback, *call.inputs())
    storage = np.full((*expected.shape, 2), 7, "float32")
    out = storage[..., 0]
    given = (out, None) if call.op == "nearest" else out
    result = getattr(pullback, call.op)(*call.inputs(), **call.attributes, out=given)
    assert (result[0] if call.op == "nearest" else result) is out
    assert_same_bits(out, expected)
    assert (storage[..., 1] == 7).all()


def test_in_place():
    x, y, grad = randoms((4, 6), (4, 6), (4, 6))
    expected = pullback.swiglu_grad(x, y, grad)
    pullback.swiglu_grad(x, y, grad, out=(x, y))
    assert_same_bits([x, y], expected)


@pytest.mark.parametrize("p", [1, 2, 1.5, np.inf, -np.inf])
@pytest.mark.parametrize(("gradient", "operand"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_one_gradient_in_place_among_ties(gradient, operand, p):
    """Ties take a second look at the inputs, which must come before they are overwritten."""
    inputs = [np.float32([4, -2, 2, 0, 3]), np.ones(5, "float32")]
    exact = reference.dist(*inputs, np.float32(6), p)
    out = tuple(inputs[operand] if i == gradient else None for i in range(2))
    reference.check_all(exact[1:], pullback.dist_grad(*inputs, 6, p, out=out), "float32")


def test_two_halves_of_one_buffer():
    packed, grad = randoms((4, 12), (4, 6))
    both = np.empty_like(packed)
    pullback.swiglu_grad(packed[:, :6], packed[:, 6:], grad, out=(both[:, :6], both[:, 6:]))
    assert_same_bits(both, pullback.swiglu_grad(packed, None, grad)[0])


BACKWARDS = {
    "swiglu": pullback.swiglu_grad,
    "dist": lambda x, y, g, **more: pullback.dist_grad(x, y, g[0], axis=0, **more),
    "cdist": pullback.cdist_grad,
    "nearest": lambda x, y, g, **more: pullback.nearest_grad(x, y, np.argsort(x), g, **more),
    "fused": lambda x, y, g, **more: fused_grad(x, y, g, "tanh(x * y)", **more),
}


@pytest.mark.parametrize("needs", [(True, False), (False, True), (False, False)])
@pytest.mark.parametrize("name", BACKWARDS)
def test_an_unwanted_gradient_is_none_and_its_out_is_left_alone(name, needs):
    arrays = randoms((5, 5), (5, 5), (5, 5))
    expected = BACKWARDS[name](*arrays)
    out = tuple(np.full((5, 5), 7, "float32") for _ in needs)
    allocated = BACKWARDS[name](*arrays, needs=needs)
    supplied = BACKWARDS[name](*arrays, needs=needs, out=out)
    assert (type(allocated), len(allocated), len(supplied)) == (tuple, 2, 2)
    for i, needed in enumerate(needs):
        if needed:
            assert supplied[i] is out[i]
            assert_same_bits([allocated[i], out[i]], [expected[i]] * 2)
        else:
            assert allocated[i] is supplied[i] is None
            assert (out[i] == 7).all()


def test_packed_swiglu_has_no_dy():
    x, grad = randoms((4, 6), (4, 3))
    dy = np.full((4, 3), 7, "float32")
    dx, none = pullback.swiglu_grad(x, None, grad, out=(None, dy))
    assert (dx.shape, none) == ((4, 6), None)
    assert (dy == 7).all()


def test_the_intermediate_and_its_gradient():
    x, y, grad = randoms((4, 6), (6,), (4, 6))
    _, inner = fused(x, y, "relu(x + y)", save_intermediate=True)
    assert_same_bits(inner, x + y)
    gradients = fused_grad(x, y, grad, "relu(x + y)", needs=(False, False, True))
    assert gradients[:2] == (None, None)
    np.testing.assert_array_equal(gradients[2], np.where(inner > 0, grad, 0))


@pytest.mark.parametrize("saved", ["result", "intermediate"])
def test_shapes_and_a_saved_value_stand_in_for_the_inputs(saved):
    x, y, grad = randoms((4, 6), (6,), (4, 6))
    result, intermediate = fused(x, y, "relu,add", save_intermediate=True)
    value = {saved: result if saved == "result" else intermediate}
    actual = fused_grad(Shape(x.shape), Shape(y.shape), grad, "relu_grad,add_grad", **value)
    exact = reference.fused_elemwise_activation(x, y, grad, "relu(x + y)")
    reference.check_all(exact[1:], actual, "float32")


def test_an_operand_that_gives_only_its_shape_may_have_any_dtype():
    grad = random((4, 6))
    dx, dy = fused_grad(np.zeros((4, 6), "U1"), [0] * 6, grad, "scale(x + y)", scale=2)
    assert_same_bits(dx, 2 * grad)
    assert dy.shape == (6,)


def test_a_wide_result_and_gradient():
    x = random((4, 60), "bfloat16")
    result = pullback.p_norm(x, axis=1, dtype="float32")
    grad = random((4,))
    exact = reference.p_norm(x, grad, axis=1)
    exact[0].check(result, "float32")
    exact[1].check(pullback.p_norm_grad(x, grad, axis=1, result=result), "bfloat16")


def test_full_takes_its_dtype_from_out():
    assert pullback.full((2,), 3).dtype == "float32"
    assert_same_bits(pullback.full((2,), 3, out=np.empty(2, "int8")), np.int8([3, 3]))


def test_shape_is_a_value():
    shape = Shape([2, 3])
    assert (shape.shape, repr(shape)) == ((2, 3), "Shape((2, 3))")
    assert {shape} == {pickle.loads(pickle.dumps(shape))}
    assert shape != Shape((3, 2))
