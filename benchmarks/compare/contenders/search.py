"""Exact searches and wide distances, beside PyTorch. Each gives the distances."""

from functools import partial

import torch
from torch import Tensor

import pullback

from ..cases import Case
from ..clouds import clouds
from . import Rival, ours

VERSION = f"pullback {ours.VERSION}; PyTorch {torch.__version__}"


def _by_product(a: Tensor, b: Tensor, squares: Tensor, k: int, rows: int) -> tuple[Tensor]:
    """The squared lengths of b are given. A few of its rows at a time keep the product in cache."""
    best = [
        torch.addmm(lengths, a, part.T, alpha=-2).topk(k, largest=False).values
        for part, lengths in zip(b.split(rows), squares.split(rows), strict=True)
    ]
    least = best[0] if len(best) == 1 else torch.cat(best, 1).topk(k, largest=False).values
    return ((least + a.square().sum(1, keepdim=True)).sqrt(),)


def rivals(case: Case) -> dict[str, Rival]:
    a, b = clouds(case)
    tensors = torch.from_numpy(a), torch.from_numpy(b)
    k = case.attrs.get("k", 1)
    if case.op == "cdist":
        return {
            "pullback": Rival(lambda: (pullback.cdist(a, b),)),
            "torch.cdist": Rival(lambda: (torch.cdist(*tensors),)),
        }
    search = {"pullback": Rival(lambda: pullback.nearest(a, b, k=k)[:1])}
    search["pullback"].release = pullback.release_cached_memory
    if case.op == "tree search":
        return search
    product = partial(_by_product, *tensors, tensors[1].square().sum(1), k)
    return search | {
        "product and topk": Rival(partial(product, len(b))),
        "product and topk, in parts": Rival(partial(product, 8192)),
    }
