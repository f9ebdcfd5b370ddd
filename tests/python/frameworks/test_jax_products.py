"""Every op under every pair of JAX's transforms, on and off a mesh, against its composed form."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P
from jax.sharding import AxisType, NamedSharding

from calls import EVERY_CALL
from common import thinned
from composed_forms import composed_form
from jax_arrays import function_of
from pullback.jax._calls import JAX

# A transform takes a function from a list of arrays to one array, and gives another such function.


def digest(arrays):
    """A number that depends on every element and its place."""
    return sum((a * jnp.cos(np.arange(a.size)).reshape(a.shape)).sum() for a in arrays)


def vmap_of_all(f):
    return lambda xs: jax.vmap(f, -1)([jnp.stack([x, jnp.sin(x)], -1) for x in xs])


def vmap_of_first(f):
    return lambda xs: jax.vmap(lambda x: f([x, *xs[1:]]))(jnp.stack([xs[0], jnp.sin(xs[0])]))


def grad(f):
    return lambda xs: digest(jax.grad(lambda xs: jnp.sin(f(xs)).sum())(xs))


def jvp(f):
    return lambda xs: sum(jax.jvp(f, [xs], [[jnp.cos(x) for x in xs]]))


def linearized(f):
    def there_and_back(xs):
        result, linear = jax.linearize(f, xs)
        return digest(jax.linear_transpose(linear, xs)(jnp.cos(result))[0])

    return there_and_back


def scanned(f):
    def two_steps(xs):
        def step(carry, _):
            result = f(carry)
            return [x + jnp.sin(result.sum()) / 8 for x in carry], result

        return jax.lax.scan(step, xs, length=2)[1]

    return two_steps


def checkpointed(f):
    return jax.checkpoint(f)


TRANSFORMS = [vmap_of_all, vmap_of_first, grad, jvp, linearized, scanned, checkpointed]


def setting(call):
    """The inputs that have gradients, and the op and its composed form as functions of them."""
    inputs = call.inputs("float64")
    inputs, held = inputs[: call.differentiable], inputs[call.differentiable :]
    ours, plain = function_of(call), composed_form(JAX, call)
    return inputs, lambda xs: ours(*xs, *held), lambda xs: plain(*xs, *held)


def run(chains, function, inputs):
    """Each chain of transforms, the outermost first. One program compiles faster than many."""

    def every_chain(inputs):
        results = []
        for chain in chains:
            transformed = function
            for transform in reversed(chain):
                transformed = transform(transformed)
            results.append(transformed(inputs))
        return results

    quickly = {"xla_backend_optimization_level": 0}
    return jax.jit(every_chain, compiler_options=quickly)(inputs)


def assert_same(chains, actual, expected):
    for chain, ours, theirs in zip(chains, actual, expected, strict=True):
        name = " of ".join(transform.__name__ for transform in chain)
        np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=1e-8, err_msg=name, strict=True)


@pytest.fixture(autouse=True)
def in_float64():
    with jax.enable_x64(), jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.mark.parametrize("call", EVERY_CALL, ids=str)
def test_pairs(call):
    inputs, ours, plain = setting(call)
    chains = [*itertools.product(TRANSFORMS, repeat=2), (grad, grad, scanned), (jvp, grad, scanned)]
    chains = thinned(chains, call, 9)
    assert_same(chains, run(chains, ours, inputs), run(chains, plain, inputs))


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=lambda kind: kind.name)
@pytest.mark.parametrize("call", EVERY_CALL, ids=str)
def test_pairs_on_a_mesh(call, kind):
    inputs, ours, plain = setting(call)
    chains = thinned(list(itertools.product([vmap_of_first, grad, jvp], repeat=2)), call, 4)
    expected = run(chains, plain, inputs)
    mesh = jax.make_mesh((2,), ("a",), (kind,), devices=jax.devices("cpu")[:2])
    sharded = [jax.device_put(x, NamedSharding(mesh, P())) for x in inputs]
    sharded[0] = jax.device_put(inputs[0], NamedSharding(mesh, P("a")))
    with jax.set_mesh(mesh):
        assert_same(chains, run(chains, ours, sharded), expected)
