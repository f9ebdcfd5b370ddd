"""The nearest rows of one matrix to each row of another."""

import math
import re
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from pullback._autodiff.framework import Framework
from pullback._autodiff.registration import differentiable
from pullback._autodiff.shapes import Subscripts
from pullback._core import run
from pullback._ops.pairwise import Pairwise
from pullback._types import Accumulate, Array, Arrays, Extents, Flags, Lengths, Needs, Outputs


def nearest(
    x1: Array,
    x2: Array,
    p: float = 2.0,
    *,
    k: int = 1,
    squared: bool = False,
    lengths1: Lengths = None,
    lengths2: Lengths = None,
    exclude_self: bool = False,
    out: Outputs = None,
) -> tuple[Array, Array]:
    """For each row of x1, the k nearest rows of x2, without storing all the distances.

    Returns (distances, indices), both (..., n, k), in rising order. A NaN comes first, and of
    equal distances the lower row number. p is above 0, and `squared` needs p = 2.

    The lengths say how many leading rows of each cloud are real. `exclude_self` leaves out row i
    of x2 for row i of x1. Where there is no neighbour, the distance is inf and the index -1.
    """
    inputs = x1, x2, _integers("lengths1", lengths1), _integers("lengths2", lengths2)
    return tuple(
        run("nearest", *inputs, p=p, k=k, squared=squared, exclude_self=exclude_self, out=out)
    )


def nearest_grad(
    x1: Array,
    x2: Array,
    indices: Array,
    grad: Array,
    p: float = 2.0,
    *,
    squared: bool = False,
    needs: Needs = (True, True),
    accumulate: Accumulate = False,
    out: Outputs = None,
) -> tuple[Array, Array]:
    """The gradients (dx1, dx2) of the distances that `nearest` returned with these indices.

    An index of -1 adds nothing.
    """
    inputs = x1, x2, indices, grad
    return tuple(
        run(
            "nearest_grad",
            *inputs,
            p=p,
            squared=squared,
            needs=needs,
            accumulate=accumulate,
            out=out,
        )
    )


def _integers(name: str, given: Lengths) -> Lengths:
    """The kernel takes only int32 and int64. Another library's array stays as it is, if it can."""
    if given is None or type(given) is int:
        return given
    is_foreign = hasattr(given, "__dlpack__") and not isinstance(given, np.ndarray)
    if is_foreign and not re.search("(?i)uint|int8|int16", str(getattr(given, "dtype", ""))):
        return given
    try:
        array = np.asanyarray(given)
    except (TypeError, ValueError) as error:
        raise TypeError(f"nearest: {name} must be integers ({error})") from None
    if array.dtype.kind not in "iu" and array.size > 0:
        raise TypeError(f"nearest: {name} must be integers, got {array.dtype}")
    return array.astype(np.int64, copy=False)


@differentiable("nearest")
class Nearest(Pairwise):
    wide_result = False
    lengths = ("lengths1", "lengths2")
    k: int
    squared: bool = False
    exclude_self: bool = False
    wide: bool = False

    def stays_wide(self) -> bool:
        return self.wide

    def out_of_range(self, fw: Framework, inputs: Arrays) -> dict[int, Array]:
        return {
            i: (inputs[i] < 0) | (inputs[i] > fw.extent(inputs[i - 2], -2))
            for i in (2, 3)
            if inputs[i] is not None
        }

    def keeps_output(self) -> bool:
        return True

    def subscripts(self, rank: int) -> Subscripts:
        batch = tuple(range(rank - 2))
        inputs = [(*batch, "n", "d"), (*batch, "m", "d"), batch, batch]
        return Subscripts(inputs, [(*batch, "n", "k")] * 2, ("m", "d", "k"))

    def forward_subscripts(self, shapes: Sequence[Extents]) -> Subscripts:
        """A shard would number the rows of x1 from 0."""
        inputs, outputs, unsharded = super().forward_subscripts(shapes)
        numbers_rows = self.exclude_self or shapes[2] is not None
        return Subscripts(inputs, outputs, (*unsharded, "n") if numbers_rows else unsharded)

    def output_extents(self, extents: dict[Hashable, Any]) -> dict[Hashable, Any]:
        return {"k": self.k}

    def mapped_inputs(self, is_mapped: Flags) -> Sequence[bool | None]:
        """The batch is that of the clouds, even if only the lengths differ."""
        return [is_mapped[0] or not is_mapped[1], *is_mapped[1:]]

    def composed(self, fw: Framework, *inputs: Any) -> Arrays:
        xp, (x1, x2, *lengths) = fw.xp, inputs
        lengths1, lengths2 = (
            None if each is None else fw.cast(each, fw.index_type())[..., None, None]
            for each in lengths
        )
        t = _unpadded(fw, x1, lengths1)[..., None, :] - _unpadded(fw, x2, lengths2)[..., None, :, :]
        distances = self._composed_distances(fw, t)
        if self.exclude_self or lengths2 is not None:  # Fewer than k may be left.
            spare = fw.cast(fw.arange(self.k + 1, t), distances.dtype)
            spare = spare + xp.zeros_like(fw.sum(distances, [-1], keepdim=True))
            distances = fw.concat([distances, spare], -1)
        queries = _row_numbers(fw, x1)

        def rows_at(places: Array) -> Array:
            return xp.where(places >= queries, places + 1, places) if self.exclude_self else places

        def is_absent(rows: Array) -> Array:
            absent = rows >= fw.extent(x2, -2)
            absent = absent if lengths1 is None else absent | (queries >= lengths1)
            return absent if lengths2 is None else absent | (rows >= lengths2)

        # With a query's own row taken out, the absent rows are the last, and lose a tie at inf.
        keys = fw.held(xp.isnan(distances), -1, fw.detach(distances))
        if self.exclude_self:
            keys = xp.where(fw.columns(keys)[:-1] >= queries, keys[..., 1:], keys[..., :-1])
        keys = fw.held(is_absent(rows_at(fw.columns(keys))), math.inf, keys)
        rows = rows_at(fw.smallest(keys, self.k))
        absent = is_absent(rows)
        picked = fw.take_along(distances, rows, -1)
        return fw.held(absent, math.inf, picked), fw.held(absent, -1, rows)

    def recomposed(self, fw: Framework, inputs: Arrays, kept: Array) -> Arrays:
        distances = self._composed_distances(fw, self._difference(fw, inputs, kept))
        return fw.held(kept < 0, math.inf, distances), kept

    def hvp(self, fw: Framework, saved: Arrays, grads: Arrays, directions: Arrays) -> Arrays:
        return super().hvp(fw, saved, [fw.held(saved[-1] < 0, 0, grads[0])], directions)

    def _difference(self, fw: Framework, inputs: Arrays, kept: Array) -> Array:
        return fw.held(kept[..., None] < 0, 0, super()._difference(fw, inputs, kept))

    def _rows(self, fw: Framework, x2: Array, kept: Array) -> tuple[Array, Extents]:
        """The indices as (..., n k, d), into an x2 of this shape, whose first row stands for -1."""
        (*batch, n, k), (m, d) = kept.shape, x2.shape[-2:]
        rows = fw.broadcast_to((kept + 1).reshape((*batch, n * k, 1)), (*batch, n * k, d))
        return rows, (*batch, m + 1, d)

    def _others(self, fw: Framework, x2: Array, kept: Array) -> Array:
        rows, shape = self._rows(fw, x2, kept)
        table = fw.concat([fw.zeros(x2, (*x2.shape[:-2], 1, shape[-1])), x2], -2)
        picked = fw.take_along(fw.broadcast_to(table, shape), rows, -2)
        return picked.reshape((*kept.shape, shape[-1]))

    def _others_transposed(self, fw: Framework, term: Array, x2: Array, kept: Array) -> Array:
        rows, shape = self._rows(fw, x2, kept)
        return fw.add_along(term.reshape(rows.shape), rows, -2, shape)[..., 1:, :]


def _row_numbers(fw: Framework, x: Array) -> Array:
    return fw.arange(fw.extent(x, -2), x)[:, None]


def _unpadded(fw: Framework, x: Array, lengths: Array) -> Array:
    return x if lengths is None else fw.held(_row_numbers(fw, x) >= lengths, 0, x)
