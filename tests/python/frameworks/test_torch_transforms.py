"""pullback.torch under torch.func, torch.compile and torch.export."""

import itertools

import pytest
import torch
from torch.func import grad, jacfwd, jacrev, vmap
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import pullback.torch as pt
from calls import EVERY_CALL, Call
from common import DERIVATIVE_CALLS, DEVICES
from samples import randoms
from torch_arrays import function_of, leaves, result_and_gradients, to_torch


@pytest.fixture(autouse=True)
def forget_compiled_code():
    torch.compiler.reset()


def loss_of(call):
    return lambda *inputs: function_of(call)(*inputs).sin().sum()


@pytest.mark.parametrize("call", EVERY_CALL, ids=str)
def test_vmap_gives_each_example_its_result_and_gradients(call):
    examples = [
        randoms(*([3, *shape] for shape in call.shapes))[i] for i in range(len(call.shapes))
    ]
    stacks = [to_torch(array).movedim(0, -1) for array in examples]
    gradients = grad(loss_of(call), tuple(range(call.kernel_gradients)))
    for axes in set(itertools.product((-1, None), repeat=len(stacks))) - {(None,) * len(stacks)}:
        inputs = [
            stack if axis else stack[..., 0] for stack, axis in zip(stacks, axes, strict=True)
        ]

        def both(*inputs):
            return function_of(call)(*inputs), *gradients(*inputs)

        looped = [
            both(*(x[..., i] if axis else x for x, axis in zip(inputs, axes, strict=True)))
            for i in range(3)
        ]
        assert_close(
            vmap(both, axes)(*inputs), [torch.stack(parts) for parts in zip(*looped, strict=True)]
        )


@pytest.mark.parametrize("call", DERIVATIVE_CALLS, ids=str)
def test_every_order_of_forward_and_reverse_gives_one_hessian(call):
    inputs = tuple(to_torch(array) for array in call.inputs("float64"))
    count = call.kernel_gradients
    expected = torch.autograd.functional.hessian(
        lambda *x: loss_of(call)(*x, *inputs[count:]), inputs[:count]
    )
    numbers = tuple(range(count))
    for outer, inner in itertools.product((jacfwd, jacrev), repeat=2):
        assert_close(outer(inner(loss_of(call), numbers), numbers)(*inputs), expected)


class Recorder(TorchDispatchMode):
    """Notes each call of a custom op."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "pullback":
            self.calls.append((op, args))
        return op(*args, **kwargs or {})


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("call", EVERY_CALL, ids=str)
def test_opcheck(call, device):
    inputs = [to_torch(array, device) for array in call.inputs()]
    with Recorder() as recorder:
        grad(loss_of(call))(*inputs)
    (forward, arguments), (backward, saved) = recorder.calls
    assert backward.name() == forward.name() + "_grad"

    def fresh(values, requires_grad):
        return [
            v.detach().requires_grad_(requires_grad and v.is_floating_point())
            if torch.is_tensor(v)
            else v
            for v in values
        ]

    torch.library.opcheck(forward, fresh(arguments, True))
    torch.library.opcheck(backward, fresh(saved, False))


@pytest.mark.parametrize("call", EVERY_CALL, ids=str)
def test_one_graph_serves_every_size(call):
    def function(*inputs):
        return call.apply(pt, *inputs)

    compiled = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)
    for rows, stance in [(8, "default"), (10, "fail_on_recompile")]:
        resized = Call(
            call.op, [tuple(rows if n == 4 else n for n in s) for s in call.shapes], call.attributes
        )
        inputs, gradient = leaves(resized), to_torch(resized.grad())
        expected = result_and_gradients(function, inputs, gradient)
        with torch.compiler.set_stance(stance):
            assert_close(result_and_gradients(compiled, inputs, gradient), expected, rtol=0, atol=0)


@pytest.mark.parametrize("device", DEVICES)
def test_inductor_finds_the_strides_that_were_predicted(device):
    def function(x, y):
        gated = pt.swiglu(x.T, y.T)
        fused = pt.fused_elemwise_activation(y[:, 0], pt.tril(gated), "gelu_tanh(x + y)")
        return pt.p_norm(fused.bfloat16(), dim=1) + pt.nearest(gated, fused)[0][:, 0]

    inputs = leaves(Call("any", [(8, 6), (8, 6)]), device=device)
    gradient = torch.ones(6, device=device)
    compiled = torch.compile(function, fullgraph=True)  # Its code asserts every stride.
    expected = result_and_gradients(function, inputs, gradient)
    assert_close(result_and_gradients(compiled, inputs, gradient), expected, rtol=1e-2, atol=1e-2)


def test_compile_round_vmap_and_grad():
    function = vmap(grad(lambda x, y: pt.dist(pt.swiglu(x), y, 3)), (0, None))
    x, y = torch.randn(5, 6), torch.randn(3)
    assert_close(torch.compile(function, backend="aot_eager", fullgraph=True)(x, y), function(x, y))


def test_an_exported_graph_holds_the_op_and_can_be_trained():
    class Model(torch.nn.Module):
        def forward(self, x):
            return pt.p_norm(pt.swiglu(x), 3)

    x = torch.randn(4, 6, requires_grad=True)
    program = torch.export.export(Model(), (x,))
    assert "pullback.swiglu" in str(program.graph)
    assert_close(
        result_and_gradients(program.module(), [x], None), result_and_gradients(Model(), [x], None)
    )
