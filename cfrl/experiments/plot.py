"""Curves over seeds: the mean, in its confidence band."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from cfrl.algorithms.returns import PLAY_SERIES
from cfrl.confidence import CONFIDENCE, mean_and_margin
from cfrl.experiments.job import DIVERGED, FAILED, FINISHED, Outcome
from cfrl.results.history import DISTANCES
from cfrl.results.plots.curves import figure_of, series
from cfrl.results.plots.style import (
    AXIS_LABELS,
    MOST_LOOKS,
    Size,
    count_along,
    look,
    new_figure,
    plain,
    sized,
    tidy,
)
from cfrl.results.result import Result

MOST_PANELS = 24

_MOST_POINTS = 600
_MOST_RETURNS = 100  # they are noisy, and absent from some rounds, so neighbouring rounds are averaged
_WIDE_RANGE = 8  # curves whose costs end further apart than this factor get a logarithmic axis
_NEEDS = {
    "value": "needs a model, and there is none for {}",
    **dict.fromkeys(PLAY_SERIES, "needs agents that play episodes, and some on {} do not"),
}

Table = NDArray[np.float64]  # a row for each seed


@dataclass(frozen=True)
class Curve:
    """One combination's runs; or, for the policy's value, those of several that differ only in length."""

    label: str
    groups: Sequence[Sequence[Outcome]]

    @property
    def statuses(self) -> list[str]:
        """What came of each run."""
        return [outcome.status for group in self.groups for outcome in group]

    @property
    def results(self) -> list[Result]:
        """The runs to draw."""
        return [result for group in self.groups for result in _shown(group)]


def _shown(group: Sequence[Outcome]) -> list[Result]:
    """Return the finished runs or, failing those, the diverged ones."""
    finished = [outcome.result for outcome in group if outcome.result and outcome.status == FINISHED]
    return finished or [outcome.result for outcome in group if outcome.result]


def plot_panels(
    panels: Mapping[str, Sequence[Curve]], x: str, y: str | None, ax: Axes | None, size: Size
) -> Figure:
    """Return a panel for each title, and one legend. In the user's axes, all curves share the one panel."""
    heights = {title: _height(title, curves, y) for title, curves in panels.items()}
    if ax is not None and len(panels) > 1:
        every = [Curve(f"{t}, {c.label}".removesuffix(", "), c.groups) for t in panels for c in panels[t]]
        panels, heights = {"": every}, {"": _height("some environment", every, y)}
    statuses: dict[str, list[str]] = {}
    for curve in (curve for curves in panels.values() for curve in curves):
        statuses.setdefault(curve.label, []).extend(curve.statuses)
    if len(statuses) > MOST_LOOKS or len(panels) > MOST_PANELS:
        raise ValueError(
            f"a figure can tell apart {MOST_LOOKS} curves on {MOST_PANELS} environments, and this sweep has "
            f"{len(statuses)} on {len(panels)}; sweep a part of the grid with the same out=, and plot that"
        )
    texts = {label: plain(noted(label, each)) for label, each in statuses.items()}
    seeds = max(len(group) for curves in panels.values() for curve in curves for group in curve.groups)
    with sized(ax, size) as inches:
        all_axes = [ax] if ax else _new_axes(len(panels), list(texts.values()), inches, size == "column")
        lines, taken = {}, len(all_axes[0].lines)
        for axes, (title, curves) in zip(all_axes, panels.items(), strict=True):
            looks = [taken + list(texts).index(curve.label) for curve in curves]
            for curve, line in zip(curves, draw_curves(axes, curves, looks, x, heights[title]), strict=True):
                line.set_label(texts[curve.label] or "mean")
                lines[curve.label] = line
            if ax is None:
                axes.set_title(plain(title))
        if seeds > 1 or any(texts.values()):
            _add_legend(
                all_axes, [lines[label] for label in texts], seeds, ax is not None, inches is not None
            )
        return figure_of(all_axes[0])


def band_note(seeds: int) -> str | None:
    """Say what a line and its band are."""
    return f"mean of {seeds} seeds, {CONFIDENCE:.0%} confidence band" if seeds > 1 else None


def noted(label: str, statuses: list[str]) -> str:
    """Return a curve's label, with the runs that did not finish."""
    notes = [f"{statuses.count(s)} of {len(statuses)} {s}" for s in (DIVERGED, FAILED) if s in statuses]
    return f"{label} ({', '.join(notes)})".strip() if notes else label


def _new_axes(panels: int, texts: list[str], inches: tuple[float, float] | None, column: bool) -> list[Axes]:
    columns = 1 if column else 2 if panels == 4 else min(3, panels)
    rows, legend = math.ceil(panels / columns), 0.6 + 0.075 * max(30, *map(len, texts))
    if inches is None and panels == 1:  # with the legend beside the panel
        inches = 4.6 + legend, max(3.8, 0.9 + 0.22 * len(texts))
    elif inches is None or column:  # and below them
        width, panel, line = (inches[0], inches[1] - 0.4, 0.15) if inches else (4.0 * columns, 3.3, 0.22)
        width = width if inches else max(width, legend)
        inches = width, panel * rows + line * (1 + len(texts) / _legend_columns(texts, width))
    _, all_axes = new_figure(columns, rows, (inches[0] / columns, inches[1] / rows))
    for axes in all_axes[panels:]:
        axes.remove()
    return list(all_axes[:panels])


def _legend_columns(texts: list[str], width: float) -> int:
    letter = 0.06 if width < 4 else 0.085
    return max(1, int(width / (letter * (8 + max(map(len, texts))))))


def _add_legend(all_axes: list[Axes], lines: list[Line2D], seeds: int, own: bool, below: bool) -> None:
    axes, figure = all_axes[0], figure_of(all_axes[0])
    style: dict[str, Any] = {"frameon": False, "title": band_note(seeds), "handlelength": 2.6}
    style |= {"fontsize": "small", "title_fontsize": "small"}
    if own:  # what the user has drawn there stays in the legend
        lines = [*(h for h in axes.get_legend_handles_labels()[0] if h not in lines), *lines]  # type: ignore[list-item]
    texts = [str(line.get_label()) for line in lines]
    if own:
        axes.legend(lines, texts, **style)
    elif below or len(all_axes) > 1:
        columns = _legend_columns(texts, figure.get_figwidth())
        figure.legend(lines, texts, loc="outside lower center", ncols=columns, **style)
    else:
        axes.legend(lines, texts, loc="upper left", bbox_to_anchor=(1, 1), **style)


def draw_curves(
    axes: Axes, curves: Sequence[Curve], looks: Sequence[int], x: str, y: str, logarithmic: bool = False
) -> list[Line2D]:
    """Draw `y` against "round" or a cost, each curve in the look of its number."""
    ends = [series(r, x)[-1] for curve in curves for r in curve.results if FINISHED in curve.statuses]
    logarithmic |= (bool(ends) and max(ends) > _WIDE_RANGE * min(ends) > 0) or axes.get_xscale() == "log"
    lines, tops, bottoms = [], [], []
    limits = axes.get_ylim() if axes.lines else ()
    for curve, number in zip(curves, looks, strict=True):
        xs, mean, margin = _finals(curve, x) if y == "value" else _course(curve.results, x, y, logarithmic)
        style = look(number, len(xs))
        lines += axes.plot(xs, mean, label=plain(curve.label), **style)
        low, high = mean - margin, mean + margin
        if len(xs) == 1:
            axes.vlines(xs, low, high, color=style["color"], alpha=0.3, linewidth=5)
        elif np.isfinite(margin).any():
            axes.fill_between(xs, low, high, color=style["color"], alpha=0.2, linewidth=0)
        if y in DISTANCES and (positive := mean > 0).any():
            # Neither a band that reaches zero nor a blow-up may flatten the curves.
            bottoms.append(np.fmin(mean, np.maximum(low, mean / 3))[positive].min())
            top = np.fmax(mean, high)[positive & np.isfinite(mean)].max(initial=0)
            tops.append(top if FINISHED in curve.statuses else 10 * mean[positive][0])
    if tops:
        axes.set_yscale("log")
        bottom, top = min(bottoms) / 1.3, max(tops) * 1.3
        axes.set_ylim(min([bottom, *(each for each in limits if each > 0)]), max([top, *limits]), auto=None)
    if logarithmic:
        axes.set_xscale("log")
    else:
        count_along(axes.xaxis)
    tidy(axes, AXIS_LABELS[x], AXIS_LABELS[y])
    return lines


def _height(title: str, curves: Sequence[Curve], y: str | None) -> str:
    """Return what to show in a panel."""
    results = [result for curve in curves for result in curve.results]
    for name in [y] if y else ["rmse", "returns", "update_size"]:
        if all(series(result, name) is not None for result in results):
            return name
    needs = _NEEDS.get(name, "needs Q*, which is unknown for {}; give the sweep q_star=")
    raise ValueError(f"y={y!r} {needs.format(title)}")


def _finals(curve: Curve, x: str) -> Table:
    """Return the final cost of each group of runs, and the mean and the margin of their policies' values."""
    points = [
        (
            np.mean([series(r, x)[-1] for r in results]),
            *mean_and_margin([series(r, "value") for r in results]),
        )
        for results in filter(None, map(_shown, curve.groups))
    ]
    return np.array(sorted(points), float).reshape(-1, 3).T


def _course(results: Sequence[Result], x: str, y: str, logarithmic: bool) -> Table:
    """Return the same over the rounds that all runs have, thinned to what a page can show."""
    first = int(logarithmic or y in ("update_size", *PLAY_SERIES))  # round 0 has no cost and no update
    rounds = np.arange(first, min((result.rounds for result in results), default=-1) + 1)
    if not len(rounds):
        return np.empty((3, 0))
    if len(rounds) > (most := _MOST_RETURNS if y in PLAY_SERIES else _MOST_POINTS):
        spaced = (np.geomspace if logarithmic else np.linspace)(first, rounds[-1], most)
        rounds = np.unique(spaced.round().astype(int))
    xs, ys = (np.array([series(result, name)[: rounds[-1] + 1] for result in results]) for name in (x, y))
    if y in PLAY_SERIES:
        ys = np.array([mean_and_margin(part.T)[0] for part in np.split(ys, rounds[:-1] + 1, axis=1)]).T
    points = np.array(
        [xs[:, rounds].mean(axis=0), *mean_and_margin(ys if y in PLAY_SERIES else ys[:, rounds])]
    )
    shown: Table = points[:, ~np.isnan(points[1])]
    return shown
