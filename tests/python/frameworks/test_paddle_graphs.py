"""The life of pullback.paddle's autograd nodes, static graphs, and other kinds of tensor."""

import gc
import weakref
from functools import partial

import numpy as np
import paddle
import pytest
from paddle.static import InputSpec

import pullback
import pullback.paddle as pp
from calls import EVERY_CALL, FUSED, TRAINING_CALLS, Call, assert_same_bits, labels_from, outputs_of
from paddle_arrays import result_and_gradients, to_numpy, to_paddle
from pullback._autodiff.op import OPS
from samples import random


def assert_close(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, strict=True)


def gradients_of(call, inputs):
    return [x.grad.numpy() for x in inputs[: call.kernel_gradients]]


def test_an_attribute_is_read_once():
    x, diagonal = to_paddle(np.ones((3, 3), "float32")), paddle.to_tensor(-1)
    result = pp.tril(x, diagonal)
    diagonal.add_(paddle.to_tensor(2))
    assert_same_bits(paddle.grad(result, x)[0].numpy(), np.tri(3, k=-1, dtype="float32"))


def test_a_number_keeps_its_digits_beside_16_bits():
    result = pp.fused_elemwise_activation(to_paddle(np.float16([1e-3])), 1e5, "relu(x * y)")
    assert_same_bits(to_numpy(result), np.float16([100.06]))


@pytest.mark.parametrize("p", [2, 3])
def test_a_second_derivative_at_tiny_values(p):
    def curvature(size):
        x = to_paddle(np.float64([3, 4]) * size)
        (gradient,) = paddle.grad(pp.p_norm(x, p), x, create_graph=True)
        return paddle.grad(gradient[0], x)[0].numpy() * size

    assert_close([curvature(1e-12)], [curvature(1)])


CHANGES = {
    "scale_": lambda t: t.scale_(3),
    "setitem": lambda t: t.__setitem__((0,) * t.ndim, 5.0),
    "through a view": lambda t: t.reshape([-1]).scale_(3),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("which", ["result", "input"])
@pytest.mark.parametrize("call", EVERY_CALL, ids=str)
def test_a_value_that_is_changed_in_place_never_changes_a_gradient(call, which, change):
    leaves = [to_paddle(array) for array in call.inputs()]
    inputs = [leaf * 1 for leaf in leaves]
    result = call.apply(pp, *inputs)
    loss = result.sum()
    with paddle.no_grad():
        CHANGES[change](result if which == "result" else inputs[0])
    try:
        loss.backward()
    except OSError as error:  # Paddle wraps what a PyLayer raises.
        assert "modified by an inplace operation" in str(error)  # noqa: PT017
    else:
        expected = outputs_of(call, call.inputs(), np.ones_like(call.grad()))[1:]
        assert_close(gradients_of(call, leaves), expected)


def test_changed_indices_are_noticed():
    distances, indices = pp.nearest(to_paddle(random((4, 3))), to_paddle(random((5, 3))))
    indices.zero_()
    with pytest.raises(OSError, match=r"nearest: .*inplace"):
        distances.sum().backward()


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("call", EVERY_CALL, ids=str)
def test_a_graph_that_no_backward_follows_is_freed(call, create_graph):
    inputs = [to_paddle(array) * 1 for array in call.inputs()]
    result = call.apply(pp, *inputs)
    gradient = create_graph and paddle.grad(result**2, inputs[0], create_graph=True)
    alive = [weakref.ref(tensor) for tensor in (*inputs, result)]
    gc.disable()
    try:
        del inputs, result, gradient
        assert [tensor() for tensor in alive] == [None] * len(alive)
    finally:
        gc.enable()


@pytest.mark.parametrize("call", EVERY_CALL, ids=str)
def test_a_second_backward(call):
    inputs = [to_paddle(array) for array in call.inputs()]
    loss = call.apply(pp, *inputs).sum()
    expected = outputs_of(call, call.inputs(), np.ones_like(call.grad()))[1:]
    assert_close([paddle.grad(loss, inputs[0], retain_graph=True)[0].numpy()], expected[:1])
    loss.backward(retain_graph=True)
    with pytest.raises(OSError, match="second backward"):
        loss.backward()
    assert_close(gradients_of(call, inputs), expected)


@pytest.mark.parametrize("reentrant", [False, True])
def test_recompute(reentrant):
    def block(x):
        return pp.p_norm(pp.swiglu(x.exp()), 3, 1)

    x, y = (to_paddle(random((4, 6))) for _ in range(2))
    paddle.distributed.fleet.utils.recompute(
        block, x, use_reentrant=reentrant, preserve_rng_state=False
    ).sum().backward()
    block(y).sum().backward()
    assert_same_bits(x.grad.numpy(), y.grad.numpy())


@pytest.mark.parametrize("call", EVERY_CALL, ids=str)
def test_dense_tensors_never_take_the_composed_form(call, monkeypatch):
    for kind in OPS.values():
        monkeypatch.setattr(kind, "composed", None)
    inputs, grad, count = call.inputs(), call.grad(), call.kernel_gradients
    actual = result_and_gradients(partial(call.apply, pp), inputs, grad, count=count)
    assert_same_bits(actual, outputs_of(call, inputs, grad))


def as_function(call):
    op, function, attributes = call.op, getattr(pp, call.op), call.attributes

    def of_one(x):
        return function(x, **attributes)

    def of_two(x, y):
        return function(x, labels_from(y) if op == "cross_entropy" else y, **attributes)

    def of_three(x, y, z):
        if op == "cross_entropy":
            return function(x, labels_from(z), class_weight=y, **attributes)
        return function(x, y, z, **attributes)

    return (of_one, of_two, of_three)[len(call.shapes) - 1]


@pytest.mark.parametrize("mode", ["bytecode", "full graph", "any batch"])
@pytest.mark.parametrize("call", EVERY_CALL, ids=str)
def test_to_static(call, mode):
    specs = [InputSpec([None if n == 4 else n for n in shape]) for shape in call.shapes]
    static = paddle.jit.to_static(
        as_function(call), specs if mode == "any batch" else None, full_graph=mode != "bytecode"
    )
    for rows in (4, 7, 5):
        shapes = [tuple(rows if n == 4 else n for n in shape) for shape in call.shapes]
        resized = Call(call.op, shapes, call.attributes)
        inputs, grad = [to_paddle(array) for array in resized.inputs()], resized.grad()
        result = call.one_result(static(*inputs))
        result.backward(to_paddle(grad, stop_gradient=True))
        actual = [result.numpy(), *gradients_of(call, inputs)]
        assert_close(actual, outputs_of(resized, resized.inputs(), grad))


@pytest.mark.parametrize(
    "call",
    [
        Call(FUSED, [(4, 3), (3,)], {"functors": "x * scale(y)", "scale": 0.7}),
        Call(FUSED, [(4, 3), (3,)], {"functors": "gelu_tanh(x + y)"}),
        Call(FUSED, [(4, 3), (3,)], {"functors": "gelu_erf(x + y)"}),
        Call("p_norm", [(4, 3)], {"p": 1.7}),
        Call("rms_norm", [(4, 3), (3,)], {"eps": 0.3, "offset": 0.1}),
        Call("gated", [(4, 6)], {"limit": 1.1, "alpha": 1.702, "offset": 0.1}),
        Call(
            "cross_entropy", [(4, 6), (4,)], {"label_smoothing": 0.1, "z_loss": 0.3, "softcap": 2.3}
        ),
    ],
    ids=str,
)
def test_a_static_graph_keeps_the_digits_of_its_constants(call):
    arrays = call.inputs("float64")
    result = paddle.jit.to_static(as_function(call), full_graph=True)(*map(to_paddle, arrays))
    expected = outputs_of(call, arrays, call.grad("float64"))[0]
    np.testing.assert_allclose(result.numpy(), expected, rtol=1e-13, atol=1e-15)


@pytest.mark.parametrize("call", TRAINING_CALLS[4:], ids=str)
def test_a_static_graph_that_does_not_know_the_length_of_a_row(call):
    specs = [InputSpec([None] * len(shape)) for shape in call.shapes]
    static = paddle.jit.to_static(as_function(call), specs, full_graph=True)
    result = static(*map(to_paddle, call.inputs()))
    assert_close([result.numpy()], [call.apply(pullback, *call.inputs())])


@pytest.mark.parametrize(
    ("call", "wrong"),
    [
        (Call("swiglu", [(3, 4), (3, 4)]), (1, 4)),
        (Call("rms_norm", [(3, 4), (4,)]), (1,)),
        (Call("cross_entropy", [(3, 5), (3,)]), (1,)),
        (Call("cdist", [(3, 4), (3, 4)]), (3, 1)),
        (Call("nearest", [(3, 4), (3, 4)], {"k": 3}), (2, 4)),
    ],
    ids=str,
)
def test_extents_that_a_static_graph_does_not_know_are_checked_when_it_runs(call, wrong):
    specs = [InputSpec([None] * len(shape)) for shape in call.shapes]
    static = paddle.jit.to_static(as_function(call), specs, full_graph=True)
    x, y = map(to_paddle, call.inputs())
    static(x, y)
    # Paddle runs the check beside the other ops, so one that cannot take the shapes may fail first.
    with pytest.raises(ValueError, match=r"(?i)assert|index|received .*shape is"):
        static(x, to_paddle(np.ones(wrong, "float32")))


@pytest.mark.parametrize("full_graph", [True, False])
def test_a_static_graph_expands_to_a_shape_that_is_a_tensor(full_graph):
    def function(x, y):
        return pp.expand(x, paddle.shape(y))

    static = paddle.jit.to_static(function, full_graph=full_graph)
    assert static(paddle.ones([4]), paddle.ones([3, 4])).shape == [3, 4]


class Layer(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.bias = self.create_parameter([3])

    def forward(self, x):
        hidden = pp.fused_elemwise_activation(pp.swiglu(x), self.bias, "gelu_erf(x + y)")
        return pp.dist(hidden, 0.3, axis=-1)


def test_a_layer_is_saved_as_a_static_graph(tmp_path):
    layer, x = Layer(), to_paddle(random((5, 6)))
    expected = layer(x).numpy()
    paddle.jit.save(layer, str(tmp_path / "model"), [InputSpec([None, 6])])
    assert_close([paddle.jit.load(str(tmp_path / "model"))(x).numpy()], [expected])


def test_a_static_graph_is_checked():
    with pytest.raises(ValueError, match=r"swiglu: .*\(4, 7\)"):
        paddle.jit.to_static(as_function(Call("swiglu", [()])), full_graph=True)(
            paddle.ones([4, 7])
        )


def test_a_sparse_tensor_is_refused():
    sparse = paddle.ones([2, 2]).to_sparse_coo(2)
    for module in (pp, pullback):
        with pytest.raises(TypeError, match=r"^swiglu: x must be dense, got a sparse tensor"):
            module.swiglu(sparse)


@pytest.mark.parametrize("call", EVERY_CALL, ids=str)
def test_a_distributed_tensor(call):
    mesh, placements = paddle.distributed.ProcessMesh([0]), [paddle.distributed.Shard(0)]
    inputs = [
        paddle.distributed.shard_tensor(array, mesh, placements, stop_gradient=True)
        for array in call.inputs()
    ]
    assert_close([call.apply(pp, *inputs).numpy()], [call.apply(pullback, *call.inputs())])
    with pytest.raises(TypeError, match=r"distributed tensor; use pullback\.paddle"):
        call.apply(pullback, *inputs)


def test_complex_norms():
    z = random((3, 4), "complex64")
    assert_close(
        [pp.p_norm(to_paddle(z), p, 1).numpy() for p in (2, 3)],
        [np.linalg.norm(z, p, 1) for p in (2, 3)],
    )
