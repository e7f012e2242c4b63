"""The docs' chart: each contender's time over the floor's, on each case of attention."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from ..ops.results import ATTENTION, FA3, FLASHINFER, OURS, XQA, Results

# Safe for colour blindness.
COLOURS = {OURS: "#0072b2", XQA: "#e69f00", FLASHINFER: "#999999", FA3: "#cc79a7"}
_LONGEST_BAR = 3.5  # a longer one is cut, so that the rest stay legible; its label is exact
_BAR_HEIGHT = 0.21
STYLE = {"svg.hashsalt": "", "svg.fonttype": "none", "font.size": 9, "text.parse_math": False}


def draw(results: Results, path: Path) -> None:
    """The same results give the same bytes."""
    cases = results.cases_of(ATTENTION)
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(8, 1.2 + 0.46 * len(cases)), layout="constrained")
        axes = figure.subplots()
        for index, (contender, colour) in enumerate(COLOURS.items()):
            ratios = {
                row + (index - 1.5) * _BAR_HEIGHT: ratio
                for row, case in enumerate(cases.values())
                if (ratio := case.ratio(contender))
            }
            if ratios:
                widths = [min(ratio, _LONGEST_BAR) for ratio in ratios.values()]
                bars = axes.barh(list(ratios), widths, _BAR_HEIGHT, color=colour, label=contender)
                labels = [f"{ratio:.2f}" for ratio in ratios.values()]
                axes.bar_label(bars, labels, padding=2, fontsize=6.5)
        axes.axvline(1, color="black", linewidth=0.8, label="memory floor")
        axes.set_yticks(range(len(cases)), list(cases))
        axes.set(xlim=(0, _LONGEST_BAR + 0.25), ylim=(len(cases) - 0.4, -0.6))
        axes.set_xlabel(f"time ÷ memory floor ({results.device}); shorter is faster")
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside upper center", ncols=5, frameon=False)
        figure.savefig(path, format="svg", metadata={"Date": None, "Creator": None})
