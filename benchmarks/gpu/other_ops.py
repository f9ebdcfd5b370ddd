"""The ops that are in neither the workloads nor the training ops, so that every op is timed."""

from collections.abc import Iterator
from functools import cache, partial

import torch
from jobs import Job, one_pass
from torch import Tensor
from torch.nn import functional
from trial import Trial, Workload, liger

import pullback
import pullback.torch as pb


def _basic(rows: int, width: int) -> Iterator[tuple[str, Job]]:
    x, row = [rows, width], [width]
    yield "triu", Job([x], pb.triu, torch.triu, reads=1)
    yield "add", one_pass([x, x], pullback.add, torch.add)
    yield "subtract, a row", one_pass([x, row], pullback.subtract, torch.sub)
    yield "scale", one_pass([x], partial(pullback.scale, scale=3.0), lambda v: v * 3.0)
    yield "copy", one_pass([x], pullback.copy, torch.clone)
    yield "sum, of everything", one_pass([x], pullback.sum, torch.sum)
    yield "sum, of rows", one_pass([x], partial(pullback.sum, axis=1), lambda v: v.sum(1))

    def fill(v: Tensor) -> Tensor:
        return pullback.full(x, 1.5, out=v)

    yield "full", one_pass([x], fill, lambda v: v.fill_(1.5), reads=0)
    expand = partial(pullback.expand, shape=x)
    yield "expand, a row", one_pass([row], expand, lambda v: v.expand(x).contiguous())


def _distances_to(x1: Tensor, x2: Tensor, rows: Tensor) -> Tensor:
    picked = torch.take_along_dim(x2, rows.flatten(1)[..., None], 1).unflatten(1, rows.shape[1:])
    return torch.linalg.vector_norm(x1[:, :, None] - picked, dim=-1)


def _lengths(clouds: int, points: int, device: torch.device) -> Tensor:
    """From a quarter of the points to all of them."""
    return torch.linspace(points // 4, points, clouds, device=device).long()


def _nearest(shapes: list[list[int]], k: int, *, padded: bool = False) -> Job:
    clouds, points, _ = shapes[1]
    lengths_on = cache(partial(_lengths, clouds, points))

    def ours(x1: Tensor, x2: Tensor) -> tuple[Tensor, Tensor]:
        return pb.nearest(x1, x2, k=k, lengths2=lengths_on(x2.device) if padded else None)

    def search(x1: Tensor, x2: Tensor) -> tuple[Tensor, Tensor]:
        distances = torch.cdist(x1.detach(), x2.detach())
        if padded:
            lengths = _lengths(clouds, points, x2.device)[:, None, None]
            is_padding = torch.arange(points, device=x2.device) >= lengths
            distances = distances.masked_fill(is_padding, torch.inf)
        return tuple(distances.min(-1, True) if k == 1 else distances.topk(k, largest=False))

    def exact(x1: Tensor, x2: Tensor) -> Tensor:
        """Where float32 cannot tell two neighbours apart, the gradient follows our choice."""
        chosen = _distances_to(x1, x2, ours(x1.float(), x2.float())[1])
        return chosen + (search(x1, x2)[0] - chosen).detach()

    return Job(
        shapes,
        lambda x1, x2: ours(x1, x2)[0],
        lambda x1, x2: _distances_to(x1, x2, search(x1, x2)[1]),
        exact=exact,
    )


def _pairwise(clouds: int, points: int) -> Iterator[tuple[str, Job]]:
    cloud, features = [clouds, points, 3], [clouds, points // 4, 128]
    yield "cdist, 128 dimensions", Job([features, features], pb.cdist, torch.cdist)
    yield "nearest, 3 dimensions", _nearest([cloud, cloud], 1)
    yield "nearest, 16 in 3 dimensions", _nearest([cloud, cloud], 16)
    yield "nearest, 8 in 128 dimensions", _nearest([features, features], 8)
    yield "nearest, 16 in padded clouds", _nearest([cloud, cloud], 16, padded=True)
    yield "nearest, a large k", _nearest([[clouds, points // 16, 3], cloud], points // 4)
    yield "nearest, one wide query", _nearest([[1, 1, 768], [1, 4 * clouds * points, 768]], 10)
    many, few = [1, 16 * clouds * points, 3], [1, 8, 3]
    yield "nearest, few queries", _nearest([few, many], 4)
    yield "nearest, few centres", _nearest([many, few], 1)


def _head(rows: int, width: int, classes: int, device: torch.device) -> Trial:
    hidden, weight = (
        torch.randn(count, width, dtype=torch.bfloat16, device=device) for count in (rows, classes)
    )
    weight /= width**0.5
    labels = torch.randint(classes, (rows,), device=device)

    def plain(hidden: Tensor, weight: Tensor) -> Tensor:
        logits = functional.linear(hidden, weight)
        wide = torch.promote_types(logits.dtype, torch.float32)
        return functional.cross_entropy(logits.to(wide), labels)

    fused = liger("fused_linear_cross_entropy")
    return Trial(
        [hidden, weight],
        [torch.ones((), device=device)],
        2 * (hidden.nbytes + weight.nbytes),
        lambda hidden, weight: pb.linear_cross_entropy(hidden, weight, labels),
        exact=plain,
        peers={
            "eager": [plain],
            "compile": [plain],
            "liger": [partial(fused, target=labels)] if fused else [],
        },
        synchronizing=("liger",),
    )


def workloads(size: str, factor: int) -> Iterator[Workload]:
    """Each name starts with its op."""
    side, classes = (4096, 128256) if size == "large" else (256, 1000)
    for name, job in _basic(side * factor, side):
        yield from job.workloads(name, name.partition(",")[0])
    for name, job in _pairwise(2 * factor, side):  # PyTorch's cdist has no 16-bit kernels.
        yield from job.workloads(name, name.partition(",")[0], [torch.float32])
    head = partial(_head, side // 8 * factor, side // 2, classes)
    yield Workload("linear_cross_entropy", "linear_cross_entropy", torch.bfloat16, head)
