"""A model's head with its loss, beside the plain form and PyTorch's chunks. pullback is first."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

import pullback
import pullback.torch

from .. import inputs
from ..cases import Case
from . import Rival, ours
from .tensors import Forward, to_tensor, with_backward

VERSION = f"pullback {ours.VERSION}; PyTorch {torch.__version__}"

# PyTorch's default is 32 rows at this shape, which is far slower than either.
CHUNK_ROWS = (256, 1024)


def _plain(hidden: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(functional.linear(hidden, weight), labels)


def _chunked(rows: int) -> Forward:
    options = torch.nn.LinearCrossEntropyOptions(batch_chunk_size=rows, chunking_method=None)
    return partial(functional.linear_cross_entropy, options=options)


def rivals(case: Case) -> dict[str, Rival]:
    hidden, weight = map(to_tensor, inputs.operands(case))
    weight /= weight.shape[1] ** 0.5  # Logits of about 1, as a model starts with.
    labels = to_tensor(inputs.labels(len(hidden), len(weight)))
    labels[: round(len(labels) * case.attrs.get("ignored", 0))] = -100
    trained = [hidden] if case.attrs.get("frozen") else [hidden, weight]
    for leaf in trained:
        leaf.requires_grad_()

    def rival(loss: Forward) -> Rival:
        return with_backward(lambda *_: loss(hidden, weight, labels), trained)

    found = {"pullback": rival(pullback.torch.linear_cross_entropy), "plain form": rival(_plain)}
    found["pullback"].release = pullback.release_cached_memory
    if hasattr(functional, "linear_cross_entropy"):
        found |= {f"PyTorch, chunks of {rows}": rival(_chunked(rows)) for rows in CHUNK_ROWS}
    return found
