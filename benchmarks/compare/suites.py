"""The suites. Each gives a row of data for each of its cases."""

import math
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass, replace

from . import checks, searches, stage
from .cases import Case, TrainingCase, load_cases
from .clouds import FORMS
from .results import Row
from .timing import Entrant, race
from .workers import (
    COPY,
    FAISS,
    HEAD,
    HEAD_MEMORY,
    OURS,
    PEERS,
    REFERENCE,
    SCIPY,
    SEARCH,
    SEARCH_MEMORY,
    STEP,
    STEP_MEMORY,
    Worker,
)

Workers = dict[str, Worker]

MAGNITUDES = {"normal": 1, "subnormal": 2.0**-130, "saturated": 1e4}
TINY_SHAPES = {
    "swiglu": ((4, 16), (4, 16)),
    "gelu(x + bias)": ((4, 16), (16,)),
    "dist, p = 2": ((4, 16), (4, 16)),
    "tril": ((4, 16),),
}
HEAD_SHAPES = ((2048, 576), (49152, 576))
HEADS: dict[str, dict[str, float]] = {
    "trained": {},
    "frozen": {"frozen": True},
    "trained, half ignored": {"ignored": 0.5},
}
STEPS: list[tuple[str, int, dict[str, float]]] = [
    ("LoRA", 512, {"lora": True}),
    ("LoRA, half of the labels ignored", 512, {"lora": True, "ignored": 0.5}),
    ("LoRA, checkpointed", 2048, {"lora": True, "checkpointing": True}),
    ("all weights", 512, {}),
]


@dataclass(frozen=True)
class Suite:
    summary: str
    cases: Callable[[], Sequence[Case]]
    measure: Callable[[Workers, Case, int], Row]
    contenders: tuple[str, ...] = (OURS, REFERENCE, *PEERS, COPY)
    heap: str = "warm"


def _lacks_dtype(error: Exception) -> bool:
    return any(words in str(error) for words in ("not implemented for", "is not registered"))


def _admit(workers: Workers, case: Case) -> tuple[list[Entrant], Row]:
    """The rivals whose results are right, and the reason for each peer that has none."""
    reference = workers[REFERENCE]
    probes = reference.ask(stage.probes, *reference.enter(case))
    reference.ask(stage.settle)
    entrants, left_out = [], {}
    for contender, worker in workers.items():
        if contender == REFERENCE:
            continue
        for name in worker.enter(case):
            reason = None if contender == COPY else _objection(worker, name, case, probes)
            if reason is None:
                entrants.append(Entrant(worker, name))
            else:
                left_out[contender] = {"left out": reason}
    return entrants, left_out


def _objection(worker: Worker, name: str, case: Case, probes: list[checks.Probe]) -> str | None:
    if worker.contender == OURS:
        error = worker.ask(stage.error, name, probes)
        if not error <= checks.OUR_TOLERANCE[case.dtype]:
            raise SystemExit(f"{case.name}: pullback is off by {error:.2g}")
        return None
    try:
        error = worker.ask(stage.error, name, checks.asked_of_peers(case, probes))
    except BrokenExecutor:
        raise
    except Exception as failure:
        if _lacks_dtype(failure):
            return "no kernel"
        print(f"{case.name}: {worker.contender} failed: {failure!r:.300}", file=sys.stderr)
        return "failed"
    return None if error <= checks.PEER_TOLERANCE else "wrong"


def against_peers(workers: Workers, case: Case, rounds: int, best_block: bool = False) -> Row:
    entrants, row = _admit(workers, case)
    race(entrants, rounds)
    for entrant in sorted(entrants, key=lambda e: e.summary(best_block)["ms"], reverse=True):
        cell = entrant.summary(best_block) | {"spelling": entrant.name}
        remark = entrant.worker.ask(stage.remark, entrant.name)
        row[entrant.worker.contender] = cell | ({"remark": remark} if remark else {})
    return row


def tiny_calls(workers: Workers, case: Case, rounds: int) -> Row:
    """On a shared core the interpreter's speed flips twofold, and a median lands on either side."""
    return against_peers(workers, case, 4 * rounds, best_block=True)


def peak_memory(workers: Workers, case: Case, _rounds: int) -> Row:
    entrants, row = _admit(workers, case)
    peaks = [(_mebibytes(e.worker, e.name), e) for e in entrants]
    for peak, entrant in sorted(peaks, key=lambda pair: pair[0], reverse=True):
        row[entrant.worker.contender] = {"MiB": peak, "spelling": entrant.name}
    return row


def _mebibytes(worker: Worker, name: str) -> float:
    return round(worker.ask(stage.peak_growth, name) / 2**20, 1)


def _enter_variants(worker: Worker, variants: dict[str, Case]) -> dict[str, Entrant]:
    entrants = {key: Entrant(worker, worker.enter(case, key)[0]) for key, case in variants.items()}
    for entrant in entrants.values():
        worker.ask(stage.warm_up, entrant.name)
    return entrants


def _race_variants(worker: Worker, variants: dict[str, Case], rounds: int) -> Row:
    entrants = _enter_variants(worker, variants)
    race(list(entrants.values()), rounds)
    return {key: entrant.summary() for key, entrant in entrants.items()}


def _tenfold(case: Case) -> dict[str, Case]:
    return {"large": case, "tenfold": case.lengthened(10)}


def time_at_tenfold(workers: Workers, case: Case, rounds: int) -> Row:
    return _race_variants(workers[OURS], _tenfold(case), rounds)


def memory_at_tenfold(workers: Workers, case: Case, _rounds: int) -> Row:
    entrants = _enter_variants(workers[OURS], _tenfold(case))
    return {key: {"MiB": _mebibytes(e.worker, e.name)} for key, e in entrants.items()}


def extreme_values(workers: Workers, case: Case, rounds: int) -> Row:
    variants = {key: replace(case, magnitude=value) for key, value in MAGNITUDES.items()}
    entrants = {
        f"{contender}, {key}": entrant
        for contender, worker in workers.items()
        for key, entrant in _enter_variants(worker, variants).items()
    }
    race(list(entrants.values()), rounds)
    return {key: entrant.summary() for key, entrant in entrants.items()}


def _agreeing(case: Case, *workers: Worker) -> list[Entrant]:
    """The rivals must agree with pullback, which is the first."""
    ours, *others = (Entrant(worker, name) for worker in workers for name in worker.enter(case))
    probes = ours.worker.ask(stage.probes, ours.name)
    for other in others:
        error = other.worker.ask(stage.error, other.name, probes)
        if not error <= checks.PEER_TOLERANCE:
            raise SystemExit(f"{case.name}: pullback and {other.name} disagree, by {error:.1%}")
    return [ours, *others]


def _race_agreeing(case: Case, rounds: int, *workers: Worker) -> Row:
    entrants = _agreeing(case, *workers)
    race(entrants, rounds)
    return {entrant.name: entrant.summary() for entrant in entrants}


def pairs_of_points(workers: Workers, case: Case, rounds: int) -> Row:
    return _race_agreeing(case, rounds, workers["pairwise"])


def exact_search(workers: Workers, case: Case, rounds: int) -> Row:
    return _race_agreeing(case, rounds, workers[SEARCH], workers[SCIPY], workers[FAISS])


def awkward_clouds(workers: Workers, case: Case, rounds: int) -> Row:
    variants = {form: replace(case, attrs=case.attrs | {"form": form}) for form in FORMS}
    return _race_variants(workers[SEARCH], variants, rounds)


def clouds_at_tenfold(workers: Workers, case: Case, rounds: int) -> Row:
    row = _race_variants(workers[SEARCH], _tenfold(case), rounds)
    for key, entrant in _enter_variants(workers[SEARCH_MEMORY], _tenfold(case)).items():
        row[key]["MiB"] = _mebibytes(entrant.worker, entrant.name)
    return row


def head_and_loss(workers: Workers, case: Case, rounds: int) -> Row:
    """The memory is what a step needs above the gradients that it returns."""
    row = _race_agreeing(case, rounds, workers[HEAD])
    trained = case.shapes[:1] if case.attrs.get("frozen") else case.shapes
    gradients = sum(map(math.prod, trained)) * case.element.itemsize / 2**20
    worker = workers[HEAD_MEMORY]
    for name in worker.enter(case):
        worker.ask(stage.warm_up, name)
        row[name]["MiB"] = round(_mebibytes(worker, name) - gradients, 1)
    return row


def whole_step(workers: Workers, case: Case, rounds: int) -> Row:
    """The two are close, so neither is cut short. The memory is the peak above the weights."""
    entrants = _agreeing(case, workers[STEP])
    for turn in range(rounds):
        race(entrants[:: -1 if turn % 2 else 1], 1)
    row = {entrant.name: entrant.summary() for entrant in entrants}
    workers[STEP].ask(stage.clear)
    worker = workers[STEP_MEMORY]
    for name in worker.enter(case):
        worker.ask(stage.warm_up, name)
        row[name]["MiB"] = _mebibytes(worker, name)
    return row


def _workloads(*sizes: str) -> list[Case]:
    return load_cases("workloads.json", sizes)


def _large_float32() -> list[Case]:
    return [case for case in _workloads("large") if case.dtype == "float32"]


def _training(*sizes: str) -> list[TrainingCase]:
    return load_cases("training.json", sizes, TrainingCase)


def _tenfold_cases() -> list[Case]:
    """Each op of a training step has its first workload, with more rows and with longer ones."""
    firsts: dict[str, TrainingCase] = {}
    for case in _training("large"):
        firsts.setdefault(case.op, case)
    return _large_float32() + [
        replace(case, workload=f"{case.workload}, {words}", long_axis=axis)
        for case in firsts.values()
        for words, axis in (("more rows", 0), ("longer rows", -1))
    ]


def _head_cases() -> list[Case]:
    return [
        Case(name, "large", "float32", "linear_cross_entropy", HEAD_SHAPES, attrs)
        for name, attrs in HEADS.items()
    ]


def _step_cases() -> list[Case]:
    return [
        Case(name, f"{tokens} tokens", "float32", "step", ((1, tokens),), attrs)
        for name, tokens, attrs in STEPS
    ]


def _tiny_cases() -> list[Case]:
    return [
        replace(case, size=size, shapes=TINY_SHAPES[case.workload], with_backward=with_backward)
        for case in _workloads("small")
        if case.workload in TINY_SHAPES
        for size, with_backward in (("forward", False), ("with backward", True))
    ]


def _pairwise_cases() -> list[Case]:
    def case(name: str, op: str, shape: tuple[int, ...], **attrs: float) -> Case:
        size = " x ".join(map(str, shape))
        return Case(name, size, "float32", op, (shape, shape), attrs)

    return [
        *(case(f"cdist, p = {p}", "cdist", (1024, 128), p=p) for p in (1, math.inf)),
        case("Chamfer loss", "chamfer", (8, 2048, 3)),
    ]


_MAIN = Suite("the main workloads", lambda: _workloads("small", "large"), against_peers)

SUITES = {
    "workloads": _MAIN,
    "default-heap": replace(_MAIN, summary="the same, on glibc's default heap", heap="default"),
    "other-shapes": Suite(
        "awkward shapes and layouts", lambda: load_cases("other_shapes.json"), against_peers
    ),
    "training": Suite(
        "the ops of a training step",
        lambda: _training("small", "large"),
        against_peers,
        (OURS, REFERENCE, "PyTorch", "torch.compile", COPY),
    ),
    "head": Suite(
        "linear_cross_entropy's time and memory", _head_cases, head_and_loss, (HEAD, HEAD_MEMORY)
    ),
    "step": Suite(
        "a language model's step, fused and plain", _step_cases, whole_step, (STEP, STEP_MEMORY)
    ),
    "tiny": Suite("4 x 16 inputs", _tiny_cases, tiny_calls, (OURS, REFERENCE, "PyTorch")),
    "pairwise": Suite(
        "cdist and chamfer beside PyTorch and KeOps",
        _pairwise_cases,
        pairs_of_points,
        ("pairwise",),
    ),
    "search": Suite(
        "nearest beside SciPy, faiss and PyTorch",
        searches.beside_peers,
        exact_search,
        (SEARCH, SCIPY, FAISS),
    ),
    "clouds": Suite(
        "padded, huge and ordered points", searches.on_any_cloud, awkward_clouds, (SEARCH,)
    ),
    "tenfold-search": Suite(
        "ten times the points", searches.growing, clouds_at_tenfold, (SEARCH, SEARCH_MEMORY)
    ),
    "memory": Suite(
        "peak memory", _large_float32, peak_memory, (OURS, REFERENCE, *PEERS), heap="tight"
    ),
    "tenfold-time": Suite("ten times the large size", _tenfold_cases, time_at_tenfold, (OURS,)),
    "tenfold-memory": Suite(
        "the same, in memory", _tenfold_cases, memory_at_tenfold, (OURS,), heap="tight"
    ),
    "values": Suite(
        "subnormal and saturated inputs",
        lambda: _workloads("small"),
        extreme_values,
        (OURS, "PyTorch"),
    ),
}
