"""Every float op in plain NumPy, at higher precision, with the error that is allowed.

Each op returns its result and its gradients as `Exact` values.
"""

import math
import re
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from samples import wide_type


@dataclass
class Exact:
    value: np.ndarray
    sensitivity: np.ndarray  # The sum of |v df/dv| over the inputs v.

    def summed_to(self, shape):
        return Exact(sum_to(self.value, shape), sum_to(self.sensitivity, shape))

    def reshaped(self, shape):
        return Exact(self.value.reshape(shape), self.sensitivity.reshape(shape))

    def allowed(self, dtype):
        limits = ml_dtypes.finfo(dtype)
        size = abs(self.value) + self.sensitivity
        if limits.bits > 16:
            return 8 * float(limits.eps) * size
        magnitude = np.maximum(abs(self.value), float(limits.smallest_normal))
        last_place = 2 ** np.floor(np.log2(magnitude)) * float(limits.eps)
        return last_place / 2 + 2**-13 * size

    def check(self, actual, dtype):
        assert (actual.shape, actual.dtype) == (self.value.shape, dtype)
        allowed = self.allowed(dtype) + (1e-300 if dtype == "float64" else 1e-33)
        error = abs(widen(actual) - self.value)
        assert (error <= allowed).all(), f"{np.max(error / allowed):.3g} times the bound"


def check_all(exact, actual, dtype):
    for expected, array in zip(exact, actual, strict=True):
        expected.check(array, dtype)


def widen(array):
    return array.astype(np.longdouble if array.dtype == "float64" else np.float64)


def sum_to(array, shape):
    padded = (1,) * (array.ndim - len(shape)) + tuple(shape)
    axes = tuple(axis for axis, extent in enumerate(padded) if extent == 1)
    return np.asarray(array.sum(axes)).reshape(shape)


def normal_cdf(v):
    if v.dtype == np.float64:
        return np.vectorize(math.erfc, otypes=[v.dtype])(-v / math.sqrt(2)) / 2

    # NumPy has no erfc in long double: a series near 0, and Laplace's continued fraction beyond.
    near, far = np.minimum(abs(v), 2), np.maximum(abs(v), 2)
    series, fraction = np.ones_like(v), far
    for n in range(32, 0, -1):
        series = 1 + series * near * near / (2 * n + 1)
    for n in range(160, 0, -1):
        fraction = far + n / fraction
    density = np.exp(-v * v / 2) * root_two_over_pi(v) / 2
    tail = np.where(abs(v) < 2, 0.5 - density * near * series, density / fraction)
    return np.where(v < 0, tail, 1 - tail)


def root_two_over_pi(v):
    return np.sqrt(2 / np.arccos(v.dtype.type(-1)))


def sigmoid(v):
    return np.exp(-np.logaddexp(0, -v))


def activation(name, scale):
    """U and its derivative."""

    def cubic(v, factor):
        return 2 * root_two_over_pi(v) * (v + factor * 44715 * v**3 / 10**6)

    return {
        "scale": (lambda v: scale * v, lambda v: np.full_like(v, scale)),
        "relu": (lambda v: np.maximum(v, 0), lambda v: (v > 0).astype(v.dtype)),
        "tanh": (np.tanh, lambda v: 4 * sigmoid(2 * v) * sigmoid(-2 * v)),
        "sigmoid": (sigmoid, lambda v: sigmoid(v) * sigmoid(-v)),
        "silu": (lambda v: v * sigmoid(v), lambda v: sigmoid(v) * (1 + v * sigmoid(-v))),
        "gelu_tanh": (
            lambda v: v * sigmoid(cubic(v, 1)),
            lambda v: sigmoid(cubic(v, 1)) * (1 + cubic(v, 3) * sigmoid(-cubic(v, 1))),
        ),
        "gelu_erf": (
            lambda v: v * normal_cdf(v),
            lambda v: normal_cdf(v) + v * np.exp(-v * v / 2) * root_two_over_pi(v) / 2,
        ),
    }[name]


def elementwise(function, *inputs):
    """The function's value, with its sensitivity by central differences."""
    inputs = np.broadcast_arrays(*map(widen, inputs))
    rough = [array.astype(np.float64) for array in inputs]
    step = 1e-6

    def nudged(index, factor):
        return function(*(v * factor if i == index else v for i, v in enumerate(rough)))

    sensitivity = sum(abs(nudged(i, 1 + step) - nudged(i, 1 - step)) for i in range(len(inputs)))
    return Exact(np.asarray(function(*inputs)), np.asarray(sensitivity / (2 * step)))


def fused_elemwise_activation(x, y, grad, functors, scale=None):
    u, slope = activation(re.search(r"(\w+)\(", functors)[1], scale)
    result, dx, dy = {
        "U(x + y)": (
            lambda x, y: u(x + y),
            lambda x, y, g: g * slope(x + y),
            lambda x, y, g: g * slope(x + y),
        ),
        "U(x * y)": (
            lambda x, y: u(x * y),
            lambda x, y, g: g * slope(x * y) * y,
            lambda x, y, g: g * slope(x * y) * x,
        ),
        "x + U(y)": (lambda x, y: x + u(y), lambda x, y, g: g, lambda x, y, g: g * slope(y)),
        "x * U(y)": (
            lambda x, y: x * u(y),
            lambda x, y, g: g * u(y),
            lambda x, y, g: g * x * slope(y),
        ),
    }[re.sub(r"\w+\(", "U(", functors)]
    return [
        elementwise(result, x, y),
        elementwise(dx, x, y, grad).summed_to(x.shape),
        elementwise(dy, x, y, grad).summed_to(y.shape),
    ]


def swiglu(x, y, grad):
    if y is not None:
        result, dy, dx = fused_elemwise_activation(y, x, grad, "x * silu(y)")
        return [result, dx, dy]
    result, *halves = swiglu(*np.split(x, 2, axis=-1), grad)
    value = np.concatenate([half.value for half in halves], axis=-1)
    return [result, Exact(value, np.concatenate([half.sensitivity for half in halves], axis=-1))]


def extreme(size, p, over):
    return np.max(size, initial=0, **over) if p > 0 else np.min(size, initial=np.inf, **over)


@np.errstate(divide="ignore", invalid="ignore")
def norm_of(v, grad, p, axis):
    """The norm of wide values, in the shape of grad, and each element's gradient."""
    axis = tuple(axis) if isinstance(axis, list) else axis
    size = abs(v)
    over = {"axis": axis, "keepdims": True}
    k = 0
    if p == 0:
        norm = np.sum(v != 0, **over).astype(v.dtype)
        weight = growth = np.zeros_like(v)
    elif np.isinf(p):
        norm = extreme(size, p, over)
        weight, growth = (size == norm) / np.sum(size == norm, dtype=v.dtype, **over), 1
    else:
        k = max(1, 1 / abs(p))
        unit = extreme(size, p, over)  # Without it, a large p would overflow even a long double.
        unit = np.where((unit > 0) & (unit < np.inf), unit, 1)
        norm = unit * np.sum((size / unit) ** p, **over) ** (1 / v.dtype.type(p))
        usable = (size > 0) & (norm > 0)
        weight = np.where(usable, (size / norm) ** (v.dtype.type(p) - 1), 0)
        growth = np.where(usable, 1 + abs(p - 1) * (2 * k + abs(np.log(size / norm))), 0)
    norm = np.asarray(norm if v.size else np.zeros_like(norm))
    term = np.asarray(widen(grad).reshape(norm.shape) * np.sign(v) * weight)
    return Exact(norm, k * norm).reshaped(grad.shape), Exact(term, np.asarray(abs(term) * growth))


def p_norm(x, grad, p=2.0, axis=None):
    return list(norm_of(widen(x), grad, p, axis))


def dist(x, y, grad, p=2.0, axis=None):
    difference = widen(x) - widen(y)
    if np.isinf(p):  # Ties are judged after rounding to the wide type.
        wide = wide_type(x.dtype)
        difference = widen(np.asarray(x.astype(wide) - y.astype(wide)))
    norm, term = norm_of(np.asarray(difference), grad, p, axis)
    return [norm, term.summed_to(x.shape), Exact(-term.value, term.sensitivity).summed_to(y.shape)]


def cdist(x1, x2, grad, p=2.0):
    norm, dx1, dx2 = dist(x1[..., :, None, :], x2[..., None, :, :], grad, p, -1)
    return [norm, dx1.reshaped(x1.shape), dx2.reshaped(x2.shape)]


def expand_grad(shape, grad):
    return Exact(widen(grad), abs(widen(grad))).summed_to(shape)
