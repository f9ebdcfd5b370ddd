"""pullback.torch in eager mode."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import pullback
import pullback.torch as pt
from calls import EVERY_CALL, Call, assert_same_bits, outputs_of
from common import CDIST_HESSIAN, DERIVATIVE_CALLS, DEVICES, assert_signatures
from samples import HARD_CASES, check_hard_case
from torch_arrays import function_of, leaves, result_and_gradients, to_numpy, to_torch


def test_signatures():
    assert_signatures(
        pt,
        """
swiglu(x, y=None)
gated(x, y=None, activation='silu', *, interleaved=False, limit=None, alpha=1.0, offset=0.0)
rms_norm(x, weight=None, *, eps=1e-06, offset=0.0)
add_rms_norm(x, residual, weight=None, *, eps=1e-06, offset=0.0)
layer_norm(x, weight=None, bias=None, *, eps=1e-05)
rope(x, cos, sin, *, interleaved=False)
cross_entropy(logits, labels, *, reduction='mean', ignore_index=-100, label_smoothing=0.0, \
z_loss=0.0, scale=1.0, softcap=None, class_weight=None, weight=None)
linear_cross_entropy(hidden, weight, labels, bias=None, *, reduction='mean', ignore_index=-100, \
label_smoothing=0.0, z_loss=0.0, scale=1.0, softcap=None, class_weight=None)
fused_elemwise_activation(x, y, functors, *, axis=None, scale=None, dim=None)
p_norm(x, p=2.0, axis=None, *, keepdim=False, dim=None)
dist(x, y, p=2.0, axis=None, *, keepdim=False, dim=None)
cdist(x1, x2, p=2.0, compute_mode=None, *, squared=False)
nearest(x1, x2, p=2.0, *, k=1, squared=False, lengths1=None, lengths2=None, exclude_self=False)
chamfer(x1, x2, p=2.0, *, squared=None, lengths1=None, lengths2=None, reduction='mean', \
directions='both')
tril(x, diagonal=0)
triu(x, diagonal=0)
expand(x, shape)
expand_as(x, y)
fuse(model, *, loss=True)
""",
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", HARD_CASES, ids=lambda case: case["name"])
def test_hard_case(case, device):
    def differentiate(op, inputs, attributes, grad):
        tensors = [to_torch(array, device, requires_grad=True) for array in inputs]
        outputs = result_and_gradients(
            function_of(Call(op, [], attributes)), tensors, to_torch(grad, device)
        )
        return to_numpy(outputs[0]), map(to_numpy, outputs[1:])

    check_hard_case(case, differentiate)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("call", EVERY_CALL, ids=str)
def test_first_derivatives_have_the_kernels_bits(call, dtype):
    grad = call.grad(dtype)
    actual = result_and_gradients(function_of(call), leaves(call, dtype), to_torch(grad))
    assert_same_bits(list(map(to_numpy, actual)), outputs_of(call, call.inputs(dtype), grad))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("call", DERIVATIVE_CALLS, ids=str)
def test_gradcheck_and_gradgradcheck(call, device):
    inputs = leaves(call, "float64", device, every=True)
    checks = {"check_batched_grad": True, "fast_mode": True}
    assert torch.autograd.gradcheck(
        function_of(call), inputs, check_forward_ad=True, check_batched_forward_grad=True, **checks
    )
    assert torch.autograd.gradgradcheck(
        function_of(call), inputs, check_fwd_over_rev=True, **checks
    )


@pytest.mark.parametrize("call", DERIVATIVE_CALLS, ids=str)
def test_third_derivatives(call):
    def gradients(*inputs):
        loss = function_of(call)(*inputs).sin().sum()
        return torch.autograd.grad(loss, [x for x in inputs if x.requires_grad], create_graph=True)

    assert torch.autograd.gradgradcheck(
        gradients, leaves(call, "float64", every=True), fast_mode=True
    )


def test_the_hessian_of_cdist():
    hessian = torch.autograd.functional.hessian(
        lambda x: pt.cdist(x, torch.zeros(1, 2)).sum(), torch.tensor([[3.0, 4.0]])
    )
    assert_close(hessian.reshape(2, 2), torch.tensor(CDIST_HESSIAN))


def test_a_vectorised_jacobian_can_be_differentiated():
    def gradient(function):
        x = torch.linspace(-1, 1, 4, requires_grad=True)
        jacobian = torch.autograd.functional.jacobian(
            function, x, create_graph=True, vectorize=True
        )
        return torch.autograd.grad(jacobian.sum() + x.sum(), x)

    assert_close(gradient(pt.swiglu), gradient(lambda x: torch.nn.functional.silu(x[:2]) * x[2:]))


def test_second_derivatives_at_zeros():
    hessian = torch.func.hessian(pt.p_norm)
    assert_close(hessian(torch.tensor([2.0, 0.0])), torch.tensor([[0.0, 0.0], [0.0, 0.5]]))
    assert_close(hessian(torch.zeros(2)), torch.zeros(2, 2))


@pytest.mark.parametrize("p", [2, 0.5, 3, 1.7])
def test_a_point_at_infinity_that_the_loss_ignores_adds_nothing(p):
    others = torch.tensor([[3.0, 4.0], [torch.inf, torch.inf]])

    def derivatives(others):
        def loss(x):
            return pt.cdist(x, others, p).min()

        x = torch.zeros(1, 2)
        twice = torch.func.jacrev(torch.func.grad(loss))
        return [f(x) for f in (torch.func.grad(loss), torch.func.hessian(loss), twice)]

    assert_close(derivatives(others), derivatives(others[:1]))


@pytest.mark.parametrize("p", [2, 3])
def test_second_derivatives_of_two_padded_clouds(p):
    x1, x2 = (torch.tensor([point, [torch.inf] * 2]) for point in ([3.0, 4.0], [0.0, 0.0]))

    def hessian(x1, x2):
        return torch.func.hessian(lambda s: pt.cdist(x1 + s, x2, p)[0, 0])(torch.zeros(2))

    assert_close(hessian(x1, x2), hessian(x1[:1], x2[:1]))


def test_second_derivatives_at_a_huge_and_a_small_p():
    hessian = torch.func.hessian(pt.p_norm)
    assert_close(hessian(torch.ones(2), 1e9), torch.tensor([[1.0, -1], [-1, 1]]) * 0.25e9)
    x = torch.tensor([1e-20, 1e30])
    exact = torch.func.hessian(torch.linalg.vector_norm)(x.double(), 0.8)
    assert_close(hessian(x, 0.8)[0].double(), exact[0], rtol=1e-4, atol=0)


def test_a_second_backward_finds_its_inputs_intact():
    a = torch.linspace(-1, 1, 40, requires_grad=True)
    h = a.exp()
    loss = pt.swiglu(h, h).sum()
    first, second = (torch.autograd.grad(loss, a, retain_graph=True)[0] for _ in range(2))
    assert torch.equal(h, a.exp())
    assert torch.equal(first, second)
    assert_close(first, torch.autograd.grad((torch.nn.functional.silu(h) * h).sum(), a)[0])


@pytest.mark.parametrize("call", EVERY_CALL, ids=str)
def test_the_zero_stride_gradient_of_sum(call):
    inputs = leaves(call)
    function_of(call)(*inputs).sum().backward()
    _, *expected = outputs_of(call, call.inputs(), np.ones_like(call.grad()))
    assert_close([to_numpy(x.grad) for x in inputs if x.requires_grad], expected)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_gives_the_same_bits(reentrant, autocast, device):
    def block(x, weight):
        hidden = pt.swiglu(x @ weight)
        return pt.cdist(pt.fused_elemwise_activation(hidden, x[0], "gelu_erf(x + y)"), hidden)

    def run(function):
        inputs = leaves(Call("block", [(5, 8), (8, 16)]), device=device)
        with torch.autocast(device, torch.bfloat16, enabled=autocast):
            result = function(*inputs)
        result.sum().backward()
        return [result, *(x.grad for x in inputs)]

    checkpointed = run(lambda *inputs: checkpoint(block, *inputs, use_reentrant=reentrant))
    assert_close(checkpointed, run(block), rtol=0, atol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("enabled", [False, True])
def test_autocast_gives_the_dtype_of_pytorchs_op(enabled, device):
    x = torch.ones(3, 2, dtype=torch.bfloat16, device=device)
    with torch.autocast(device, torch.bfloat16, enabled=enabled):
        assert pt.p_norm(x).dtype == torch.linalg.vector_norm(x).dtype
        assert pt.dist(x, x).dtype == torch.dist(x, x).dtype
        assert pt.swiglu(x, x).dtype == torch.bfloat16
        assert pt.swiglu(x, x.float()).dtype == torch.float32
        expected = torch.cdist(x, x).dtype if enabled else torch.bfloat16
        assert pt.cdist(x, x).dtype == pt.nearest(x, x)[0].dtype == expected


@pytest.mark.parametrize(
    "y",
    [
        2,
        0.5,
        torch.tensor(2.0).double(),
        torch.ones(3).double(),
        torch.arange(3),
        torch.ones(3).bfloat16(),
    ],
    ids=str,
)
def test_dtypes_promote(y):
    x = torch.linspace(-1, 1, 3).half().requires_grad_()
    actual = result_and_gradients(
        lambda x: pt.fused_elemwise_activation(y, x, "relu(x * y)").sum(), [x], None
    )
    assert_close(actual, result_and_gradients(lambda x: torch.relu(y * x).sum(), [x], None))


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("function", [pt.dist, pt.cdist, lambda x, y: pt.nearest(x, y)[0]])
def test_a_16_bit_operand_of_a_norm_promotes(function, autocast):
    x, y = torch.randn(3, 2).bfloat16(), torch.randn(3, 2, dtype=torch.float64)
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        assert_close(function(x, y), function(x.double(), y), rtol=0, atol=0)


@pytest.mark.parametrize("p", [1, 2, 3])
def test_a_16_bit_norm_is_one_node_and_has_second_derivatives(p):
    def second_derivative(norm, x):
        (first,) = torch.autograd.grad(norm, x, create_graph=True)
        return torch.autograd.grad((first * x.detach().flip(0)).sum() + x.sum(), x)[0]

    x = torch.tensor([3.0, -4.0, 1.0], dtype=torch.bfloat16, requires_grad=True)
    norm = pt.p_norm(x, p)
    assert norm.grad_fn.next_functions[0][0].variable is x
    wide = x.detach().double().requires_grad_()
    assert_close(second_derivative(norm, x), second_derivative(wide.norm(p), wide).bfloat16())


def test_channels_last_is_kept():
    x = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last).requires_grad_()
    bias = torch.randn(3, requires_grad=True)
    grad = torch.randn_like(x)
    actual = result_and_gradients(
        lambda x, y: pt.fused_elemwise_activation(x, y, "relu(x + y)", dim=1), [x, bias], grad
    )
    assert actual[0].stride() == actual[1].stride() == x.stride()
    assert_close(
        actual, result_and_gradients(lambda x, y: torch.relu(x + y[:, None, None]), [x, bias], grad)
    )


@pytest.mark.parametrize(
    ("function", "count"),
    [
        (pt.swiglu, 2),
        (lambda x, y: pt.fused_elemwise_activation(x, y, "x + tanh(y)"), 1),
        (lambda x, y: pt.fused_elemwise_activation(x, y, "scale(x + y)", scale=2), 0),
        (lambda x, y: pt.dist(x, y, p=1), 2),
        (pt.dist, 3),
        (lambda x, y: pt.tril(x), 0),
        (pt.expand_as, 0),
    ],
)
def test_only_what_the_backward_needs_is_saved(function, count):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        function(*leaves(Call("any", [(4, 6), (4, 6)])))
    assert len(saved) == count


def test_changing_a_saved_input_is_noticed():
    x = torch.ones(4, requires_grad=True).exp()
    result = pt.swiglu(x)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_a_result_is_an_ordinary_tensor():
    x = torch.ones(4, requires_grad=True)
    pt.expand(x, (2, 4)).mul_(3).sum().backward()
    assert x.grad.tolist() == [6] * 4
    assert pt.swiglu(x.detach()).resize_(100).shape == (100,)
    with torch.inference_mode():
        assert pt.swiglu(x).is_inference()


def test_pytorchs_spellings():
    x = torch.randn(3, 4)
    assert_close(pt.p_norm(x, 3, dim=1, keepdim=True), x.norm(3, dim=1, keepdim=True))
    assert_close(pt.cdist(x, x, 2, "donot_use_mm_for_euclid_dist"), torch.cdist(x, x))
    assert pt.p_norm(torch.tensor(-2.0), dim=0) == pt.dist(torch.tensor(-1.0), 1, dim=-1) == 2
    with pytest.raises(TypeError, match="axis and dim are one argument"):
        pt.p_norm(x, axis=0, dim=0)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_errors(device):
    x = torch.ones(4, 7, device=device)
    with pytest.raises(ValueError, match=r"^swiglu: .*\(4, 7\)"):
        pt.swiglu(x)
    with pytest.raises(ValueError, match=r"^dist: .*axis"):
        pt.dist(x, x, dim=2)
    with pytest.raises(TypeError, match=r"^p_norm: .*int64"):
        pt.p_norm(x.long())
    with pytest.raises(TypeError, match=r"^tril: .*ndarray"):
        pt.tril(np.ones((2, 2)))
    with pytest.raises(TypeError, match="scale is a constant"):
        pt.fused_elemwise_activation(x, x, "scale(x + y)", scale=torch.ones((), requires_grad=True))


def test_pytorchs_thread_count_changes_no_bit():
    call = Call("dist", [(701, 1021), (1021,)])
    expected = outputs_of(call, call.inputs(), call.grad())
    before = torch.get_num_threads()
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            actual = result_and_gradients(pt.dist, leaves(call), to_torch(call.grad()))
            assert_same_bits(list(map(to_numpy, actual)), expected)
    finally:
        torch.set_num_threads(before)


@pytest.mark.gpu
def test_a_cuda_graph_on_a_side_stream_replays_with_new_inputs():
    x, y = torch.randn(2, 300, 500, device="cuda")
    graph = torch.cuda.CUDAGraph()
    pt.dist(pt.swiglu(x, y), y)
    with torch.cuda.graph(graph):
        result = pt.dist(pt.swiglu(x, y), y)
    x.normal_()
    graph.replay()
    assert_close(result, torch.dist(torch.nn.functional.silu(x) * y, y))


@pytest.mark.gpu
def test_a_plain_call_joins_the_current_stream():
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(1 << 20, device="cuda")
        torch.cuda._sleep(10**8)
        x += 1
        assert pullback.sum(pullback.add(x, 1)).item() == 2 << 20
    with pytest.raises(ValueError, match="device"):
        pullback.add(x, x.cpu())
