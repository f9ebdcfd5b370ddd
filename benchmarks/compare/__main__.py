import argparse
import re
import time
from pathlib import Path

from tqdm import tqdm

from . import console, stage
from .cases import Case
from .machine import THREADS, processor
from .results import RESULTS, Results, Row
from .suites import SUITES, Suite, Workers
from .workers import PEERS, REFERENCE, strangers_seconds, workers

# The share of a core that other programs may take. A busy one can slow OpenMP a hundredfold.
TOLERATED_LOAD = 0.15


def measure(suite: Suite, started: Workers, case: Case, rounds: int) -> tuple[Row, bool]:
    """The case's row, and whether another program disturbed it."""
    began, strangers = time.perf_counter(), strangers_seconds(started.values())
    row = suite.measure(started, case, rounds)
    for worker in started.values():
        worker.ask(stage.clear)
    load = (strangers_seconds(started.values()) - strangers) / (time.perf_counter() - began)
    return row, load > TOLERATED_LOAD


def run(suite: Suite, pattern: str, rounds: int, with_peers: bool) -> Results:
    cases = [case for case in suite.cases() if re.search(pattern, case.name)]
    if not cases:
        raise SystemExit(f"no timing's name matches {pattern!r}")
    contenders = [name for name in suite.contenders if with_peers or name not in PEERS]
    with workers(contenders, suite.heap) as started:
        versions = {name: w.version.result() for name, w in started.items() if name != REFERENCE}
        setup = {"processor": processor(), "threads": THREADS, "heap": suite.heap}
        results = Results(setup | {"versions": versions}, {})
        print(console.heading(results))
        for case in tqdm(cases, leave=False, disable=None):
            row, is_disturbed = measure(suite, started, case, rounds)
            if is_disturbed:
                row, is_disturbed = measure(suite, started, case, rounds)
            results.rows[case.name] = row
            tqdm.write(console.line(case.name, row) + ("  DISTURBED" if is_disturbed else ""))
            if is_disturbed:
                results.disturbed.append(case.name)
    print(console.footing(results))
    return results


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "./run compare",
        description="Times pullback beside its peers. A whole suite is kept in benchmarks/results.",
        epilog="suites:\n" + "\n".join(f"  {k:16}{s.summary}" for k, s in SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("filter", nargs="?", default="", help="a regular expression, such as 'tril/large/float32'")
    add(
        "--suite", action="append", choices=[*SUITES, "all"], metavar="NAME", help="may be repeated"
    )
    add(
        "--default-heap",
        dest="suite",
        action="append_const",
        const="default-heap",
        help="that suite",
    )
    add("--rounds", type=int, default=5, help="blocks for each rival (default: 5)")
    add("--no-peers", action="store_true", help="time only pullback and the copy")
    add("--out", type=Path, metavar="FOLDER", help="keep the results there, a part of a suite too")
    add("--update", action="store_true", help="replace only these timings in the kept results")
    add("--publish", action="store_true", help="only redraw the docs' tables and chart")
    options = parser.parse_args()
    if options.update and options.no_peers:
        parser.error("--update needs the peers, so it cannot go with --no-peers")
    if options.rounds < 1:
        parser.error(f"--rounds must be at least 1, got {options.rounds}")
    try:
        re.compile(options.filter)
    except re.error as error:
        parser.error(f"the filter {options.filter!r} is not a regular expression: {error}")
    return options


def main() -> None:
    options = parse_options()
    if options.publish:
        from .publish import publish  # Timing needs no matplotlib.

        publish(options.out or RESULTS)
        return
    chosen = options.suite or ["workloads"]
    is_whole = not options.filter and not options.no_peers
    for name in SUITES if "all" in chosen else chosen:
        results = run(SUITES[name], options.filter, options.rounds, not options.no_peers)
        path = (options.out or RESULTS) / f"{name}.json"
        if options.update and path.exists():
            results = Results.load(path).replacing(results)
        if options.out or options.update or is_whole:
            results.save(path)


if __name__ == "__main__":
    main()
