"""Curves over seeds: the mean, in a band from the least to the most."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator
from numpy.typing import NDArray

from cfrl.experiments.job import DIVERGED, FAILED, FINISHED, Outcome
from cfrl.results.plots.style import AXIS_LABELS, COLOURS, new_figure, plain, tidy
from cfrl.results.result import Result

LINES = ("-", "--", ":", "-.")
MOST_CURVES = len(COLOURS) * len(LINES)  # beyond that two would look the same
MOST_PANELS = 24

_MOST_POINTS = 600
_FEW_POINTS = 12
_WIDE_RANGE = 8  # curves whose costs end further apart than this factor get a logarithmic axis


@dataclass(frozen=True)
class Curve:
    """One combination's runs."""

    label: str
    outcomes: Sequence[Outcome]

    @property
    def results(self) -> list[Result]:
        """The runs to draw: the finished ones or, failing those, the diverged ones."""
        finished = [o.result for o in self.outcomes if o.result and o.status == FINISHED]
        return finished or [outcome.result for outcome in self.outcomes if outcome.result]

    @property
    def legend(self) -> str:
        """The label, and the runs that did not finish."""
        statuses = [outcome.status for outcome in self.outcomes]
        notes = [f"{statuses.count(s)} of {len(statuses)} {s}" for s in (DIVERGED, FAILED) if s in statuses]
        return f"{self.label} ({', '.join(notes)})".strip() if notes else self.label


def plot_panels(panels: Mapping[str, Sequence[Curve]], x: str, y: str | None) -> Figure:
    """Return a panel for each title. A label has the same look in all of them."""
    labels = list(dict.fromkeys(curve.label for curves in panels.values() for curve in curves))
    if len(labels) > MOST_CURVES or len(panels) > MOST_PANELS:
        raise ValueError(
            f"a figure can tell apart {MOST_CURVES} curves on {MOST_PANELS} environments, and this sweep has "
            f"{len(labels)} on {len(panels)}; sweep a part of the grid with the same out=, and plot that"
        )
    heights = {title: _height(title, curves, y) for title, curves in panels.items()}
    looks = {label: (COLOURS[i % len(COLOURS)], LINES[i // len(COLOURS)]) for i, label in enumerate(labels)}
    longest = max(len(curve.legend) for curves in panels.values() for curve in curves)
    size = (5.2 + 0.075 * longest, max(3.8, 0.7 + 0.19 * max(map(len, panels.values()))))
    columns = min(2, len(panels))
    figure, all_axes = new_figure(columns, math.ceil(len(panels) / columns), size)
    for axes, (title, curves) in zip(all_axes, panels.items(), strict=False):
        lines = draw_curves(axes, curves, [looks[curve.label] for curve in curves], x, heights[title])
        axes.set_title(plain(title))
        if longest:
            texts = [plain(curve.legend) for curve in curves]
            axes.legend(lines, texts, frameon=False, fontsize=9, loc="upper left", bbox_to_anchor=(1, 1))
    for axes in all_axes[len(panels) :]:
        axes.remove()
    return figure


def draw_curves(
    axes: Axes,
    curves: Sequence[Curve],
    looks: Sequence[tuple[str, Any]],
    x: str,
    y: str,
    logarithmic: bool = False,
) -> list[Line2D]:
    """Draw the series `y` against "round" or a cost, each curve in its colour and dashes."""
    ends = [_series(r, x)[-1] for curve in curves for r in curve.results if _finished(curve)]
    logarithmic |= bool(ends) and max(ends) > _WIDE_RANGE * min(ends) > 0
    first = int(logarithmic or y == "update_size")  # round 0 has no cost and no update
    lines, tops, bottoms = [], [], []
    for curve, (colour, dashes) in zip(curves, looks, strict=True):
        xs, ys = (_stack(curve.results, name, first, logarithmic) for name in (x, y))
        mean_x, marker = xs.mean(axis=0), "o" if xs.shape[1] <= _FEW_POINTS else None
        style: dict[str, Any] = {"color": colour, "linestyle": dashes, "marker": marker}
        lines += axes.plot(mean_x, ys.mean(axis=0), lw=1.4, ms=4, label=plain(curve.legend), **style)
        axes.fill_between(mean_x, ys.min(axis=0), ys.max(axis=0), color=colour, alpha=0.2, linewidth=0)
        if (positive := ys[ys > 0]).size:
            tops.append(positive.max() if _finished(curve) else 10 * positive[0])
            bottoms.append(positive.min())
    if tops:
        axes.set_yscale("log")
        if not all(map(_finished, curves)):  # a blow-up must not flatten the other curves
            axes.set_ylim(min(bottoms) / 1.3, max(tops) * 1.3)
    if logarithmic:
        axes.set_xscale("log")
    else:
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        if x != "round":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    tidy(axes, AXIS_LABELS[x], AXIS_LABELS[y])
    return lines


def _finished(curve: Curve) -> bool:
    return any(outcome.status == FINISHED for outcome in curve.outcomes)


def _height(title: str, curves: Sequence[Curve], y: str | None) -> str:
    """Return the series to show in a panel."""
    known = all(result.rmse is not None for curve in curves for result in curve.results)
    if not known and y not in (None, "update_size"):
        raise ValueError(f"y={y!r} needs Q*, which is unknown for {title}; give the sweep q_star=")
    return y or ("rmse" if known else "update_size")


def _series(result: Result, name: str) -> NDArray[Any]:
    return np.arange(result.rounds + 1) if name == "round" else getattr(result, name)


def _stack(results: Sequence[Result], name: str, first: int, logarithmic: bool) -> NDArray[np.float64]:
    """Return a row for each run, over the rounds that all of them have, thinned to what a page can show."""
    last = min((result.rounds for result in results), default=-1)
    rounds = np.arange(first, last + 1)
    if len(rounds) > _MOST_POINTS:
        spaced = (np.geomspace if logarithmic else np.linspace)(first, last, _MOST_POINTS)
        rounds = np.unique(spaced.round().astype(int))
    return np.array([_series(result, name)[rounds] for result in results] or np.empty((1, 0)), float)
