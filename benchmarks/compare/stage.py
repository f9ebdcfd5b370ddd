"""What runs inside a contender's process, at the driver's request."""

import importlib
import re
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .checks import Probe, error_at, probes_of
from .contenders import Rival

_rivals: dict[str, Rival] = {}


def _contender(module: str) -> Any:
    return importlib.import_module(f"{__package__}.contenders.{module}")


def version(module: str) -> str:
    return str(_contender(module).VERSION)


def enter(module: str, case: Any, prefix: str = "") -> list[str]:
    """Builds the case's rivals, beside those that are here, and gives their names."""
    entered = {prefix + name: rival for name, rival in _contender(module).rivals(case).items()}
    _rivals.update(entered)
    return list(entered)


def clear() -> None:
    _rivals.clear()


def warm_up(name: str) -> None:
    _rivals[name].step()


def probes(name: str) -> list[Probe]:
    return probes_of(_rivals[name].read(_rivals[name].step()))


def error(name: str, expected: Sequence[Probe]) -> float:
    outputs = _rivals[name].read(_rivals[name].step())
    return float(np.max([error_at(*pair) for pair in zip(expected, outputs, strict=False)]))


def remark(name: str) -> str:
    return _rivals[name].remark()


def time_block(name: str, seconds: float) -> float:
    """The median step. A block in which the heap grew is run again.

    glibc cannot always reuse an aligned block, so a heap takes some steps to reach its full size.
    """
    for _ in range(20):
        peak = _status_bytes("VmHWM")
        durations = _rivals[name].measure(seconds)
        if _status_bytes("VmHWM") - peak < 2**20:
            break
    settle()
    return statistics.median(durations)


def settle() -> None:
    """Waits until this process's idle threads stop spinning, which would slow the next turn."""
    pause = 0.005  # Other threads' time is only counted at the scheduler's ticks.
    for _ in range(100):
        before = time.process_time()
        time.sleep(pause)
        if time.process_time() - before < pause / 10:
            return


def _status_bytes(field: str) -> int:
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024


def peak_growth(name: str) -> int:
    """How far one step takes the resident size above where it was, with its outputs."""
    _rivals[name].release()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = _status_bytes("VmRSS")
    _rivals[name].step()
    return _status_bytes("VmHWM") - before
