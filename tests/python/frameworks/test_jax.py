"""pullback.jax on one device."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pullback
import pullback.jax as pj
from calls import EVERY_CALL, Call, assert_same_bits, outputs_of
from common import (
    CDIST_HESSIAN,
    DERIVATIVE_CALLS,
    DEVICES,
    assert_signatures,
    central_difference,
)
from jax_arrays import assert_close, function_of, result_and_gradients
from samples import ALL_DTYPES, HARD_CASES, check_hard_case, random, randoms


@pytest.fixture(params=DEVICES)
def device(request):
    with jax.default_device(jax.devices(request.param)[0]):
        yield


@pytest.fixture(autouse=True)
def on_the_cpu_by_default():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def test_signatures():
    assert_signatures(
        pj,
        """
swiglu(x, y=None)
gated(x, y=None, activation='silu', *, interleaved=False, limit=None, alpha=1.0, offset=0.0)
rms_norm(x, weight=None, *, eps=1e-06, offset=0.0)
add_rms_norm(x, residual, weight=None, *, eps=1e-06, offset=0.0)
layer_norm(x, weight=None, bias=None, *, eps=1e-05)
rope(x, cos, sin, *, interleaved=False)
cross_entropy(logits, labels, *, reduction='mean', ignore_index=-100, label_smoothing=0.0, \
z_loss=0.0, scale=1.0, softcap=None, class_weight=None)
linear_cross_entropy(hidden, weight, labels, bias=None, *, reduction='mean', ignore_index=-100, \
label_smoothing=0.0, z_loss=0.0, scale=1.0, softcap=None, class_weight=None)
fused_elemwise_activation(x, y, functors, *, axis=None, scale=None)
p_norm(x, p=2.0, axis=None, *, keepdim=False, keepdims=False)
dist(x, y, p=2.0, axis=None, *, keepdim=False, keepdims=False)
cdist(x1, x2, p=2.0, compute_mode=None, *, squared=False)
nearest(x1, x2, p=2.0, *, k=1, squared=False, lengths1=None, lengths2=None, exclude_self=False)
chamfer(x1, x2, p=2.0, *, squared=None, lengths1=None, lengths2=None, reduction='mean', \
directions='both')
tril(x, diagonal=0)
triu(x, diagonal=0)
expand(x, shape)
expand_as(x, y)
""",
    )


@pytest.mark.parametrize("case", HARD_CASES, ids=lambda case: case["name"])
def test_hard_case(case, device):
    def differentiate(op, inputs, attributes, grad):
        result, *gradients = map(
            np.asarray, result_and_gradients(Call(op, inputs, attributes))(inputs, grad)
        )
        return result, gradients

    check_hard_case(case, differentiate)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("call", EVERY_CALL, ids=str)
def test_jit_runs_the_two_kernels_and_no_callback(call, dtype):
    inputs, grad = call.inputs(dtype), call.grad(dtype)
    compiled = jax.jit(result_and_gradients(call)).lower(inputs, grad).compile()
    assert (
        compiled.as_text().count("custom_call_target")
        == compiled.as_text().count('target="pullback"')
        == 2
    )
    actual, expected = list(map(np.asarray, compiled(inputs, grad))), outputs_of(call, inputs, grad)
    if call.op == "cross_entropy" and "reduction" not in call.attributes:  # JAX takes the mean.
        assert_close(*([array.astype("float32") for array in each] for each in (actual, expected)))
    else:
        assert_same_bits(actual, expected)


@pytest.mark.parametrize("call", DERIVATIVE_CALLS, ids=str)
def test_forward_mode_and_second_derivatives(call, device):
    """The derivative of the result and the gradients, in a direction, against differences."""
    arrays = [*call.inputs("float64"), call.grad("float64")]
    direction = [random(array.shape, "float64", seed=20 + i) for i, array in enumerate(arrays)]
    expected = central_difference(lambda a: outputs_of(call, a[:-1], a[-1]), arrays, direction)
    weights = [random(array.shape, "float64", seed=30 + i) for i, array in enumerate(expected)]

    def function(arrays):
        return result_and_gradients(call)(arrays[:-1], arrays[-1])

    def derivatives(arrays):
        return jax.jvp(function, [arrays], [direction])[1], jax.vjp(function, arrays)[1](weights)[0]

    with jax.enable_x64():
        forward, reverse = jax.tree.map(np.asarray, jax.jit(derivatives)(arrays))
    assert_close(forward, expected)
    along = sum(map(np.vdot, reverse, direction))
    assert along == pytest.approx(sum(map(np.vdot, weights, expected)), abs=1e-5)


@pytest.mark.parametrize(("outer", "inner"), itertools.product([jax.jacfwd, jax.jacrev], repeat=2))
def test_the_hessian_of_cdist(outer, inner):
    hessian = outer(inner(lambda x: pj.cdist(x, jnp.zeros((1, 2))).sum()))(jnp.array([[3.0, 4.0]]))
    assert_close(hessian.reshape(2, 2), CDIST_HESSIAN)


def test_a_third_derivative():
    ours, plain = (lambda x: pj.swiglu(x, x)), (lambda x: jax.nn.silu(x) * x)
    assert_close(*(jax.jit(jax.grad(jax.grad(jax.grad(f))))(0.7) for f in (ours, plain)))


@pytest.mark.parametrize("call", EVERY_CALL, ids=str)
def test_vmap_of_grad_and_grad_of_vmap(call):
    stacks, grads = (
        randoms(*((3, *shape) for shape in call.shapes)),
        random((3, *call.grad().shape), seed=9),
    )
    count = call.kernel_gradients
    for axes in set(itertools.product((0, None), repeat=len(stacks))) - {(None,) * len(stacks)}:
        inputs = [
            stack[0] if axis is None else stack for stack, axis in zip(stacks, axes, strict=True)
        ]
        examples = [
            outputs_of(
                call,
                [x if axis is None else x[i] for x, axis in zip(inputs, axes, strict=True)],
                grads[i],
            )
            for i in range(3)
        ]
        expected = [np.stack(parts) for parts in zip(*examples, strict=True)]

        def both(inputs, grads, axes=axes):
            each = jax.vmap(result_and_gradients(call), (list(axes), 0))(inputs, grads)
            return each, jax.vjp(jax.vmap(function_of(call), axes), *inputs)[1](grads)[:count]

        each, together = jax.jit(both)(inputs, grads)
        assert_close(each, expected)
        assert_close(
            together,
            [g.sum(0) if axis is None else g for g, axis in zip(expected[1:], axes, strict=False)],
        )


def test_nested_vmap_does_not_broadcast_its_operands():
    pairwise = jax.vmap(jax.vmap(pj.dist, (None, 0)), (0, None))
    x, y = randoms((50, 300), (60, 300))
    step = jax.jit(jax.value_and_grad(lambda x, y: pairwise(x, y).sum(), (0, 1)))
    assert "50,60,300" not in step.lower(x, y).compile().as_text()
    assert_close(pairwise(x, y), pullback.cdist(x, y))


def test_remat_and_scan():
    def loss(swiglu, x):
        step = jax.checkpoint(lambda h, row: (swiglu(row, h), None))
        return jax.lax.scan(step, x[0], x)[0].sum()

    x = random((3, 5))
    assert_close(*(jax.grad(loss, 1)(f, x) for f in (pj.swiglu, lambda x, y: jax.nn.silu(x) * y)))


def test_only_what_the_backward_needs_is_saved():
    x, y = randoms((4, 6), (6,))
    _, pull = jax.vjp(lambda x, y: pj.fused_elemwise_activation(x, y, "x + tanh(y)"), x, y)
    assert [leaf.size for leaf in jax.tree.leaves(pull)] == [6]


def test_xlas_threads_change_no_bit():
    call = Call("dist", [(701, 1021), (1021,)])
    actual = result_and_gradients(call)(call.inputs(), call.grad())
    assert_same_bits(list(map(np.asarray, actual)), outputs_of(call, call.inputs(), call.grad()))


@pytest.mark.parametrize("x64", [False, True])
def test_indices_have_jaxs_default_integer(x64, device):
    x, y = randoms((5, 3), (7, 3))
    with jax.enable_x64(x64):
        indices = pj.nearest(x, y, k=3)[1]
        assert indices.dtype == jnp.arange(1).dtype
    np.testing.assert_array_equal(indices, pullback.nearest(x, y, k=3)[1])


@pytest.mark.parametrize("dtype", ALL_DTYPES)
def test_masks_take_every_dtype(dtype):
    x = random((3, 3), dtype)
    with jax.enable_x64():
        assert_same_bits(np.asarray(pj.tril(x)), np.tril(x))


@pytest.mark.parametrize(
    "y", [2, 0.5, np.ones(3, "float32"), np.arange(3), np.ones(3, "bfloat16")], ids=str
)
def test_dtypes_promote(y):
    x = jnp.linspace(-1, 1, 3, dtype="float16")
    assert_same_bits(
        np.asarray(pj.fused_elemwise_activation(x, y, "relu(x + y)")), jax.nn.relu(x + y)
    )


def test_axes():
    x = random((3, 4))
    assert_close(pj.p_norm(x, 3, 1, keepdims=True), np.linalg.norm(x, 3, 1, keepdims=True))
    assert_close(pj.p_norm(x, axis=()), abs(x))
    assert_close(pj.p_norm(x, axis=np.array([0])), np.linalg.norm(x, axis=0))
    assert jax.grad(lambda x: pj.expand(x, (2, 3)).sum())(1.0) == 6


def test_errors_come_while_tracing():
    with pytest.raises(ValueError, match=r"^swiglu: .*\(4, 7\)"):
        jax.eval_shape(pj.swiglu, jnp.ones((4, 7)))
    with pytest.raises(TypeError, match=r"^p_norm: .*int32"):
        pj.p_norm(jnp.arange(3))
    with pytest.raises(TypeError, match=r"^p_norm: p "):
        jax.grad(pj.p_norm, 1)(jnp.ones(3), 2.0)
