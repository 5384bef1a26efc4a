"""The picture of one run."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from cfrl.algorithms.offline.evidence import Evidence
from cfrl.arguments import check_choice
from cfrl.federation.series import DISTANCES, PLAY_SERIES, SERIES
from cfrl.results.plots.coverage import draw_coverage
from cfrl.results.plots.gain import draw_verdict
from cfrl.results.plots.grid import draw_values
from cfrl.results.plots.returns import draw_returns
from cfrl.results.plots.style import (
    AXIS_LABELS,
    X_AXES,
    Size,
    axis_label,
    count_along,
    look,
    new_figure,
    plain,
    sized,
    tidy,
)
from cfrl.results.record import Record
from cfrl.results.summary import method
from cfrl.words import counted

_SAME_CURVE = 0.05  # bits that stay within this share of an even pace would draw the rounds' curve again


def plot_result(result: Record, x: str | None, y: str | None, ax: Axes | None, size: Size) -> Figure:
    """Return the overview of a run; or one panel, if any argument asks for something else."""
    x = x and X_AXES[check_choice("x", x, X_AXES)]
    known = [
        name for name in (*DISTANCES[:2], *PLAY_SERIES, DISTANCES[2]) if series(result, name) is not None
    ]
    known += result.metrics
    pictures = _pictures(result)
    y = y and check_choice("y", y, [*known, *pictures])
    with sized(ax, size) as inches:
        if not (x or y or ax or inches):
            return _overview(result, known[:2] if result.rmse is not None else known[:1])
        axes = ax or new_figure(size=inches or (4.8, 3.8))[1][0]
        if y in pictures:
            pictures[y](axes)
        else:
            y = y or known[0]
            _draw(axes, result, x or "round", {y: plain(method(result))}, axis_label(y))
        return figure_of(axes)


def figure_of(axes: Axes) -> Figure:
    """Return the whole figure, also of axes in a subfigure."""
    figure: Any = axes.figure.figure
    return figure if isinstance(figure, Figure) else figure.figure


def series(result: Record, name: str) -> Any:
    """Return what a run recorded in each round under the name of an axis, or None."""
    if name in (metrics := result.metrics):
        return metrics[name]
    if name == "round":
        return np.arange(result.rounds + 1)
    return getattr(result, name) if name in (*SERIES, *PLAY_SERIES, "total_bits") else None


def _pictures(result: Record) -> dict[str, Callable[[Axes], None]]:
    """Return what draws each of the panels that are no curves."""
    pictures: dict[str, Callable[[Axes], None]] = {}
    if layout := result.layout:
        pictures["map"] = lambda axes: draw_values(axes, result.q, layout)
    if evidence := result._section(Evidence):
        pictures["gain"] = lambda axes: draw_verdict(axes, evidence)
    if coverage := result.coverage:
        pictures["coverage"] = lambda axes: draw_coverage(axes, coverage, result.q)
    return pictures


def _overview(result: Record, names: list[str]) -> Figure:
    bits, rounds = result.total_bits, series(result, "round")
    even = np.abs(bits * result.rounds - bits[-1] * rounds).max() <= _SAME_CURVE * bits[-1] * result.rounds
    xs = ["round"] if even else ["round", "total_bits"]
    if result._section(Evidence):  # most of its rounds ask questions, and move no table
        xs = []
    pictures = _pictures(result).values()
    figure, axes = new_figure(len(xs) + len(pictures), size=(4.9, 4.0))
    title = f"{result.name}: {method(result)}, {counted(result.config.agents, 'agent')}"
    figure.suptitle(plain(title), wrap=True)
    labels = {name: AXIS_LABELS[name] for name in names}
    for panel, x in zip(axes, xs, strict=False):
        if greedy := result.evaluations is not None:
            draw_returns(panel, result, series(result, x))
        _draw(
            panel,
            result,
            x,
            {} if greedy else labels,
            "error against Q*" if len(names) > 1 else labels[names[0]],
        )
    if xs and even and bits[-1] and result.rounds:
        each = bits[-1] / result.rounds
        top = axes[0].secondary_xaxis("top", functions=(lambda t: t * each, lambda b: b / each))
        top.set_xlabel(AXIS_LABELS["total_bits"])
        count_along(top.xaxis)
    if xs and len(axes[0].lines) > 1:  # outside, since a curve may pass through any corner
        figure.legend(handles=list(axes[0].lines), frameon=False, loc="outside lower left", ncols=3)
    for panel, draw in zip(axes[len(xs) :], pictures, strict=True):
        draw(panel)
    return figure


def _draw(axes: Axes, result: Record, x: str, labels: dict[str, str], y_label: str) -> None:
    for name, label in labels.items():
        ys: NDArray[np.float64] = series(result, name)
        shown = ~np.isnan(ys)
        shown[0] &= name != "update_size"
        style = look(len(axes.lines), int(shown.sum()))
        axes.plot(series(result, x)[shown], ys[shown], label=label, **style)
        if name in DISTANCES and (ys > 0).any():
            axes.set_yscale("log")
    if axes.get_xscale() == "linear":
        count_along(axes.xaxis)
    tidy(axes, AXIS_LABELS[x], y_label)
