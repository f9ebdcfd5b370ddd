"""What pullback.torch saves, copies and spells in the ops of a training step."""

import weakref

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import expressions
import pullback.torch as pt
from calls import TRAINING_CALLS, Call
from common import DEVICES
from test_torch_arguments import PATHS, jagged
from test_torch_transforms import Recorder
from torch_arrays import function_of, leaves, result_and_gradients, to_torch

LABELS = torch.tensor([5, 0, -100, 2])


@pytest.fixture(params=PATHS)
def path(request):
    return PATHS[request.param]


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, backend="aot_eager", fullgraph=True)


def operands(dtype="float32"):
    """x and a residual in this dtype, and a float32 weight and bias."""
    return *leaves(Call("any", [(4, 6)] * 2), dtype), *leaves(Call("any", [(6,)] * 2))


def test_only_what_the_backward_needs_is_saved_and_nothing_is_copied(path):
    def saved(function, *inputs):
        found = []
        with torch.autograd.graph.saved_tensors_hooks(found.append, lambda _: None):
            outputs = path(function)(*inputs)
        return outputs, found

    def assert_same_memory(actual, expected):
        assert [t.data_ptr() for t in actual] == [t.data_ptr() for t in expected]

    x, residual, weight, bias = operands("bfloat16")
    cos, sin = torch.ones(2, 4, 3)
    assert_same_memory(saved(pt.rms_norm, x, weight)[1], [x, weight])
    assert_same_memory(saved(pt.layer_norm, x, weight, bias)[1], [x, weight])
    assert_same_memory(saved(pt.layer_norm, x, None, bias)[1], [x])
    assert_same_memory(saved(pt.gated, x, residual)[1], [x, residual])
    assert_same_memory(saved(pt.rope, x, cos, sin)[1], [cos, sin])
    (_, total), found = saved(pt.add_rms_norm, x, residual, weight)
    assert_same_memory(found, [total, weight])
    *found, stats = saved(pt.cross_entropy, x, LABELS)[1]
    assert_same_memory(found, [x, LABELS])
    assert stats.shape == (4, 2)


def test_x_and_the_residual_are_not_kept_alive(path):
    inputs = [x * 1 for x in operands()[:2]]
    alive = [weakref.ref(x.untyped_storage()) for x in inputs]
    outputs = path(pt.add_rms_norm)(*inputs), path(pt.rope)(inputs[0], *torch.ones(2, 3))
    del inputs
    assert [storage() for storage in alive] == [None, None]
    assert outputs[1].requires_grad


@pytest.mark.parametrize("used", [[0], [1], [0, 1]], ids=str)
@pytest.mark.parametrize("way", [*PATHS.values(), compiled])
def test_x_and_the_residual_get_gradients_of_their_own(way, used):
    x, residual, weight, _ = operands()
    grad = torch.ones(4, 6)
    for _ in range(2):
        outputs = way(pt.add_rms_norm)(x, residual, weight)
        torch.autograd.backward([outputs[i] for i in used], [grad] * len(used))
    assert len({t.data_ptr() for t in (x.grad, residual.grad, grad)}) == 3
    outputs = expressions.add_rms_norm(x, residual, weight)
    (expected,) = torch.autograd.grad([outputs[i] for i in used], x, [2 * grad] * len(used))
    assert_close([x.grad, residual.grad, grad], [expected, expected, torch.ones(4, 6)])


def test_an_unused_output_gets_no_zeros():
    x, residual, weight, _ = operands()
    result, total = pt.add_rms_norm(x, residual, weight)
    with Recorder() as recorder:
        result.sum().backward(retain_graph=True)
    ((_, (*_, grad, grad_total, _, _, _)),) = recorder.calls
    assert (grad.shape, grad_total) == (x.shape, None)
    assert torch.autograd.grad(total.sum(), weight, allow_unused=True) == (None,)


@pytest.mark.parametrize("call", TRAINING_CALLS, ids=str)
def test_a_second_backward_has_the_same_bits_and_nothing_is_written(call, path):
    inputs, grad = leaves(call, "bfloat16", every=True), to_torch(call.grad("bfloat16"))
    result, wanted = path(function_of(call))(*inputs), inputs[: call.differentiable]
    first, second = (torch.autograd.grad(result, wanted, grad, True) for _ in range(2))
    before = [*leaves(call, "bfloat16"), to_torch(call.grad("bfloat16"))]
    assert_close([*first, *inputs, grad], [*second, *before], rtol=0, atol=0)


@pytest.mark.parametrize("call", TRAINING_CALLS, ids=str)
def test_each_gradient_alone(call, path):
    inputs, grad = leaves(call, every=True), to_torch(call.grad())
    _, *expected = result_and_gradients(function_of(call), inputs, grad)
    for i, gradient in enumerate(expected):
        alone = [x.detach().requires_grad_(i == j) for j, x in enumerate(inputs)]
        assert_close(path(result_and_gradients)(function_of(call), alone, grad)[1], gradient)


@pytest.mark.parametrize("device", DEVICES)
def test_autocast(device):
    x, residual, weight, bias = (t.to(device) for t in operands("bfloat16"))
    with torch.autocast(device, torch.bfloat16):
        assert pt.rms_norm(x, weight).dtype == functional.rms_norm(x, [6], weight.to(x)).dtype
        assert pt.layer_norm(x, weight, bias).dtype == functional.layer_norm(x, [6]).dtype
        others = *pt.add_rms_norm(x, residual, weight), pt.gated(x), pt.rope(x, *bias.chunk(2))
        assert {result.dtype for result in others} == {torch.bfloat16}
        assert pt.rms_norm(x.float(), weight).dtype == torch.float32
        loss = pt.cross_entropy(x, LABELS.to(device))
    assert loss.dtype == torch.float32
    assert loss.grad_fn.saved_tensors[0].data_ptr() == x.data_ptr()


def test_inductor_compiles_a_block_with_float32_weights():
    def block(x, residual, weight, bias):
        hidden, total = pt.add_rms_norm(x.T.contiguous().T, residual, weight)
        hidden = pt.gated(pt.layer_norm(hidden, None, bias), total, "gelu_tanh", limit=3)
        hidden = pt.rope(pt.rms_norm(hidden, eps=None), *torch.full((2, 2), 0.5))
        return pt.cross_entropy(hidden, LABELS, label_smoothing=0.1)

    torch.compiler.reset()
    functions = torch.compile(block, fullgraph=True, dynamic=True), block
    assert_close(*(result_and_gradients(f, operands("bfloat16"), None) for f in functions))


def test_per_example_gradients_of_float32_weights_beside_16_bits():
    def loss(weights, x, label):
        hidden, total = pt.add_rms_norm(x, x * x, weights[0])
        logits = pt.layer_norm(hidden + total, None, weights[1])
        return pt.cross_entropy(logits, label, weight=torch.arange(1, 7), label_smoothing=0.1)

    x, _, *weights = (t.detach() for t in operands("bfloat16"))
    actual = torch.vmap(torch.func.grad(loss), (None, 0, 0))(weights, x, LABELS)
    looped = [torch.func.grad(loss)(weights, *example) for example in zip(x, LABELS, strict=True)]
    assert_close(actual, [torch.stack(parts) for parts in zip(*looped, strict=True)])


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_jagged_logits(reduction):
    rows = leaves(Call("any", [(1, 6), (3, 6)]))
    logits = jagged(rows)
    labels = torch.nested.nested_tensor_from_jagged(LABELS, logits.offsets())
    ours = pt.cross_entropy(logits, labels, reduction=reduction)
    ours = ours.values() if reduction == "none" else ours
    theirs = functional.cross_entropy(torch.cat(rows), LABELS, reduction=reduction)
    assert_close(*([loss, *torch.autograd.grad(loss.sin().sum(), rows)] for loss in (ours, theirs)))


def test_jagged_rows_with_the_heads_first():
    rows = leaves(Call("any", [(2, 3, 6), (5, 3, 6)]))
    weight, table = torch.arange(6.0), torch.arange(3.0)

    def function(x):
        return pt.rope(pt.rms_norm(x, weight), table, -table)

    ours = function(jagged(rows).transpose(1, 2)).transpose(1, 2).contiguous().values()
    theirs = function(torch.cat(rows))
    assert_close(*([y, *torch.autograd.grad(y.sin().sum(), rows)] for y in (ours, theirs)))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_eps_none_is_pytorchs(dtype):
    x = torch.tensor([1e-8, 2e-8], dtype=dtype)
    expected = functional.rms_norm(x, [2], eps=None)
    traced = torch.fx.symbolic_trace(lambda x: pt.rms_norm(x, eps=None))
    actual = pt.rms_norm(x, eps=None), traced(x), pt.add_rms_norm(x, x * 0, eps=None)[0]
    assert_close(actual, [expected] * 3, rtol=1e-2, atol=0)


def test_weight_is_the_class_weight():
    x, weight = torch.randn(4, 6), torch.rand(6)
    ours = pt.cross_entropy(x, LABELS, weight=weight, label_smoothing=0.1)
    assert_close(ours, functional.cross_entropy(x, LABELS, weight, label_smoothing=0.1))
    with pytest.raises(TypeError, match="class_weight and weight are one argument"):
        pt.cross_entropy(x, LABELS, weight=weight, class_weight=weight)
    with pytest.raises(TypeError, match=r"^rms_norm: weight must be a tensor .*tuple"):
        pt.rms_norm(x, (6,))


@pytest.mark.parametrize("call", TRAINING_CALLS, ids=str)
def test_meta_tensors(call):
    grad = to_torch(call.grad("bfloat16"))
    found = (
        result_and_gradients(
            function_of(call), leaves(call, "bfloat16", device, True), grad.to(device)
        )
        for device in ("meta", "cpu")
    )
    actual, expected = ([(t.shape, t.dtype) for t in tensors] for tensors in found)
    assert actual == expected
