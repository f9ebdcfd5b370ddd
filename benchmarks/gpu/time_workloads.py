"""Times the workloads on a GPU, forward and backward, beside a copy, PyTorch and Liger.

Each is replayed from a CUDA graph, so no contender pays for Python. `--device cpu` only tries the
script out.
"""

import argparse
import re
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from jobs import Forward, Job, load_jobs
from torch import Tensor

Step = Callable[[], Sequence[Tensor]]

PEERS = ("eager", "compile", "liger")
STEPS_PER_SAMPLE = 5
SAMPLES = 9


def microseconds(step: Step, device: torch.device) -> float:
    if device.type == "cpu":
        step()
        began = time.perf_counter()
        step()
        return (time.perf_counter() - began) * 1e6

    for _ in range(3):
        step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(STEPS_PER_SAMPLE):
            step()
    graph.replay()
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(SAMPLES + 1)]
    marks[0].record()
    for mark in marks[1:]:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    milliseconds = [marks[i].elapsed_time(marks[i + 1]) for i in range(SAMPLES)]
    return float(statistics.median(milliseconds)) * 1e3 / STEPS_PER_SAMPLE


def step_of(job: Job, forward: Forward, inputs: list[Tensor], grad: Tensor) -> Step:
    own = [tensor.clone() for tensor in inputs]  # Liger's backward overwrites them.
    if job.only_backward:
        return lambda: [forward(own[0], grad)]

    def step() -> Sequence[Tensor]:
        leaves = [tensor.detach().requires_grad_() for tensor in own]
        result = forward(*leaves)
        return [result.detach(), *torch.autograd.grad(result, leaves, grad)]

    return step


def check_values(job: Job, inputs: list[Tensor], grad: Tensor) -> None:
    """Keeps a wrong result from being timed. The tests hold each value to the real bound."""
    wide = step_of(job, job.eager, [tensor.double() for tensor in inputs], grad.double())()
    for ours, exact in zip(step_of(job, job.ours, inputs, grad)(), wide, strict=True):
        error = float((ours - exact).norm() / exact.norm())
        if not error < 8 * torch.finfo(grad.dtype).eps:
            raise AssertionError(f"{job.name} in {grad.dtype}: the relative error is {error}")


def measure(job: Job, dtype: torch.dtype, device: torch.device, peers: list[str]) -> list[str]:
    inputs = [torch.randn(shape, dtype=dtype, device=device) for shape in job.shapes]
    grad = inputs.pop() if job.only_backward else torch.randn_like(job.eager(*inputs))
    check_values(job, inputs, grad)

    elements = job.elements_moved(inputs, grad)
    source, target = torch.zeros(2, elements // 256 * 128, dtype=dtype, device=device)
    copy = microseconds(lambda: [target.copy_(source)], device)
    ours = microseconds(step_of(job, job.ours, inputs, grad), device)

    torch.compiler.reset()
    compiled = torch.compile(job.eager, dynamic=False, fullgraph=True)
    forwards = {"eager": job.eager, "compile": compiled, "liger": job.liger}
    times = {
        peer: microseconds(step_of(job, forward, inputs, grad), device)
        for peer, forward in forwards.items()
        if peer in peers and forward is not None
    }
    return [
        job.name,
        str(dtype).removeprefix("torch."),
        f"{ours:.1f}",
        f"{elements * dtype.itemsize / ours / 1e3:.0f}",
        f"{copy / ours:.2f}",
        *(f"{times[peer]:.1f}" if peer in times else "" for peer in PEERS),
        f"{min(times.values()) / ours:.2f}" if times else "",
    ]


def commit() -> str:
    command = ["git", "describe", "--always", "--dirty"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or "unknown"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, required=True, help="the folder for the table")
    parser.add_argument("--commit", default=commit(), help="for a copy of the tree without .git")
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--size", choices=["small", "large"], default="large")
    parser.add_argument("--scale", type=int, default=8, help="lengthens each first axis")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--only", default="", help="a regular expression for the workloads' names")
    args = parser.parse_args()

    card = "no GPU" if args.device.type == "cpu" else torch.cuda.get_device_name(args.device)
    args.results.mkdir(parents=True, exist_ok=True)
    path = args.results / re.sub(r"[^\w.]+", "-", f"{card} {args.commit}.md")
    header = ["workload", "dtype", "pullback us", "GB/s", "share of copy"]
    header += [*(f"{peer} us" for peer in PEERS), "speed over best peer"]

    # Line by line, so that a run that is cut short leaves what it measured.
    with path.open("w") as file:

        def say(line: str) -> None:
            print(line)
            print(line, file=file, flush=True)

        say(f"{card}, commit {args.commit}, PyTorch {torch.__version__}.")
        say(f"The {args.size} shapes, {args.scale} times as long. Forward plus backward.\n")
        say(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
        torch.manual_seed(0)
        for job in load_jobs(args.size, args.scale):
            for dtype in (torch.float32, torch.bfloat16) if re.search(args.only, job.name) else ():
                say(f"| {' | '.join(measure(job, dtype, args.device, args.peers))} |")
    print(f"\nSaved as {path}")


if __name__ == "__main__":
    main()
