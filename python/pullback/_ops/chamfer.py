"""The Chamfer distance between clouds of points, for the framework modules."""

import math
from collections.abc import Callable
from typing import Any

from pullback._autodiff.attributes import frozen
from pullback._autodiff.framework import Framework
from pullback._autodiff.promotion import with_lengths
from pullback._ops.nearest import Nearest
from pullback._types import Array, Lengths


def chamfer_distance(
    fw: Framework,
    apply: Callable[..., Any],
    x1: Array,
    x2: Array,
    p: float,
    squared: bool | None,
    lengths1: Lengths,
    lengths2: Lengths,
    reduction: str,
    directions: str,
) -> Array:
    """`apply` is the framework's way to call an op."""
    _check_choice("reduction", reduction, ("mean", "sum", "max"))
    _check_choice("directions", directions, ("both", "forward"))
    if squared is None:
        squared = reduction != "max" and bool(frozen(fw, "real", p) == 2)
    search = {"p": p, "k": 1, "squared": squared, "exclude_self": False, "wide": True}

    def one_way(queries: Array, cloud: Array, of_queries: Lengths, of_cloud: Lengths) -> Array:
        if of_cloud is None and _may_be_empty(fw, cloud):
            of_cloud = fw.extent(cloud, -2)  # With a length, an empty cloud is no error.
        distances, rows = apply("nearest", (queries, cloud, of_queries, of_cloud), search)
        if of_queries is not None or of_cloud is not None:
            distances = fw.held(rows < 0, 0, distances)
        elif reduction == "mean" and not _may_be_empty(fw, queries):
            return distances.mean((-2, -1))
        if reduction == "max":  # The frameworks' own refuse an empty axis, or lose a NaN.
            return apply(
                "p_norm", (distances,), {"p": math.inf, "axis": (-2, -1), "keepdim": False}
            )
        total = distances.sum((-2, -1))
        if reduction == "sum":
            return total
        count = (rows >= 0).sum((-2, -1))
        return fw.divided(total, fw.cast(fw.held(count < 1, 1, count), total.dtype))

    try:
        _, _, lengths1, lengths2 = with_lengths(fw, Nearest, (x1, x2, lengths1, lengths2))
        forward = one_way(x1, x2, lengths1, lengths2)
    except (TypeError, ValueError) as error:
        if not str(error).startswith("nearest:"):
            raise
        raise type(error)(str(error).replace("nearest", "chamfer", 1)) from None
    if directions == "forward":
        return forward
    backward = one_way(x2, x1, lengths2, lengths1)
    return fw.xp.maximum(forward, backward) if reduction == "max" else forward + backward


def _check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if not (isinstance(value, str) and value in choices):
        error = ValueError if isinstance(value, str) else TypeError
        raise error(f"chamfer: {name} must be one of {', '.join(choices)}, got {value!r}")


def _may_be_empty(fw: Framework, cloud: Array) -> bool:
    """What is no cloud is left for `nearest` to refuse."""
    return getattr(cloud, "ndim", 0) >= 2 and fw.may_be_zero(fw.extent(cloud, -2))
