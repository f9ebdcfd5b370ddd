"""How each library runs a case. A module's `rivals(case)` gives the spellings worth trying."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..inputs import Array


def _as_arrays(outputs: Sequence[Any]) -> list[Array]:
    return [np.asarray(output) for output in outputs]


@dataclass
class Rival:
    step: Callable[[], Sequence[Any]]  # Gives the results, then each input's gradient.
    read: Callable[[Sequence[Any]], list[Array]] = _as_arrays
    remark: Callable[[], str] = str  # What a reader should know, once the step has run.
    release: Callable[[], object] = tuple  # Frees the memory that is kept between steps.

    def measure(self, seconds: float) -> list[float]:
        """The time of each step in a block of about this length."""
        step, clock = self.step, time.perf_counter
        marks = [clock()]
        while marks[-1] - marks[0] < seconds:
            step()
            marks.append(clock())
        return [float(duration) for duration in np.diff(marks)]
