"""The cross-entropy of logits with class labels."""

from collections.abc import Hashable
from typing import Any

from pullback._autodiff.composed import widened
from pullback._autodiff.framework import Framework
from pullback._autodiff.registration import differentiable
from pullback._autodiff.rows import over_rows
from pullback._autodiff.shapes import Subscripts
from pullback._autodiff.terms import total
from pullback._core import run
from pullback._ops.row_losses import RowLosses
from pullback._types import Accumulate, Array, Arrays, Flags, Outputs


def cross_entropy(
    logits: Array,
    labels: Array,
    *,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    scale: float = 1.0,
    softcap: float | None = None,
    class_weight: Array | None = None,
    save_stats: bool = False,
    out: Array | Outputs = None,
) -> Any:
    """The loss of logits (..., V) with labels (...), in float32 if the logits have 16 bits.

    The softmax is over scale * logits, capped smoothly at `softcap`. `z_loss` weighs the square of
    each row's logsumexp. `reduction` is "none", "sum" or "mean", which is 0 if no row counts.
    With `save_stats` it returns (loss, stats), and the stats make the backward faster.
    """
    return run(
        "cross_entropy",
        logits,
        labels,
        class_weight,
        reduction=reduction,
        ignore_index=ignore_index,
        label_smoothing=label_smoothing,
        z_loss=z_loss,
        scale=scale,
        softcap=softcap,
        save_stats=save_stats,
        out=out,
    )


def cross_entropy_grad(
    logits: Array,
    labels: Array,
    grad: Array,
    *,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    scale: float = 1.0,
    softcap: float | None = None,
    class_weight: Array | None = None,
    stats: Array | None = None,
    return_loss: bool = False,
    out: Array | Outputs = None,
    accumulate: Accumulate = False,
) -> Any:
    """The gradient of `cross_entropy` with respect to the logits, which `out` may overwrite.

    With `return_loss` it returns (dlogits, loss), so that no forward is needed.
    """
    return run(
        "cross_entropy_grad",
        logits,
        labels,
        grad,
        class_weight,
        stats,
        reduction=reduction,
        ignore_index=ignore_index,
        label_smoothing=label_smoothing,
        z_loss=z_loss,
        scale=scale,
        softcap=softcap,
        return_loss=return_loss,
        out=out,
        accumulate=accumulate,
    )


def _sum(fw: Framework, array: Array) -> Array:
    return fw.sum(array, tuple(range(array.ndim)), keepdim=False) if array.ndim else array


@differentiable("cross_entropy")
class CrossEntropy(RowLosses):
    """The reduction of the rows' losses. A mean's divisor moves with the class weights."""

    statistics = "stats"

    def _label_weights(self, fw: Framework, labels: Array, weight: Array) -> Array:
        """Their sum over the rows that count."""
        is_ignored = self.is_ignored(fw, labels)
        picked = fw.take(widened(fw, [weight])[0], fw.held(is_ignored, 0, labels))
        return _sum(fw, fw.held(is_ignored, 0, picked))

    def _averaged(self, fw: Framework, array: Array, labels: Array, weight: Array) -> Array:
        """Divided as the reduction asks."""
        if self.reduction != "mean":
            return array
        count = _sum(fw, fw.cast(~self.is_ignored(fw, labels), fw.index_type()))
        divisor = count if weight is None else self._label_weights(fw, labels, weight)
        return array / fw.held(count == 0, 1, fw.cast(divisor, array.dtype))

    def _reduced(self, fw: Framework, losses: Array, labels: Array, weight: Array) -> Array:
        if self.reduction == "none":
            return losses
        return self._averaged(fw, _sum(fw, losses), labels, weight)

    def _row_grads(self, fw: Framework, saved: Arrays, grad: Array) -> Array:
        """The transpose of `_reduced`."""
        return fw.broadcast_to(self._averaged(fw, grad, *saved[1:3]), saved[1].shape)

    def _growth(self, fw: Framework, saved: Arrays, dweight: Array) -> Array:
        """The relative change of a mean's divisor."""
        if self.reduction != "mean" or dweight is None:
            return None
        return self._averaged(fw, self._label_weights(fw, saved[1], dweight), *saved[1:3])

    def _growth_transposed(self, fw: Framework, saved: Arrays, term: Array) -> Array:
        logits, labels, weight, _ = saved
        is_label = fw.cast(fw.columns(logits), labels.dtype) == labels[..., None]
        counts = over_rows(
            fw, fw.cast(is_label & ~self.is_ignored(fw, labels)[..., None], term.dtype)
        )
        return counts * self._averaged(fw, term, labels, weight)

    def composed(self, fw: Framework, *inputs: Any) -> Arrays:
        return (self._reduced(fw, self.row_losses(fw, *inputs), *inputs[1:]),)

    def subscripts(self, rank: int) -> Subscripts:
        inputs, _, classes = super().subscripts(rank)
        rows, couples = inputs[1], self.couples_rows()
        unsharded = *classes, "stats", *(rows if couples else ())
        return Subscripts(inputs, [() if couples else rows, (*rows, "stats")], unsharded)

    def output_extents(self, extents: dict[Hashable, Any]) -> dict[Hashable, Any]:
        return {"stats": 2}

    def out_of_range(self, fw: Framework, inputs: Arrays) -> dict[int, Array]:
        logits, labels = inputs[:2]
        is_class = (labels >= 0) & (labels < fw.extent(logits, -1))
        return {1: ~(is_class | self.is_ignored(fw, labels))}

    def couples_rows(self) -> bool:
        return self.reduction != "none"

    def decomposed(self, fw: Framework, *inputs: Any) -> Arrays:
        logits, labels, weight = inputs
        if self.couples_rows():
            (weight,) = widened(fw, [weight])  # The two parts of its gradient may cancel.
            losses, stats = fw.forward(self.unreduced(), logits, labels, weight)
            return self._reduced(fw, losses, labels, weight), stats
        _, stats = fw.forward(self, logits, labels, None)  # They do not depend on the weights.
        return self.row_losses(fw, *widened(fw, inputs)), stats

    def decomposed_backward(
        self, fw: Framework, saved: Arrays, grads: Arrays, needs: Flags
    ) -> Arrays:
        if self.couples_rows():
            return fw.backward(
                self.unreduced(), saved, (self._row_grads(fw, saved, *grads),), needs
            )
        return self.logits_gradient(fw, saved, *grads), None, None

    def kernel_suffices(self, inputs: Arrays, needs: Flags) -> bool:
        return not needs[2]

    def gradients(self, fw: Framework, saved: Arrays, grads: Arrays, needs: Flags) -> Arrays:
        dlogits = fw.backward(self, saved, grads, (True, False, False))[0] if needs[0] else None
        if not needs[2]:
            return dlogits, None, None
        dweight = self.weight_gradient(fw, saved, self._row_grads(fw, saved, *grads))
        if self.reduction == "mean":
            loss, _ = fw.forward(self, *saved[:3])
            dweight = dweight - self._growth_transposed(fw, saved, grads[0] * loss)
        return dlogits, None, dweight

    def tangent(self, fw: Framework, saved: Arrays, directions: Arrays) -> Arrays:
        u, _, dweight = directions
        change = self._reduced(fw, self.row_tangents(fw, saved, u, dweight), *saved[1:3])
        if (growth := self._growth(fw, saved, dweight)) is not None:
            change = change - growth * fw.forward(self, *saved[:3])[0]
        return (change,)

    def hvp(self, fw: Framework, saved: Arrays, grads: Arrays, directions: Arrays) -> Arrays:
        (grad,), (u, _, dweight) = grads, directions
        of_logits, of_weight = self.row_hvp(fw, saved, self._row_grads(fw, saved, grad), u, dweight)
        if self.reduction != "mean" or saved[2] is None:
            return of_logits, None, of_weight
        (change,) = self.tangent(fw, saved, directions)
        terms = (
            of_logits,
            None,
            total(of_weight, -self._growth_transposed(fw, saved, grad * change)),
        )
        if (growth := self._growth(fw, saved, dweight)) is None:
            return terms
        return list(map(total, terms, self.gradients(fw, saved, (-grad * growth,), (True,) * 3)))
