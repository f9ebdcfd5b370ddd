"""pullback.jax with changing attributes, transposition, export and other partitioners."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, export
from jax.sharding import AxisType, NamedSharding

import pullback.jax as pj
from calls import CALLS, EVERY_CALL, FUSED, TRAINING_CALLS, Call, assert_same_bits, outputs_of
from common import FORMS
from jax_arrays import assert_close, function_of, result_and_gradients
from pullback._autodiff.op import OPS
from samples import random, randoms


@pytest.fixture(autouse=True)
def on_the_cpu_by_default():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def scaled(form, scale):
    return Call(FUSED, [(4, 6), (6,)], {"functors": form.format("scale"), "scale": scale})


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("form", FORMS)
def test_scale_may_be_traced(form, dtype):
    call = scaled(form, 0.3)
    inputs, grad = call.inputs(dtype), call.grad(dtype)
    actual = jax.jit(lambda s: result_and_gradients(scaled(form, s))(inputs, grad))(0.3)
    expected = outputs_of(call, inputs, grad)
    assert_same_bits(np.asarray(actual[0]), expected[0])
    eps, places = float(jnp.finfo(dtype).eps), 1 if dtype == "bfloat16" else 16
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(np.float32(ours), np.float32(theirs), places * eps, 1e-6)


def test_a_traced_scale_has_a_gradient_and_can_be_mapped():
    x, y = randoms((4, 6), (6,))

    def function(scale):
        return pj.fused_elemwise_activation(x, y, "x + scale(y)", scale=scale)

    assert_close(jax.grad(lambda s: function(s).sum())(2.0), 4 * y.sum())
    assert_close(jax.vmap(function)(jnp.array([1.0, 3.0])), np.stack([x + y, x + 3 * y]))
    with pytest.raises(TypeError, match="scale must be a real number"):
        jax.jit(function)(jnp.ones(6))


@pytest.mark.parametrize(
    "make", [lambda v: scaled("x * {}(y)", v), lambda v: Call("dist", [(4, 6), (6,)], {"p": v})]
)
def test_a_new_value_of_an_attribute_compiles_nothing(make, caplog):
    inputs, grad = make(3.0).inputs(), make(3.0).grad()

    def step(value):
        jax.jvp(function_of(make(value)), inputs, inputs)
        return list(map(np.asarray, result_and_gradients(make(value))(inputs, grad)))

    step(3.1)
    with jax.log_compiles():
        for value in (3.3, 1 / 3):
            assert_same_bits(step(value), outputs_of(make(value), inputs, grad))
    assert "ompil" not in caplog.text


def test_an_attribute_is_read_once():
    x, axis, p = random((3, 4)), [0], np.array(3.0)
    result, pull = jax.vjp(lambda x: pj.p_norm(x, p, axis), x)
    axis[0], p[...] = 1, 1
    expected = outputs_of(Call("p_norm", [], {"p": 3, "axis": 0}), [x], np.asarray(result))
    assert_close([result, *pull(result)], expected)


def fused(functors):
    return lambda x, y: pj.fused_elemwise_activation(x, y, functors, scale=0.5)


X, ROW = randoms((4, 6), (6,))


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (lambda x: pj.tril(x, 1), [X]),
        (pj.triu, [X]),
        (lambda x: pj.expand(x, (2, 4, -1)), [ROW]),
        (lambda x: pj.expand_as(x, X), [ROW]),
        (fused("scale(x + y)"), [X, ROW]),
        (fused("x + scale(y)"), [ROW, X]),
        (lambda y: fused("scale(x * y)")(X, y), [ROW]),
        (lambda x: fused("x * tanh(y)")(x, X), [ROW]),
        (lambda y: pj.swiglu(X, y), [-X]),
        (lambda y: pj.gated(X, y, "tanh"), [-X]),
        (lambda x: pj.rope(x, ROW[:2], ROW[2:4]), [X]),
        (lambda weight: pj.rms_norm(X, weight), [ROW]),
        (lambda weight, bias: pj.layer_norm(X, weight, bias), [ROW, -ROW]),
        (lambda g: jax.vjp(lambda x: pj.dist(x, ROW, 3, 1), X)[1](g)[0], [X[:, 0]]),
    ],
)
def test_a_linear_op_can_be_transposed(function, inputs):
    result, pull = jax.vjp(function, *inputs)
    transposed = jax.linear_transpose(function, *inputs)
    assert_close(transposed(result), pull(result))
    assert_close(jax.linear_transpose(transposed, result)(tuple(inputs))[0], result)


@pytest.mark.parametrize(
    "function",
    [
        pj.swiglu,
        pj.p_norm,
        lambda x: fused("scale(x * y)")(x, x),
        lambda y: pj.gated(X, y, offset=1),
        lambda x: pj.layer_norm(X, x[0], ROW),
    ],
)
def test_another_op_cannot(function):
    with pytest.raises(TypeError, match="not linear"):
        jax.linear_transpose(function, X)(function(X))


@pytest.mark.parametrize("call", EVERY_CALL, ids=str)
def test_export_with_a_symbolic_batch(call):
    def typed(array):
        return jax.ShapeDtypeStruct([batch if n == 4 else n for n in array.shape], array.dtype)

    (batch,) = export.symbolic_shape("batch")
    step = jax.jit(result_and_gradients(call))
    exported = export.export(step, platforms=["cpu", "tpu"])(
        list(map(typed, call.inputs())), typed(call.grad())
    )
    for rows in (4, 7):
        shapes = [tuple(rows if n == 4 else n for n in shape) for shape in call.shapes]
        resized = Call(call.op, shapes, call.attributes)
        inputs, grad = resized.inputs(), resized.grad()
        assert_close(exported.call(inputs, grad), outputs_of(resized, inputs, grad))


@pytest.mark.parametrize("call", EVERY_CALL, ids=str)
def test_dense_arrays_never_take_the_composed_form(call, monkeypatch):
    for kind in OPS.values():
        monkeypatch.setattr(kind, "composed", None)
    jax.clear_caches()
    inputs, grad, step = call.inputs(), call.grad(), result_and_gradients(call)
    for function in (step, jax.jit(step)):
        assert_close(function(inputs, grad), outputs_of(call, inputs, grad))


def test_without_jit_and_with_the_nan_check():
    with jax.disable_jit():
        assert_close(jax.grad(pj.p_norm)(np.float32([3, 4])), [0.6, 0.8])
    with jax.debug_nans(), pytest.raises(FloatingPointError):
        pj.p_norm(jnp.asarray(np.float32([np.nan])))


def test_complex_norms_and_dtypes_that_only_jax_has():
    z = random((3, 4), "complex64")
    ours, theirs = (lambda z: pj.p_norm(z, 3, 1).sum()), (lambda z: jnp.linalg.norm(z, 3, 1).sum())
    assert_close(jax.value_and_grad(ours)(z), jax.value_and_grad(theirs)(z))
    assert_same_bits(np.asarray(pj.tril(np.ones((3, 3), "uint32"))), np.tri(3, dtype="uint32"))


def on_mesh(kind, array, *spec):
    mesh = jax.make_mesh((2,), ("a",), (kind,), devices=jax.devices("cpu")[:2])
    return jax.device_put(array, NamedSharding(mesh, P(*spec)))


@pytest.mark.parametrize("call", [*CALLS, *TRAINING_CALLS[1::2]], ids=str)
def test_grad_of_vmap_along_an_explicit_mesh_axis(call):
    x, *rest = call.inputs()
    stack = np.stack([x, -x, 2 * x, x + 1])

    def loss(stack, *rest):
        return jnp.sin(jax.vmap(lambda x: function_of(call)(x, *rest))(stack)).sum()

    gradients = jax.grad(loss, range(len(call.shapes)))
    expected = jax.jit(gradients)(stack, *rest)
    inputs = [
        on_mesh(AxisType.Explicit, stack, "a"),
        *(on_mesh(AxisType.Explicit, y) for y in rest),
    ]
    with jax.set_mesh(inputs[0].sharding.mesh):
        for function in (gradients, jax.jit(gradients)):
            actual = function(*inputs)
            assert_close(actual, expected)
            assert actual[0].sharding.spec[0] == "a"


@pytest.mark.parametrize("call", [*CALLS, *TRAINING_CALLS[::2]], ids=str)
def test_a_mesh_without_shardy(call):
    x, *rest = inputs = call.inputs()
    jax.config.update("jax_use_shardy_partitioner", False)
    try:
        actual = jax.jit(result_and_gradients(call))(
            [on_mesh(AxisType.Auto, x, "a"), *rest], call.grad()
        )
    finally:
        jax.config.update("jax_use_shardy_partitioner", True)
    assert_close(actual, outputs_of(call, inputs, call.grad()))


CACHED_PROGRAM = """
import sys, jax, numpy as np, pullback.jax as pj
jax.config.update("jax_compilation_cache_dir", sys.argv[1])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.config.update("jax_remove_custom_partitioning_ptr_from_cache_key", sys.argv[2] == "Auto")
jax.monitoring.register_event_listener(lambda event, **_: print(event))
kind = getattr(jax.sharding.AxisType, sys.argv[2])
mesh = jax.make_mesh((2,), ("a",), (kind,), devices=jax.devices("cpu")[:2])
x = jax.device_put(np.ones((4, 6), "float32"), jax.NamedSharding(mesh, jax.P("a")))
print(jax.jit(jax.grad(lambda x: pj.swiglu(x).sum()))(x).tolist())
"""


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_the_persistent_cache_hits_on_a_mesh(kind, tmp_path):
    command = [sys.executable, "-c", CACHED_PROGRAM, tmp_path, kind]
    first, second = (subprocess.check_output(command, text=True) for _ in range(2))
    assert "cache_misses" in first
    assert "cache_hits" in second
    assert "cache_misses" not in second
    assert first.splitlines()[-1] == second.splitlines()[-1]


def test_an_attribute_is_no_transfer():
    x = jnp.array([3.0, 4.0])
    with jax.transfer_guard("disallow"):
        norm = pj.p_norm(x, 2.0)
    assert norm == 5
