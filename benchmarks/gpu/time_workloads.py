"""Times the workloads on a GPU, forward and backward, beside a copy, PyTorch and Liger.

Each is replayed from a CUDA graph, so no contender pays for Python, unless it synchronises the
stream. `--device cpu` only tries the script out. benchmarks/ must be on PYTHONPATH.
"""

import argparse
import re
import statistics
import subprocess
import time
from pathlib import Path

import jobs
import torch
import training
from trial import Forward, Step, Trial

PEERS = ("eager", "compile", "liger")
STEPS_PER_SAMPLE = 5
SAMPLES = 9


def microseconds(step: Step, device: torch.device, *, captures: bool = True) -> float:
    if device.type == "cpu":
        step()
        began = time.perf_counter()
        step()
        return (time.perf_counter() - began) * 1e6

    def steps() -> None:
        for _ in range(STEPS_PER_SAMPLE):
            step()

    steps()
    sample = steps
    if captures:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            steps()
        sample = graph.replay
    sample()
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(SAMPLES + 1)]
    marks[0].record()
    for mark in marks[1:]:
        sample()
        mark.record()
    torch.cuda.synchronize()
    milliseconds = [marks[i].elapsed_time(marks[i + 1]) for i in range(SAMPLES)]
    return float(statistics.median(milliseconds)) * 1e3 / STEPS_PER_SAMPLE


def check_values(trial: Trial) -> None:
    """Keeps a wrong result from being timed. The tests hold each value to the real bound."""
    dtype = trial.inputs[0].dtype
    wide = trial.step(trial.exact, torch.float64)()
    for ours, exact in zip(trial.step(trial.ours)(), wide, strict=True):
        error = float((ours - exact).norm() / exact.norm())
        if not error < 8 * torch.finfo(dtype).eps:
            raise AssertionError(f"{trial.name} in {dtype}: the relative error is {error}")


def measure(trial: Trial, peers: list[str]) -> list[str]:
    check_values(trial)
    device = trial.inputs[0].device
    source, target = torch.zeros(2, trial.bytes_moved // 1024 * 128, device=device)
    copy = microseconds(lambda: [target.copy_(source)], device)
    ours = microseconds(trial.step(trial.ours), device)

    def time_of(peer: str, forward: Forward) -> float:
        if peer == "compile":
            torch.compiler.reset()
            forward = torch.compile(forward, dynamic=False, fullgraph=True)
        return microseconds(trial.step(forward), device, captures=peer not in trial.synchronizing)

    times = {
        peer: min(time_of(peer, forward) for forward in trial.peers[peer])
        for peer in peers
        if trial.peers[peer]
    }
    return [
        trial.name,
        str(trial.inputs[0].dtype).removeprefix("torch."),
        f"{ours:.1f}",
        f"{trial.bytes_moved / ours / 1e3:.0f}",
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
        for trials in (jobs.trials, training.trials):
            for trial in trials(args.size, args.scale, args.only, args.device):
                say(f"| {' | '.join(measure(trial, args.peers))} |")
    print(f"\nSaved as {path}")


if __name__ == "__main__":
    main()
