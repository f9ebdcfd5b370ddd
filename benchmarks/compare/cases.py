"""What is timed: one op, with its shapes, layouts and dtype."""

import json
import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import ml_dtypes
import numpy as np

if TYPE_CHECKING:
    from .jobs import Job

Shape = tuple[int, ...]

BENCHMARKS = Path(__file__).parents[1]


@dataclass(frozen=True)
class Case:
    workload: str
    size: str
    dtype: str
    op: str
    shapes: tuple[Shape, ...]
    attrs: dict[str, Any] = field(default_factory=dict)
    orders: tuple[Shape, ...] = ()
    magnitude: float = 1  # Of the inputs, which are normal random values times this.
    with_backward: bool = True

    @property
    def name(self) -> str:
        return f"{self.workload}/{self.size}/{self.dtype}"

    @property
    def element(self) -> np.dtype[Any]:
        return np.dtype(ml_dtypes.bfloat16 if self.dtype == "bfloat16" else self.dtype)

    @property
    def p(self) -> float:
        return float(self.attrs.get("p", 2))

    @property
    def axis(self) -> Any:
        return self.attrs.get("axis")

    @property
    def uses_autograd(self) -> bool:
        """Frameworks expand with a view, so `expand_grad` is timed as a plain call."""
        return self.with_backward and self.op != "expand_grad"

    @property
    def result_shape(self) -> Shape:
        x, y = self.shapes[0], self.shapes[-1]
        if self.op == "expand_grad":
            return x
        if self.op == "swiglu" and len(self.shapes) == 1:
            return *x[:-1], x[-1] // 2
        if self.op in ("cdist", "nearest"):
            columns = y[-2] if self.op == "cdist" else self.attrs.get("k", 1)
            return *np.broadcast_shapes(x[:-2], y[:-2]), x[-2], columns
        whole = np.broadcast_shapes(x, y)
        if self.op in ("p_norm", "dist"):
            return () if self.axis is None else tuple(np.delete(whole, self.axis).tolist())
        return whole

    def order(self, operand: int) -> Shape:
        """An input's axes in memory, from the outermost."""
        rows_first = tuple(range(len(self.shapes[operand])))
        return self.orders[operand] if operand < len(self.orders) else rows_first

    @property
    def result_order(self) -> Shape:
        like_x = self.result_shape == self.shapes[0]
        return self.order(0) if like_x else tuple(range(len(self.result_shape)))

    @property
    def bytes_moved(self) -> int:
        """Each needed input is read once and each output written once, in both passes."""
        sizes = [math.prod(shape) for shape in self.shapes]
        result = math.prod(self.result_shape)
        if self.op == "expand_grad":
            return sum(sizes) * self.element.itemsize
        reread = sum(sizes)
        if self.op in ("tril", "triu"):
            reread = 0
        elif self.op == "fused_elemwise_activation":
            activation, binary, is_outer = self.functors
            if binary == "add" and activation == "scale":
                reread = 0
            elif binary == "add" and not is_outer:
                reread = sizes[1]
        indices = 2 * 8 * result if self.op == "nearest" else 0
        return (2 * (sum(sizes) + result) + reread) * self.element.itemsize + indices

    @property
    def functors(self) -> tuple[str, str, bool]:
        """The activation, the binary function, and whether the activation is the outer one."""
        from pullback._core import Functors

        parsed = Functors(self.attrs["functors"])
        return parsed.activation, "mul" if parsed.multiplies else "add", parsed.activation_is_outer

    def lengthened(self, factor: int) -> Self:
        """With a longer first axis of the broadcast shape, in each operand that has it."""
        rank = max(map(len, self.shapes))
        shapes = [
            (s[0] * factor, *s[1:]) if len(s) == rank and s[0] > 1 else s for s in self.shapes
        ]
        return replace(self, shapes=tuple(shapes))


@dataclass(frozen=True)
class TrainingCase(Case):
    """Its shapes are the activations'. Its `Job` knows the other operands, and the rest."""

    long_axis: int = 0  # The one that `lengthened` multiplies.

    @property
    def job(self) -> "Job":
        from .jobs import JOBS  # It imports PyTorch, which the driver does without.

        return JOBS[self.op](self)

    @property
    def bytes_moved(self) -> int:
        return self.job.bytes_moved()

    def lengthened(self, factor: int) -> Self:
        shapes = np.array(self.shapes)
        shapes[:, self.long_axis] *= factor
        return replace(self, shapes=tuple(map(tuple, shapes.tolist())))


def load_cases(
    file: str, sizes: tuple[str, ...] = ("small", "large"), kind: type[Case] = Case
) -> list[Any]:
    return [
        kind(
            entry["name"],
            size,
            dtype,
            entry["op"],
            tuple(map(tuple, entry[size])),
            entry.get("attrs", {}),
            tuple(map(tuple, entry.get("orders", ()))),
        )
        for entry in json.loads((BENCHMARKS / file).read_text())
        for size in sizes
        if size in entry
        for dtype in entry.get("dtypes", ("float32", "bfloat16"))
    ]
