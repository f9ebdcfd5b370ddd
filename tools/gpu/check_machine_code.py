"""Prints what the sm_90 kernels of some object files cost, and fails past the budget."""

import re
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from budget import BUDGETED, LEAN, MOST_INSTRUCTIONS_A_BYTE, Cost, allowance_for
from main_path import target_of
from sass import Kernel, kernels_in

# All kernels of float32 and the 16-bit floats, so those of every workload too.
SINGLE_PRECISION = re.compile(r"\b(float|B?Float16)\b|MoveFragment<[24]>")
MEMORY_BOUND = re.compile(r"^(sweep|move_elements)<")
ONLY_REDUCES = re.compile(
    r"^sweep<OneOf<(Finishing|PlainPNorm|Rescaled(Unit|Total)|Ties|AnyTied)\b"
)
USES_TILES = re.compile(r"^(measure_distances|sum_gradients)<")


def has_wide_access_in_a_loop(kernel: Kernel, opcode: str) -> bool:
    loops = [range(target_of(i), i.address) for i in kernel.code if i.opcode == "BRA"]
    return any(i.address in loop for i in kernel.code if i.is_wide(opcode) for loop in loops)


def faults_in(kernel: Kernel) -> Iterator[str]:
    """What is asked even of a kernel that has no budget."""
    if not SINGLE_PRECISION.search(kernel.name):
        return
    if kernel.spills():
        yield "spills"
    if LEAN.match(kernel.name) and not any(i.is_wide("LDG") for i in kernel.code):
        yield "has no 128-bit LDG"
    wanted = ["LDS"] if USES_TILES.match(kernel.name) else []
    if MEMORY_BOUND.match(kernel.name):
        wanted += ["LDG"] if ONLY_REDUCES.match(kernel.name) else ["LDG", "STG"]
    for opcode in wanted:
        if not has_wide_access_in_a_loop(kernel, opcode):
            yield f"has no 128-bit {opcode} in a loop"


def print_costs(costs: list[Cost]) -> None:
    print("instructions  bytes  a byte  registers  KiB in flight")
    for cost in sorted(costs, key=lambda cost: cost.kernel.name):
        allowance = allowance_for(cost.kernel)
        is_excused = allowance and cost.instructions_a_byte > MOST_INSTRUCTIONS_A_BYTE
        print(
            f"{cost.instructions:12} {cost.bytes:6} {cost.instructions_a_byte:7.2f}",
            f"{cost.kernel.registers:10} {cost.kib_in_flight:14g}  {cost.kernel.name}",
            *([f"(cannot fit: {allowance.reason})"] if allowance and is_excused else []),
        )


def main() -> int:
    with ThreadPoolExecutor() as pool:
        kernels = [kernel for found in pool.map(kernels_in, sys.argv[1:]) for kernel in found]
    costs = [Cost.of(kernel) for kernel in kernels if BUDGETED.match(kernel.name)]
    print_costs(costs)
    spilling = [kernel.name for kernel in kernels if kernel.spills()]
    print(f"{len(kernels)} kernels, of which {len(spilling)} spill", *spilling, sep="\n  ")

    faults = [f"{kernel.name} {fault}" for kernel in kernels for fault in faults_in(kernel)]
    faults += [f"{cost.kernel.name} {fault}" for cost in costs for fault in cost.faults()]
    if len(spilling) * 10 > len(kernels):
        faults.append("more than a tenth of the kernels spill")
    # A kernel that was renamed must not slip out of its check.
    for names in (MEMORY_BOUND, BUDGETED):
        if not any(names.match(kernel.name) for kernel in kernels):
            faults.append(f"found no kernel for sm_90 that matches {names.pattern}")
    print("\n".join(faults) or "All is well.")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
