"""A suite's results as data, and the figures that follow from a row."""

import json
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from .cases import BENCHMARKS
from .workers import COPY, OURS, PEERS

RESULTS = BENCHMARKS / "results"

Row = dict[str, Any]


@dataclass
class Results:
    setup: dict[str, Any]  # The processor, threads, heap and versions.
    rows: dict[str, Row]  # By the case's name. A row has a cell for each rival.
    disturbed: list[str] = field(default_factory=list)  # Rows taken beside another busy program.

    def replacing(self, newer: Self) -> Self:
        """With the rows of a later run of some cases."""
        disturbed = [name for name in self.disturbed if name not in newer.rows] + newer.disturbed
        return type(self)(newer.setup, self.rows | newer.rows, disturbed)

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(**json.loads(path.read_text()))

    def save(self, path: Path) -> None:
        """A line for each row, so that a new run makes a readable diff."""
        rows = ",\n".join(f"  {json.dumps(k)}: {json.dumps(row)}" for k, row in self.rows.items())
        path.parent.mkdir(parents=True, exist_ok=True)
        head = f'"setup": {json.dumps(self.setup)},\n "disturbed": {json.dumps(self.disturbed)}'
        path.write_text(f'{{{head},\n "rows": {{\n{rows}\n}}}}\n')


def best_peer(row: Row, unit: str = "ms") -> str | None:
    measured = [peer for peer in PEERS if unit in row.get(peer, {})]
    return min(measured, key=lambda peer: row[peer][unit], default=None)


def gain(row: Row, unit: str = "ms") -> float | None:
    """The best peer's cost over pullback's."""
    peer = best_peer(row, unit)
    return row[peer][unit] / row[OURS][unit] if peer and row[OURS][unit] else None


def copy_share(row: Row) -> float | None:
    return row[COPY]["ms"] / row[OURS]["ms"] if COPY in row else None


def geometric_mean(figures: Iterable[float | None]) -> float | None:
    present = [figure for figure in figures if figure is not None]
    return statistics.geometric_mean(present) if present else None
