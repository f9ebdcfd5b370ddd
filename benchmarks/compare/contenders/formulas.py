"""The formulas that read the same in every framework."""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

from ..cases import Case

Function = Callable[..., Any]


def fused(case: Case, activations: Mapping[str, Function]) -> Function:
    name, binary_name, is_outer = case.functors
    scale = case.attrs.get("scale", 1.0)
    activation: Function = (lambda v: v * scale) if name == "scale" else activations[name]
    binary = getattr(operator, binary_name)
    if is_outer:
        return lambda x, y: activation(binary(x, y))
    return lambda x, y: binary(x, activation(y))


def written_out_norm(xp: Any, p: float, axis: Any) -> Function:
    power = int(p) if p.is_integer() else p  # A whole power becomes multiplications.
    if p == math.inf:
        return lambda v: xp.amax(abs(v), axis)
    if p == 1:
        return lambda v: abs(v).sum(axis)
    if p == 2:
        return lambda v: xp.sqrt(xp.square(v).sum(axis))
    return lambda v: (abs(v) ** power).sum(axis) ** (1 / p)


def by_norm(case: Case, norm: Function) -> Function:
    """p_norm, dist or cdist, from a norm over `norm_axis(case)`."""
    if case.op == "p_norm":
        return norm
    if case.op == "dist":
        return lambda x, y: norm(x - y)
    return lambda x, y: norm(x[..., :, None, :] - y[..., None, :, :])


def norm_axis(case: Case) -> Any:
    return -1 if case.op in ("cdist", "nearest") else case.axis


def summed_axes(case: Case) -> tuple[int, ...]:
    """Those of expand_grad."""
    small, large = case.shapes
    padded = (1,) * (len(large) - len(small)) + small
    return tuple(axis for axis, extent in enumerate(large) if padded[axis] != extent)
