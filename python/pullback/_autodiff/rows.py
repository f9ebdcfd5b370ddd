"""What the ops along the last axis share."""

from collections.abc import Sequence

from pullback._autodiff.framework import Framework
from pullback._autodiff.op import Op
from pullback._autodiff.shapes import Subscripts
from pullback._types import Array, Extents, Flags


class RowOp(Op):
    """An op on whole rows, whose weights have one value for each column and no other axis."""

    broadcasts = False

    def _is_weight(self) -> Flags:
        return [role == "wide or same" for role in self.inputs.values()]

    def canonical(self, shapes: Sequence[Extents]) -> tuple[Op, Sequence[Extents]]:
        return self, shapes

    def subscripts(self, rank: int) -> Subscripts:
        axes = tuple(range(rank))
        by_role = {"values": axes, "wide or same": axes[-1:], "labels": axes[:-1]}
        inputs = [by_role[role] for role in self.inputs.values()]
        return Subscripts(inputs, [axes] * len(self.outputs), unsharded=axes[-1:])

    def can_batch(self, is_mapped: Flags) -> bool:
        pairs = zip(self._is_weight(), is_mapped, strict=True)
        return not self.couples_rows() and not any(map(all, pairs))

    def mapped_inputs(self, is_mapped: Flags) -> Sequence[bool | None]:
        return [None if is_weight else True for is_weight in self._is_weight()]


def over_rows(fw: Framework, term: Array) -> Array:
    """The sum over all axes but the last."""
    if term is None or term.ndim == 1:
        return term
    return fw.sum(term, tuple(range(term.ndim - 1)), keepdim=False)
