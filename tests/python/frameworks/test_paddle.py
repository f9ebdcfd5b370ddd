"""pullback.paddle."""

from functools import partial

import numpy as np
import paddle
import pytest

import pullback.paddle as pp
from calls import EVERY_CALL, Call, assert_same_bits, outputs_of
from common import (
    CDIST_HESSIAN,
    DERIVATIVE_CALLS,
    DEVICES,
    assert_signatures,
    central_difference,
)
from paddle_arrays import result_and_gradients, to_paddle
from samples import HARD_CASES, check_hard_case, random, randoms


def test_signatures():
    assert_signatures(
        pp,
        """
swiglu(x, y=None, name=None)
gated(x, y=None, activation='silu', *, interleaved=False, limit=None, alpha=1.0, offset=0.0, \
name=None)
rms_norm(x, weight=None, *, eps=1e-06, offset=0.0, epsilon=None, name=None)
add_rms_norm(x, residual, weight=None, *, eps=1e-06, offset=0.0, epsilon=None, name=None)
layer_norm(x, weight=None, bias=None, *, eps=1e-05, epsilon=None, name=None)
rope(x, cos, sin, *, interleaved=False, name=None)
cross_entropy(logits, labels, *, reduction='mean', ignore_index=-100, label_smoothing=0.0, \
z_loss=0.0, scale=1.0, softcap=None, class_weight=None, weight=None, name=None)
fused_elemwise_activation(x, y, functors, *, axis=None, scale=None, name=None)
p_norm(x, p=2.0, axis=None, *, keepdim=False, name=None)
dist(x, y, p=2.0, axis=None, *, keepdim=False, name=None)
cdist(x1=None, x2=None, p=2.0, compute_mode=None, name=None, *, x=None, y=None, squared=False)
nearest(x1, x2, p=2.0, *, k=1, squared=False, lengths1=None, lengths2=None, exclude_self=False, \
name=None)
chamfer(x1, x2, p=2.0, *, squared=None, lengths1=None, lengths2=None, reduction='mean', \
directions='both', name=None)
tril(x, diagonal=0, name=None)
triu(x, diagonal=0, name=None)
expand(x, shape, name=None)
expand_as(x, y, name=None)
""",
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", HARD_CASES, ids=lambda case: case["name"])
def test_hard_case(case, device):
    if device == "cuda" and not paddle.is_compiled_with_cuda():
        pytest.skip("needs paddlepaddle-gpu")

    def differentiate(op, inputs, attributes, grad):
        result, *gradients = result_and_gradients(
            partial(getattr(pp, op), **attributes), inputs, grad, device
        )
        return result, gradients

    check_hard_case(case, differentiate)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("call", EVERY_CALL, ids=str)
def test_first_derivatives_have_the_kernels_bits(call, dtype):
    inputs, grad = call.inputs(dtype), call.grad(dtype)
    actual = result_and_gradients(
        partial(call.apply, pp), inputs, grad, count=call.kernel_gradients
    )
    assert_same_bits(actual, outputs_of(call, inputs, grad))


@pytest.mark.parametrize("call", DERIVATIVE_CALLS, ids=str)
def test_second_derivatives(call):
    arrays = [*call.inputs("float64"), call.grad("float64")]
    direction = [random(array.shape, "float64", seed=20 + i) for i, array in enumerate(arrays)]
    _, *expected = central_difference(lambda a: outputs_of(call, a[:-1], a[-1]), arrays, direction)
    weights = [random(array.shape, "float64", seed=30 + i) for i, array in enumerate(expected)]

    *inputs, grad = tensors = [to_paddle(array) for array in arrays]
    gradients = paddle.grad(
        call.apply(pp, *inputs), inputs[: len(weights)], grad, create_graph=True
    )
    sum((g * to_paddle(w)).sum() for g, w in zip(gradients, weights, strict=True)).backward()
    along = sum(
        np.vdot(t.grad.numpy(), u)
        for t, u in zip(tensors, direction, strict=True)
        if t.grad is not None
    )
    assert along == pytest.approx(sum(map(np.vdot, weights, expected)), abs=1e-5)


def test_the_hessian_of_cdist():
    x = to_paddle(np.float32([[3, 4]]))
    (gradient,) = paddle.grad(pp.cdist(x=x, y=paddle.zeros([1, 2])), x, create_graph=True)
    rows = [paddle.grad(gradient[0, i], x, retain_graph=True)[0].numpy()[0] for i in range(2)]
    np.testing.assert_allclose(rows, CDIST_HESSIAN, rtol=1e-5)


def test_a_third_derivative():
    x = to_paddle(np.array(0.7))
    derivative = pp.fused_elemwise_activation(x, 0, "tanh(x + y)")
    for _ in range(3):
        (derivative,) = paddle.grad(derivative, x, create_graph=True)
    assert float(derivative) == pytest.approx((6 * np.tanh(0.7) ** 2 - 2) / np.cosh(0.7) ** 2)


@pytest.mark.parametrize("stopped", [0, 1])
def test_an_input_with_stop_gradient(stopped):
    call = Call("swiglu", [(4, 6), (4, 6)])
    inputs = [to_paddle(array, stop_gradient=i == stopped) for i, array in enumerate(call.inputs())]
    pp.swiglu(*inputs).sum().backward()
    _, *expected = outputs_of(call, call.inputs(), np.ones((4, 6), "float32"))
    assert inputs[stopped].grad is None
    assert_same_bits(inputs[1 - stopped].grad.numpy(), expected[1 - stopped])


@pytest.mark.parametrize("asked", [0, 1])
def test_the_gradient_of_one_of_two_tracked_inputs(asked):
    call = Call("swiglu", [(4, 6), (4, 6)])
    inputs = [to_paddle(array) for array in call.inputs()]
    (gradient,) = paddle.grad(pp.swiglu(inputs[0] * 1, inputs[1]), inputs[asked])
    _, *expected = outputs_of(call, call.inputs(), np.ones((4, 6), "float32"))
    assert_same_bits(gradient.numpy(), expected[asked])
    assert inputs[0].grad is inputs[1].grad is None


def test_a_second_backward_finds_its_inputs_intact():
    a = to_paddle(random((40,)))
    h = a.exp()
    loss = pp.swiglu(h, h).sum()
    first, second = (paddle.grad(loss, a, retain_graph=True)[0].numpy() for _ in range(2))
    assert_same_bits([h.numpy(), second], [a.exp().numpy(), first])


def test_strided_tensors():
    arrays = randoms((4, 6), (4, 6), (3, 4))
    actual, expected = (
        result_and_gradients(lambda x, y, f=f: f(x.T[::2], y.T[1::2]).exp(), arrays[:2], arrays[2])
        for f in (pp.swiglu, lambda x, y: paddle.nn.functional.silu(x) * y)
    )
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("y", [2, 0.5, np.ones(3), np.array(2.0), np.ones(3, "float16")], ids=str)
def test_dtypes_promote(y):
    x = to_paddle(random((3,)))
    y = to_paddle(y) if isinstance(y, np.ndarray) else y
    assert_same_bits(
        pp.fused_elemwise_activation(x, y, "relu(x + y)").numpy(),
        paddle.nn.functional.relu(x + y).numpy(),
    )


def test_errors():
    with pytest.raises(ValueError, match=r"^swiglu: .*\(4, 7\)"):
        pp.swiglu(paddle.ones([4, 7]))
    with pytest.raises(TypeError, match=r"^cdist: .*NoneType"):
        pp.cdist(y=paddle.ones([4, 7]))
    paddle.enable_static()
    try:
        with pytest.raises(RuntimeError, match="dynamic mode"):
            pp.swiglu(None)
    finally:
        paddle.disable_static()
