"""The ops of a training step as a user would write them in PyTorch, to be called like ours."""

import math

import torch
from torch.nn import functional

ACTIVATIONS = {
    "relu": torch.relu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "silu": functional.silu,
    "gelu_tanh": lambda t: functional.gelu(t, approximate="tanh"),
    "gelu_erf": functional.gelu,
}


def rms_norm(x, weight=None, *, eps=1e-6, offset=0.0):
    n = x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps)
    return n if weight is None else n * (weight + offset)


def add_rms_norm(x, residual, weight=None, **options):
    return rms_norm(x + residual, weight, **options), x + residual


def layer_norm(x, weight=None, bias=None, *, eps=1e-5):
    n = rms_norm(x - x.mean(-1, keepdim=True), weight, eps=eps)
    return n if bias is None else n + bias


def gated(x, y=None, activation="silu", *, interleaved=False, limit=math.inf, alpha=1, offset=0):
    if y is None:
        x, y = (x[..., ::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
    gate = ACTIVATIONS[activation](alpha * x.clamp(max=limit)) / alpha
    return gate * (y.clamp(-limit, limit) + offset)


def rope(x, cos, sin, *, interleaved=False):
    h = cos.shape[-1]
    first = torch.arange(h) * (2 if interleaved else 1)
    second = first + (1 if interleaved else h)
    a, b, result = x[..., first], x[..., second], x.clone()
    result[..., first], result[..., second] = a * cos - b * sin, b * cos + a * sin
    return result


def cross_entropy(
    logits,
    labels,
    *,
    reduction="mean",
    ignore_index=-100,
    label_smoothing=0.0,
    z_loss=0.0,
    scale=1.0,
    softcap=None,
    class_weight=None,
):
    counts = labels != ignore_index
    z, y = scale * logits[counts], labels[counts].long()
    z = z if softcap is None else softcap * torch.tanh(z / softcap)
    w = z.new_ones(z.shape[-1]) if class_weight is None else class_weight
    surprises = -z.log_softmax(-1)
    losses = (1 - label_smoothing) * w[y] * surprises[range(len(y)), y]
    if label_smoothing:
        losses = losses + label_smoothing * (w * surprises).mean(-1)
    losses = losses + z_loss * z.logsumexp(-1) ** 2
    if reduction == "none":
        return z.new_zeros(labels.shape).masked_scatter(counts, losses)
    return losses.sum() / (w[y].sum() if reduction == "mean" else 1)
