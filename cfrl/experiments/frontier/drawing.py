"""The frontier's picture."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cfrl.experiments.frontier.study import PAPER, UNTUNED, Comparison
from cfrl.results.plots.style import AXIS_LABELS, COLOURS, new_figure, tidy
from cfrl.words import counted

POOLED, ALONE = "all samples pooled", "one agent, sending nothing"

_MARKERS = "osD^vP<>hXpd"
# The shared palette without the first star's colour, and then some of Paul Tol's muted colours.
_MUTED = ("#999933", "#882255", "#332288", "#44AA99", "#CC6677")
_CURVES = (*(colour for colour in COLOURS[::-1] if colour != COLOURS[1]), *_MUTED)
_STARS: list[dict[str, Any]] = [
    {"marker": "*", "ms": 17, "color": colour, "mec": "black", "mew": 0.7} for colour in (COLOURS[1], "white")
]
_CROSS: dict[str, Any] = {"marker": "x", "ms": 9, "color": "black", "mew": 2}


def draw(study: Comparison, table: pd.DataFrame, seeds: int) -> Figure:
    """Return a column for each task: the error against the total bits, and against those up alone."""
    columns = len(study.tasks)
    figure, all_axes = new_figure(columns, 2, size=(4.3, 4.1))
    for task, upper, lower in zip(study.tasks, all_axes[:columns], all_axes[columns:], strict=True):
        rows = table[(table.problem == task.title) & np.isfinite(table.rmse)]
        for axes, bits in ((upper, "total_bits"), (lower, "uplink_bits")):
            _draw_panel(axes, study, rows.assign(bits=rows[bits]), AXIS_LABELS[bits])
        upper.set_title(f"{task.title}, γ = {task.gamma}")
    for axes in all_axes[1:]:
        axes.sharex(all_axes[0])
    all_axes[0].autoscale(axis="x")

    handles, labels = all_axes[0].get_legend_handles_labels()
    for label, face in (("best rate, decaying or constant", "0.4"), ("best constant rate", "none")):
        handles.append(Line2D([], [], ls="", marker="o", color="0.4", mfc=face))
        labels.append(label)
    figure.legend(handles, labels, loc="outside lower center", ncols=max(1, 2 * columns - 2), frameon=False)
    figure.suptitle(
        f"Error against bits: {study.agents} agents, {study.samples:,} samples of each pair by each, "
        f"mean of {counted(seeds, 'seed')}. Along a line, rounds get longer to the left."
    )
    return figure


def _draw_panel(axes: Axes, study: Comparison, rows: pd.DataFrame, x_label: str) -> None:
    for label, look in (*zip(UNTUNED, _STARS, strict=True), (PAPER.label, _CROSS)):
        own = rows[rows.method == label]
        axes.plot(own.bits, own.rmse, ls="", label=label, zorder=4, **look)
    for label, line in ((POOLED, "-"), (ALONE, "--")):
        axes.axhline(rows[rows.method == label].rmse.iloc[0], color="0.25", ls=line, lw=1, label=label)
    for method, colour, marker in zip(study.methods, cycle(_CURVES), cycle(_MARKERS), strict=False):
        own = rows[rows.method == method.label]
        best = own.sort_values("rmse").drop_duplicates("epochs").sort_values("epochs")
        constant = own[own.schedule == "constant"]
        look = {"color": colour, "marker": marker, "ms": 5}
        axes.plot(best.bits, best.rmse, lw=1.1, label=method.label, zorder=3, **look)
        axes.plot(constant.bits, constant.rmse, ls="", mfc="none", alpha=0.55, **look)
    axes.set(xscale="log", yscale="log", xmargin=0.07, ymargin=0.07)
    tidy(axes, x_label, AXIS_LABELS["rmse"])
