"""A row's normalisation in array operations."""

import math

from pullback._autodiff.framework import Framework
from pullback._autodiff.shapes import is_known_as
from pullback._types import Array


def standardized(fw: Framework, x: Array, eps: float, centers: bool) -> tuple[Array, Array]:
    """n = x r, and r = 1 / sqrt(mean(x^2) + eps). If it centers, x - mean(x) stands for x.

    Where r would be infinite both are 0, as in the kernel.
    """
    if is_known_as(x.shape[-1], 0):
        return x, x

    def largest(array: Array) -> Array:
        return fw.max(fw.detach(array), (x.ndim - 1,), keepdim=True)

    if centers:  # A row far from 0 is moved to touch it, or its deviations would be rounded away.
        low, high = -largest(-x), largest(x)
        x = x - (fw.held(low < 0, 0, low) + fw.held(high > 0, 0, high))

    # In this unit no square overflows, and none that counts underflows.
    unit, floor = largest(abs(x)), math.sqrt(eps)
    unit = fw.held(unit < floor, floor, unit)
    unit = fw.held(unit <= 0, 1, unit)
    # XLA multiplies by the reciprocal, which it would flush for the largest numbers.
    shrink = fw.held(unit > 1e30, 2.0**-30, fw.xp.ones_like(unit))
    unit = unit * shrink
    x = x * shrink / unit
    if centers:
        x = x - fw.row_mean(x)
    margin = shrink * fw.number(floor, x) / unit
    variance = fw.row_mean(x * x) + margin * margin
    is_flat = variance <= 0
    r = fw.held(is_flat, 0, 1 / fw.xp.sqrt(fw.held(is_flat, 1, variance)))
    return x * r, r * shrink / unit
