"""The composed forms agree with the kernels in each framework, at the hard values too."""

import jax
import numpy as np
import pytest

import paddle_arrays
import pullback
import torch_arrays
from calls import FUSED, Call, outputs_of
from common import DERIVATIVE_CALLS
from composed_forms import composed_form
from pullback.jax._calls import JAX
from pullback.paddle._autograd import PADDLE
from pullback.torch._framework import TORCH
from samples import ACTIVATIONS, POWERS


def in_torch(call, inputs, grad):
    tensors = [torch_arrays.to_torch(array) for array in inputs]
    for tensor in tensors[: call.kernel_gradients]:
        tensor.requires_grad_()
    function, grad = composed_form(TORCH, call), torch_arrays.to_torch(grad)
    return list(
        map(torch_arrays.to_numpy, torch_arrays.result_and_gradients(function, tensors, grad))
    )


def in_jax(call, inputs, grad):
    def both(inputs, grad):
        result, pull = jax.vjp(composed_form(JAX, call), *inputs)
        return [result, *pull(grad)[: call.kernel_gradients]]

    return jax.jit(both)(inputs, grad)


def in_paddle(call, inputs, grad):
    function, count = composed_form(PADDLE, call), call.kernel_gradients
    return paddle_arrays.result_and_gradients(function, inputs, grad, count=count)


@pytest.fixture(params=[in_torch, in_jax, in_paddle])
def differentiate(request):
    return request.param


def assert_as_the_kernel(differentiate, call, inputs, only_the_result=False):
    grad = np.ones_like(call.apply(pullback, *inputs))
    actual, expected = differentiate(call, inputs, grad), outputs_of(call, inputs, grad)
    for ours, theirs in zip(actual[: 1 if only_the_result else None], expected, strict=False):
        np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=1e-6, strict=True)


PLACED_CALLS = [
    Call(FUSED, [(3, 1), (2, 3, 4)], {"functors": "x * tanh(y)", "axis": 1}),
    Call(FUSED, [(2, 3, 4), (4, 1, 1)], {"functors": "relu(x + y)", "axis": 2}),
]


@pytest.mark.parametrize("call", [*DERIVATIVE_CALLS, *PLACED_CALLS], ids=str)
def test_ordinary_values(call, differentiate):
    assert_as_the_kernel(differentiate, call, call.inputs())


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_an_activation_takes_its_limits(activation, differentiate):
    call = Call(FUSED, [(7,), (7,)], {"functors": f"x + {activation}(y)", "scale": 0.5})
    y = np.float32([-np.inf, -1e30, -200, 0, 200, 1e30, np.inf])
    assert_as_the_kernel(differentiate, call, [np.zeros_like(y), y])
    assert_as_the_kernel(differentiate, call, [y, y * np.nan], only_the_result=True)


@pytest.mark.parametrize("p", POWERS)
def test_a_norm_with_zeros_ties_and_extreme_sizes(p, differentiate):
    call = Call("p_norm", [(5, 3)], {"p": p, "axis": 1})
    rows = [[0, 0, 0], [0, 2, -1], [5, -5, 5], [3e30, 4e30, 1e30], [3e-30, -4e-30, 1e-30]]
    assert_as_the_kernel(differentiate, call, [np.float32(rows)])
    rows = [[np.inf, 1, 2], [np.nan, 0, 1], [1, np.nan, np.inf], [np.inf, 0, 1], [np.inf] * 3]
    assert_as_the_kernel(differentiate, call, [np.float32(rows)], only_the_result=True)


@pytest.mark.parametrize("axis", [(), (1,)])
@pytest.mark.parametrize("p", [0, 2, 3, np.inf])
def test_a_norm_of_one_element_or_none(p, axis, differentiate):
    call = Call("p_norm", [(2, 0 if axis else 3)], {"p": p, "axis": axis})
    assert_as_the_kernel(differentiate, call, call.inputs())


def test_nearest_takes_the_first_of_equals_and_ignores_what_it_did_not_pick(differentiate):
    inputs = [np.float32([[0, 0]]), np.float32([[np.inf, 0], [0, 1], [1, 0], [-1, 0], [0, -1]])]
    assert_as_the_kernel(differentiate, Call("nearest", [(1, 2), (5, 2)], {"k": 2}), inputs)


@pytest.mark.parametrize("far", [[np.inf, np.inf], [np.nan, 1]], ids=str)
@pytest.mark.parametrize("p", [2, 1, 0.5, 3, np.inf])
def test_a_distance_without_a_grad_adds_nothing(p, far, differentiate):
    call = Call("cdist", [(2, 2), (2, 2)], {"p": p})
    inputs = [np.float32([[0, 0], far]), np.float32([[3, 4], far])]
    grad = np.float32([[1, 0], [0, 0]])
    expected = outputs_of(call, inputs, grad)
    for ours, theirs in zip(differentiate(call, inputs, grad), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=2e-5)


@pytest.mark.parametrize(
    ("p", "x"),
    [
        (1e9, [1, 1]),
        (1e12, [41, 41, 3]),
        (0.3, [1e-37, 1, 1, 1, 1e3]),
        (2, [1e38, 2e38]),
        (3, [1, 1e38]),
    ],
)
def test_a_norm_at_a_huge_p_or_the_ends_of_the_range(p, x, differentiate):
    assert_as_the_kernel(differentiate, Call("p_norm", [(len(x),)], {"p": p}), [np.float32(x)])
