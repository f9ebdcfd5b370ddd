"""What a kernel may cost if it is to keep up with an H100's memory, and which are held to that."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

from main_path import bytes_in_flight, bytes_moved, main_paths
from sass import Kernel

MOST_INSTRUCTIONS_A_BYTE = 5
LEAST_KIB_IN_FLIGHT = 32

# The kernels for common layouts, by their demangled names, and those of them that have a budget.
LEAN = re.compile(
    r"^walk_rows<(Resident|Streamed)<|^(walk_vectors|move_packs)<"
    r"|^(map_packs|reduce_rows|sum_columns)<PackFragment<.*(float, 4|Float16, 8)>>"
)
BUDGETED = re.compile(rf"(?!.*\bFloat16\b)(?:{LEAN.pattern})")
ONLY_REDUCES = re.compile(
    r"<CrossEntropy<\w+, false>|^(reduce_rows|sum_columns)<PackFragment<(Summand|PlainPNorm|Ties)\b"
)


@dataclass(frozen=True)
class Allowance:
    """For kernels whose arithmetic cannot fit. They may not grow past it."""

    kernels: str
    instructions_a_byte: float
    reason: str


ALLOWANCES = [
    Allowance(r"<AnyPower>, BFloat16", 21, "a general power"),
    Allowance(r"<AnyPower>, float", 10.5, "a general power"),
    Allowance(r"<CrossEntropy<true, \w+>, BFloat16", 17.5, "a tanh for each logit"),
    Allowance(r"<CrossEntropy<true, \w+>, float", 9, "a tanh for each logit"),
    Allowance(r"<NormalizationGrad<true, false>, BFloat16, false", 6.5, "a row of over 8,192"),
    Allowance(r"Gated<(GeluErf|Tanh)>, BFloat16", 6.4, "a polynomial, and the clamps"),
    Allowance(r"InterleavedGatedGrad<GeluErf>, BFloat16", 5.3, "a polynomial, and the clamps"),
]


def allowance_for(kernel: Kernel) -> Allowance | None:
    return next((a for a in ALLOWANCES if re.search(a.kernels, kernel.name)), None)


def resident_threads(kernel: Kernel) -> int:
    """On one multiprocessor of sm_90, in blocks as large as the kernel allows."""
    registers_a_warp = 32 * 8 * math.ceil(kernel.registers / 8)
    warps = min(64, 4 * (16384 // registers_a_warp))  # Each quarter has its own registers.
    blocks = min(32, 32 * warps // kernel.threads, 228 * 1024 // max(kernel.shared_bytes, 1024))
    return blocks * kernel.threads


@dataclass(frozen=True)
class Cost:
    """Of a kernel with several passes, the worst pass's."""

    kernel: Kernel
    instructions: int
    bytes: int
    kib_in_flight: float
    stores: bool

    @classmethod
    def of(cls, kernel: Kernel) -> "Cost":
        paths = main_paths(kernel.code)
        worst = max(paths, key=lambda path: len(path) / max(bytes_moved(path), 1))
        in_flight = min(map(bytes_in_flight, paths)) * resident_threads(kernel)
        stores = any(i.is_wide("STG") for path in paths for i in path)
        return cls(kernel, len(worst), bytes_moved(worst), in_flight / 1024, stores)

    @property
    def instructions_a_byte(self) -> float:
        return self.instructions / self.bytes if self.bytes else math.inf

    def faults(self) -> Iterator[str]:
        allowance = allowance_for(self.kernel)
        most = allowance.instructions_a_byte if allowance else MOST_INSTRUCTIONS_A_BYTE
        if self.instructions_a_byte > most:
            yield f"takes {self.instructions_a_byte:.2f} instructions a byte, over {most}"
        if self.kib_in_flight < LEAST_KIB_IN_FLIGHT:
            yield f"has {self.kib_in_flight:g} KiB of 128-bit loads in flight"
        if not self.stores and not ONLY_REDUCES.search(self.kernel.name):
            yield "has no 128-bit store in its main path"
