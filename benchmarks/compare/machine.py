"""The processor, and the settings that a contender's process starts with."""

import os
import platform
import re
from pathlib import Path

from .cases import BENCHMARKS

BUILD = BENCHMARKS.parent / "build" / "compare"
THREADS = len(os.sched_getaffinity(0))

# glibc reads these as a process starts.
HEAPS: dict[str, dict[str, int]] = {
    # One arena that never shrinks, in huge pages, so that nobody pays for page faults.
    # Without the caches of small chunks, which pin freed blocks, a step gets the same ones again.
    "warm": {
        "mmap_max": 0,
        "trim_threshold": 2**40,
        "arena_max": 1,
        "hugetlb": 1,
        "tcache_count": 0,
        "mxfast": 0,
    },
    "default": {},
    # What is freed leaves the process at once, so that the peak counts only what is in use.
    "tight": {"mmap_threshold": 2**16, "trim_threshold": 2**16, "hugetlb": 1},
}


def environment(heap: str) -> dict[str, str]:
    return {
        "GLIBC_TUNABLES": ":".join(f"glibc.malloc.{k}={v}" for k, v in HEAPS[heap].items()),
        "OMP_NUM_THREADS": str(THREADS),
        "KMP_BLOCKTIME": "10",  # Paddle's idle threads would spin for 200 ms after its turn.
        "FLAGS_use_system_allocator": str(int(heap == "tight")),
        "JAX_PLATFORMS": "cpu",
        "JAX_COMPILATION_CACHE_DIR": str(BUILD / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "TORCHINDUCTOR_CACHE_DIR": str(BUILD / "inductor"),
    } | ({"MKL_DISABLE_FAST_MM": "1"} if heap == "tight" else {})  # MKL would keep its buffers.


def busy_seconds() -> float:
    """The CPU time that all processes have spent on our cores."""
    cores = {f"cpu{core}" for core in os.sched_getaffinity(0)}
    lines = map(str.split, Path("/proc/stat").read_text().splitlines())
    ticks = sum(sum(map(int, fields[1:4])) for fields in lines if fields[0] in cores)
    return ticks / os.sysconf("SC_CLK_TCK")


def processor() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return found[1] if found else platform.machine()
