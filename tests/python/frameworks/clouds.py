"""Padded clouds, and cdist, nearest and chamfer on them in PyTorch's ops, a cloud at a time."""

import math

import numpy as np
import torch

from samples import random

LENGTHS1, LENGTHS2 = np.int32([4, 2, 0, 3]), np.int32([6, 1, 3, 0])


def padded(shape, lengths, dtype="float64", seed=0):
    x = random(shape, dtype, seed)
    for cloud, length in zip(x, lengths, strict=True):
        cloud[length::2], cloud[length + 1 :: 2] = np.nan, np.inf
    return x


def batch(dtype="float64", seed=0):
    """x1, x2, lengths1 and lengths2."""
    x1, x2 = padded((4, 4, 3), LENGTHS1, dtype, seed), padded((4, 6, 3), LENGTHS2, dtype, seed)
    return [x1, x2, LENGTHS1, LENGTHS2]


def searching(**options):
    def distances(module, x1, x2, lengths1, lengths2):
        return module.nearest(x1, x2, lengths1=lengths1, lengths2=lengths2, **options)[0]

    return distances


def comparing(**options):
    def values(module, x1, x2, lengths1=None, lengths2=None):
        return module.chamfer(x1, x2, lengths1=lengths1, lengths2=lengths2, **options)

    return values


def cdist(x1, x2, p=2.0, *, squared=False):
    t = x1[..., None, :] - x2[..., None, :, :]
    return (t * t).sum(-1) if squared else torch.linalg.vector_norm(t, p, -1)


def _real_rows(x, lengths):
    return list(x) if lengths is None else [c[:n] for c, n in zip(x, lengths, strict=True)]


def nearest(x1, x2, p=2.0, *, k=1, squared=False, lengths1, lengths2, exclude_self=False):
    distances = x1.new_full((*x1.shape[:2], k), math.inf)
    indices = torch.full(distances.shape, -1)
    for b, clouds in enumerate(
        zip(_real_rows(x1, lengths1), _real_rows(x2, lengths2), strict=True)
    ):
        for i, row in enumerate(cdist(*clouds, p, squared=squared)):
            order = [j for j in row.argsort(stable=True).tolist() if not (exclude_self and j == i)]
            for place, j in enumerate(order[:k]):
                distances[b, i, place], indices[b, i, place] = row[j], j
    return distances, indices


def chamfer(x1, x2, p=2.0, *, squared, lengths1, lengths2, reduction="mean", directions="both"):
    values = x1.new_zeros(len(x1))
    for b, clouds in enumerate(
        zip(_real_rows(x1, lengths1), _real_rows(x2, lengths2), strict=True)
    ):
        every = cdist(*clouds, p, squared=squared)
        if every.numel():
            axes = [1, 0] if directions == "both" else [1]
            ways = torch.stack([getattr(every.amin(axis), reduction)() for axis in axes])
            values[b] = ways.max() if reduction == "max" else ways.sum()
    return values
