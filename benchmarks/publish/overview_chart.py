"""The one chart of all operations: our time over the best peer's, with a dot for each case."""

from pathlib import Path
from statistics import geometric_mean

import matplotlib
from matplotlib.figure import Figure

from ..ops.results import CONTENDERS, OURS, Results
from .chart import COLOURS, STYLE
from .overview import peer_ratios

_TICKS = 0.2, 0.3, 0.5, 0.7, 1, 1.4


def draw(results: Results, path: Path) -> None:
    """The same results give the same bytes."""
    rows = {family: ratios for family in CONTENDERS if (ratios := peer_ratios(results, family))}
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(8, 0.9 + 0.4 * len(rows)), layout="constrained")
        axes = figure.subplots()
        for row, ratios in enumerate(rows.values()):
            axes.scatter(ratios, [row] * len(ratios), color=COLOURS[OURS], alpha=0.45, linewidths=0)
            mean = geometric_mean(ratios)
            axes.scatter(mean, row, marker="|", s=180, color="black")
            axes.text(mean, row - 0.3, f"{mean:.2f}", ha="center", fontsize=8)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_xscale("log")
        axes.set_xticks(_TICKS, map(str, _TICKS))
        axes.minorticks_off()
        axes.set_yticks(range(len(rows)), list(rows))
        axes.set_ylim(len(rows) - 0.5, -0.8)
        axes.set_xlabel(f"time ÷ best peer's, by case and in the mean ({results.device})")
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(path, format="svg", metadata={"Date": None, "Creator": None})
