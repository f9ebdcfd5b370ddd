"""The ops of a training step. A class says all that the suites need to know of one."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from . import inputs
from .cases import Case, Shape
from .inputs import Array

Forward = Callable[..., Any]

EPS = 1e-6


def widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


class Job(ABC):
    """Every forward takes the trained operands. The constants are bound ahead, outside the time."""

    # The spellings that torch.compile gets. The others decompose to the same program, or a slower.
    compiled: tuple[str, ...]

    def __init__(self, case: Case) -> None:
        self.case, self.attrs = case, case.attrs
        self.x = case.shapes[0]
        self.size, self.row = math.prod(self.x), self.x[-1]

    def trained(self) -> list[Shape]:
        """The operands that get a gradient."""
        return list(self.case.shapes)

    def results(self) -> list[Shape]:
        """The outputs, each of which is given a gradient."""
        return [self.x]

    def constants(self) -> list[Array]:
        return []

    def bytes_moved(self) -> int:
        return self.elements_moved() * self.case.element.itemsize

    @abstractmethod
    def elements_moved(self) -> int:
        """Each needed input is read once and each output written once, in both passes."""

    def ours(self, op: Forward, *constants: Tensor) -> Forward:
        """How pullback's function is called."""
        return lambda *trained: op(*trained, *constants, **self.attrs)

    @abstractmethod
    def spellings(self, *constants: Tensor) -> dict[str, Forward]:
        """PyTorch's. The first is also the reference, in float64."""


class RmsNorm(Job):
    compiled = ("rms_norm",)

    def trained(self) -> list[Shape]:
        return [self.x, (self.row,)]

    def elements_moved(self) -> int:
        return 5 * self.size + 3 * self.row

    def ours(self, op: Forward, *constants: Tensor) -> Forward:
        return partial(op, eps=EPS)

    def spellings(self, *constants: Tensor) -> dict[str, Forward]:
        def written_out(x: Tensor, weight: Tensor) -> Tensor:
            wide = widened(x)
            return weight * (wide * torch.rsqrt(wide.square().mean(-1, True) + EPS)).to(x.dtype)

        return {
            "rms_norm": lambda x, weight: functional.rms_norm(x, (self.row,), weight, EPS),
            "written out": written_out,
        }


class AddRmsNorm(RmsNorm):
    def trained(self) -> list[Shape]:
        return [self.x, self.x, (self.row,)]

    def results(self) -> list[Shape]:
        return [self.x, self.x]

    def elements_moved(self) -> int:
        return 8 * self.size + 3 * self.row  # x and the residual share one gradient.

    def spellings(self, *constants: Tensor) -> dict[str, Forward]:
        def after_adding(norm: Forward, x: Tensor, residual: Tensor, weight: Tensor) -> Any:
            total = x + residual
            return norm(total, weight), total

        return {name: partial(after_adding, norm) for name, norm in super().spellings().items()}


class LayerNorm(RmsNorm):
    compiled = ("layer_norm",)

    def trained(self) -> list[Shape]:
        return [self.x, (self.row,), (self.row,)]

    def elements_moved(self) -> int:
        return 5 * self.size + 5 * self.row

    def spellings(self, *constants: Tensor) -> dict[str, Forward]:
        return {"layer_norm": lambda x, w, b: functional.layer_norm(x, (self.row,), w, b, EPS)}


class Gated(Job):
    """Gemma's unit of two operands, or gpt-oss's of one that is interleaved."""

    compiled = ("composed",)

    def results(self) -> list[Shape]:
        return [(*self.x[:-1], self.row * len(self.case.shapes) // 2)]

    def elements_moved(self) -> int:
        return 8 * math.prod(self.results()[0])

    def spellings(self, *constants: Tensor) -> dict[str, Forward]:
        if self.attrs == {"activation": "gelu_tanh"}:
            return {"composed": lambda x, y: functional.gelu(x, approximate="tanh") * y}
        limit, alpha, offset = (self.attrs[key] for key in ("limit", "alpha", "offset"))

        def unit(x: Tensor, y: Tensor) -> Tensor:
            gate = x.clamp(max=limit)
            return gate * torch.sigmoid(alpha * gate) * (y.clamp(-limit, limit) + offset)

        return {
            "composed": lambda x: unit(*x.unflatten(-1, (-1, 2)).unbind(-1)),
            "sliced": lambda x: unit(x[..., ::2], x[..., 1::2]),
        }


class Rope(Job):
    """x is (batch, heads, positions, head size). `turned` is the share of a head that turns."""

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.interleaved = self.attrs.get("interleaved", False)
        self.compiled = ("by pairs", "by partners") if self.interleaved else ("by pairs",)
        self.table = self.x[-2], round(self.row * self.attrs.get("turned", 1)) // 2

    def constants(self) -> list[Array]:
        angles = np.outer(np.arange(self.table[0]), np.geomspace(1, 1e-4, self.table[1]))
        return [function(angles).astype(self.case.element) for function in (np.cos, np.sin)]

    def elements_moved(self) -> int:
        return 4 * self.size + 4 * math.prod(self.table)

    def ours(self, op: Forward, *constants: Tensor) -> Forward:
        return lambda x: op(x, *constants, interleaved=self.interleaved)

    def _split(self, x: Tensor) -> Any:
        return x.unflatten(-1, (-1, 2)).unbind(-1) if self.interleaved else x.chunk(2, -1)

    def _join(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.stack((a, b), -1).flatten(-2) if self.interleaved else torch.cat((a, b), -1)

    def spellings(self, *constants: Tensor) -> dict[str, Forward]:
        cos, sin = constants
        both_cos, both_sin = self._join(cos, cos), self._join(-sin, sin)
        turns = torch.complex(widened(cos), widened(sin))
        width = 2 * self.table[1]

        def by_pairs(x: Tensor) -> Tensor:
            a, b = self._split(x)
            return self._join(a * cos - b * sin, b * cos + a * sin)

        def by_partners(x: Tensor) -> Tensor:
            a, b = self._split(x)
            return x * both_cos + self._join(b, a) * both_sin

        def by_complex(x: Tensor) -> Tensor:
            pairs = torch.view_as_complex(widened(x).unflatten(-1, (-1, 2)))
            return torch.view_as_real(pairs * turns).flatten(-2).to(x.dtype)

        def in_part(turn: Forward, x: Tensor) -> Tensor:
            turned, kept = x.split((width, self.row - width), -1)
            return torch.cat((turn(turned), kept), -1)

        found: dict[str, Forward] = {"by pairs": by_pairs, "by partners": by_partners}
        if self.interleaved:
            found["complex"] = by_complex
        return found if width == self.row else {k: partial(in_part, f) for k, f in found.items()}


class CrossEntropy(Job):
    """The mean loss, in float32 whatever the logits' dtype."""

    compiled = ("written out",)

    def results(self) -> list[Shape]:
        return [()]

    def constants(self) -> list[Array]:
        return [inputs.labels(self.x[0], self.row)]

    def elements_moved(self) -> int:
        return 3 * self.size

    def bytes_moved(self) -> int:
        return super().bytes_moved() + 2 * 8 * self.x[0]  # The labels are int64.

    def spellings(self, *constants: Tensor) -> dict[str, Forward]:
        (labels,) = constants
        cap, smoothing = self.attrs.get("softcap"), self.attrs.get("label_smoothing", 0.0)

        def capped(logits: Tensor) -> Tensor:
            return widened(logits) if cap is None else cap * torch.tanh(widened(logits) / cap)

        def own(logits: Tensor) -> Tensor:
            return functional.cross_entropy(capped(logits), labels, label_smoothing=smoothing)

        def written_out(logits: Tensor) -> Tensor:
            z = capped(logits)
            target = z.gather(-1, labels[:, None])[:, 0]
            if smoothing:
                target = (1 - smoothing) * target + smoothing * z.mean(-1)
            return (z.logsumexp(-1) - target).mean()

        return {"cross_entropy": own, "written out": written_out}


JOBS: dict[str, Callable[[Case], Job]] = {
    "rms_norm": RmsNorm,
    "add_rms_norm": AddRmsNorm,
    "layer_norm": LayerNorm,
    "gated": Gated,
    "rope": Rope,
    "cross_entropy": CrossEntropy,
}
