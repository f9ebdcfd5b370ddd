"""The SiLU-gated unit."""

from collections.abc import Hashable
from typing import Any

from pullback._autodiff.framework import Framework
from pullback._autodiff.op import Op
from pullback._autodiff.registration import differentiable
from pullback._autodiff.shapes import Subscripts
from pullback._core import run
from pullback._ops.fused import Fused
from pullback._types import Accumulate, Array, Arrays, Needs, Outputs, Varies


def swiglu(x: Array, y: Array | None = None, *, out: Array | None = None) -> Array:
    """silu(x) * y.

    Without y, x is packed: the first half of its last axis is the gate and the second half is y.
    """
    return run("swiglu", x, y, out=out)


def swiglu_grad(
    x: Array,
    y: Array | None,
    grad: Array,
    *,
    needs: Needs = (True, True),
    accumulate: Accumulate = False,
    out: Outputs = None,
) -> tuple[Array, Array]:
    """The gradients (dx, dy) of `swiglu`. If y is None, dx holds both halves and dy is None."""
    return tuple(run("swiglu_grad", x, y, grad, needs=needs, accumulate=accumulate, out=out))


_GATED = Fused("x * silu(y)")


@differentiable("swiglu")
class Swiglu(Op):
    broadcasts = False
    packed: bool

    def _up_and_gate(self, fw: Framework, x: Array, y: Array) -> Arrays:
        gate, up = fw.halves(x) if self.packed and x is not None else (x, y)
        return up, gate

    def composed(self, fw: Framework, *inputs: Any) -> Arrays:
        return _GATED.composed(fw, *self._up_and_gate(fw, *inputs))

    def subscripts(self, rank: int) -> Subscripts:
        if not self.packed:
            return super().subscripts(rank)
        rows = range(rank - 1)
        return Subscripts([(*rows, "packed"), ()], [(*rows, "half")], ("packed", "half"))

    def output_extents(self, extents: dict[Hashable, Any]) -> dict[Hashable, Any]:
        return {"half": extents["packed"] // 2} if self.packed else {}

    def is_linear(self, varies: Varies) -> bool:
        return not varies[0]

    def tangent(self, fw: Framework, saved: Arrays, directions: Arrays) -> Arrays:
        values = *self._up_and_gate(fw, *saved[:2]), None
        return _GATED.tangent(fw, values, self._up_and_gate(fw, *directions))

    def hvp(self, fw: Framework, saved: Arrays, grads: Arrays, directions: Arrays) -> Arrays:
        values = *self._up_and_gate(fw, *saved[:2]), None
        up, gate = _GATED.hvp(fw, values, grads, self._up_and_gate(fw, *directions))
        return (fw.concat([gate, up], -1), None) if self.packed else (gate, up)
