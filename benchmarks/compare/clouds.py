"""The points of a search, which every process draws alike."""

import numpy as np

from .cases import Case, Shape
from .inputs import Array

# What half of the rows become.
PADDINGS = {"zeros": 0.0, "inf": np.inf, "1e30": 1e30}
FORMS = ("clean", *PADDINGS, "times 1e30", "curve, shuffled", "curve, in order")


def _cloud(form: str, shape: Shape, random: np.random.Generator) -> Array:
    rows, d = shape
    if form == "volume":
        return random.random(shape, np.float32)
    if form.startswith("curve"):
        along = np.sort(random.random((rows, 1)), 0)
        curve = np.cos(along * (1 + np.arange(d) % 5) + np.arange(d)).astype(np.float32)
        return curve if form.endswith("in order") else random.permutation(curve)
    points = random.standard_normal(shape, np.float32)
    half = random.random(rows) < 0.5
    if form == "surface":
        points /= np.linalg.norm(points, axis=1, keepdims=True)
    elif form == "times 1e30":
        points[half] *= 1e30
    elif form in PADDINGS:
        points[half] = PADDINGS[form]
    return points


def clouds(case: Case) -> list[Array]:
    random = np.random.default_rng(0)
    return [_cloud(case.attrs.get("form", "clean"), shape, random) for shape in case.shapes]
