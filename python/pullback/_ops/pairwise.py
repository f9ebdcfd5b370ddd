"""Distances between the rows of two matrices."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

from pullback._autodiff.framework import Framework
from pullback._autodiff.registration import differentiable
from pullback._autodiff.shapes import Subscripts
from pullback._autodiff.terms import sum_to, total
from pullback._core import run
from pullback._ops.norm import NormOfDifference, composed_norm
from pullback._types import Accumulate, Array, Arrays, Needs, Outputs


def cdist(
    x1: Array, x2: Array, p: float = 2.0, *, squared: bool = False, out: Array | None = None
) -> Array:
    """The (..., n, m) distances between the rows of x1 (..., n, d) and of x2 (..., m, d).

    It always subtracts, so near neighbours stay apart far from the origin. `squared` needs p = 2.
    """
    return run("cdist", x1, x2, p=p, squared=squared, out=out)


def cdist_grad(
    x1: Array,
    x2: Array,
    grad: Array,
    p: float = 2.0,
    *,
    squared: bool = False,
    result: Array | None = None,
    needs: Needs = (True, True),
    accumulate: Accumulate = False,
    out: Outputs = None,
) -> tuple[Array, Array]:
    """The gradients (dx1, dx2) of `cdist`. The forward's `result` can save a sweep."""
    inputs = x1, x2, grad, result
    return tuple(
        run(
            "cdist_grad", *inputs, p=p, squared=squared, needs=needs, accumulate=accumulate, out=out
        )
    )


def _squares(fw: Framework, t: Array) -> Array:
    return fw.sum(fw.detach(t) ** 2, [-1], keepdim=True)


def _composed_square(fw: Framework, t: Array) -> Array:
    """Of the norm over the last axis. What is not finite counts, but has no derivative."""
    is_finite = abs(t) < math.inf
    finite, rest = fw.held(~is_finite, 0, t), fw.held(is_finite, 0, abs(fw.detach(t)))
    parts = (fw.xp.real(finite), fw.xp.imag(finite)) if fw.is_complex(t) else (finite,)
    return total(*[part * part for part in parts], rest).sum(-1)


class Pairwise(NormOfDifference):
    """The distances from each row of x1 to some rows of x2, or their squares."""

    mixes_dtypes = True
    squared: bool  # Each op declares it, after the fields that exported programs hold.

    @staticmethod
    def counterpart(xp: Any, x: Array) -> Array:
        return xp.cdist(x, x)

    def matched_labels(self, rank: int) -> Sequence[Hashable]:
        return ("d",)

    def tangent(self, fw: Framework, saved: Arrays, directions: Arrays) -> Arrays:
        if not self.squared:
            return super().tangent(fw, saved, directions)
        t, dt = (self._difference(fw, each, saved[-1]) for each in (saved, directions))
        is_far = _squares(fw, t) >= math.inf  # Such a distance stays so.
        return (2 * (fw.held(is_far, 0, t) * fw.held(is_far, 0, dt)).sum(-1),)

    def hvp(self, fw: Framework, saved: Arrays, grads: Arrays, directions: Arrays) -> Arrays:
        if not self.squared:
            return super().hvp(fw, saved, grads, directions)
        t, dt = (self._difference(fw, each, saved[-1]) for each in (saved, directions))
        grad = grads[0][..., None]
        is_ignored = (abs(grad) <= 0) & ~(_squares(fw, t) < math.inf)
        return self._transposed(fw, 2 * grad * fw.held(is_ignored, 0, dt), saved)

    def _composed_distances(self, fw: Framework, t: Array) -> Array:
        if self.squared:
            return _composed_square(fw, t)
        return composed_norm(fw, t, self.p, (t.ndim - 1,), keepdim=False)

    def _others(self, fw: Framework, x2: Array, kept: Array) -> Array:
        """For each row of x1, the rows of x2 that it is compared with."""
        return x2[..., None, :, :]

    def _others_transposed(self, fw: Framework, term: Array, x2: Array, kept: Array) -> Array:
        return term.sum(-3)

    def _difference(self, fw: Framework, inputs: Arrays, kept: Array) -> Array:
        x1, x2 = inputs[:2]
        return total(
            None if x1 is None else x1[..., None, :],
            None if x2 is None else -self._others(fw, x2, kept),
        )

    def _transposed(self, fw: Framework, term: Array, saved: Arrays) -> Arrays:
        x1, x2, *lengths, kept = saved
        others = self._others_transposed(fw, term, x2, kept)
        return sum_to(term.sum(-2), x1.shape), -sum_to(others, x2.shape), *[None] * len(lengths)

    def _reduced_axes(self, rank: int) -> tuple[int, ...]:
        return (rank - 1,)


@differentiable("cdist")
class Cdist(Pairwise):
    squared: bool = False

    def composed(self, fw: Framework, *inputs: Any) -> Arrays:
        t = inputs[0][..., None, :] - inputs[1][..., None, :, :]
        return (self._composed_distances(fw, t),)

    def keeps_output(self) -> bool:
        return super().keeps_output() and not self.squared

    def subscripts(self, rank: int) -> Subscripts:
        batch = range(rank - 2)
        return Subscripts([(*batch, "n", "d"), (*batch, "m", "d")], [(*batch, "n", "m")], ("d",))
