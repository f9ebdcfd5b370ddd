"""Times rivals in turns."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from . import stage
from .workers import COPY, PEERS, Worker

BLOCK_SECONDS = 0.04
# After one block and after two, how far behind its leader a rival may be and still go on.
CUTS = (3.0, 1.4)
SLOW_STEP_SECONDS = 0.3  # Three blocks of a slower step are enough.


@dataclass
class Entrant:
    worker: Worker
    name: str
    blocks: list[float] = field(default_factory=list)

    @property
    def median(self) -> float:
        return statistics.median(self.blocks)

    @property
    def league(self) -> str:
        """Only the fastest of a league matters to a ratio."""
        contender = self.worker.contender
        return "peers" if contender in PEERS else COPY if contender == COPY else self.name

    def summary(self, best_block: bool = False) -> dict[str, Any]:
        """The spread is half the interquartile range, over the median."""
        if len(self.blocks) < 3:  # It was cut. Its best block is the least that it lost by.
            return {"ms": float(f"{min(self.blocks) * 1e3:.4g}"), "spread": None}
        low, median, high = statistics.quantiles(self.blocks, method="inclusive")
        seconds = min(self.blocks) if best_block else median
        return {"ms": float(f"{seconds * 1e3:.4g}"), "spread": round((high - low) / 2 / median, 3)}


def race(entrants: Sequence[Entrant], rounds: int) -> None:
    """The entrants take turns, so that a slow spell of the machine falls on all of them."""
    for worker in {entrant.worker for entrant in entrants}:
        worker.ask(stage.settle)
    for turn in range(rounds):
        for entrant in entrants:
            entrant.blocks.append(entrant.worker.ask(stage.time_block, entrant.name, BLOCK_SECONDS))
        if turn < len(CUTS):
            entrants = [e for e in entrants if min(e.blocks) <= CUTS[turn] * _leader(e, entrants)]
        else:
            entrants = [e for e in entrants if e.median < SLOW_STEP_SECONDS]


def _leader(entrant: Entrant, entrants: Sequence[Entrant]) -> float:
    return min(min(other.blocks) for other in entrants if other.league == entrant.league)
