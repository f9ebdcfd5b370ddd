"""The ops of a training step in plain NumPy, as `reference` has the others.

Each returns its results and then its gradients. A gradient's sensitivity is four times the sizes
of its formula's terms, where that is simpler than the true one.
"""

import numpy as np

import reference
from reference import Exact, elementwise, widen


def row_mean(values):
    return values.sum(-1, keepdims=True) / max(values.shape[-1], 1)


def normalization(x, weight, bias, grad, *, centered, eps, offset=0.0):
    """The result, dx, dweight and dbias."""
    x, grad = widen(x), widen(grad)
    width = x.shape[-1]
    gain = 1 if weight is None else widen(weight) + offset
    gain_size = 1 if weight is None else abs(widen(weight)) + abs(offset)
    bias = 0 if bias is None else widen(bias)

    deviation = x - centered * row_mean(x)
    square = row_mean(deviation**2) + eps
    r = np.where(square > 0, square, np.inf) ** -0.5
    n = deviation * r
    slopes = np.eye(width) - (centered + n[..., :, None] * n[..., None, :]) / max(width, 1)
    by_inputs = r * (abs(slopes) * abs(x)[..., None, :]).sum(-1) + abs(n) * eps * r * r / 2
    result = Exact(n * gain + bias, by_inputs * abs(gain) + abs(n) * gain_size + abs(bias))

    u, u_size = grad * gain, abs(grad) * gain_size
    dx = r * (u - centered * row_mean(u) - n * row_mean(u * n))
    terms = r * (u_size + centered * row_mean(u_size) + abs(n) * row_mean(u_size * abs(n)))
    dweight = Exact(grad * n, abs(grad) * (abs(n) + by_inputs)).summed_to((width,))
    return [result, Exact(dx, 4 * terms), dweight, reference.expand_grad((width,), grad)]


def gated(x, y, grad, activation="silu", *, interleaved=False, limit=None, alpha=1.0, offset=0.0):
    if y is None:
        half = x.shape[-1] // 2
        parts = np.s_[..., 0::2], np.s_[..., 1::2]
        parts = parts if interleaved else (np.s_[..., :half], np.s_[..., half:])
        options = {"limit": limit, "alpha": alpha, "offset": offset}
        result, *gradients = gated(x[parts[0]], x[parts[1]], grad, activation, **options)
        packed = Exact(widen(x), widen(x))
        for part, gradient in zip(parts, gradients, strict=True):
            packed.value[part], packed.sensitivity[part] = gradient.value, gradient.sensitivity
        return [result, packed]

    u, slope = reference.activation(activation, None)
    limit = np.inf if limit is None else limit
    a, b, c = np.minimum(x, limit), np.clip(y, -limit, limit), np.float64(offset)
    a, b = a.astype(x.dtype), b.astype(x.dtype)
    return [
        elementwise(lambda a, b, c: u(alpha * a) / alpha * (b + c), a, b, c),
        elementwise(lambda a, b, c, g: g * slope(alpha * a) * (b + c) * (x < limit), a, b, c, grad),
        elementwise(lambda a, g: g * u(alpha * a) / alpha * (abs(y) < limit), a, grad),
    ]


def rope(x, cos, sin, grad, *, interleaved=False):
    pairs = cos.shape[-1]
    first = np.s_[..., 0 : 2 * pairs : 2] if interleaved else np.s_[..., :pairs]
    second = np.s_[..., 1 : 2 * pairs : 2] if interleaved else np.s_[..., pairs : 2 * pairs]

    def turned(values, cos, sin):
        out = Exact(values.copy(), np.zeros_like(values))
        for own, other, sign in [(first, second, -1), (second, first, 1)]:
            terms = values[own] * cos, sign * values[other] * sin
            out.value[own], out.sensitivity[own] = sum(terms), 2 * sum(map(abs, terms))
        return out

    return [turned(widen(x), widen(cos), widen(sin)), turned(widen(grad), widen(cos), -widen(sin))]


def cross_entropy(
    logits,
    labels,
    grad,
    *,
    reduction="mean",
    ignore_index=-100,
    label_smoothing=0.0,
    z_loss=0.0,
    scale=1.0,
    softcap=None,
    class_weight=None,
):
    def row_sum(values):
        return values.sum(-1, keepdims=True)

    classes = logits.shape[-1]
    u = scale * widen(logits)
    z = u if softcap is None else softcap * np.tanh(u / softcap)
    slope = 1 if softcap is None else np.cosh(u / softcap) ** -2
    weight = np.ones(classes, u.dtype) if class_weight is None else widen(class_weight)
    counts = (labels != ignore_index)[..., None]
    is_label = (np.arange(classes) == labels[..., None]) & counts
    smoothing = u.dtype.type(label_smoothing)
    own = (1 - smoothing) * weight * is_label
    spread = smoothing / classes * weight * counts

    is_top = np.arange(classes) == z.argmax(-1)[..., None]
    below_top = z - z.max(-1, keepdims=True)
    surprise = np.log1p(row_sum(np.exp(below_top) * ~is_top)) - below_top
    p = np.exp(-surprise)
    logsumexp = row_sum((z + surprise) * is_top)
    losses = row_sum((own + spread) * surprise) + z_loss * logsumexp**2 * counts

    # The slopes along z. At the label, 1 - p is one term.
    of_label = row_sum(own) * np.where(is_label, -row_sum(p * ~is_label), p)
    terms = [of_label, row_sum(spread) * p, 2 * z_loss * logsumexp * p * counts, -spread]
    by_logits = row_sum(abs(sum(terms) * slope * u))
    by_cap = abs(row_sum(sum(terms) * (z - slope * u)))
    divisor = (weight * is_label).sum() if reduction == "mean" and counts.any() else 1
    loss = Exact(losses[..., 0] / divisor, (losses + by_logits + by_cap)[..., 0] / divisor)

    # p moves with z - L, or at the label with the others' distance from it.
    moves = np.where(is_label, row_sum(p * ~is_label * (abs(z) + row_sum(abs(z) * is_label))), 0)
    moves += ~is_label * (abs(z) + abs(logsumexp) + row_sum(p * abs(z)))
    through_p = p * (row_sum(own + spread) + 2 * z_loss * (1 + abs(logsumexp)) * counts) * moves
    bend = 0 if softcap is None else 4 * abs(u / softcap * sum(terms))
    gain = widen(np.asarray(grad))[..., None] / divisor * scale * slope
    sensitivity = abs(gain) * (np.maximum(4 * sum(map(abs, terms)), through_p) + bend)
    dlogits = Exact(gain * sum(terms), sensitivity)
    return [loss if reduction == "none" else loss.summed_to(()), dlogits]
