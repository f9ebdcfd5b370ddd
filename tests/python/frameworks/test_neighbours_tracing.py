"""Lengths and chamfer under each framework's transforms, compilers and exporters."""

import io
from functools import partial

import jax
import numpy as np
import onnxruntime
import paddle
import pytest
import torch
from jax.sharding import AxisType, NamedSharding
from numpy.testing import assert_allclose
from paddle.static import InputSpec
from torch.export import Dim
from torch.func import grad, jacfwd, jacrev, vmap
from torch.testing import assert_close

import clouds
import pullback.jax as pj
import pullback.paddle as pp
import pullback.torch as pt
from clouds import comparing, searching
from differentiating import in_torch
from paddle_arrays import to_paddle
from samples import randoms
from torch_arrays import to_torch

GRAPH = searching(k=2, exclude_self=True)
CHAMFER = comparing(squared=True)
HAUSDORFF = comparing(squared=False, reduction="max")


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(pt, *inputs)


def expected_of(function, arrays):
    """The result and the gradients of its sum."""
    ones = np.ones_like(function(clouds, *map(to_torch, arrays)).numpy())
    return in_torch(function, arrays, 2, ones, None, clouds)


def assert_in_torch(ours, function, arrays):
    expected = expected_of(function, arrays)
    actual = in_torch(lambda _, *x: ours(*x), arrays, 2, np.ones_like(expected[0]))
    assert_close(actual, expected)


def assert_all_close(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5, equal_nan=False)


def smaller(dtype="float64"):
    return [*randoms((2, 3, 2), (2, 5, 2), dtype=dtype), np.int32([3, 1]), np.int32([2, 5])]


def jax_step(function):
    def step(x1, x2, *lengths):
        result, pull = jax.vjp(lambda *x: function(pj, *x, *lengths), x1, x2)
        return result, *pull(jax.numpy.ones_like(result))

    return step


@pytest.mark.parametrize("squared", [False, True])
def test_third_derivatives_and_tangents_ignore_the_padding(squared):
    x1, x2, *lengths = map(to_torch, clouds.batch())

    def loss(module, x1):
        return (
            comparing(squared=squared)(module, x1[:2], x2[:2], *(n[:2] for n in lengths))
            .sin()
            .sum()
        )

    expected = jacrev(jacrev(jacrev(partial(loss, clouds))))(x1[:2])
    for middle, inner in ((jacrev, jacfwd), (jacrev, jacrev)):
        assert_close(jacrev(middle(inner(partial(loss, pt))))(x1[:2]), expected)


@pytest.mark.parametrize("squared", [False, True])
def test_three_backwards_in_jax_and_paddle(squared):
    x1, *others = clouds.batch()

    def loss(xp, module, convert, x):
        return xp.sin(comparing(squared=squared)(module, x, *map(convert, others))).sum()

    def third(gradient, xp, *arguments):
        def slope(function):
            return lambda x: xp.sin(gradient(function)(x)).sum()

        return gradient(slope(slope(partial(loss, xp, *arguments))))

    expected = third(grad, torch, clouds, torch.tensor)(to_torch(x1))
    with jax.enable_x64():
        assert_all_close([jax.jit(third(jax.grad, jax.numpy, pj, np.asarray))(x1)], [expected])

    x = to_paddle(x1)
    value = loss(paddle, pp, paddle.to_tensor, x)
    for order in (1, 2, 3):
        (gradient,) = paddle.grad(value, x, create_graph=order < 3, retain_graph=True)
        value = gradient.sin().sum()
    assert_all_close([gradient.numpy()], [expected])


@pytest.mark.parametrize("axes", [(0, 0, 0, 0), (None, None, 0, None), (None, 0, None, 0)], ids=str)
def test_vmap_over_lengths(axes):
    arrays = smaller("float32")
    given = [x if axis == 0 else x[0] for x, axis in zip(arrays, axes, strict=True)]
    stacked = [x if axis == 0 else np.stack([x, x]) for x, axis in zip(given, axes, strict=True)]
    expected, tensors = expected_of(CHAMFER, stacked), list(map(to_torch, given))

    ours = partial(CHAMFER, pt)
    assert_all_close(
        [vmap(ours, axes)(*tensors), *vmap(grad(ours, (0, 1)), axes)(*tensors)], expected
    )
    assert_all_close(jax.jit(jax.vmap(jax_step(CHAMFER), axes))(*given), expected)

    def mapped(module, *inputs):
        return jax.vmap(partial(CHAMFER, module), axes)(*inputs)

    summed = [g if axis == 0 else g.sum(0) for g, axis in zip(expected[1:], axes, strict=False)]
    assert_all_close(jax.jit(jax_step(mapped))(*given)[1:], summed)


def test_one_compiled_graph_serves_every_size():
    def function(module, x1, x2, lengths1, _):
        return CHAMFER(
            module, x1, x2, lengths1, [x2.shape[1] - 1] * (1 if module is pt else len(x1))
        )

    torch.compiler.reset()
    ours = torch.compile(Model(function), backend="aot_eager", fullgraph=True, dynamic=True)
    larger = [*randoms((5, 7, 3), (5, 9, 3), dtype="float64"), *np.int32([range(5), range(2, 7)])]
    assert_in_torch(ours, function, larger)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_in_torch(ours, function, smaller())


@pytest.mark.parametrize(("count", "strict"), [(2, False), (4, True)], ids=["whole", "padded"])
def test_an_exported_chamfer_takes_any_size(count, strict):
    b, file = Dim("b"), io.BytesIO()
    shapes = ({0: b, 1: Dim("n")}, {0: b, 1: Dim("m")}, {0: b}, {0: b})[:count]
    example = tuple(map(to_torch, clouds.batch()[:count]))
    program = torch.export.export(Model(CHAMFER), example, dynamic_shapes=(shapes,), strict=strict)
    torch.export.save(program, file)
    ours = torch.export.load(file).module()
    x1, x2 = randoms((2, 3, 3), (2, 5, 3), dtype="float64")
    assert_in_torch(ours, CHAMFER, [x1, x2, *smaller()[2:]][:count])
    empty = map(to_torch, [x1, x2[:, :0], np.int32([3, 1]), np.int32([0, 0])][:count])
    assert ours(*empty).tolist() == [0, 0]


def test_opcheck_with_every_option():
    x1, x2, *lengths = map(to_torch, smaller("float32"))
    x1, x2 = x1.bfloat16().requires_grad_(), x2.requires_grad_()
    for others in (x2, x2.detach().bfloat16()):
        arguments = x1, others, 2.0, 3, True, True, True, *lengths
        torch.library.opcheck(torch.ops.pullback.nearest.default, arguments)


def test_symbolic_trace():
    traced = torch.fx.symbolic_trace(lambda x1, x2, a, b: CHAMFER(pt, x1, x2, a, b))
    assert_in_torch(traced, CHAMFER, clouds.batch())


def test_onnx():
    arrays, function = clouds.batch("float32"), searching(k=2, exclude_self=True, squared=True)
    tensors = tuple(map(to_torch, arrays))
    model = torch.onnx.export(Model(function).eval(), tensors, verbose=False).model_proto
    session = onnxruntime.InferenceSession(model.SerializeToString())
    feeds = {entry.name: x for entry, x in zip(model.graph.input, arrays, strict=True)}
    assert_all_close(session.run(None, feeds), [function(clouds, *tensors)])


def test_lengths_follow_the_clouds_to_their_device():
    x = torch.ones(2, 3, 1, device="meta")
    assert pt.chamfer(x, x, lengths1=[1, 2], lengths2=torch.tensor([3, 0])).is_meta

    first, second = jax.devices("cpu")[:2]
    x, lengths = jax.device_put(np.ones((2, 3, 1)), second), jax.device_put(np.int32([1, 2]), first)
    assert pj.chamfer(x, x, lengths1=lengths).devices() == {second}


@pytest.mark.parametrize("function", [GRAPH, CHAMFER], ids=["graph", "chamfer"])
def test_jax_export_with_symbolic_sizes(function):
    shapes = jax.export.symbolic_args_specs(smaller("float32"), ["b, n, d", "b, m, d", "b", "b"])
    exported = jax.export.export(jax.jit(jax_step(function)))(*shapes)
    arrays = clouds.batch("float32")
    assert_all_close(exported.call(*arrays), expected_of(function, arrays))


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=lambda kind: kind.name)
@pytest.mark.parametrize(
    ("function", "absent"),
    [(GRAPH, 2), (searching(k=2), 3), (CHAMFER, None)],
    ids=["exclude_self", "lengths1", "chamfer"],
)
def test_a_shard_of_rows_keeps_their_numbers(function, absent, kind):
    def ours(module, *inputs):
        return function(module, *[None if i == absent else x for i, x in enumerate(inputs)])

    mesh = jax.make_mesh((2, 2), ("a", "b"), (kind,) * 2, devices=jax.devices("cpu")[:4])
    arrays = [*randoms((4, 4, 3), (4, 6, 3)), clouds.LENGTHS1, clouds.LENGTHS2]
    sharded = [jax.device_put(x, NamedSharding(mesh, jax.P(*"ab"[: x.ndim]))) for x in arrays]
    with jax.set_mesh(mesh):
        assert_all_close(jax.jit(jax_step(ours))(*sharded), expected_of(ours, arrays))


def test_a_static_graph_of_any_size():
    def every(x1, x2, lengths1, lengths2):
        return (
            pp.nearest(x1, x2, k=2, lengths1=lengths1, lengths2=lengths2, exclude_self=True)[0],
            pp.chamfer(x1, x2, lengths1=lengths1, lengths2=lengths2),
            pp.chamfer(x1[:1], x2[:1], reduction="max", lengths1=[4]),
            pp.cdist(x1[:1], x2[:1], squared=True),
        )

    arrays = clouds.batch("float32")
    specs = [InputSpec([None] * x.ndim, x.dtype) for x in arrays]
    static = paddle.jit.to_static(every, specs, full_graph=True)
    inputs = [to_paddle(x, stop_gradient=i >= 2) for i, x in enumerate(arrays)]
    graph, chamfer, hausdorff, squares = static(*inputs)
    chamfer.sum().backward()
    assert_all_close([chamfer.numpy(), *(x.grad for x in inputs[:2])], expected_of(CHAMFER, arrays))
    tensors = list(map(to_torch, arrays))
    first = [x[:1] for x in tensors[:2]]
    assert_all_close(
        [x.numpy() for x in (graph, hausdorff, squares)],
        [GRAPH(clouds, *tensors), HAUSDORFF(clouds, *first), clouds.cdist(*first, squared=True)],
    )
