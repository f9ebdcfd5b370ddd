"""What the tests of the three frameworks share."""

import numpy as np
import pytest

from calls import EVERY_CALL, FUSED, TRAINING_CALLS, Call, signature
from samples import ACTIVATIONS

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]

# Every activation, every form of formula, and every kind of p.
FORMS = ["{}(x * y)", "x * {}(y)", "{}(x + y)", "x + {}(y)"]
FORMULA_CALLS = [
    Call(FUSED, [(2, 1), (3,)], {"functors": FORMS[i % 4].format(name), "scale": 0.5})
    for i, name in enumerate([*ACTIVATIONS, "tanh"])
]
POWER_CALLS = [Call("dist", [(2, 3), (3,)], {"p": p, "axis": 1}) for p in (0, 1, 0.5, -2, -np.inf)]
DERIVATIVE_CALLS = [*EVERY_CALL, *FORMULA_CALLS, *POWER_CALLS]

CDIST_HESSIAN = [[0.128, -0.096], [-0.096, 0.072]]


def thinned(cases, call, step=3):
    """The training calls take turns, which keeps the suite short."""
    return cases[TRAINING_CALLS.index(call) % step :: step] if call in TRAINING_CALLS else cases


def central_difference(function, inputs, directions, step=1e-6):
    """The derivative along the directions of a function from and to lists of NumPy arrays."""
    ahead, behind = (
        function([x + sign * step * u for x, u in zip(inputs, directions, strict=True)])
        for sign in (1, -1)
    )
    return [(a - b) / (2 * step) for a, b in zip(ahead, behind, strict=True)]


def assert_signatures(module, text):
    names = [name for name in module.__all__ if "patch" not in name]
    assert sorted(signature(getattr(module, name)) for name in names) == sorted(
        text.strip().splitlines()
    )
