"""The results as they are printed during a run."""

from typing import Any

from .results import Results, Row, copy_share, gain, geometric_mean
from .workers import COPY, OURS, PEERS

_COLUMNS = (OURS, *PEERS, COPY)


def heading(results: Results) -> str:
    setup = results.setup
    versions = "; ".join(f"{name} {version}" for name, version in setup["versions"].items())
    return f"{setup['processor']}, {setup['threads']} threads, {setup['heap']} heap\n{versions}"


def _cell(cell: dict[str, Any]) -> str:
    if "left out" in cell:
        return str(cell["left out"])
    formats = {"ms": "{:.4g} ms", "spread": "±{:.0%}", "MiB": "{:.1f} MiB"}
    return " ".join(text.format(cell[k]) for k, text in formats.items() if cell.get(k) is not None)


def _ratios(times: float | None, share: float | None) -> str:
    return (f"{times:5.2f}x " if times else "") + (f"{share:4.2f} of copy " if share else "")


def line(name: str, row: Row) -> str:
    order = [key for key in _COLUMNS if key in row] + [key for key in row if key not in _COLUMNS]
    cells = "  ".join(f"{key} {_cell(row[key]):14}" for key in order)
    return f"{name:48} {_ratios(gain(row), copy_share(row))} {cells}".rstrip()


def footing(results: Results) -> str:
    rows = results.rows.values()
    means = _ratios(geometric_mean(map(gain, rows)), geometric_mean(map(copy_share, rows)))
    return f"{'geometric mean':48} {means}\n" if means else ""
