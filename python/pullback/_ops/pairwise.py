"""Distances between the rows of two matrices."""

from collections.abc import Hashable, Sequence
from typing import Any

from pullback._autodiff.framework import Framework
from pullback._autodiff.registration import differentiable
from pullback._autodiff.shapes import Subscripts
from pullback._autodiff.terms import sum_to, total
from pullback._core import run
from pullback._ops.norm import NormOfDifference, composed_norm
from pullback._types import Accumulate, Array, Arrays, Extents, Needs, Outputs


def cdist(x1: Array, x2: Array, p: float = 2.0, *, out: Array | None = None) -> Array:
    """The (..., n, m) distances between the rows of x1 (..., n, d) and of x2 (..., m, d).

    It always subtracts, so near neighbours stay apart far from the origin.
    """
    return run("cdist", x1, x2, p=p, out=out)


def cdist_grad(
    x1: Array,
    x2: Array,
    grad: Array,
    p: float = 2.0,
    *,
    result: Array | None = None,
    needs: Needs = (True, True),
    accumulate: Accumulate = False,
    out: Outputs = None,
) -> tuple[Array, Array]:
    """The gradients (dx1, dx2) of `cdist`. The forward's `result` can save a sweep."""
    return tuple(
        run("cdist_grad", x1, x2, grad, result, p=p, needs=needs, accumulate=accumulate, out=out)
    )


def nearest(
    x1: Array, x2: Array, p: float = 2.0, *, k: int = 1, out: Outputs = None
) -> tuple[Array, Array]:
    """For each row of x1, the k nearest rows of x2, without storing all the distances.

    Returns (distances, indices), both (..., n, k), in rising order. A NaN comes first, and of
    equal distances the lower row number. p is above 0, and k is at most 64.
    """
    return tuple(run("nearest", x1, x2, p=p, k=k, out=out))


def nearest_grad(
    x1: Array,
    x2: Array,
    indices: Array,
    grad: Array,
    p: float = 2.0,
    *,
    needs: Needs = (True, True),
    accumulate: Accumulate = False,
    out: Outputs = None,
) -> tuple[Array, Array]:
    """The gradients (dx1, dx2) of the distances that `nearest` returned with these indices."""
    return tuple(
        run("nearest_grad", x1, x2, indices, grad, p=p, needs=needs, accumulate=accumulate, out=out)
    )


@differentiable("cdist")
class Cdist(NormOfDifference):
    @staticmethod
    def counterpart(xp: Any, x: Array) -> Array:
        return xp.cdist(x, x)

    def composed(self, fw: Framework, *inputs: Any) -> Arrays:
        t = inputs[0][..., None, :] - inputs[1][..., None, :, :]
        return (composed_norm(fw, t, self.p, (t.ndim - 1,), keepdim=False),)

    def matched_labels(self, rank: int) -> Sequence[Hashable]:
        return ("d",)

    def subscripts(self, rank: int) -> Subscripts:
        batch = range(rank - 2)
        return Subscripts([(*batch, "n", "d"), (*batch, "m", "d")], [(*batch, "n", "m")], ("d",))

    def _others(self, fw: Framework, x2: Array, kept: Array) -> Array:
        """For each row of x1, the rows of x2 that it is compared with."""
        return x2[..., None, :, :]

    def _others_transposed(self, fw: Framework, term: Array, x2: Array, kept: Array) -> Array:
        return term.sum(-3)

    def _difference(self, fw: Framework, inputs: Arrays, kept: Array) -> Array:
        x1, x2 = inputs
        return total(
            None if x1 is None else x1[..., None, :],
            None if x2 is None else -self._others(fw, x2, kept),
        )

    def _transposed(self, fw: Framework, term: Array, saved: Arrays) -> Arrays:
        x1, x2, kept = saved
        others = self._others_transposed(fw, term, x2, kept)
        return sum_to(term.sum(-2), x1.shape), -sum_to(others, x2.shape)

    def _reduced_axes(self, rank: int) -> tuple[int, ...]:
        return (rank - 1,)


@differentiable("nearest")
class Nearest(Cdist):
    wide_result = False
    k: int

    def composed(self, fw: Framework, *inputs: Any) -> Arrays:
        (distances,) = super().composed(fw, *inputs)
        keys = fw.xp.where(fw.xp.isnan(distances), -fw.xp.ones_like(distances), distances)
        indices = fw.smallest(fw.detach(keys), self.k)
        return fw.take_along(distances, indices, -1), indices

    def keeps_output(self) -> bool:
        return True

    def subscripts(self, rank: int) -> Subscripts:
        picked = (*range(rank - 2), "n", "k")
        return Subscripts(super().subscripts(rank).inputs, [picked, picked], ("m", "d", "k"))

    def output_extents(self, extents: dict[Hashable, Any]) -> dict[Hashable, Any]:
        return {"k": self.k}

    def _rows(self, fw: Framework, x2: Array, kept: Array) -> tuple[Array, Extents]:
        """The indices as (..., n k, d), and the shape of x2 with the same leading axes."""
        *batch, n, k = kept.shape
        rows = fw.broadcast_to(kept.reshape((*batch, n * k, 1)), (*batch, n * k, x2.shape[-1]))
        return rows, (*batch, *x2.shape[-2:])

    def _others(self, fw: Framework, x2: Array, kept: Array) -> Array:
        rows, shape = self._rows(fw, x2, kept)
        picked = fw.take_along(fw.broadcast_to(x2, shape), rows, -2)
        return picked.reshape((*kept.shape, shape[-1]))

    def _others_transposed(self, fw: Framework, term: Array, x2: Array, kept: Array) -> Array:
        rows, shape = self._rows(fw, x2, kept)
        return fw.add_along(term.reshape(rows.shape), rows, -2, shape)
