"""Drawing a sweep's curves: each a mean over the seeds, in its confidence band."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from cfrl.confidence import CONFIDENCE
from cfrl.experiments.curves import Curve, is_number
from cfrl.experiments.job import DIVERGED, FAILED, FINISHED
from cfrl.experiments.panels import SPEED_UP, Panel
from cfrl.federation.series import DISTANCES
from cfrl.results.plots.curves import figure_of
from cfrl.results.plots.style import (
    MOST_LOOKS,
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

MOST_PANELS = 24

_MOST_TICKS = 8  # a setting with no more values than this gets a tick at each


def plot_panels(panels: Sequence[Panel], seeds: int, ax: Axes | None, size: Size) -> Figure:
    """Return the panels, and one legend. In the user's axes, all curves share the one panel."""
    if ax is not None and len(panels) > 1:
        panels = [_merged(panels)]
    statuses: dict[str, list[str]] = {}
    for curve in (curve for panel in panels for curve in panel.curves):
        statuses.setdefault(curve.label, []).extend(curve.statuses)
    if len(statuses) > MOST_LOOKS or len(panels) > MOST_PANELS:
        raise ValueError(
            f"a figure can tell apart {MOST_LOOKS} curves on {MOST_PANELS} environments, and this sweep has "
            f"{len(statuses)} on {len(panels)}; sweep a part of the grid with the same out=, and plot that"
        )
    texts = {label: plain(noted(label, each)) for label, each in statuses.items()}
    with sized(ax, size) as inches:
        all_axes = [ax] if ax else _new_axes(len(panels), list(texts.values()), inches, size == "column")
        lines, taken = {}, len(all_axes[0].lines)
        guides: dict[str, Line2D] = {}
        for axes, panel in zip(all_axes, panels, strict=True):
            looks = [taken + list(texts).index(curve.label) for curve in panel.curves]
            for curve, line in zip(panel.curves, draw_panel(axes, panel, looks), strict=True):
                line.set_label(texts[curve.label] or "mean")
                lines[curve.label] = line
            guides |= {guide.label: _draw_guide(axes, guide) for guide in panel.guides}
            if ax is None:
                axes.set_title(plain(panel.title))
        if seeds > 1 or guides or any(texts.values()):
            handles = [*(lines[label] for label in texts), *guides.values()]
            _add_legend(all_axes, handles, seeds, ax is not None, inches is not None)
        return figure_of(all_axes[0])


def _merged(panels: Sequence[Panel]) -> Panel:
    if len(heights := dict.fromkeys(panel.y for panel in panels)) > 1:
        raise ValueError(f"y must be given with ax, since the environments have {' and '.join(heights)}")
    curves = [
        replace(curve, label=f"{panel.title}, {curve.label}".removesuffix(", "))
        for panel in panels
        for curve in panel.curves
    ]
    guides = [guide for panel in panels for guide in panel.guides]
    return replace(panels[0], curves=curves, guides=guides, logarithmic=any(p.logarithmic for p in panels))


def band_note(seeds: int) -> str | None:
    """Say what a line and its band are."""
    return f"mean of {seeds} seeds, {CONFIDENCE:.0%} confidence band" if seeds > 1 else None


def noted(label: str, statuses: Sequence[str]) -> str:
    """Return a curve's label, with the runs that did not finish."""
    notes = [f"{statuses.count(s)} of {len(statuses)} {s}" for s in (DIVERGED, FAILED) if s in statuses]
    return f"{label} ({', '.join(notes)})".strip() if notes else label


def _new_axes(panels: int, texts: list[str], inches: tuple[float, float] | None, column: bool) -> list[Axes]:
    columns = 2 if panels == 4 else min(3, panels)
    if column:
        columns = 1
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


def draw_panel(axes: Axes, panel: Panel, looks: Sequence[int]) -> list[Line2D]:
    """Draw a panel's curves, each in the look of its number."""
    is_error = panel.y in DISTANCES and any((curve.means > 0).any() for curve in panel.curves)
    limits = axes.get_ylim() if axes.lines else ()
    lines = [
        _draw_curve(axes, curve, number, is_error) for curve, number in zip(panel.curves, looks, strict=True)
    ]
    if is_error:
        axes.set_yscale("log")
        bottom, top = _range_of_errors([*panel.curves, *panel.guides])
        axes.set_ylim(min([bottom, *(each for each in limits if each > 0)]), max([top, *limits]), auto=None)
    if panel.logarithmic:
        axes.set_xscale("log")
    places = {place for curve in panel.curves if curve.xs is not None for place in curve.xs}
    if panel.x in X_AXES.values():
        if axes.get_xscale() == "linear":
            count_along(axes.xaxis)
    elif len(places) <= _MOST_TICKS and all(map(is_number, places)):
        axes.set_xticks(sorted(places), [f"{place:g}" for place in sorted(places)])
        axes.xaxis.set_minor_locator(NullLocator())
    tidy(axes, axis_label(panel.x.removeprefix("env_")), axis_label(panel.y))
    return lines


def band(curve: Curve, logarithmic: bool) -> tuple[Any, Any]:
    """Return the ends of a curve's intervals.

    On a logarithmic axis the interval is that of the mean's logarithm, by the delta method. It never reaches
    0, as mean − margin often does with three seeds.
    """
    if not logarithmic:
        return curve.means - curve.margins, curve.means + curve.margins
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        factor = np.exp(curve.margins / curve.means)
        return curve.means / factor, curve.means * factor


def _draw_curve(axes: Axes, curve: Curve, number: int, logarithmic: bool) -> Line2D:
    low, high = band(curve, logarithmic)
    if curve.xs is None:
        style: dict[str, Any] = look(number) | {"marker": None}
        if np.isfinite([low, high]).all():
            axes.axhspan(low[0], high[0], color=style["color"], alpha=0.12, linewidth=0)
        return axes.axhline(curve.means[0], **style)
    xs, style = _places(curve), look(number, len(curve.xs))
    are_names = any(isinstance(place, str) for place in xs)
    if are_names:
        style["linestyle"] = "none"
    [line] = axes.plot(xs, curve.means, **style)
    if len(xs) == 1 or are_names:
        axes.vlines(xs, low, high, color=style["color"], alpha=0.3, linewidth=5)
    elif np.isfinite(curve.margins).any():
        axes.fill_between(xs, low, high, color=style["color"], alpha=0.2, linewidth=0)
    return line


def _draw_guide(axes: Axes, guide: Curve) -> Line2D:
    dashes = (0, (6, 3)) if guide.label == SPEED_UP else (0, (1, 1.5))
    style: dict[str, Any] = {"color": "0.25", "linestyle": dashes, "linewidth": 1.1, "label": guide.label}
    if guide.xs is None or len(guide.xs) == 1:
        return axes.axhline(guide.means[0], **style)
    return axes.plot(_places(guide), guide.means, **style)[0]


def _places(curve: Curve) -> list[Any]:
    """Return a curve's numbers; or, if any of its places is no number, their names."""
    assert curve.xs is not None
    return list(curve.xs) if all(map(is_number, curve.xs)) else [plain(str(place)) for place in curve.xs]


def _range_of_errors(curves: Sequence[Curve]) -> tuple[float, float]:
    """Neither a wide band nor a blow-up may flatten the curves."""
    bottoms, tops = [], []
    for curve in curves:
        if (shown := (curve.means > 0) & np.isfinite(curve.means)).any():
            means, (low, high) = curve.means[shown], band(curve, logarithmic=True)
            bottoms.append(np.fmin(means, np.maximum(low[shown], means / 3)).min())
            top = np.fmax(means, np.minimum(high[shown], means * 3)).max()
            tops.append(top if FINISHED in curve.statuses or not curve.statuses else 10 * means[0])
    return min(bottoms) / 1.3, max(tops) * 1.3
