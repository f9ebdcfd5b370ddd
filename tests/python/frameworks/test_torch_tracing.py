"""pullback.torch under the compilers and exporters, with sizes that are not known."""

import io

import numpy as np
import onnxruntime
import pytest
import torch
from torch._dynamo.utils import counters
from torch._inductor.utils import fresh_cache
from torch.export import Dim
from torch.testing import assert_close

import pullback.torch as pt
from calls import EVERY_CALL, Call
from common import DERIVATIVE_CALLS
from torch_arrays import function_of, leaves, result_and_gradients, to_torch


@pytest.fixture(autouse=True)
def forget_compiled_code():
    torch.compiler.reset()


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def compiled(function, **options):
    return torch.compile(function, backend="aot_eager", fullgraph=True, **options)


def test_jvp_of_an_exported_program():
    x = torch.tensor([1.0, 2.0])
    program = torch.export.export(Model(lambda x: pt.swiglu(x, x) + x), (x,))
    assert_close(torch.func.jvp(program.module(), (x,), (x,))[1], torch.tensor([2.65873, 9.88633]))


@pytest.mark.parametrize("fullgraph", [False, True])
def test_inductor_compiles_jvp_and_leaves_later_calls_alone(fullgraph):
    def tangent(x):
        return torch.func.jvp(lambda x: pt.swiglu(x, x) + x, (x,), (x,))[1]

    x, expected = torch.tensor([1.0, 2.0]), torch.tensor([2.65873, 9.88633])
    assert_close([torch.compile(tangent, fullgraph=fullgraph)(x), tangent(x)], [expected] * 2)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: pt.tril(x, x.shape[1] - x.shape[0]),
        lambda x: pt.triu(x, diagonal=x.shape[0] // 2),
        lambda x: pt.nearest(x, x + 1, k=x.shape[0] - 2)[0],
        lambda x: pt.expand(x[:1], (x.shape[1], x.shape[0], -1)),
        lambda x: pt.expand_as(x[:, :1], x),
    ],
)
def test_an_attribute_computed_from_a_dynamic_size(function):
    ours = compiled(function, dynamic=True)
    for shape, stance in [((5, 7), "default"), ((8, 11), "fail_on_recompile")]:
        inputs = leaves(Call("any", [shape]))
        grad = torch.ones_like(function(*inputs))
        with torch.compiler.set_stance(stance):
            actual = result_and_gradients(ours, inputs, grad)
        assert_close(actual, result_and_gradients(function, inputs, grad))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y, n: pt.swiglu(x),
        lambda x, y, n: pt.swiglu(x, x.cos()),
        lambda x, y, n: pt.swiglu(x.T, x.T),
        lambda x, y, n: pt.fused_elemwise_activation(x, y[0], "x + tanh(y)"),
        lambda x, y, n: pt.fused_elemwise_activation(x, x[:, 0], "x * silu(y)", axis=0),
        lambda x, y, n: pt.p_norm(x, dim=0),
        lambda x, y, n: pt.dist(x, y[0], 3, dim=1, keepdim=True),
        lambda x, y, n: pt.layer_norm(pt.add_rms_norm(x, x.cos(), y[0])[0], y[1], y[2]),
        lambda x, y, n: pt.rope(x, x[:, :2], x[:, 2:4]),
        lambda x, y, n: pt.cross_entropy(x, x.argmin(1), weight=y[0].exp()),
        lambda x, y, n: pt.cdist(x, y),
        lambda x, y, n: pt.nearest(y, x, k=3)[0],
        lambda x, y, n: pt.nearest(x, y, k=n)[0],
        lambda x, y, n: pt.tril(x, n),
        lambda x, y, n: pt.expand_as(y[0], x),
    ],
)
@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True)
def test_sizes_that_depend_on_the_data(function):
    def loss(x, y, mask, n):
        return function(x[mask], y, n).sin().sum() + y.sum()

    ours, inputs = compiled(loss), leaves(Call("any", [(7, 6), (5, 6)]))
    for rows, stance in [(4, "default"), (6, "fail_on_recompile")]:
        arguments = [*inputs, torch.arange(7) < rows, torch.tensor(rows - 2)]
        with torch.compiler.set_stance(stance):
            actual = ours(*arguments)
        results = actual, loss(*arguments)
        assert_close(
            *([r, *torch.autograd.grad(r, inputs, materialize_grads=True)] for r in results)
        )


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("function", [pt.cdist, lambda x, y: pt.nearest(x, y, k=2)[0]])
def test_export_of_pairwise_ops_with_dynamic_sizes(function, strict):
    n, m, d = Dim("n"), Dim("m", min=2), Dim("d")
    example = torch.randn(5, 3), torch.randn(7, 3)
    shapes = ({0: n, 1: d}, {0: m, 1: d})
    program = torch.export.export(Model(function), example, dynamic_shapes=(shapes,), strict=strict)
    for shapes in [[(4, 4), (4, 4)], [(2, 6), (9, 6)], [(1, 2), (2, 2)]]:
        inputs = leaves(Call("any", shapes))
        grad = torch.ones_like(function(*inputs))
        assert_close(*(result_and_gradients(f, inputs, grad) for f in (program.module(), function)))


@pytest.mark.parametrize("call", EVERY_CALL, ids=str)
def test_a_saved_program_loads(call):
    inputs, file = [x.detach() for x in leaves(call)], io.BytesIO()
    torch.export.save(torch.export.export(Model(function_of(call)), tuple(inputs)), file)
    assert_close(torch.export.load(file).module()(*inputs), function_of(call)(*inputs))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("call", EVERY_CALL, ids=str)
def test_compiled_autograd(call, dtype):
    inputs = leaves(call, dtype, every=dtype == "float32")
    grad = to_torch(call.grad(dtype))
    expected = result_and_gradients(function_of(call), inputs, grad)[1:]
    result = function_of(call)(*inputs)
    with torch._dynamo.compiled_autograd._enable(compiled):
        result.backward(grad)
    assert_close([x.grad for x in inputs if x.requires_grad], expected, rtol=0, atol=0)


def test_a_compiled_graph_is_cached():
    def function(x, y):
        hidden = pt.fused_elemwise_activation(pt.swiglu(x), 2, ("tanh", "add"))
        return pt.dist(pt.tril(hidden), y, 3)

    inputs = leaves(Call("any", [(4, 6), (3,)]))
    counters.clear()
    with fresh_cache():
        for _ in range(2):
            torch.compiler.reset()
            actual = result_and_gradients(torch.compile(function, fullgraph=True), inputs, None)
    assert counters["aot_autograd"]["autograd_cache_hit"] == 1
    assert_close(actual, result_and_gradients(function, inputs, None))


def test_the_composed_form_compiles():
    def function(x):
        hidden = pt.fused_elemwise_activation(pt.swiglu(x), 0.3, "tanh(x + y)")
        return pt.p_norm(hidden, dim=-1).values()

    x = torch.nested.as_nested_tensor([torch.randn(2, 6), torch.randn(5, 6)], layout=torch.jagged)
    assert_close(compiled(function)(x), function(x))
    z = torch.randn(3, 4, dtype=torch.cfloat)
    assert_close(compiled(pt.p_norm)(z, 3, 1), z.norm(3, 1))


@pytest.mark.parametrize("autocast", [False, True])
def test_16_bit_norms_and_numbers_compile(autocast):
    def function(x, number):
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            return (
                pt.cdist(x, x + 1),
                pt.nearest(x, x + 1),
                pt.dist(x, number),
                pt.p_norm(x, number),
            )

    x = torch.randn(3, 2).bfloat16()
    for number in (2, 0.5, 1001.0):
        assert_close(compiled(function)(x, number), function(x, number), rtol=0, atol=0)


@pytest.mark.parametrize("call", EVERY_CALL, ids=str)
@pytest.mark.parametrize("tracer", ["fx", "jit"])
def test_the_older_tracers(tracer, call):
    if tracer == "jit" and not hasattr(torch.jit, "trace"):
        pytest.skip("this PyTorch has no jit.trace")
    inputs, function = leaves(call), function_of(call)
    arities = lambda x: function(x), lambda x, y: function(x, y), lambda x, y, z: function(x, y, z)
    fixed = arities[len(inputs) - 1]
    others = tuple(x.detach() + 1 for x in inputs)
    traced = torch.fx.symbolic_trace(fixed) if tracer == "fx" else torch.jit.trace(fixed, others)
    assert_close(traced(*inputs), function(*inputs), rtol=0, atol=0)


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no jit.trace")
def test_jit_trace_follows_an_attribute_that_is_a_size():
    def function(x, y):
        return pt.expand_as(x, y), pt.expand(x, y.shape), pt.tril(y, y.shape[0] - 3)

    traced = torch.jit.trace(function, (torch.ones(4), torch.ones(3, 4)))
    inputs = torch.arange(4.0), torch.ones(2, 4)
    assert_close(traced(*inputs), function(*inputs))


@pytest.mark.parametrize("number", [np.float32(0.5), np.float64(0.5), np.int64(2)], ids=repr)
def test_a_numpy_scalar_is_an_operand_in_a_full_graph(number):
    def function(x):
        return pt.fused_elemwise_activation(x, number, "relu(x * y)")

    x = torch.linspace(-1, 1, 5)
    assert_close(torch.compile(function, fullgraph=True, backend="aot_eager")(x), function(x))


def run_in_onnx(program, inputs):
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    names = [entry.name for entry in program.model_proto.graph.input]
    return session.run(None, dict(zip(names, inputs, strict=True)))


@pytest.mark.parametrize("exported_first", [False, True])
def test_onnx(exported_first):
    def every_call(*inputs):
        rest = iter(inputs)
        return [function_of(call)(*(next(rest) for _ in call.shapes)) for call in DERIVATIVE_CALLS]

    arrays = [array for call in DERIVATIVE_CALLS for array in call.inputs()]
    model, example = Model(every_call).eval(), tuple(to_torch(array + 1) for array in arrays)
    if exported_first:
        model = torch.export.export(model, example)
    actual = run_in_onnx(torch.onnx.export(model, example, verbose=False), arrays)
    expected = every_call(*map(to_torch, arrays))
    for call, ours, theirs in zip(DERIVATIVE_CALLS, actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, err_msg=call, strict=True)


# Programs that were exported with an earlier release hold these calls, by position and by name.
X = torch.arange(6.0).reshape(2, 3)
STORED_CALLS = [
    ("swiglu", {"x": X, "y": X, "packed": False}, pt.swiglu(X, X)),
    ("swiglu", {"x": X.T, "y": None, "packed": True}, pt.swiglu(X.T)),
    ("p_norm", {"x": X, "y": None, "p": 3.0, "axis": [1], "keepdim": False}, X.norm(3, 1)),
    ("dist", {"x": X, "y": -X, "p": 1.0, "axis": [0, 1], "keepdim": False}, 2 * X.sum()),
    ("cdist", {"x": X, "y": -X, "p": 2.0}, torch.cdist(X, -X)),
    ("nearest", {"x": X, "y": -X, "p": 2.0, "k": 1}, torch.cdist(X, -X).min(1, keepdim=True)[:]),
    ("tril", {"x": X, "y": None, "diagonal": -1}, X.tril(-1)),
    ("triu", {"x": X, "y": None, "diagonal": 1}, X.triu(1)),
    ("expand", {"x": X[None], "y": None, "shape": [4, -1, -1]}, X.expand(4, 2, 3)),
    (
        "fused_elemwise_activation",
        {"x": X, "y": X[:1], "functors": "x + scale(y)", "axis": None, "scale": 2.0}
        | {"x_summed": [], "y_summed": [0]},
        X + 2 * X[:1],
    ),
    (
        "tril_grad",
        {"x": None, "y": None, "kept": None, "grad": X, "needs": [True, False], "diagonal": 0},
        (X.tril(), torch.empty(0)),
    ),
    (
        "cdist_grad",
        {"x": X, "y": X[:1], "kept": None, "grad": X[:, :1], "needs": [True, False], "p": 1.0},
        (torch.tensor([[0.0] * 3, [3.0] * 3]), torch.empty(0)),
    ),
    (
        "nearest_grad",
        {"x": X, "y": X[:1], "kept": torch.zeros(2, 1).long(), "grad": X[:, :1]}
        | {"needs": [False, True], "p": 1.0, "k": 1},
        (torch.empty(0), torch.full((1, 3), -3.0)),
    ),
]


@pytest.mark.parametrize(("name", "arguments", "expected"), STORED_CALLS)
def test_the_custom_ops_keep_their_signatures(name, arguments, expected):
    op = getattr(torch.ops.pullback, name)
    assert_close([op(*arguments.values()), op.default(**arguments)], [expected] * 2)
