"""The rotary embedding."""

from collections.abc import Hashable, Sequence
from typing import Any

from pullback._autodiff.composed import widened
from pullback._autodiff.framework import Framework
from pullback._autodiff.op import Op
from pullback._autodiff.registration import differentiable
from pullback._autodiff.shapes import Subscripts, is_known_as
from pullback._autodiff.terms import only, product, sum_to, total
from pullback._core import run
from pullback._types import Accumulate, Array, Arrays, Flags, Varies


def rope(
    x: Array, cos: Array, sin: Array, *, interleaved: bool = False, out: Array | None = None
) -> Array:
    """Turns each pair (a, b) of x's last axis into (a cos - b sin, b cos + a sin).

    The tables have one entry for each of h pairs, and their leading axes broadcast to x's. Pair i
    is elements (i, i + h) or, if `interleaved`, (2i, 2i + 1). Any elements past 2h are copied.
    """
    return run("rope", x, cos, sin, interleaved=interleaved, out=out)


def rope_grad(
    grad: Array,
    cos: Array,
    sin: Array,
    *,
    interleaved: bool = False,
    out: Array | None = None,
    accumulate: Accumulate = False,
) -> Array:
    """The gradient of `rope` with respect to x."""
    return run("rope_grad", grad, cos, sin, interleaved=interleaved, out=out, accumulate=accumulate)


@differentiable("rope")
class Rope(Op):
    """Array operations give a table's gradient, and only for that is x saved."""

    interleaved: bool

    def _pairs(self, fw: Framework, x: Array, table: Array) -> Arrays:
        h = fw.extent(table, -1)
        if self.interleaved:
            return x[..., 0 : 2 * h : 2], x[..., 1 : 2 * h : 2]
        return x[..., :h], x[..., h : 2 * h]

    def _turned(self, fw: Framework, x: Array, cos: Array, sin: Array, copies: bool) -> Array:
        """A table may be None. The elements past the pairs are copied, or else zeros."""
        table = sin if cos is None else cos
        if table is None:
            return None
        a, b = self._pairs(fw, x, table)
        turned = [total(product(a, cos), product(-b, sin)), total(product(b, cos), product(a, sin))]
        parts = [fw.interleave(*turned)] if self.interleaved else turned
        rest = x[..., 2 * fw.extent(table, -1) :]
        if not is_known_as(rest.shape[-1], 0):
            parts.append(rest if copies else fw.xp.zeros_like(rest))
        return fw.concat(parts, -1) if len(parts) > 1 else parts[0]

    def _of_tables(self, fw: Framework, x: Array, grad: Array, table: Array) -> Arrays:
        if x is None:
            return None, None
        (a, b), (da, db) = self._pairs(fw, x, table), self._pairs(fw, grad, table)
        return sum_to(da * a + db * b, table.shape), sum_to(db * a - da * b, table.shape)

    def composed(self, fw: Framework, *inputs: Any) -> Arrays:
        x, cos, sin = inputs
        return (self._turned(fw, x, cos, sin, copies=True),)

    def subscripts(self, rank: int) -> Subscripts:
        x, table = (*range(rank - 1), "row"), (*range(rank - 1), "pairs")
        return Subscripts([x, table, table], [x], unsharded=("row", "pairs"))

    def matched_labels(self, rank: int) -> Sequence[Hashable]:
        return ("pairs",)

    def mapped_inputs(self, is_mapped: Flags) -> Sequence[bool | None]:
        return True, *[any(is_mapped[1:])] * 2

    def kernel_suffices(self, inputs: Arrays, needs: Flags) -> bool:
        return not (needs[1] or needs[2])

    def saved(self, inputs: Arrays, outputs: Arrays, varies: Flags) -> list[Array]:
        return [inputs[0] if any(varies[1:]) else None, *inputs[1:], None]

    def gradients(self, fw: Framework, saved: Arrays, grads: Arrays, needs: Flags) -> Arrays:
        dx = None
        if needs[0]:
            dx = fw.backward(self, (None, *saved[1:]), grads, (True, False, False))[0]
        if not any(needs[1:]):
            return dx, None, None
        x, grad = widened(fw, (saved[0], *grads))
        return only(needs, [dx, *self._of_tables(fw, x, grad, saved[1])])

    def is_linear(self, varies: Varies) -> bool:
        return not any(varies[1:])

    def tangent(self, fw: Framework, saved: Arrays, directions: Arrays) -> Arrays:
        (x, cos, sin, _), (u, dcos, dsin) = saved, directions
        direct = None if u is None else fw.forward(self, u, cos, sin)[0]
        return (total(direct, self._turned(fw, x, dcos, dsin, copies=False)),)

    def hvp(self, fw: Framework, saved: Arrays, grads: Arrays, directions: Arrays) -> Arrays:
        (grad,), (u, dcos, dsin) = grads, directions
        of_x = self._turned(fw, grad, dcos, product(dsin, -1), copies=False)
        return of_x, *self._of_tables(fw, u, grad, saved[1])
