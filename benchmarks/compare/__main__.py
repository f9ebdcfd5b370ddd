import argparse
import ctypes
import platform
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

import pullback

from .pairwise import Job, jobs
from .timing import race


def keep_heap_pages() -> None:
    """Stops glibc from returning freed memory, so that no rival pays for page faults."""
    trim_threshold, mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(trim_threshold, 2**31 - 1)
    libc.mallopt(mmap_max, 0)


def processor() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return found[1] if found else platform.machine()


def check_agreement(name: str, ours: tuple[Any, ...], theirs: tuple[Any, ...]) -> None:
    """Loose, since a rival may settle a near tie the other way, which moves a whole gradient."""
    for our, their in zip(map(np.asarray, ours), map(np.asarray, theirs), strict=True):
        error = np.linalg.norm(our - their) / np.linalg.norm(their)
        if not error < 0.02:
            raise SystemExit(f"pullback and {name} disagree, by {error:.1%}")


def report(job: Job, rounds: int) -> str:
    torch.manual_seed(0)
    rivals = job.rivals()
    for name, run in rivals.items():
        check_agreement(name, rivals["pullback"](), run())
    timings = race(rivals, rounds)
    lines = [job.name]
    for name, timing in timings.items():
        ratio = f"{timing.median / timings['pullback'].median:8.2f} times pullback's time"
        lines.append(f"  {name:26}{timing}{'' if name == 'pullback' else ratio}")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser("./run compare", description="Times pullback and its peers.")
    parser.add_argument("filter", nargs="?", default="", help="only jobs with this in their name")
    parser.add_argument("--rounds", type=int, default=5, help="blocks for each rival, at least 2")
    parser.add_argument("--default-heap", action="store_true", help="let malloc return its pages")
    options = parser.parse_args()
    chosen = [job for job in jobs() if options.filter in job.name]
    if not chosen or options.rounds < 2:
        parser.error("--rounds must be at least 2" if chosen else "no job matches the filter")

    if not options.default_heap:
        keep_heap_pages()
    torch.set_num_threads(pullback.get_num_threads())
    print(
        f"{processor()}, {pullback.instruction_set()}, {pullback.get_num_threads()} threads, "
        f"PyTorch {torch.__version__}"
    )
    for job in tqdm(chosen, leave=False, disable=None):
        tqdm.write(report(job, options.rounds))


if __name__ == "__main__":
    main()
