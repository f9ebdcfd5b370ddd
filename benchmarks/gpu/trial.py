"""One line of the table: operands on the device, and each contender's way to run them."""

import importlib.util
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

Forward = Callable[..., Any]
Step = Callable[[], Sequence[Tensor]]


@dataclass(frozen=True)
class Trial:
    name: str
    inputs: list[Tensor]
    grads: list[Tensor]
    bytes_moved: int
    ours: Forward
    exact: Forward  # For operands in float64.
    peers: dict[str, list[Forward]]  # The fastest spelling of each counts.
    synchronizing: tuple[str, ...] = ()  # The peers that a graph cannot capture.
    only_backward: bool = False  # The forwards take the gradient, and are the backward.

    def step(self, forward: Forward, dtype: torch.dtype | None = None) -> Step:
        # Liger overwrites both.
        inputs = [tensor.to(dtype, copy=True) for tensor in self.inputs]
        grads = [tensor.to(dtype, copy=True) for tensor in self.grads]
        if self.only_backward:
            return lambda: [forward(*inputs, *grads)]

        def both_passes() -> Sequence[Tensor]:
            leaves = [tensor.detach().requires_grad_() for tensor in inputs]
            result = forward(*leaves)
            results = result if isinstance(result, tuple) else (result,)
            return [*map(Tensor.detach, results), *torch.autograd.grad(results, leaves, grads)]

        return both_passes


def liger(op: str) -> Forward | None:
    """Its function for the op, if it is installed."""
    if importlib.util.find_spec("liger_kernel") is None:
        return None
    module = importlib.import_module("liger_kernel.transformers.functional")
    return getattr(module, f"liger_{op}", None)
