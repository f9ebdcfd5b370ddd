"""Times rival implementations of one job."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

Run = Callable[[], object]

BLOCK_SECONDS = 0.15
# Long enough for the last rival's threads to stop spinning.
PAUSE_SECONDS = 0.02


@dataclass
class Timing:
    median: float
    spread: float  # Half the interquartile range, over the median.

    def __str__(self) -> str:
        return f"{self.median * 1e3:9.2f} ms ±{self.spread:4.0%}"


def time_block(run: Run) -> float:
    samples: list[float] = []
    while sum(samples) < BLOCK_SECONDS:
        start = time.perf_counter()
        run()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def race(rivals: Mapping[str, Run], rounds: int) -> dict[str, Timing]:
    """The rivals take turns, so that a slow spell of the machine falls on all of them."""
    blocks: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, run in rivals.items():
            time.sleep(PAUSE_SECONDS)
            blocks[name].append(time_block(run))
    timings = {}
    for name, samples in blocks.items():
        low, median, high = statistics.quantiles(samples, method="inclusive")
        timings[name] = Timing(median, (high - low) / 2 / median)
    return timings
