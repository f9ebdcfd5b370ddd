"""The docs' tables and figures, as Markdown. `SECTIONS` maps a marker's name to its text."""

import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from .clouds import PADDINGS
from .results import Results, Row, best_peer, copy_share, gain, geometric_mean
from .workers import COPY, OURS, PEERS

Suites = Mapping[str, Results]

RACES = {
    "workloads": "main workloads, warm heap",
    "default-heap": "main workloads, default heap",
    "other-shapes": "other shapes, warm heap",
    "training": "a training step's ops, warm heap",
}


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    lines.insert(1, "|---" * len(header) + "|")
    return "\n".join(lines)


def _figure(value: float) -> str:
    """Three digits, and never an exponent."""
    return f"{float(f'{value:.3g}'):g}" if value < 1000 else f"{value:.0f}"


def _ratio(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}"


def _label(name: str) -> str:
    return name.replace("*", r"\*").replace("/", ", ")


def _cell(row: Row, rival: str, unit: str = "ms", factor: float = 1) -> str:
    cell = row[rival]
    if unit not in cell:
        return str(cell["left out"])
    spread = f" ±{cell['spread']:.0%}" if unit == "ms" and cell.get("spread") is not None else ""
    return _figure(cell[unit] * factor) + spread + (" (scalar)" if "remark" in cell else "")


def _mean_gain(results: Results, *parts: str) -> float | None:
    """Over the timings whose names have all these parts."""
    chosen = (row for name, row in results.rows.items() if set(parts) <= set(name.split("/")))
    return geometric_mean(map(gain, chosen))


def _by_gain(results: Results) -> list[tuple[float, str]]:
    return sorted((times, name) for name, row in results.rows.items() if (times := gain(row)))


def _losses(results: Results) -> int:
    return sum(times < 1 for times, _ in _by_gain(results))


def setup(suites: Suites) -> str:
    about = suites["workloads"].setup
    versions = ", ".join(f"{name} {about['versions'][name]}" for name in (OURS, *PEERS))
    return f"{about['processor']}, {about['threads']} threads. {versions}."


def headline(suites: Suites) -> str:
    main, default, other = suites["workloads"], suites["default-heap"], suites["other-shapes"]
    ranked = _by_gain(main)
    return textwrap.fill(
        f"Beside the fastest of PyTorch, torch.compile, JAX and Paddle in each of {len(ranked)} "
        f"timings, pullback is **{_mean_gain(main):.1f} times as fast** in geometric mean, and "
        f"from {ranked[0][0]:.2f} to {ranked[-1][0]:.1f} times. It loses {_losses(main) or 'none'} "
        f"of them. That is with malloc tuned so that no library pays for page faults; "
        f"with glibc's default heap "
        f"the mean is {_mean_gain(default):.1f}. Over {len(_by_gain(other))} timings of "
        f"awkward shapes the mean is {_mean_gain(other):.1f}, and it loses "
        f"{_losses(other) or 'none'}.",
        width=100,
    )


def means(suites: Suites) -> str:
    groups = [(size, dtype) for size in ("small", "large") for dtype in ("float32", "bfloat16")]

    def cells(name: str) -> list[str]:
        results = suites[name]
        gains = _by_gain(results)
        parts = [_ratio(_mean_gain(results, *group)) for group in groups]
        whole = f"**{_ratio(_mean_gain(results))}**"
        lowest, lost = _ratio(gains[0][0]), str(_losses(results))
        return [RACES[name], str(len(gains)), whole, *parts, lowest, lost]

    header = ["suite", "timings", "all", *map(" ".join, groups), "lowest", "slower"]
    return _table(header, map(cells, RACES))


def losses(suites: Suites) -> str:
    lost = ((s, name) for s in RACES for times, name in _by_gain(suites[s]) if times < 1)
    return _table(
        ["suite", "timing", "fastest peer"],
        ([RACES[s], _label(name), best_peer(suites[s].rows[name]) or ""] for s, name in lost),
    )


def _ratios(row: Row) -> list[str]:
    return [f"**{_ratio(gain(row))}**", _ratio(copy_share(row))]


def timings(suite: str, suites: Suites) -> str:
    rivals = [r for r in (OURS, *PEERS, COPY) if r in suites[suite].setup["versions"]]
    return _table(
        ["timing, ms", *rivals, "times as fast", "share of copy"],
        (
            [_label(name), *(_cell(row, rival) for rival in rivals), *_ratios(row)]
            for name, row in suites[suite].rows.items()
        ),
    )


def tiny(suites: Suites) -> str:
    def cells(name: str, row: Row) -> list[str]:
        times = [_cell(row, rival, factor=1000) for rival in (OURS, "PyTorch")]
        return [_label(name), *times, _ratio(row[OURS]["ms"] / row["PyTorch"]["ms"])]

    header = ["call", "pullback, µs", "PyTorch, µs", "pullback's cost over PyTorch's"]
    return _table(header, (cells(*item) for item in suites["tiny"].rows.items()))


def pairwise(suites: Suites) -> str:
    return _table(
        ["job, with each input's shape", "pullback, ms", "peer", "its ms", "times as fast"],
        (
            [
                _job(name),
                _cell(row, OURS),
                rival,
                _cell(row, rival),
                _figure(row[rival]["ms"] / row[OURS]["ms"]),
            ]
            for name, row in suites["pairwise"].rows.items()
            for rival in row
            if rival != OURS
        ),
    )


def _job(name: str) -> str:
    return _label(name.removesuffix("/float32"))


def _fastest_rival(row: Row) -> tuple[str, float]:
    """Its name, and its time over pullback's."""
    rival = min((name for name in row if name != OURS), key=lambda name: row[name]["ms"])
    return rival, row[rival]["ms"] / row[OURS]["ms"]


def search(suites: Suites) -> str:
    def cells(name: str, row: Row) -> list[str]:
        rival, times = _fastest_rival(row)
        return [_job(name), _cell(row, OURS), rival, _cell(row, rival), f"**{_ratio(times)}**"]

    header = ["job", "pullback, ms", "fastest peer", "its ms", "times as fast"]
    return _table(header, (cells(*item) for item in suites["search"].rows.items()))


def search_headline(suites: Suites) -> str:
    def span(prefix: str) -> str:
        rows = suites["search"].rows
        gains = [_fastest_rival(row)[1] for name, row in rows.items() if name.startswith(prefix)]
        return f"**{min(gains):.1f} to {max(gains):.1f} times**"

    return textwrap.fill(
        f"Exact nearest neighbours are {span('3-D')} as fast as SciPy's KDTree in 3-D, and "
        f"{span('wide')} as fast as the faster of faiss and PyTorch in 64 to 768 dimensions.",
        width=100,
    )


def awkward_clouds(suites: Suites) -> str:
    def cells(name: str, row: Row) -> list[str]:
        padded = (row[form]["ms"] / row["clean"]["ms"] for form in padded_forms)
        ordered = row["curve, in order"]["ms"] / row["curve, shuffled"]["ms"]
        return [_job(name), _cell(row, "clean"), *map(_ratio, (*padded, ordered))]

    padded_forms = (*PADDINGS, "times 1e30")
    header = ["job", "clean, ms", *padded_forms, "in order"]
    return _table(header, (cells(*item) for item in suites["clouds"].rows.items()))


def _workload(name: str) -> str:
    return _label(name.split("/")[0])


def head(suites: Suites) -> str:
    def cells(name: str, row: Row, rival: str) -> list[str]:
        cell, plain = row[rival], row["plain form"]
        time = [_cell(row, rival), _ratio(cell["ms"] / plain["ms"])]
        memory = [_figure(cell["MiB"]), _ratio(cell["MiB"] / plain["MiB"])]
        return [_workload(name), rival, *time, *memory]

    return _table(
        ["weight", "form", "ms", "over the plain form's", "MiB", "over the plain form's"],
        (cells(name, row, rival) for name, row in suites["head"].rows.items() for rival in row),
    )


def step(suites: Suites) -> str:
    def cells(name: str, row: Row) -> list[str]:
        fused, plain = row["fused"], row["plain"]
        memory = [_figure(plain["MiB"]), _figure(fused["MiB"]), _ratio(fused["MiB"] / plain["MiB"])]
        time = [
            *(_cell(row, rival) for rival in ("plain", "fused")),
            _ratio(plain["ms"] / fused["ms"]),
        ]
        return [_job(name), *memory, *time]

    header = [
        "trained",
        "plain, MiB",
        "fused, MiB",
        "share",
        "plain, ms",
        "fused, ms",
        "times as fast",
    ]
    return _table(header, (cells(*item) for item in suites["step"].rows.items()))


def main_gains(suites: Suites) -> str:
    rows = suites["step"].rows
    long, short = (
        f"from {rows[name]['plain']['MiB']:.0f} to **{rows[name]['fused']['MiB']:.0f} MiB**"
        for name in ("LoRA, checkpointed/2048 tokens/float32", "LoRA/512 tokens/float32")
    )
    points = (
        f"**Less memory.** On a CPU, the peak of a LoRA step of SmolLM2-135M, less its weights, "
        f"falls {long} with 2048 tokens and checkpointing. With 512 tokens and no checkpointing "
        f"it falls {short}.",
        f"**More speed.** A training step's norms, gates, rope and cross-entropy are "
        f"**{_mean_gain(suites['training']):.1f} times as fast** as the faster of PyTorch and "
        f"torch.compile there, in geometric mean. That model's whole step is no faster, since "
        f"nine tenths of it are matrix products and attention.",
    )
    return "\n".join(textwrap.fill(f"- {point}", 100, subsequent_indent="  ") for point in points)


def memory(suites: Suites) -> str:
    rivals = (OURS, *PEERS)
    return _table(
        ["workload, MiB", *rivals],
        (
            [_workload(name), *(_cell(row, rival, "MiB") for rival in rivals)]
            for name, row in suites["memory"].rows.items()
        ),
    )


def tenfold(suites: Suites) -> str:
    def growth(suite: str, name: str, unit: str) -> str:
        row = suites[suite].rows[name]
        return f"{row['tenfold'][unit] / row['large'][unit]:.1f}" if row["large"][unit] else ""

    return _table(
        ["workload", "growth in time", "growth in memory"],
        (
            [_workload(name), growth(times, name, "ms"), growth(peaks, name, "MiB")]
            for times, peaks in (("tenfold-time", "tenfold-memory"), ("tenfold-search",) * 2)
            for name in suites[times].rows
        ),
    )


def values(suites: Suites) -> str:
    kinds, contenders = ("subnormal", "saturated"), (OURS, "PyTorch")
    costs: dict[str, list[str]] = {}
    for name, row in suites["values"].rows.items():
        for kind in kinds:
            slowdowns = (row[f"{c}, {kind}"]["ms"] / row[f"{c}, normal"]["ms"] for c in contenders)
            costs.setdefault(_workload(name), []).append(" / ".join(map(_ratio, slowdowns)))
    columns = [f"{dtype}, {kind}" for dtype in ("float32", "bfloat16") for kind in kinds]
    return _table(["workload", *columns], ([name, *cells] for name, cells in costs.items()))


SECTIONS: dict[str, Callable[[Suites], str]] = {
    "setup": setup,
    "headline": headline,
    "means": means,
    "losses": losses,
    "head": head,
    "step": step,
    "gains": main_gains,
    "tiny": tiny,
    "pairwise": pairwise,
    "search": search,
    "search-headline": search_headline,
    "clouds": awkward_clouds,
    "memory": memory,
    "tenfold": tenfold,
    "values": values,
    **{suite: partial(timings, suite) for suite in RACES},
}
