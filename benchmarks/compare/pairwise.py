"""The jobs with pairs of points, all in float32."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

import pullback
import pullback.torch


@dataclass
class Job:
    name: str
    # Builds the rivals, pullback first. Each returns the arrays that they must agree on.
    rivals: Callable[[], dict[str, Callable[[], tuple[Any, ...]]]]


def with_backward(
    forward: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor, grad: Tensor | None = None
) -> Callable[[], tuple[Any, ...]]:
    def run() -> tuple[Any, ...]:
        result = forward(a, b)
        return result.detach(), *torch.autograd.grad(result, (a, b), grad)

    return run


def cdist_rivals(p: float) -> dict[str, Callable[[], tuple[Any, ...]]]:
    a, b = (torch.randn(1024, 128, requires_grad=True) for _ in range(2))
    grad = torch.randn(1024, 1024)
    return {
        "pullback": with_backward(partial(pullback.torch.cdist, p=p), a, b, grad),
        "torch.cdist": with_backward(partial(torch.cdist, p=p), a, b, grad),
    }


def chamfer_by_nearest(a: Tensor, b: Tensor) -> Tensor:
    return pullback.torch.nearest(a, b)[0].mean() + pullback.torch.nearest(b, a)[0].mean()


def chamfer_by_cdist(a: Tensor, b: Tensor) -> Tensor:
    distances = torch.cdist(a, b)
    return distances.min(-1).values.mean() + distances.min(-2).values.mean()


def chamfer_by_keops(a: Tensor, b: Tensor) -> Tensor:
    """KeOps has no gradient for min, so it finds the neighbours and PyTorch measures them."""
    from pykeops.torch import LazyTensor  # Importing it compiles code, so only when it is needed.

    squares = LazyTensor(a.detach()[:, :, None]).sqdist(LazyTensor(b.detach()[:, None]))
    to_b = a - b.gather(1, squares.argmin(2).expand(-1, -1, 3))
    to_a = b - a.gather(1, squares.argmin(1).expand(-1, -1, 3))
    return to_b.norm(dim=-1).mean() + to_a.norm(dim=-1).mean()


def chamfer_rivals() -> dict[str, Callable[[], tuple[Any, ...]]]:
    a, b = (torch.randn(8, 2048, 3, requires_grad=True) for _ in range(2))
    return {
        "pullback": with_backward(chamfer_by_nearest, a, b),
        "torch.cdist and min": with_backward(chamfer_by_cdist, a, b),
        "KeOps": with_backward(chamfer_by_keops, a, b),
    }


def search_rivals(points: int) -> dict[str, Callable[[], tuple[Any, ...]]]:
    a, b = np.random.default_rng(0).standard_normal((2, points, 3), dtype=np.float32)

    def by_tree(workers: int) -> tuple[Any, ...]:
        tree = KDTree(b, balanced_tree=False, compact_nodes=False)  # Its fastest build.
        return (tree.query(a, k=[1], workers=workers)[0],)

    return {
        "pullback": lambda: pullback.nearest(a, b)[:1],
        "SciPy KDTree, one thread": partial(by_tree, 1),
        "SciPy KDTree, all threads": partial(by_tree, pullback.get_num_threads()),
    }


def jobs() -> Iterator[Job]:
    for p in (1, math.inf, 3, 2):
        yield Job(f"cdist 1024 x 1024 x 128, p = {p}", partial(cdist_rivals, p))
    yield Job("Chamfer loss 8 x 2048 x 2048 x 3", chamfer_rivals)
    for points in (1024, 4096, 8192, 16384, 32768):
        yield Job(f"search {points} x {points} x 3", partial(search_rivals, points))
