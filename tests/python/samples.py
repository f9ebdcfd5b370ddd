"""The dtypes, random arrays and data files that the tests share."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np

ROOT = Path(__file__).resolve().parents[2]

bfloat16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = ["float16", "bfloat16", "float32", "float64"]
INTEGERS = ["int8", "uint8", "int16", "int32", "int64"]
NUMBERS = [*FLOATS, *INTEGERS, "complex64", "complex128"]
ALL_DTYPES = ["bool", *NUMBERS]

ACTIVATIONS = ["scale", "relu", "tanh", "sigmoid", "silu", "gelu_tanh", "gelu_erf"]
FORMULAS = [
    form.format(U=activation)
    for activation in ACTIVATIONS
    for form in ("{U}(x + y)", "{U}(x * y)", "x + {U}(y)", "x * {U}(y)")
]
POWERS = [0, 1, 2, 3, 1.5, 0.5, -1, -2.5, np.inf, -np.inf]

PADDLE_SHAPES = json.loads((ROOT / "tests/data/paddle_shapes.json").read_text())
HARD_CASES = [
    json.loads(line) for line in (ROOT / "tests/data/hard_cases.jsonl").read_text().splitlines()
]


def random(shape, dtype="float32", seed=0):
    """Values of both signs, which depend on the shape and the seed."""
    dtype = np.dtype(dtype)
    rng = np.random.default_rng([seed, *shape])
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.asarray(rng.integers(limits.min, limits.max, shape, dtype, endpoint=True))
    values = 2 * rng.standard_normal(shape)
    if dtype.kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return np.asarray(values).astype(dtype)


def randoms(*shapes, dtype="float32"):
    """Independent arrays, one for each shape."""
    return [random(shape, dtype, seed) for seed, shape in enumerate(shapes)]


def every_value(dtype):
    """All 65,536 of a 16-bit float."""
    return np.arange(1 << 16, dtype="uint16").view(dtype)


def wide_type(dtype):
    return "float64" if dtype == "float64" else "float32"


def decode(array, dtype):
    """An array of the hard cases."""
    if "values" in array:
        flat = np.array([float(value) for value in array["values"]])
    else:
        flat = np.full(int(np.prod(array["shape"])), float(array["fill"]))
        for index, value in array.get("at", []):
            flat[index] = float(value)
    return flat.reshape(array["shape"]).astype(dtype)


def check_hard_case(case, differentiate):
    """`differentiate(op, inputs, attributes, grad)` returns the result and the gradients."""
    dtype = case["dtype"]
    inputs = [decode(array, dtype) for array in case["inputs"]]
    attributes = {key: float(v) if key == "p" else v for key, v in case["attrs"].items()}
    grad = decode(case.get("grad", {"shape": case["result"]["shape"], "fill": 1}), dtype)
    result, gradients = differentiate(case["op"], inputs, attributes, grad)

    pairs = [(result, case["result"])]
    if "grads" in case:
        pairs += zip(gradients, case["grads"], strict=True)
    for actual, expected in pairs:
        assert actual.dtype == dtype
        np.testing.assert_allclose(
            actual.astype("float64"),
            decode(expected, dtype).astype("float64"),
            rtol=case["rtol"],
            atol=1e-35 if case["rtol"] else 0,
            strict=True,
        )
