"""Checks the sm_90 kernels in some object files or libraries for spills and 128-bit accesses."""

import re
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

# All kernels of float32 and the 16-bit floats, so those of every workload too.
SINGLE_PRECISION = re.compile(r"\b(float|B?Float16)\b|MoveFragment<[24]>")
MEMORY_BOUND = re.compile(r"^(sweep|move_elements)<")
ONLY_REDUCES = re.compile(r"^sweep<(Finishing|PlainPNorm|Rescaled(Unit|Total)|Ties|AnyTied)\b")
LEAN_ROWS = re.compile(r"^walk_rows<(Resident|Streamed)<")
ONLY_GIVES_A_LOSS = re.compile(r"<CrossEntropy<\w+, false>")
USES_TILES = re.compile(r"^(measure_distances|sum_gradients|find_nearest)<")


@dataclass(frozen=True)
class Kernel:
    name: str
    spills: bool
    instructions: frozenset[str]
    looped: frozenset[str]  # Those that lie in a loop.

    def faults(self) -> Iterator[str]:
        if not SINGLE_PRECISION.search(self.name):
            return
        if self.spills:
            yield "spills"
        wanted = ["LDS"] if USES_TILES.match(self.name) else []
        if MEMORY_BOUND.match(self.name):
            wanted += ["LDG"] if ONLY_REDUCES.match(self.name) else ["LDG", "STG"]
        for access in wanted:
            if not has_128_bits(access, self.looped):
                yield f"has no 128-bit {access} in a loop"
        if LEAN_ROWS.match(self.name):
            # A thread that takes one row has no loop.
            for access in ["LDG"] if ONLY_GIVES_A_LOSS.search(self.name) else ["LDG", "STG"]:
                if not has_128_bits(access, self.instructions):
                    yield f"has no 128-bit {access}"


def has_128_bits(access: str, instructions: frozenset[str]) -> bool:
    return any(op.startswith(access) and ".128" in op for op in instructions)


def output_of(*command: str, given: str | None = None) -> str:
    return subprocess.run(
        command, input=given, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def parse(listing: str) -> Kernel:
    signature = output_of("c++filt", given=listing.split()[0])
    name = re.sub(r"^void |(\w+|\(anonymous namespace\))::", "", signature).partition("(")[0]
    code = [
        (int(address, 16), op, operands)
        for address, op, operands in re.findall(
            r"/\*([0-9a-f]{4,})\*/\s+(?:@\S+ )?([A-Z][\w.]*)([^;]*);", listing
        )
    ]
    jumps = [(int(to.split()[-1], 16), at) for at, op, to in code if op == "BRA"]
    loops = [(start, end) for start, end in jumps if start < end]
    looped = {op for at, op, _ in code if any(start <= at <= end for start, end in loops)}
    # An array that was put in local memory costs as much as a spilled register.
    spills = any(op.startswith(("LDL", "STL")) for _, op, _ in code)
    return Kernel(name, spills, frozenset(op for _, op, _ in code), frozenset(looped))


def kernels_in(path: str) -> list[Kernel]:
    listing = output_of("cuobjdump", "--dump-sass", "--gpu-architecture", "sm_90", path)
    return [parse(part) for part in listing.split("Function : ")[1:]]


def main() -> int:
    with ThreadPoolExecutor() as pool:
        kernels = [kernel for found in pool.map(kernels_in, sys.argv[1:]) for kernel in found]
    spilling = [kernel.name for kernel in kernels if kernel.spills]
    bound = [k for k in kernels if MEMORY_BOUND.match(k.name) and SINGLE_PRECISION.search(k.name)]
    print(f"{len(kernels)} kernels, of which {len(spilling)} spill", *spilling, sep="\n  ")
    print(f"{len(bound)} sweep or move float32 or 16-bit floats, and need 128-bit accesses")
    lean = [kernel for kernel in kernels if LEAN_ROWS.match(kernel.name)]
    print(f"{len(lean)} are lean row kernels, and need them too")

    faults = [f"{kernel.name} {fault}" for kernel in kernels for fault in kernel.faults()]
    if len(spilling) * 10 > len(kernels):
        faults.append("more than a tenth of the kernels spill")
    if not bound:
        faults.append("found no sweep or move kernel for sm_90")
    if not lean:
        faults.append("found no lean row kernel for sm_90")
    print("\n".join(faults) or "All is well.")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
