"""Two gloo ranks on loopback give the gradients of a single process."""

import copy
import itertools
import os
import traceback
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import (
    DTensor,
    Partial,
    Replicate,
    Shard,
    distribute_tensor,
    init_device_mesh,
)
from torch.distributed.tensor.debug import CommDebugMode
from torch.testing import assert_close

import clouds
import pullback.torch as pt
from calls import EVERY_CALL, Call
from tiny_models import LABELS, TOKENS, assert_same_step, step, tiny
from torch_arrays import function_of, leaves, result_and_gradients, to_torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = torch.nn.Linear(6, 16)
        self.bias = torch.nn.Parameter(torch.randn(8))
        self.prototypes = torch.nn.Parameter(torch.randn(4, 8))

    def forward(self, x):
        hidden = pt.fused_elemwise_activation(pt.swiglu(self.gate(x)), self.bias, "tanh(x + y)")
        return pt.cdist(hidden, self.prototypes).mean()


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def check_data_parallel(wrap):
    torch.manual_seed(0)
    single, x = Model(), torch.randn(10, 6)
    parallel = wrap(copy.deepcopy(single))
    single(x).backward()
    parallel(x.chunk(2)[dist.get_rank()]).backward()
    assert_close(
        [whole(p.grad) for p in parallel.parameters()], [p.grad for p in single.parameters()]
    )


def ddp(mesh):
    check_data_parallel(torch.nn.parallel.DistributedDataParallel)


def fsdp2(mesh):
    check_data_parallel(lambda model: fully_shard(model, mesh=mesh))


def every_placement_of_every_op(mesh):
    for call in EVERY_CALL:
        inputs, grad = leaves(call, every=True), to_torch(call.grad())
        expected = result_and_gradients(function_of(call), inputs, grad)
        choices = [[Replicate(), *map(Shard, range(x.ndim))] for x in inputs]
        for placements in itertools.product(*choices):
            sharded = [
                distribute_tensor(x.detach(), mesh, [placement]).requires_grad_(x.requires_grad)
                for x, placement in zip(inputs, placements, strict=True)
            ]
            actual = result_and_gradients(function_of(call), sharded, distribute_tensor(grad, mesh))
            assert_close([whole(x) for x in actual], expected, msg=f"{call} {placements}")


def packed_swiglu_does_not_pair_the_halves_of_a_shard(mesh):
    x = distribute_tensor(torch.tensor([1.0, 2, 3, 4]), mesh, [Shard(0)])
    assert_close(pt.swiglu(x).full_tensor(), torch.tensor([2.19318, 7.04638]), rtol=1e-5, atol=0)


def a_partial_sum_is_completed_first(mesh):
    x = DTensor.from_local(torch.tensor([0.5, 1.0]), mesh, [Partial()])
    assert_close(pt.swiglu(x).full_tensor(), torch.tensor([1.4621172]))


def elementwise_work_stays_local(mesh):
    x, y = (distribute_tensor(t, mesh, [Shard(1)]) for t in leaves(Call("any", [(4, 6), (4, 6)])))
    with CommDebugMode() as traffic:
        result = pt.fused_elemwise_activation(pt.swiglu(x, y), 2, "tanh(x * y)")
        outputs = result, *torch.autograd.grad(result, (x, y), torch.ones_like(result))
    assert traffic.get_total_counts() == 0
    assert [output.placements for output in outputs] == [(Shard(1),)] * 3


def a_mean_divides_by_the_rows_of_every_rank(mesh):
    logits, weight = leaves(Call("any", [(5, 6), (6,)]))
    labels = torch.tensor([0, 5, 2, -100, -100])  # The second rank has no row that counts.
    for weights in ([], [weight]):

        def loss(logits, labels, weight=None):
            return pt.cross_entropy(logits, labels, weight=weight)

        sharded = [distribute_tensor(x, mesh, [Shard(0)]) for x in (logits, labels, *weights)]
        expected = torch.nn.functional.cross_entropy(logits, labels, *(w.detach() for w in weights))
        for function in (loss, torch.compile(loss, backend="aot_eager", fullgraph=True)):
            result, dlogits, *_ = result_and_gradients(function, sharded, None)
            assert (result.placements, dlogits.placements) == ((Replicate(),), (Shard(0),))
            assert_close(result.to_local(), expected)
            assert_close(whole(dlogits), *torch.autograd.grad(expected, logits, retain_graph=True))


def sharded_rows_stay_local(mesh):
    x, *rest = leaves(Call("any", [(4, 6), (6,), (3,)]))
    x = distribute_tensor(x, mesh, [Shard(0)])
    weight, table = (distribute_tensor(t, mesh) for t in rest)
    labels = distribute_tensor(torch.arange(4), mesh, [Shard(0)])
    with CommDebugMode() as traffic:
        hidden, total = pt.add_rms_norm(pt.rope(x, table, table), x, weight)
        losses = pt.cross_entropy(pt.layer_norm(hidden + total), labels, reduction="none")
        (dx,) = torch.autograd.grad(losses, x, torch.ones_like(losses))
    assert traffic.get_total_counts() == 0
    assert losses.placements == dx.placements == (Shard(0),)


def sharded_rows_keep_their_numbers(mesh):
    inputs, lengths = leaves(Call("any", [(4, 4, 3), (4, 6, 3)])), to_torch(clouds.LENGTHS2)
    for function, given in (
        (clouds.searching(k=2, exclude_self=True), [None, None]),
        (clouds.searching(k=2), [[4, 2, 0, 3], None]),
        (clouds.comparing(squared=True), [[4, 2, 0, 3], lengths]),
        (clouds.comparing(squared=False, reduction="max"), [None, lengths]),
    ):
        result = function(clouds, *inputs, *given)
        expected = [result, *torch.autograd.grad(result.sum(), inputs)]
        given = [distribute_tensor(n, mesh, [Shard(0)]) if n is lengths else n for n in given]
        for axis in (0, 1):
            sharded = [distribute_tensor(x, mesh, [Shard(axis)]) for x in inputs]
            result = function(pt, *sharded, *given)
            actual = [result, *torch.autograd.grad(result.sum(), sharded)]
            assert_close(list(map(whole, actual)), expected)


def dtensors_compile(mesh):
    x = distribute_tensor(
        torch.linspace(-1, 1, 24).reshape(4, 6), mesh, [Shard(0)]
    ).requires_grad_()

    def function(x):
        return pt.p_norm(pt.swiglu(x), dim=1).sum()

    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    actual, expected = (result_and_gradients(f, [x], None) for f in (compiled, function))
    assert_close(list(map(whole, actual)), list(map(whole, expected)))


def the_head_keeps_its_rows_sharded(mesh):
    def ours(hidden, weight, bias, classes, labels, reduction):
        options = {"class_weight": classes, "reduction": reduction}
        return pt.linear_cross_entropy(hidden, weight, labels, bias, **options)

    def formula(hidden, weight, bias, classes, labels, reduction):
        surprises = -(hidden @ weight.T + bias).log_softmax(-1)
        weights = classes * (labels[..., None] == torch.arange(7))
        losses = (weights * surprises).sum(-1)
        return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / weights.sum()}[
            reduction
        ]

    def outputs(function, tensors, reduction):
        trained = [x.requires_grad_() for x in tensors[:4]]
        loss = function(*tensors, reduction)
        return [loss, *torch.autograd.grad(whole(loss).sin().sum(), trained)]

    torch.manual_seed(0)
    tensors = [torch.rand(shape).double() for shape in ((2, 5, 3), (7, 3), 7, 7)]
    tensors.append(torch.tensor([[0, -100, 3, 6, 6], [-100, -100, 1, 2, 5]]))
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    copied, first, second = Replicate(), Shard(0), Shard(1)
    for function, rows, placements in (
        (ours, second, [second, copied, copied, copied, second]),
        (ours, first, [first, first, first, first, copied]),
        (ours, copied, [Shard(2), second, copied, first, copied]),
        (compiled, first, [first, copied, copied, copied, first]),
    ):
        for reduction in ("mean", "sum", "none") if function is ours else ["mean"]:
            pairs = zip(tensors, placements, strict=True)
            sharded = [distribute_tensor(x.detach(), mesh, [place]) for x, place in pairs]
            actual = outputs(function, sharded, reduction)
            assert actual[0].placements == (rows if reduction == "none" else copied,)
            assert_close(list(map(whole, actual)), outputs(formula, tensors, reduction))
    with pytest.raises(TypeError, match="linear_cross_entropy: labels must be a DTensor"):
        ours(*sharded[:4], tensors[4], "mean")


@mock.patch("pullback.torch._fuse.recompute._FEWEST_BYTES", 0)
def a_fused_model(mesh):
    def shard(model, *also):
        for module in (*model.model.layers, *also, model):
            fully_shard(module, mesh=mesh)
        return model

    wrappers = {
        "ddp": torch.nn.parallel.DistributedDataParallel,
        "fsdp2": shard,
        "fsdp2 with a head of its own": lambda m: shard(m, m.model.norm, m.lm_head),
        "fsdp2 with a last group": lambda m: shard(m, [m.model.norm, m.lm_head]),
    }
    _, expected = step(tiny(), num_items_in_batch=10)
    share = {"input_ids": TOKENS[None, dist.get_rank()], "labels": LABELS[None, dist.get_rank()]}
    for name, fuses_first in itertools.product(wrappers, (True, False)):
        model = tiny()
        if fuses_first:
            pt.fuse(model)
        parallel = wrappers[name](model)
        assert pt.fuse(model) == pt.fuse(tiny())
        for is_fused in (True, True, False):
            if not is_fused:
                pt.unpatch(model)
            output, found = step(parallel, **share, num_items_in_batch=5)
            assert (output.logits is None) == is_fused, name
            dist.all_reduce(found["loss"].div_(2))
            assert_same_step(dict(zip(expected, map(whole, found.values()), strict=True)), expected)


CHECKS = [
    ddp,
    fsdp2,
    every_placement_of_every_op,
    packed_swiglu_does_not_pair_the_halves_of_a_shard,
    a_partial_sum_is_completed_first,
    elementwise_work_stays_local,
    a_mean_divides_by_the_rows_of_every_rank,
    sharded_rows_stay_local,
    sharded_rows_keep_their_numbers,
    dtensors_compile,
    the_head_keeps_its_rows_sharded,
    a_fused_model,
]


def run_rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    for check in CHECKS:
        report = folder / f"{check.__name__}.{rank}"
        try:
            check(mesh)
            report.write_text("passed")
        except Exception:
            report.write_text(traceback.format_exc())
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """One pair of processes runs all the checks, since starting them takes longest."""
    folder = tmp_path_factory.mktemp("ranks")
    torch.multiprocessing.spawn(run_rank, (folder,), nprocs=2)
    return folder


@pytest.mark.parametrize("name", [check.__name__ for check in CHECKS])
def test_on_two_ranks(name, reports):
    for rank in range(2):
        report = (reports / f"{name}.{rank}").read_text()
        assert report == "passed", report
