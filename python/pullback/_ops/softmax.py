"""The softmax of labelled rows in array operations."""

import math

from pullback._autodiff.framework import Framework
from pullback._types import Array


class Softmax:
    """Over z = scale * logits, perhaps capped, with the logsumexp L. A row's value keeps its axis.

    An ignored row is taken as zeros with the label 0, so that nothing it holds gets through.
    """

    def __init__(
        self,
        fw: Framework,
        logits: Array,
        labels: Array,
        is_ignored: Array,
        scale: float,
        softcap: float | None,
    ) -> None:
        xp = fw.xp
        self.fw, self.scale, self.softcap = fw, scale, softcap
        self.is_ignored = is_ignored[..., None]
        labels = fw.held(is_ignored, 0, labels)[..., None]
        self.is_label = fw.cast(fw.columns(logits), labels.dtype) == labels
        self.logits = z = self.counted(logits)
        if softcap is not None:
            z = xp.tanh(self._capped(softcap)) * fw.number(softcap, z)
        elif scale != 1:
            z = z * fw.number(scale, z)

        # A label out of range matches no class, and 0 / 0 makes its row NaN.
        own = self.at_label(z) / self.sum(fw.cast(self.is_label, z.dtype))
        # Where the label leads, the rest is measured from it, so its slope keeps its digits.
        top = fw.max(fw.detach(z), (z.ndim - 1,), keepdim=True)
        self._anchor = xp.where(own >= top, own, top)
        self._lag = fw.held(own >= top, 0, top - own)
        self._lags = self._anchor - z
        others = self.sum(fw.held(self.is_label, 0, xp.exp(-self._lags)))
        self._excess = xp.log1p(others + (xp.exp(-self._lag) - 1))

    def _capped(self, softcap: float) -> Array:
        """The argument of the cap's tanh."""
        return self.logits * self.fw.number(self.scale / softcap, self.logits)

    def sum(self, array: Array) -> Array:
        return self.fw.sum(array, (array.ndim - 1,), keepdim=True)

    def counted(self, array: Array) -> Array:
        return self.fw.held(self.is_ignored, 0, array)

    def moving(self, direction: Array) -> Array:
        """A direction of the logits, with zeros for ignored rows and masked classes."""
        return self.fw.held(self.is_ignored | (self.logits <= -math.inf), 0, direction)

    def at_label(self, array: Array) -> Array:
        return self.sum(self.fw.held(~self.is_label, 0, array))

    def logsumexp(self) -> Array:
        return self._anchor + self._excess

    def surprise(self) -> Array:
        """L - z at the label."""
        return self._lag + self._excess

    def surprises(self) -> Array:
        """L - z."""
        return self._lags + self._excess

    def probabilities(self) -> Array:
        return self.fw.xp.exp(-self._lags) * self.fw.xp.exp(-self._excess)

    def slope(self) -> Array:
        """Of z, with respect to the logits."""
        if self.softcap is None:
            return self.scale
        t = 2 * self._capped(self.softcap)
        return 4 * self.scale * self.fw.sigmoid(t) * self.fw.sigmoid(-t)

    def bend(self) -> Array:
        """The derivative of the slope, over the slope. None for zeros."""
        if self.softcap is None:
            return None
        return -2 * self.scale / self.softcap * self.fw.xp.tanh(self._capped(self.softcap))
