"""`pullback.torch.linear_cross_entropy`, against its formula in PyTorch's float64 ops."""

import itertools
import math
import re
from functools import partial

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import pullback.torch as pt
from common import DEVICES
from programs import output_of
from pullback._autodiff import head

REDUCTIONS = ["mean", "sum", "none"]
OPTIONS = {"label_smoothing": 0.1, "z_loss": 0.01, "scale": 0.7, "softcap": 3.0}


def ours(hidden, weight, bias, class_weight, labels, **options):
    return pt.linear_cross_entropy(
        hidden, weight, labels, bias, class_weight=class_weight, **options
    )


def formula(hidden, weight, bias, class_weight, labels, reduction="mean", **options):
    counted = labels != options.get("ignore_index", -100)
    z = hidden.double().where(counted[..., None], 0) @ weight.double().T
    z = options.get("scale", 1) * (z if bias is None else z + bias.double())
    if cap := options.get("softcap"):
        z = cap * torch.tanh(z / cap)
    size, s = z.logsumexp(-1), options.get("label_smoothing", 0)
    is_label = labels[..., None] == torch.arange(len(weight), device=z.device)
    w = 1 if class_weight is None else class_weight.double()
    target = w * ((1 - s) * is_label.double() + s / len(weight))
    losses = (target * (size[..., None] - z)).sum(-1) + options.get("z_loss", 0) * size**2
    losses = losses.where(counted, 0)
    if reduction == "none":
        return losses
    return losses.sum() / ((w * is_label * counted[..., None]).sum() if reduction == "mean" else 1)


def draw(rows=(2, 5), width=3, classes=7, dtype=torch.float64, device="cpu"):
    """The four trained operands, and labels of which every third is ignored."""
    generator = torch.Generator().manual_seed(0)
    shapes = (*rows, width), (classes, width), (classes,), (classes,)
    trained = [torch.randn(shape, generator=generator) for shape in shapes]
    trained[-1] = trained[-1].abs() + 0.5
    labels = torch.randint(classes, rows, generator=generator)
    labels.view(-1)[1::3] = -100
    return [x.to(device, dtype).requires_grad_() for x in trained], labels.to(device)


def outputs(function, trained, labels, gain=1.5, **options):
    """The loss, then the gradients, for a g that differs from row to row."""
    loss = function(*trained, labels, **options)
    grad = gain + torch.arange(loss.numel(), device=loss.device).reshape(loss.shape)
    leaves = [x for x in trained if x is not None and x.requires_grad]
    return loss, *torch.autograd.grad(loss, leaves, grad.to(loss.dtype))


def expected(trained, labels, **options):
    wide = [
        x if x is None else x.detach().double().requires_grad_(x.requires_grad) for x in trained
    ]
    return outputs(formula, wide, labels, **options)


def error(actual, wanted):
    return ((actual.double() - wanted).norm() / wanted.norm()).item()


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    monkeypatch.setattr(head, "chunk_rows", lambda *_: 4)


@pytest.fixture
def wide_products():
    """Lends the CPU the products from 16 bits into float32 that PyTorch has on NVIDIA's GPUs."""
    factors = []

    def addmm(total, a, b, out_dtype, *, beta=1, alpha=1, out):
        factors.append(b)
        return out.copy_(total + (a.double() @ b.double()).to(out_dtype))

    library = torch.library.Library("aten", "IMPL")
    library.impl("addmm.dtype_out", addmm, "CPU")
    yield factors
    library._destroy()


@pytest.fixture(params=["widened", "16-bit products", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request):
    """A device, and the error that the logits' dtype adds there, in units of its precision."""
    if request.param == "16-bit products":
        request.getfixturevalue("wide_products")
    return "cuda" if request.param == "cuda" else "cpu", 0 if request.param == "widened" else 2


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("options", [{}, OPTIONS, {"ignore_index": 2}], ids=str)
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_every_subset_of_the_gradients(reduction, options, device):
    trained, labels = draw(device=device)
    labels = labels.where(labels >= 0, options.get("ignore_index", -100))
    for needs in list(itertools.product([True, False, None], repeat=4)):
        if None in needs[:2] or True not in needs:
            continue
        pairs = zip(trained, needs, strict=True)
        given = [None if need is None else x.detach().requires_grad_(need) for x, need in pairs]
        call = {"reduction": reduction, **options}
        assert_close(outputs(ours, given, labels, **call), expected(given, labels, **call))


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("rows", [(), (1,), (9,), (2, 3, 2)], ids=str)
def test_any_rank_and_strides(rows, reduction):
    trained, labels = draw(rows)
    reverse = lambda x: x.permute(tuple(reversed(range(x.ndim))))  # noqa: E731
    spread = lambda x: reverse(torch.stack([reverse(x)] * 2, -1)[..., 0])  # noqa: E731
    actual = outputs(ours, list(map(spread, trained)), spread(labels.short()), reduction=reduction)
    assert_close(actual, expected(trained, labels, reduction=reduction))


def test_each_row_has_its_own_g():
    weight = torch.zeros(2, 1, requires_grad=True)
    hidden, labels = torch.tensor([[1.0], [2.0]]), torch.tensor([0, 1])
    losses = pt.linear_cross_entropy(hidden, weight, labels, reduction="none")
    losses.backward(torch.tensor([0.0, 1.0]))
    assert weight.grad.tolist() == [[1], [-1]]


def test_a_masked_class_and_a_confident_row():
    bias = torch.tensor([20, 0, -math.inf], requires_grad=True)
    loss = pt.linear_cross_entropy(torch.zeros(1, 2), torch.ones(3, 2), torch.tensor([0]), bias)
    loss.backward()
    assert_close(
        [loss, *bias.grad], list(math.exp(-20) * torch.tensor([1, -1, 1, 0])), atol=0, rtol=1e-5
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_ignored_rows_may_hold_nan(reduction, device):
    trained, labels = draw(device=device)
    clean = outputs(ours, trained, labels, reduction=reduction)
    trained[0].detach()[labels < 0] = math.nan
    assert_close(outputs(ours, trained, labels, reduction=reduction), clean, atol=0, rtol=0)
    assert not clean[1][labels < 0].any()


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("rows", [(5,), (0,), (2, 0)], ids=str)
def test_with_no_counted_row_all_is_zero(rows, reduction):
    trained, labels = draw(rows)
    found = outputs(ours, trained, torch.full_like(labels, -100), reduction=reduction)
    assert [x.shape for x in found[1:]] == [x.shape for x in trained]
    assert not any(x.any() for x in found)


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_16_bit_weights_gradient_is_rounded_once(dtype, reduction, place):
    """Over 128 chunks. Summed in the dtype, it would be off by several units."""
    (device, units), precision = place, torch.finfo(dtype).eps / 2
    trained, labels = draw((768,), dtype=dtype, device=device)
    actual = outputs(ours, trained, labels, reduction=reduction, gain=-400)
    assert [x.dtype for x in actual] == [torch.float32, *[dtype] * 4]
    for x, wanted in zip(
        actual, expected(trained, labels, reduction=reduction, gain=-400), strict=True
    ):
        assert error(x, wanted) < units * precision + (precision if x.dtype == dtype else 1e-6)


def test_a_narrow_weight_is_widened_in_blocks():
    trained, labels = draw(classes=5000, dtype=torch.bfloat16)
    trained[0] = trained[0].detach().float().requires_grad_()
    actual, wanted = outputs(ours, trained, labels), expected(trained, labels)
    roundings = math.sqrt(5000)  # The BLAS may add a product's terms one by one.
    assert max(error(actual[0], wanted[0]), error(actual[1], wanted[1])) < roundings * 2**-24


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_a_loss_scale_keeps_small_float16_gradients(reduction, place):
    """The other class has the probability 1.5e-8, which float16 takes as 0."""
    half = partial(torch.tensor, dtype=torch.float16, device=place[0], requires_grad=True)
    trained = [half([[1.0]]), half([[9.0], [-9.0]]), None, None]
    call = {"labels": torch.tensor([0], device=place[0]), "reduction": reduction, "gain": 2.0**15}
    for x, wanted in zip(outputs(ours, trained, **call), expected(trained, **call), strict=True):
        assert error(x, wanted) < 2e-3


@pytest.mark.parametrize("options", [{}, {"scale": 8.0}, {"z_loss": 0.5}], ids=str)
def test_float16_gradients_do_not_overflow_before_they_are_scaled(options, place):
    trained, labels = draw((300,), dtype=torch.float16, device=place[0])
    trained[-1] = 1000 * trained[-1].detach()
    actual = outputs(ours, trained, labels, **options)
    for x, wanted in zip(actual, expected(trained, labels, **options), strict=True):
        assert error(x, wanted) < 0.01


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_under_autocast_float32_weights_get_float32_gradients(dtype, place):
    (device, units), precision = place, torch.finfo(dtype).eps / 2
    trained, labels = draw((40,), dtype=torch.float32, device=device)
    trained[0] = trained[0].detach().to(dtype).requires_grad_()
    actual = outputs(torch.autocast(device, dtype)(ours), trained, labels)
    assert [x.dtype for x in actual] == [torch.float32, dtype, *[torch.float32] * 3]
    for x, wanted in zip(actual, expected(trained, labels), strict=True):
        assert error(x, wanted) < units * precision + (precision if x.dtype == dtype else 1e-6)


def test_under_autocast_the_weight_is_cast_once(wide_products):
    trained, labels = draw(dtype=torch.float32)
    outputs(torch.autocast("cpu")(ours), trained, labels)
    weights = [factor for factor in wide_products if factor.shape == trained[1].shape]
    assert [(x.dtype, x.data_ptr()) for x in weights] == [
        (torch.bfloat16, weights[0].data_ptr())
    ] * 2


@pytest.mark.parametrize(
    ("reduction", "needs", "products"),
    [
        ("mean", (True, True), 3),
        ("sum", (True, False), 2),
        ("mean", (False, True), 2),
        ("none", (True, True), 4),
        ("mean", None, 1),
    ],
)
@pytest.mark.parametrize("way", ["autograd", "func", "compiled", "exported"])
def test_products_of_each_counted_row(way, reduction, needs, products):
    (hidden, weight, *_), labels = draw()

    class Head(torch.nn.Module):
        def forward(self, hidden, weight):
            return pt.linear_cross_entropy(hidden, weight, labels, reduction=reduction).sum()

    loss = Head()
    if way == "compiled":
        torch.compiler.reset()
        loss = torch.compile(loss, backend="aot_eager", fullgraph=True)
    elif way == "exported":
        loss = torch.export.export(loss, (hidden, weight)).module()

    def step():
        if needs is None:
            torch.no_grad()(loss)(hidden, weight)
        elif way == "func":
            varied = tuple(itertools.compress((0, 1), needs))
            func.grad(loss, varied)(hidden.detach(), weight.detach())
        else:
            loss(hidden.requires_grad_(needs[0]), weight.requires_grad_(needs[1])).backward()

    step()
    with torch.autograd.profiler.profile(record_shapes=True) as profile:
        step()
    calls = [event.input_shapes for event in profile.function_events if "mm" in event.name]
    sizes = [math.isqrt(math.prod(math.prod(shape) for shape in shapes)) for shapes in calls]
    assert sum(sizes) == products * (labels >= 0).sum() * weight.numel()


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_a_second_backward_gives_the_same_bits(reduction):
    trained, labels = draw(dtype=torch.float32)
    loss = 3 * ours(*trained, labels, reduction=reduction).sum()
    first = [x.mul_(1).clone() for x in torch.autograd.grad(loss, trained, retain_graph=True)]
    assert_close(list(torch.autograd.grad(loss, trained)), first, atol=0, rtol=0)


def test_a_backward_leaves_what_an_inner_transform_holds():
    trained, labels = draw()
    loss, pull = func.vjp(partial(ours, labels=labels), *trained)
    (3 * loss).backward()
    assert_close(pull(torch.tensor(1.5).double()), expected(trained, labels)[1:])


def test_memory_does_not_grow_with_the_rows():
    """A chunk takes 16 MiB, the weight's gradient 32, and all the logits 64 or 192."""
    program = r"""
        import re, torch, pullback.torch as pt
        def mebibytes(field):
            return int(re.search(field + r":\s*(\d+)", open("/proc/self/status").read())[1]) / 1024
        for rows, width in ((512, 1024), (512, 1024), (2048, 8), (6144, 8)):
            weight = torch.ones(8192, width, requires_grad=True)
            hidden, labels = torch.ones(rows, width, requires_grad=True), torch.ones(rows).long()
            open("/proc/self/clear_refs", "w").write("5")
            before = mebibytes("VmRSS")
            pt.linear_cross_entropy(hidden, weight, labels).backward()
            print(mebibytes("VmHWM") - before - (weight.nbytes + hidden.nbytes) / 2**20)
    """
    printed = output_of(program, MALLOC_MMAP_THRESHOLD_="65536", OMP_NUM_THREADS="1")
    _, *above_the_gradient = map(float, printed.split())
    assert max(above_the_gradient) < 24


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_checkpointing(reduction, reentrant):
    trained, labels = draw()
    loss = partial(ours, labels=labels, reduction=reduction)
    plain = torch.autograd.grad(loss(*trained).sum(), trained)
    checkpoint(loss, *trained, use_reentrant=reentrant).sum().backward()
    assert_close(tuple(x.grad for x in trained), plain, atol=0, rtol=0)


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_gradcheck_with_batches_and_forward_mode(reduction):
    trained, labels = draw((5,), 2, 3)
    loss = partial(ours, labels=labels, reduction=reduction, **OPTIONS)
    modes = {"check_batched_grad": True, "fast_mode": True}
    assert torch.autograd.gradcheck(loss, trained, check_forward_ad=True, **modes)
    assert torch.autograd.gradgradcheck(loss, trained, check_fwd_over_rev=True, **modes)


EVERY = (0, 1, 2, 3)
TRANSFORMS = {
    "jacrev": lambda f: func.jacrev(f, EVERY),
    "jacfwd": lambda f: func.jacfwd(f, EVERY),
    "hessian": lambda f: func.hessian(f, EVERY),
    "reverse twice": lambda f: func.jacrev(func.jacrev(f, EVERY), EVERY),
    "reverse over forward": lambda f: func.jacrev(func.jacfwd(f, 2), (0, 3)),
    "forward twice": lambda f: func.jacfwd(func.jacfwd(f, 1), 0),
    "class weights alone": lambda f: func.hessian(f, 3),
    "third order": lambda f: func.jacrev(func.hessian(f, 2), 1),
    "functionalize": func.functionalize,
}


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(name, reduction):
    trained, labels = draw((3,), 2, 3)
    trained[0].detach()[labels < 0] = math.nan
    call = {"labels": labels, "reduction": reduction, **OPTIONS}
    assert_close(*(TRANSFORMS[name](partial(f, **call))(*trained) for f in (ours, formula)))


def test_a_tangent_of_g_alone():
    trained, labels = draw()
    loss = ours(*trained, labels)
    with forward_ad.dual_level():
        grad = forward_ad.make_dual(torch.ones_like(loss), torch.full_like(loss, 1.5))
        tangents = [forward_ad.unpack_dual(x)[1] for x in torch.autograd.grad(loss, trained, grad)]
    assert_close(tuple(tangents), expected(trained, labels)[1:])


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("mapped", [(0, 4), (0,), (4,), (1,), (2, 3), (0, 1, 2, 3, 4)], ids=str)
def test_vmap_inside_and_outside_grad(mapped, reduction):
    trained, labels = draw()
    axes = tuple(1 if i in mapped else None for i in range(5))
    pairs = zip((*trained, labels), axes, strict=True)
    given = [torch.stack([x, x.flip(0)], 1) if axis else x for x, axis in pairs]

    def results(function):
        loss = partial(function, reduction=reduction)
        each = func.vmap(func.grad(lambda *x: loss(*x).sin().sum(), EVERY), axes)(*given)
        return each, outputs(func.vmap(loss, axes), given[:4], given[4])

    assert_close(results(ours), results(formula))


def test_vmap_over_no_examples():
    (hidden, *rest), labels = draw((0, 5))
    gradients = func.vmap(func.grad(ours, 1), (0, None, None, None, 0))(hidden, *rest, labels)
    assert gradients.shape == (0, 7, 3)


@pytest.mark.parametrize(
    ("backend", "reduction"), [("aot_eager", "none"), ("aot_eager", "mean"), ("inductor", "sum")]
)
def test_one_compiled_program_serves_every_size(backend, reduction):
    torch.compiler.reset()
    compiled = torch.compile(ours, backend=backend, fullgraph=True, dynamic=True)
    call = {"reduction": reduction, "softcap": 3.0}
    for stance, sizes in (("default", ((2, 5), 3, 7)), ("fail_on_recompile", ((3, 6), 4, 9))):
        trained, labels = draw(*sizes)
        with torch.compiler.set_stance(stance):
            actual = outputs(compiled, trained, labels, **call)
        assert_close(actual, expected(trained, labels, **call))


def test_an_exported_program_trains_and_has_no_logits():
    class Head(torch.nn.Module):
        def forward(self, hidden, weight, bias, class_weight, labels):
            return ours(hidden, weight, bias, class_weight, labels)

    (trained, labels), rows = draw((10,)), {0: torch.export.Dim("rows")}
    with torch.no_grad():
        shapes = rows, None, None, None, rows
        program = torch.export.export(Head(), (*trained, labels), dynamic_shapes=shapes)
    assert not re.search(r"\[s\d+, 7\]", str(program))
    trained, labels = draw((13,))
    assert_close(outputs(program.module(), trained, labels), expected(trained, labels))


def test_symbolic_trace():
    trained, labels = draw()
    traced = torch.fx.symbolic_trace(lambda h, w, b, c, labels: ours(h, w, b, c, labels))
    assert_close(outputs(traced, trained, labels), expected(trained, labels))


def test_the_custom_ops_keep_pytorchs_rules():
    trained, labels = draw(dtype=torch.bfloat16)
    attributes = torch.bfloat16, "sum", -100, 0.1, 0.0, 1.0, None
    needs, ops = [True, False, True, False], torch.ops.pullback
    checks = "test_schema", "test_autograd_registration", "test_faketensor"
    for op, own in (
        (ops.linear_cross_entropy, [needs]),
        (ops.linear_cross_entropy_grad, [torch.ones(()), *[None] * 4, needs]),
    ):
        found = torch.library.opcheck(op, (*trained, labels, *own, *attributes), test_utils=checks)
        assert set(found.values()) == {"SUCCESS"}


@pytest.mark.parametrize(("reduction", "shape"), [("mean", ()), ("none", (2, 5))])
def test_meta_tensors(reduction, shape):
    trained, labels = draw(dtype=torch.bfloat16, device="meta")
    found = outputs(ours, trained, labels, reduction=reduction)
    wanted = [(shape, torch.float32), *((x.shape, x.dtype) for x in trained)]
    assert [(x.shape, x.dtype) for x in found] == wanted


def test_a_subclass_gets_the_plain_form():
    from torch.testing._internal.two_tensor import TwoTensor

    (hidden, *rest), labels = draw()
    loss = ours(TwoTensor(hidden.detach(), 2 * hidden.detach()), *rest, labels)
    assert_close([loss.a, loss.b], [formula(k * hidden, *rest, labels) for k in (1, 2)])


@pytest.mark.gpu
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_a_gpu_is_never_waited_for(reduction):
    trained, labels = draw(dtype=torch.float16, device="cuda")
    labels[0, 0] = 7
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = ours(*trained, labels, reduction=reduction).sum()
        loss.backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isnan()


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({"labels": torch.tensor([0, 4])}, ValueError, "labels must be .* 4 classes, got 4"),
        ({"labels": torch.tensor([-1, 0])}, ValueError, "labels must be ignore_index, .* got -1"),
        ({"labels": torch.zeros(2)}, TypeError, "labels must be integers, got float32"),
        ({"labels": torch.tensor([0])}, ValueError, r"labels must have .* \(2,\), got \(1,\)"),
        ({"labels": [0, 1]}, TypeError, "labels must be a tensor, got list"),
        ({"hidden": torch.ones(())}, ValueError, "hidden must have at least one axis"),
        ({"hidden": torch.ones(2, 3).int()}, TypeError, "hidden must be float16, .* got int32"),
        ({"weight": torch.ones(3, 4)}, ValueError, r"weight must .* \(classes, 3\), got \(3, 4\)"),
        ({"weight": torch.ones(4, 3).to_sparse()}, TypeError, "weight must be a dense"),
        ({"weight": torch.ones(4, 3, device="meta")}, ValueError, "weight must be on .* got meta"),
        ({"bias": torch.ones(1)}, ValueError, r"bias must have .* \(4,\), got \(1,\)"),
        ({"class_weight": torch.ones(4, 1)}, ValueError, "class_weight must have an entry"),
        ({"reduction": "max"}, ValueError, "reduction must be one of .*max"),
        ({"label_smoothing": 2}, ValueError, "label_smoothing must be from 0 to 1, got 2"),
        ({"softcap": 0}, ValueError, "softcap must be"),
        ({"scale": None}, TypeError, "scale must be"),
        ({"ignore_index": 0.5}, TypeError, "ignore_index must be"),
    ],
)
def test_errors(change, kind, message):
    given = {"hidden": torch.ones(2, 3), "weight": torch.ones(4, 3), "labels": torch.tensor([0, 1])}
    with pytest.raises(kind, match=f"^linear_cross_entropy: {message}"):
        pt.linear_cross_entropy(**given | change)


@pytest.mark.parametrize(("reduction", "trained", "products"), [("mean", 2, 3), ("none", 1, 3)])
def test_its_products_are_counted(reduction, trained, products):
    hidden, weight = torch.ones(2, 3, 4), torch.ones(5, 4)
    for operand in (hidden, weight)[:trained]:
        operand.requires_grad_()
    with FlopCounterMode(display=False) as counter:
        labels = torch.zeros(2, 3, dtype=torch.int64)
        pt.linear_cross_entropy(hidden, weight, labels, reduction=reduction).sum().backward()
    assert counter.get_total_flops() == products * 2 * 6 * 4 * 5


def test_a_huge_unsigned_label_does_not_wrap_to_ignore_index():
    labels = torch.tensor([0, -100]).view(torch.uint64)
    with pytest.raises(ValueError, match="labels must be"):
        pt.linear_cross_entropy(torch.ones(2, 4), torch.ones(5, 4), labels)
    with pytest.raises(ValueError, match="labels must be"):
        pt.cross_entropy(torch.ones(2, 4), labels)
