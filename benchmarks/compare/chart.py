"""The README's chart: how many times as fast as the fastest peer each timing is."""

from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .results import Results, gain, geometric_mean

COLOURS = {"float32": "#1f5fa8", "bfloat16": "#f0a030"}
PANELS = {"small": "Small: about the size of a cache", "large": "Large: about 16 million elements"}
INK, FAINT = "#24292f", "#6e7781"
STYLE = {"font.size": 9.5, "text.color": INK, "svg.hashsalt": "pullback", "svg.fonttype": "path"}


def _draw_panel(axes: Axes, results: Results, workloads: list[str], size: str) -> None:
    for offset, (dtype, colour) in zip((-0.2, 0.2), COLOURS.items(), strict=True):
        gains = [gain(results.rows[f"{name}/{size}/{dtype}"]) or 0 for name in workloads]
        bars = axes.barh(np.arange(len(gains)) + offset, gains, 0.38, color=colour, label=dtype)
        axes.bar_label(bars, fmt="%.1f", padding=2, fontsize=7.5, color=FAINT)
    axes.axvline(1, color=INK, linewidth=1, label="fastest peer")
    axes.set_title(PANELS[size], loc="left", fontsize=10)
    axes.xaxis.set_major_formatter("{x:g}\N{MULTIPLICATION SIGN}")
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.tick_params(length=0, labelcolor=INK)
    axes.spines[:].set_visible(False)
    axes.set_axisbelow(True)
    axes.grid(axis="x", color="#e6e8eb")
    axes.margins(x=0.08, y=0.01)


def draw(results: Results, path: Path) -> None:
    workloads = list(dict.fromkeys(name.split("/")[0] for name in results.rows))
    mean = geometric_mean(map(gain, results.rows.values()))
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(9, 6.2), layout="constrained")
        panels = figure.subplots(1, 2, sharex=True, sharey=True)
        for axes, size in zip(panels, PANELS, strict=True):
            _draw_panel(axes, results, workloads, size)
        panels[0].set_yticks(range(len(workloads)), workloads)
        panels[0].invert_yaxis()
        figure.suptitle(
            "Forward plus backward, beside the fastest of PyTorch, torch.compile, JAX and Paddle",
            fontsize=11.5,
            fontweight="bold",
        )
        about = f"{results.setup['processor']}, {results.setup['threads']} threads"
        figure.legend(
            *panels[0].get_legend_handles_labels(),
            title=f"Geometric mean {mean:.1f}\N{MULTIPLICATION SIGN}. {about}, warm heap.",
            loc="outside lower center",
            ncols=3,
            frameon=False,
        )
        figure.savefig(path, metadata={"Date": None})
