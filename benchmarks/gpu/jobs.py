"""The workloads as pullback, PyTorch and Liger would each run them."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from trial import Forward, Trial, liger

import pullback
import pullback.torch as pb

ACTIVATIONS: dict[str, Forward] = {
    "gelu": lambda v: functional.gelu(v, approximate="tanh"),
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
}
BINARIES: dict[str, Forward] = {"add": torch.add, "mul": torch.mul}


@dataclass(frozen=True)
class Job:
    name: str
    shapes: list[list[int]]
    ours: Forward
    eager: Forward
    liger: Forward | None = None
    backward_reads_inputs: bool = True
    # Its forward is a view, and its last shape is the gradient's.
    only_backward: bool = False

    def elements_moved(self, inputs: list[Tensor], result: Tensor) -> int:
        """Each needed input is read once and each output written once, forward and backward."""
        once: int = sum(tensor.numel() for tensor in inputs)
        one_pass: int = once + result.numel()
        if self.only_backward:
            return one_pass
        return 2 * one_pass + (once if self.backward_reads_inputs else 0)

    def trial(self, dtype: torch.dtype, device: torch.device) -> Trial:
        inputs = [torch.randn(shape, dtype=dtype, device=device) for shape in self.shapes]
        grad = inputs.pop() if self.only_backward else torch.randn_like(self.eager(*inputs))
        peers = {"eager": [self.eager], "compile": [self.eager]}
        return Trial(
            self.name,
            inputs,
            [grad],
            self.elements_moved(inputs, grad) * dtype.itemsize,
            self.ours,
            exact=self.eager,
            peers=peers | {"liger": [self.liger] if self.liger else []},
            only_backward=self.only_backward,
        )


def _swiglu(x: Tensor, y: Tensor | None = None) -> Tensor:
    gate, up = x.chunk(2, dim=-1) if y is None else (x, y)
    return functional.silu(gate) * up


def _fused(outer: str, inner: str) -> Forward:
    if outer in BINARIES:
        return lambda x, y: BINARIES[outer](x, ACTIVATIONS[inner](y))
    return lambda x, y: ACTIVATIONS[outer](BINARIES[inner](x, y))


def _job(name: str, op: str, shapes: list[list[int]], attrs: dict[str, Any]) -> Job:
    p, axis = float(attrs.get("p", 2)), attrs.get("axis")

    def norm(v: Tensor) -> Tensor:
        return torch.linalg.vector_norm(v, p, dim=axis)

    if op == "swiglu":
        return Job(name, shapes, pb.swiglu, _swiglu, liger("swiglu") if len(shapes) == 2 else None)
    if op == "fused_elemwise_activation":
        pair = tuple(attrs["functors"])
        return Job(
            name, shapes, lambda x, y: pb.fused_elemwise_activation(x, y, pair), _fused(*pair)
        )
    if op == "dist":
        return Job(name, shapes, lambda x, y: pb.dist(x, y, p, axis), lambda x, y: norm(x - y))
    if op == "p_norm":
        return Job(name, shapes, lambda x: pb.p_norm(x, p, axis), norm)
    if op == "tril":
        return Job(name, shapes, pb.tril, torch.tril, backward_reads_inputs=False)
    if op == "expand_grad":
        return Job(
            name,
            shapes,
            pullback.expand_as_grad,
            lambda x, grad: grad.sum_to_size(x.shape),
            only_backward=True,
        )
    raise ValueError(f"cannot time the op {op}")


def _scaled(shapes: list[list[int]], factor: int) -> list[list[int]]:
    """Lengthens the first axis of the broadcast shape, in each operand that has it."""
    rank = max(map(len, shapes))
    return [[s[0] * factor, *s[1:]] if len(s) == rank and s[0] > 1 else s for s in shapes]


def trials(size: str, factor: int, only: str, device: torch.device) -> Iterator[Trial]:
    for w in json.loads((Path(__file__).parents[1] / "workloads.json").read_text()):
        if re.search(only, w["name"]):
            job = _job(w["name"], w["op"], _scaled(w[size], factor), w.get("attrs", {}))
            yield from (job.trial(dtype, device) for dtype in (torch.float32, torch.bfloat16))
