"""What the JAX tests share."""

import jax
import numpy as np

import pullback.jax


def function_of(call):
    return lambda *inputs: call.apply(pullback.jax, *inputs)


def result_and_gradients(call):
    def function(inputs, grad):
        result, pull = jax.vjp(function_of(call), *inputs)
        return [result, *pull(grad)[: call.kernel_gradients]]

    return function


def assert_close(actual, expected):
    pairs = (
        zip(actual, expected, strict=True)
        if isinstance(actual, list | tuple)
        else [(actual, expected)]
    )
    for ours, theirs in pairs:
        assert np.shape(ours) == np.shape(theirs)
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)
