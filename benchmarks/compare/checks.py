"""Compares outputs with the float64 reference, at a sample of their elements."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .cases import Case
from .inputs import Array

SAMPLES = 8192

# A peer is left out only when it is plainly wrong. pullback must be right to its dtype.
PEER_TOLERANCE = 0.05
OUR_TOLERANCE = {"float64": 1e-12, "float32": 1e-5, "float16": 2**-10, "bfloat16": 2**-7}


@dataclass
class Probe:
    shape: tuple[int, ...]
    places: Array  # Row-major.
    values: Array


def probes_of(outputs: Sequence[Array]) -> list[Probe]:
    """Random elements, the two ends, and the largest, which finds a gradient that is mostly 0."""
    probes = []
    for output in outputs:
        drawn = np.random.default_rng(0).integers(output.size, size=SAMPLES)
        places = np.unique([*drawn, 0, output.size - 1, output.argmax(), output.argmin()])
        probes.append(Probe(output.shape, places, output.flat[places]))
    return probes


def error_at(probe: Probe, output: Array) -> float:
    """The mean error over the mean magnitude."""
    if output.shape != probe.shape:
        return math.inf
    errors = np.abs(output.flat[probe.places].astype(np.float64) - probe.values)
    return float(errors.sum() / np.abs(probe.values).sum())


def asked_of_peers(case: Case, probes: list[Probe]) -> list[Probe]:
    """Rounding to 16 bits makes ties, and a tie moves a whole gradient: only the result counts."""
    selects = case.op == "nearest" or math.isinf(case.p)
    return probes[:1] if selects and case.element.itemsize == 2 else probes
