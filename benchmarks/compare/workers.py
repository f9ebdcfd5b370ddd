"""A process for each contender: no two share a heap or an OpenMP runtime."""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar
from unittest import mock

from . import stage
from .machine import busy_seconds, environment

T = TypeVar("T")

OURS, COPY, REFERENCE = "pullback", "copy", "reference"
HEAD, HEAD_MEMORY = "head", "head's memory"
SEARCH, SEARCH_MEMORY, FAISS = "search", "search's memory", "faiss"
SCIPY = "SciPy"
STEP, STEP_MEMORY = "step", "step's memory"
PEERS = ("PyTorch", "torch.compile", "JAX", "Paddle")
_MODULES = {
    OURS: "ours",
    "PyTorch": "eager",
    "torch.compile": "compiled",
    "JAX": "xla",
    "Paddle": "phi",
    COPY: "yardstick",
    REFERENCE: "reference",
    "pairwise": "pairwise",
    SEARCH: "search",
    SEARCH_MEMORY: "search",
    FAISS: "flat_index",
    SCIPY: "kd_tree",
    HEAD: "head",
    HEAD_MEMORY: "head",
    STEP: "step",
    STEP_MEMORY: "step",
}
_OWN_HEAPS = {
    REFERENCE: "warm",
    HEAD_MEMORY: "tight",
    STEP_MEMORY: "tight",
    SEARCH_MEMORY: "tight",
    SCIPY: "default",  # The warm one makes its search on two threads several times slower.
}


class Worker:
    def __init__(self, contender: str, heap: str) -> None:
        self.contender = contender
        self.process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        with mock.patch.dict(os.environ, environment(heap)):  # The first request starts it.
            self.version = self.process.submit(stage.version, _MODULES[contender])

    def ask(self, request: Callable[..., T], *arguments: Any) -> T:
        return self.process.submit(request, *arguments).result()

    def enter(self, case: Any, prefix: str = "") -> list[str]:
        return self.ask(stage.enter, _MODULES[self.contender], case, prefix)


def strangers_seconds(ours: Iterable[Worker]) -> float:
    """A clock of the CPU time that other programs spend on our cores."""
    own = time.process_time() + sum(worker.ask(time.process_time) for worker in ours)
    return busy_seconds() - own


@contextmanager
def workers(contenders: Iterable[str], heap: str) -> Iterator[dict[str, Worker]]:
    with ExitStack() as stack:
        started = {name: Worker(name, _OWN_HEAPS.get(name, heap)) for name in contenders}
        for worker in started.values():
            stack.enter_context(worker.process)
        for worker in started.values():
            worker.version.result()
        yield started
