"""The derivatives of the cross-entropy of each row."""

from dataclasses import dataclass, replace
from typing import Self

from pullback._autodiff.composed import widened
from pullback._autodiff.framework import Framework
from pullback._autodiff.rows import RowOp, over_rows
from pullback._autodiff.terms import product, total
from pullback._ops.softmax import Softmax
from pullback._types import Array, Arrays


@dataclass(unsafe_hash=True)
class RowLosses(RowOp):
    """What `CrossEntropy` reduces. Its methods are those of an `Op` with the reduction "none".

    Less its z loss, a row's loss is linear in the class weights: it is the sum of w t (L - z),
    where the target t is 1 - s at the label, plus s / V everywhere.
    """

    reduction: str
    ignore_index: int
    label_smoothing: float
    z_loss: float
    scale: float
    softcap: float | None

    def unreduced(self) -> Self:
        return replace(self, reduction="none")

    def is_ignored(self, fw: Framework, labels: Array) -> Array:
        if labels.dtype == fw.xp.int32 and not -(2**31) <= self.ignore_index < 2**31:
            return labels != labels
        return labels == self.ignore_index

    def _softmax(self, fw: Framework, logits: Array, labels: Array) -> Softmax:
        return Softmax(fw, logits, labels, self.is_ignored(fw, labels), self.scale, self.softcap)

    def _targeted(self, softmax: Softmax, weight: Array, own: Array, every: Array) -> Array:
        """The sum of w t `every`. `own` is its value at the label."""
        fw, s = softmax.fw, self.label_smoothing
        if weight is not None:
            own, every = own * softmax.at_label(weight), every * weight if s else None
        return total(
            own * fw.number(1 - s, own) if s < 1 else None,
            fw.row_mean(every) * fw.number(s, own) if s else None,
        )

    def _of_weight(self, softmax: Softmax, grad: Array, own: Array, every: Array) -> Array:
        """The transpose of `_targeted`."""
        fw, s = softmax.fw, self.label_smoothing
        terms = total(
            fw.held(~softmax.is_label, 0, (1 - s) * grad * own) if s < 1 else None,
            s / every.shape[-1] * grad * every if s else None,
        )
        return over_rows(fw, softmax.counted(terms))

    def _of_logits(self, softmax: Softmax, saved: Arrays, grad: Array, weight: Array) -> Array:
        """The gradient with these weights, less that of the z loss."""
        fw, s = softmax.fw, self.label_smoothing
        plain = replace(self, reduction="none", label_smoothing=0.0, z_loss=0.0)
        gain = ((1 - s) * grad * softmax.at_label(weight))[..., 0]
        found = fw.backward(plain, (*saved[:2], None, None), (gain,), (True, False, False))[0]
        if not s:
            return found
        spread = fw.row_mean(weight) * softmax.probabilities() - weight / weight.shape[-1]
        return found + softmax.counted(s * grad * spread * softmax.slope())

    def _kernel_gradient(self, fw: Framework, saved: Arrays, grad: Array) -> Array:
        return fw.backward(self.unreduced(), saved, (grad,), (True, False, False))[0]

    def row_losses(self, fw: Framework, logits: Array, labels: Array, weight: Array) -> Array:
        softmax = self._softmax(fw, logits, labels)
        losses = self._targeted(softmax, weight, softmax.surprise(), softmax.surprises())
        if self.z_loss:
            size = softmax.logsumexp()
            losses = losses + size * size * fw.number(self.z_loss, size)
        return softmax.counted(losses)[..., 0]

    def logits_gradient(self, fw: Framework, saved: Arrays, grad: Array) -> Array:
        """With no weights in the kernel."""
        logits, labels, weight, grad = widened(fw, (*saved[:3], grad[..., None]))
        softmax = self._softmax(fw, logits, labels)
        found = self._of_logits(softmax, (logits, labels), grad, weight)
        if not self.z_loss:
            return found
        gain = 2 * self.z_loss * grad * softmax.logsumexp()
        return found + softmax.counted(gain * softmax.probabilities() * softmax.slope())

    def weight_gradient(self, fw: Framework, saved: Arrays, grad: Array) -> Array:
        softmax = self._softmax(fw, *widened(fw, saved[:2]))
        return self._of_weight(softmax, grad[..., None], softmax.surprise(), softmax.surprises())

    def row_tangents(self, fw: Framework, saved: Arrays, u: Array, dweight: Array) -> Array:
        softmax, terms = self._softmax(fw, *saved[:2]), []
        if u is not None:
            ones = fw.xp.ones_like(saved[1], dtype=u.dtype)
            terms.append(softmax.sum(self._kernel_gradient(fw, saved, ones) * softmax.moving(u)))
        if dweight is not None:
            terms.append(self._targeted(softmax, dweight, softmax.surprise(), softmax.surprises()))
        return softmax.counted(total(*terms))[..., 0]

    def row_hvp(
        self, fw: Framework, saved: Arrays, grad: Array, u: Array, dweight: Array
    ) -> tuple[Array, Array]:
        """For the logits and for the weights."""
        logits, labels, weight, _ = saved
        softmax = self._softmax(fw, logits, labels)
        g = softmax.counted(grad[..., None])
        of_logits = None if dweight is None else self._of_logits(softmax, saved, g, dweight)
        if u is None:
            return of_logits, None

        u, p, slope = softmax.moving(u), softmax.probabilities(), softmax.slope()
        dsize = softmax.sum(p * (slope * u))
        # The second step finds what the first lost, where one class has nearly all of the mass.
        dlog = slope * u - dsize
        dlog = dlog - softmax.sum(p * dlog)
        ones = fw.xp.ones_like(g)
        mass = self._targeted(softmax, weight, ones, ones)
        change = mass * dlog
        if self.z_loss:
            change = change + 2 * self.z_loss * (softmax.logsumexp() * dlog + dsize)
        if (bent := product(softmax.bend(), u)) is not None:
            bent = bent * self._kernel_gradient(fw, saved, grad)
        of_logits = total(of_logits, g * slope * p * change, bent)
        if weight is None:
            return of_logits, None
        return of_logits, -self._of_weight(softmax, g, softmax.at_label(dlog), dlog)
