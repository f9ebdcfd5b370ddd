"""The long double references agree with mpmath, far inside the bound of float64."""

import mpmath
import numpy as np
import pytest
from mpmath import mpf

import reference

TOLERANCE = 2.0**-56  # A 128th of the bound.


def sigmoid(v):
    return 1 / (1 + mpmath.exp(-v))


def gelu_tanh(v):
    return v * (1 + mpmath.tanh(mpmath.sqrt(2 / mpmath.pi) * (v + mpf("0.044715") * v**3))) / 2


DEFINITIONS = {
    "tanh": mpmath.tanh,
    "sigmoid": sigmoid,
    "silu": lambda v: v * sigmoid(v),
    "gelu_tanh": gelu_tanh,
    "gelu_erf": lambda v: v * mpmath.ncdf(v),
}


def precise(value):
    return mpmath.fdiv(*value.as_integer_ratio())


@pytest.mark.parametrize("name", DEFINITIONS)
def test_activation_reference(name):
    sizes = np.array([1e-200, 1e-9, 0.1, 0.75, 1.28, 1.999, 2, 2.5, 6, 20], np.longdouble)
    points = np.concatenate([sizes, -sizes])
    values = [function(points) for function in reference.activation(name, None)]
    with mpmath.workdps(400):
        for i, point in enumerate(map(precise, points)):
            exact = list(mpmath.diffs(DEFINITIONS[name], point, 2))
            for order in (0, 1):
                size = abs(exact[order]) + abs(point * exact[order + 1])
                assert abs(precise(values[order][i]) - exact[order]) <= TOLERANCE * size


@pytest.mark.parametrize("p", [0.02, 0.5, 1.5, 3, np.e, -2.5, 1000.5])
@pytest.mark.parametrize("size", [1e-250, 1, 1e250])
def test_norm_reference(p, size):
    x = np.array([0.7, -1.3, 1.29]) * size
    norm, gradient = reference.p_norm(x, np.ones(()), p)
    with mpmath.workdps(50):
        exact = mpmath.fsum(abs(mpf(v)) ** p for v in x) ** (1 / mpf(p))
        assert abs(precise(norm.value[()]) - exact) <= TOLERANCE * precise(norm.sensitivity[()])
        for v, term, room in zip(x, gradient.value, gradient.sensitivity, strict=True):
            slope = mpmath.sign(v) * (abs(v) / exact) ** (mpf(p) - 1)
            assert abs(precise(term) - slope) <= TOLERANCE * precise(room)
