"""What pullback.torch makes of attributes, numbers, devices and other kinds of tensor."""

import gc
import itertools

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

import pullback
import pullback.torch as pt
from calls import EVERY_CALL, Call, assert_same_bits
from pullback._autodiff.op import OPS
from torch_arrays import function_of, leaves, result_and_gradients, to_numpy, to_torch


def through_the_dispatcher(function):
    def wrapped(*inputs):
        with forward_ad.dual_level():
            return function(*inputs)

    return wrapped


PATHS = {"short": lambda function: function, "dispatcher": through_the_dispatcher}


@pytest.fixture(params=PATHS)
def path(request):
    return PATHS[request.param]


def mutable_forms(value):
    """Each with a way to spoil it."""
    if isinstance(value, str):
        return []
    if isinstance(value, tuple) and isinstance(value[0], str):
        return [(list(value), list.reverse)]
    arrays = [np.array(value), torch.from_numpy(np.array(value))]
    forms = [(array, lambda a: a.__setitem__(..., a == 0)) for array in arrays]
    if isinstance(value, tuple):
        forms += [(list(value), list.clear), (tuple(map(np.array, value)), lambda v: v[0].fill(1))]
    return forms


@pytest.mark.parametrize("call", [call for call in EVERY_CALL if call.attributes], ids=str)
def test_an_attribute_is_read_once(call, path):
    inputs, grad = leaves(call), to_torch(call.grad())
    expected = result_and_gradients(function_of(call), inputs, grad)[1:]
    wanted = inputs[: call.kernel_gradients]
    for name, value in call.attributes.items():
        for form, spoil in mutable_forms(value):
            result = path(function_of(Call(call.op, [], call.attributes | {name: form})))(*inputs)
            spoil(form)
            assert_close(torch.autograd.grad(result, wanted, grad), expected, rtol=0, atol=0)


def test_a_list_is_read_again_by_each_call(path):
    x = torch.tensor([[3.0, 4.0], [0.0, 3.0]], requires_grad=True)
    axis = [0]
    for axis[0] in 0, 1, 0:
        ours = path(lambda x: pt.p_norm(x, 2, axis))(x).sum()
        theirs = torch.linalg.vector_norm(x, 2, axis).sum()
        assert_close(torch.autograd.grad(ours, x), torch.autograd.grad(theirs, x))


@pytest.mark.parametrize("y", [0.1, torch.ones(3), torch.ones(3).double()], ids=repr)
def test_a_call_leaves_no_reference_cycle(y, path):
    x, call = torch.zeros(3, requires_grad=True), path(pt.dist)
    call(x, y).backward()
    gc.collect()
    call(x, y).backward()
    assert gc.collect() == 0


def test_an_attribute_with_a_tangent_is_refused():
    x, two = torch.ones(3), torch.tensor(2.0)
    with pytest.raises(TypeError, match=r"^p_norm: p is a constant"):
        torch.func.jvp(lambda p: pt.p_norm(x, p), (two,), (two,))
    with forward_ad.dual_level(), pytest.raises(TypeError, match="scale is a constant"):
        pt.fused_elemwise_activation(x, x, "scale(x + y)", scale=forward_ad.make_dual(two, two))


@pytest.mark.parametrize("diagonal", [-(2**63), 2**63 - 1])
def test_a_diagonal_may_be_any_int64(diagonal, path):
    x = torch.ones(2, 3)
    assert_close(path(pt.tril)(x, diagonal), x * (diagonal > 0))


@pytest.mark.parametrize("form", [float, torch.tensor, lambda v: torch.tensor(v).double()])
def test_a_number_keeps_its_digits_beside_16_bits(form):
    x = torch.tensor([1e-3], dtype=torch.float16, requires_grad=True)
    result = pt.fused_elemwise_activation(x, form(1e5), "relu(x * y)")
    assert (result.dtype, result.item()) == (torch.float16, 100.0625)
    assert torch.autograd.grad(result, x, x.detach())[0].item() == 100.0625

    near = torch.tensor([256.0], dtype=torch.bfloat16)
    assert_close(pt.dist(near, form(257.0)), torch.tensor(1.0).bfloat16())
    assert pt.fused_elemwise_activation(form(-255.5), near, "x + relu(y)").item() == 0.5


def test_any_operands_promote_as_in_pytorch():
    dtypes = [torch.bool, torch.int64, torch.float16, torch.bfloat16, torch.float64, torch.cfloat]
    tensors = [torch.ones(shape, dtype=dtype) for dtype in dtypes for shape in ((), (2,))]
    for x, y in itertools.product(tensors, [*tensors, True, 3, 0.1, 1j]):
        dtype = torch.result_type(x, y)
        if dtype.is_floating_point or dtype in (torch.cfloat, torch.cdouble):
            assert pt.dist(x, y).dtype == pt.dist(y, x).dtype == dtype.to_real(), (x, y)


@pytest.mark.parametrize(
    "call", [c for c in EVERY_CALL if len(c.shapes) == 2 and c.op != "expand_as"], ids=str
)
def test_a_meta_tensor_beside_a_cpu_one_is_refused(call, path):
    x, y = leaves(call)
    for inputs in [(x.to("meta"), y), (x, y.to("meta"))]:
        with pytest.raises(ValueError, match=rf"^{call.op}: .*device"):
            path(function_of(call))(*inputs)


def test_only_a_cpu_scalar_may_be_on_another_device():
    x, scalar = torch.ones(3), torch.ones(())
    assert pt.dist(x.to("meta"), scalar).is_meta
    with pytest.raises(ValueError, match="device"):
        pt.dist(x, scalar.to("meta"))


def test_a_sparse_tensor_is_refused():
    with pytest.raises(TypeError, match=r"^swiglu: y must be a dense .*sparse_coo"):
        pt.swiglu(torch.ones(2), torch.ones(2).to_sparse())


def test_a_gradient_of_zeros_without_memory():
    x = torch.ones(4, requires_grad=True)
    torch.cat([x, pt.swiglu(x, x)]).sgn().backward(torch.ones(8))
    assert x.grad.tolist() == pullback.copy(torch._efficientzerotensor(6)[2:]).tolist() == [0] * 4


def layouts(x):
    reversed_axes = list(range(x.ndim))[::-1]
    column_major = x.permute(reversed_axes).contiguous().permute(reversed_axes)
    return [x, column_major, column_major.repeat_interleave(2, 0)[::2], x[:1].expand(x.shape)]


SQUARE_CALLS = [Call("cdist", [(3, 3), (3, 3)]), Call("nearest", [(3, 3), (3, 3)], {"k": 3})]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("call", [*EVERY_CALL, *SQUARE_CALLS], ids=str)
def test_both_paths_save_the_same_and_give_the_same_strides(call, dtype):
    def observed(path, inputs, grad):
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
            outputs = path(result_and_gradients)(function_of(call), inputs, grad)
        strides = [[s for s, n in zip(t.stride(), t.shape, strict=True) if n > 1] for t in outputs]
        return [(t.shape, t.dtype) for t in saved], strides, [to_numpy(t).copy() for t in outputs]

    grad = to_torch(call.grad(dtype))
    for inputs in itertools.product(*map(layouts, leaves(call, dtype))):
        short, general = (observed(path, inputs, grad) for path in PATHS.values())
        assert short[:2] == general[:2]
        assert_same_bits(short[2], general[2])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("call", EVERY_CALL, ids=str)
def test_checkpointing_when_only_the_backward_is_mapped(call, dtype):
    inputs, grad = leaves(call, dtype), to_torch(call.grad(dtype))
    wanted, grads = [x for x in inputs if x.requires_grad], torch.stack([grad, -grad])
    expected = result_and_gradients(function_of(call), inputs, grad)[1:]
    result = checkpoint(function_of(call), *inputs, use_reentrant=False)
    for actual in (
        torch.autograd.grad(result, wanted, grads, retain_graph=True, is_grads_batched=True),
        torch.vmap(lambda g: torch.autograd.grad(result, wanted, g))(grads),
    ):
        assert_close(actual, [torch.stack([g, -g]) for g in expected])


@pytest.mark.parametrize("call", EVERY_CALL, ids=str)
def test_dense_tensors_never_take_the_composed_form(call, path, monkeypatch):
    for kind in OPS.values():
        monkeypatch.setattr(kind, "composed", None)
    result, *_ = path(result_and_gradients)(function_of(call), leaves(call), to_torch(call.grad()))
    assert_close(to_numpy(result), call.apply(pullback, *call.inputs()))


@pytest.mark.parametrize("call", EVERY_CALL, ids=str)
def test_a_profile_names_the_forward_and_the_backward(call):
    with torch.profiler.profile() as profile:
        result_and_gradients(function_of(call), leaves(call), to_torch(call.grad()))
    name = "pullback::" + call.op.removesuffix("_as")
    names = [event.name for event in profile.events() if event.name.startswith("pullback::")]
    assert names == [name, f"{name}_grad"]


def jagged(rows):
    return torch.nested.as_nested_tensor(rows, layout=torch.jagged)


@pytest.mark.parametrize(
    "function",
    [
        pt.swiglu,
        lambda x: pt.swiglu(x, x.cos()),
        lambda x: pt.fused_elemwise_activation(x, torch.arange(6.0), "gelu_erf(x + y)"),
        lambda x: pt.fused_elemwise_activation(x, 0.3, "gelu_tanh(x * y)"),
        lambda x: pt.fused_elemwise_activation(x, pt.p_norm(x, dim=-1, keepdim=True), "mul,relu"),
        lambda x: pt.gated(x, interleaved=True, limit=1),
        lambda x: pt.rms_norm(x, torch.arange(6.0)),
        lambda x: pt.layer_norm(x, None, torch.arange(6.0)),
        lambda x: torch.mul(*pt.add_rms_norm(x, x.cos(), torch.arange(6.0))),
        lambda x: pt.rope(x, torch.ones(2), torch.arange(2.0)),
        lambda x: pt.cdist(x, torch.eye(6)),
        lambda x: pt.nearest(x, torch.eye(6), k=2)[0],
        lambda x: pt.p_norm(x, dim=-1, keepdim=True),
        lambda x: pt.p_norm(x, 3, dim=-1),
        lambda x: pt.dist(x, torch.arange(6.0), np.inf, dim=-1),
        lambda x: pt.dist(x, x.cos(), 1, dim=-1),
    ],
)
def test_jagged_tensors(function):
    rows = leaves(Call("any", [(2, 6), (5, 6)]))
    ours, each = function(jagged(rows)).values(), torch.cat([function(row) for row in rows])
    assert_close(ours, each)
    assert_close(*(torch.autograd.grad(result.sin().sum(), rows) for result in (ours, each)))


def test_a_jagged_tensor_with_an_operand_for_each_component():
    *rows, bias = leaves(Call("any", [(2, 6), (5, 6), (2, 1, 6)]))
    result = pt.fused_elemwise_activation(jagged(rows), bias, "silu(x + y)")
    assert_close(result.unbind(), [torch.nn.SiLU()(x + b) for x, b in zip(rows, bias, strict=True)])
    with pytest.raises(RuntimeError, match="j"):
        pt.swiglu(jagged(rows), jagged(rows[::-1]))


@pytest.mark.parametrize("p", [1, 2, 3, np.inf])
def test_a_norm_across_a_jagged_axis(p):
    rows = leaves(Call("any", [(2, 6), (5, 6)]))
    assert_close(pt.p_norm(jagged(rows), p), pt.p_norm(torch.cat(rows), p))
    assert_close(pt.p_norm(jagged(rows), p, 1), torch.stack([pt.p_norm(x, p, 0) for x in rows]))


@pytest.mark.parametrize("call", EVERY_CALL, ids=str)
def test_a_subclass_that_knows_only_pytorchs_ops(call):
    class Strict(TwoTensor):
        @classmethod
        def __torch_dispatch__(cls, op, types, args, kwargs):
            assert op.namespace != "pullback"
            return super().__torch_dispatch__(op, types, args, kwargs)

    inputs = [x.detach() for x in leaves(call)]
    result = function_of(call)(*(Strict(x, -x) for x in inputs))
    assert_close(
        [result.a, result.b], [function_of(call)(*(s * x for x in inputs)) for s in (1, -1)]
    )


@pytest.mark.parametrize("p", [1, 2, 3, np.inf, -1.5])
def test_complex_norms(p):
    x, y = (torch.randn(3, 4, dtype=torch.cdouble, requires_grad=True) for _ in range(2))
    for ours, theirs in [
        (lambda x, y: pt.p_norm(x * y, p, 1), lambda x, y: torch.linalg.vector_norm(x * y, p, 1)),
        (lambda x, y: pt.dist(x, y, p), lambda x, y: torch.dist(x, y, p)),
        (lambda x, y: pt.cdist(x, y, p), lambda x, y: (x[:, None] - y).norm(p, -1)),
    ]:
        grad = torch.ones_like(theirs(x, y))
        assert_close(*(result_and_gradients(f, [x, y], grad) for f in (ours, theirs)))


def test_a_dtype_that_only_pytorch_has():
    x = torch.ones(1, 2, dtype=torch.uint16)
    assert_close(pt.expand(x, (3, 2)), x.expand(3, 2))
    with pytest.raises(TypeError, match=r"^swiglu: .*uint16"):
        pt.swiglu(x)
