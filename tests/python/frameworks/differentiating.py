"""Differentiates one function in each framework, from NumPy to NumPy."""

from functools import partial

import jax
import numpy as np
import paddle
import torch

import expressions
import paddle_arrays
import pullback.jax
import pullback.paddle
import pullback.torch
import torch_arrays
from calls import Call
from composed_forms import composed_form
from pullback.torch._framework import TORCH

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
