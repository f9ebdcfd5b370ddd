"""Sharded arrays give the unsharded result, and elementwise work stays local."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P
from jax.sharding import AxisType, NamedSharding

import pullback.jax as pj
from calls import EVERY_CALL, FUSED, Call, outputs_of
from jax_arrays import assert_close, function_of, result_and_gradients


@pytest.fixture(params=[AxisType.Auto, AxisType.Explicit], ids=lambda kind: kind.name)
def mesh(request):
    mesh = jax.make_mesh((2, 2), ("a", "b"), (request.param,) * 2, devices=jax.devices("cpu")[:4])
    with jax.set_mesh(mesh):
        yield mesh


def put(mesh, array, *spec):
    return jax.device_put(array, NamedSharding(mesh, P(*spec)))


def compiled_step(call, inputs):
    """The result, and the gradients of its weighted sum."""
    grad = call.grad()

    def step(inputs):
        return result_and_gradients(call)(inputs, jnp.zeros_like(function_of(call)(*inputs)) + grad)

    compiled = jax.jit(step).lower(inputs).compile()
    assert_close(compiled(inputs), outputs_of(call, call.inputs(), grad))
    return compiled


def collectives(compiled):
    return set(
        re.findall(r"\b(all-\w+(?:-all)?|collective-\w+|reduce-scatter)\(", compiled.as_text())
    )


@pytest.mark.parametrize("names", ["ab", "ba"])
@pytest.mark.parametrize("call", EVERY_CALL, ids=str)
def test_any_sharding_gives_the_unsharded_result(call, names, mesh):
    inputs = []
    for array, order in zip(call.inputs(), (names, "ab", names), strict=False):
        free = iter(order)
        inputs.append(put(mesh, array, *(None if n % 2 else next(free, None) for n in array.shape)))
    compiled_step(call, inputs)


@pytest.mark.parametrize(
    ("call", "specs", "expected"),
    [
        (Call("swiglu", [(8, 6), (8, 6)]), [("a", "b"), ("a", "b")], set()),
        (Call("swiglu", [(8, 6)]), [(("a", "b"),)], set()),
        (Call("p_norm", [(8, 6)], {"axis": 1}), [("a",)], set()),
        (Call("tril", [(4, 3, 3)]), [("b",)], set()),
        (
            Call(FUSED, [(8, 6), (6,)], {"functors": "relu(x + y)"}),
            [("a", "b"), ("b",)],
            {"all-reduce"},
        ),
        (Call("layer_norm", [(8, 6), (6,), (6,)]), [(("a", "b"),), (), ()], {"all-reduce"}),
        (Call("rope", [(8, 4, 6), (4, 3), (4, 3)]), [("a", "b"), ("b",), ("b",)], set()),
        (Call("cross_entropy", [(8, 6), (8,)], {"ignore_index": 1}), [("a",)] * 2, {"all-reduce"}),
        (Call("cdist", [(8, 3), (6, 3)]), [("a",), ("b",)], {"all-reduce"}),
    ],
    ids=str,
)
def test_nothing_is_gathered(call, specs, expected, mesh):
    inputs = [put(mesh, array, *spec) for array, spec in zip(call.inputs(), specs, strict=True)]
    assert collectives(compiled_step(call, inputs)) == expected


def test_packed_swiglu_does_not_pair_the_halves_of_a_shard(mesh):
    assert_close(pj.swiglu(put(mesh, np.float32([1, 2, 3, 4]), "a")), [2.19318, 7.04638])


def test_forward_mode_and_vmap(mesh):
    x, y = Call("any", [(4, 6), (4, 6)]).inputs()
    sharded = put(mesh, x, "a", "b"), put(mesh, y, "a", "b")
    ours, plain = jax.vmap(pj.swiglu), lambda x, y: jax.nn.silu(x) * y
    assert_close(*(jax.jvp(f, sharded, sharded) for f in (ours, plain)))


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=lambda kind: kind.name)
def test_without_a_mesh_in_context(kind):
    mesh = jax.make_mesh((2,), ("a",), (kind,), devices=jax.devices("cpu")[:2])
    call = Call("swiglu", [(8, 6), (8, 6)])
    inputs, grad = [put(mesh, array, "a") for array in call.inputs()], put(mesh, call.grad(), "a")
    compiled = jax.jit(result_and_gradients(call)).lower(inputs, grad).compile()
    assert collectives(compiled) == set()
    assert_close(compiled(inputs, grad), outputs_of(call, call.inputs(), call.grad()))


@pytest.mark.parametrize(
    "call",
    [Call(FUSED, [(8, 6), (6,)], {"functors": "x * tanh(y)"}), Call("rms_norm", [(8, 6), (6,)])],
    ids=str,
)
def test_inside_shard_map_a_shared_operand_gets_the_whole_gradient(call, mesh):
    x, y = call.inputs()
    function = jax.shard_map(function_of(call), in_specs=(P("a"), P()), out_specs=P("a"))
    result, pull = jax.vjp(function, put(mesh, x, "a"), put(mesh, y))
    assert_close(
        [result, *pull(put(mesh, call.grad(), "a"))], outputs_of(call, [x, y], call.grad())
    )


@pytest.mark.parametrize("second", [AxisType.Explicit, AxisType.Auto], ids=lambda kind: kind.name)
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("other", [1.0, np.linspace(0, 1, 6, dtype="float32")], ids=np.ndim)
def test_an_unsharded_operand_without_set_mesh(other, wrap, second):
    kinds = AxisType.Explicit, second
    mesh = jax.make_mesh((2, 2), ("a", "b"), kinds, devices=jax.devices("cpu")[:4])
    x = np.linspace(-2, 2, 24, dtype="float32").reshape(4, 6)

    def function(x, y):
        return pj.fused_elemwise_activation(x, y, "tanh(x + y)"), pj.dist(x, y, 3, 1)

    assert_close(wrap(function)(put(mesh, x, "a", "b"), other), function(x, other))


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=lambda kind: kind.name)
@pytest.mark.parametrize("specs", ["a-- - a-", "--a a --", "-a- - --"])
def test_a_weighted_mean_without_set_mesh(specs, kind):
    mesh = jax.make_mesh((2,), ("a",), (kind,), devices=jax.devices("cpu")[:2])
    call = Call("cross_entropy", [(2, 4, 6), (6,), (2, 4)], {"ignore_index": 1})
    inputs = [
        put(mesh, x, *[None if name == "-" else name for name in spec]) if "a" in spec else x
        for x, spec in zip(call.inputs(), specs.split(), strict=True)
    ]

    def step(*inputs):
        loss, gradients = jax.value_and_grad(function_of(call), (0, 1))(*inputs)
        return loss, *gradients

    expected = jax.jit(step)(*call.inputs())
    assert_close(jax.jit(function_of(call))(*inputs), expected[0])
    with jax.set_mesh(mesh):
        assert_close(jax.jit(step)(*inputs), expected)


@pytest.mark.parametrize("place", [0, 3])
@pytest.mark.parametrize("name", ["labels", "lengths2"])
def test_an_integer_out_of_range_on_one_shard_fails_and_leaves_no_device_waiting(mesh, name, place):
    @jax.jit
    def loss(x, integers):
        if name == "labels":
            return pj.cross_entropy(x[..., 0], integers)
        return pj.nearest(x, x, lengths2=integers)[0].mean()

    x, integers = put(mesh, jnp.ones((4, 6, 3)), "a"), jnp.array([1, 2, 3, 4])
    assert jnp.isfinite(loss(x, put(mesh, integers, "a")))
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match=f"{name}.*got 7"):
        float(loss(x, put(mesh, integers.at[place].set(7), "a")))
