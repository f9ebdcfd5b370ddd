"""Times examples/language_model.c beside the same model in PyTorch eager, in turns."""

import argparse
import os
import re
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from .machine import environment, processor

CONTEXT, WORD_WIDTH, WIDTH, HIDDEN, LAYERS = 4, 16, 64, 192, 2
ROWS, MICRO_BATCHES = 256, 8
STEPS = 30


def shapes(vocabulary: int) -> list[tuple[int, ...]]:
    """Of the parameters, in the example's order."""
    norms = [(WIDTH,)] * (LAYERS + 1)
    layers = [(2 * HIDDEN, WIDTH), (WIDTH, HIDDEN)] * LAYERS
    return [(vocabulary, WORD_WIDTH), *norms, *layers, (vocabulary, WIDTH)]


def loss_of(weights: Sequence[Tensor], window: Tensor, labels: Tensor) -> Tensor:
    embedding, *middle, head = weights
    norms, layers = middle[: LAYERS + 1], middle[LAYERS + 1 :]
    stream = functional.embedding(window, embedding).flatten(1)
    for norm, up, down in zip(norms, layers[::2], layers[1::2], strict=False):
        normed = functional.rms_norm(stream, [WIDTH], norm, 1e-6)
        gate, value = functional.linear(normed, up).chunk(2, -1)
        stream = stream + functional.linear(functional.silu(gate) * value, down)
    normed = functional.rms_norm(stream, [WIDTH], norms[-1], 1e-6)
    return functional.cross_entropy(functional.linear(normed, head), labels)


def eager_step(vocabulary: int, dtype: torch.dtype, micro_batches: int) -> Callable[[], None]:
    """The master weights are cast once a step, and the logits stay in `dtype`, which is fastest."""
    masters = [
        (torch.randn(shape) / shape[-1] ** 0.5).requires_grad_() for shape in shapes(vocabulary)
    ]
    optimizer = torch.optim.Adam(masters, lr=0.01, betas=(0.9, 0.99), fused=True)

    def step() -> None:
        weights = [master.detach().to(dtype).requires_grad_() for master in masters]
        for words in torch.randint(vocabulary, (MICRO_BATCHES * ROWS, CONTEXT + 1)).chunk(
            micro_batches
        ):
            (loss_of(weights, words[:, :CONTEXT], words[:, CONTEXT]) / micro_batches).backward()
        for master, weight in zip(masters, weights, strict=True):
            master.grad = weight.grad.float()
        optimizer.step()

    return step


def milliseconds(step: Callable[[], None]) -> float:
    step()
    start = time.perf_counter()
    for _ in range(STEPS):
        step()
    return (time.perf_counter() - start) * 1e3 / STEPS


def example(program: Path, text: Path) -> tuple[int, float]:
    """Its vocabulary, and the milliseconds of its step."""
    time.sleep(0.3)  # PyTorch's threads spin for a while.
    output = subprocess.check_output([program, text, str(STEPS)], text=True)
    ((vocabulary, ms),) = re.findall(r"(\d+) of them.*?([\d.]+) ms a step", output, re.DOTALL)
    return int(vocabulary), float(ms)


def race(program: Path, text: Path, rounds: int) -> None:
    vocabulary, _ = example(program, text)
    peers = {
        f"PyTorch, {dtype}, batches of {MICRO_BATCHES * ROWS // parts}": eager_step(
            vocabulary, getattr(torch, dtype), parts
        )
        for dtype in ("float32", "bfloat16")
        for parts in (1, 2, MICRO_BATCHES)
    }
    times: dict[str, list[float]] = {name: [] for name in ("the example", *peers)}
    for _ in range(rounds):
        times["the example"].append(example(program, text)[1])
        for name, step in peers.items():
            times[name].append(milliseconds(step))

    print(f"{processor()}, {torch.get_num_threads()} threads, PyTorch {torch.__version__}")
    ours = statistics.median(times["the example"])
    for name, median in ((name, statistics.median(found)) for name, found in times.items()):
        print(f"{name:36}{median:7.1f} ms a step {median / ours:5.2f} times the example's")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("text", type=Path)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    # A heap's tunables are read when a process starts.
    os.environ |= environment("warm")
    worker = torch.multiprocessing.get_context("spawn").Process(
        target=race, args=(options.program, options.text, options.rounds)
    )
    worker.start()
    worker.join()
    raise SystemExit(worker.exitcode)
