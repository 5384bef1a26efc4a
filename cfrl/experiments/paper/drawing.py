"""Drawing the paper's figures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from cfrl.experiments.curves import Curve, course, shown_results
from cfrl.experiments.job import Outcome
from cfrl.experiments.panels import Panel
from cfrl.experiments.paper import settings
from cfrl.experiments.paper.figures import PaperFigure
from cfrl.experiments.paper.measures import Runs, optimal_share
from cfrl.experiments.plot import band_note, draw_panel, noted
from cfrl.problems import MDP
from cfrl.results.plots.curves import series
from cfrl.results.plots.grid import draw_values
from cfrl.results.plots.style import COLOURS, new_figure
from cfrl.results.summary import wrong_actions
from gym_noisygrid.layouts import Layout
from gym_noisygrid.rendering import cell_colours


def draw(number: int, declared: PaperFigure, runs: Runs) -> Figure:
    """Return one figure."""
    if declared.kind == "curves":
        figure = _curves(declared, runs)
    elif declared.kind == "maps":
        figure, all_axes = new_figure(len(settings.BUDGETS), size=(2.2, 2.9))
        for axes, map in zip(all_axes, settings.BUDGETS, strict=True):
            _draw_map(axes, map)
    else:
        figure = _policies(runs)
    figure.suptitle(f"Figure {number}. {declared.title}: {declared.caption}", fontsize=11)
    return figure


def _curves(declared: PaperFigure, runs: Runs) -> Figure:
    figure, all_axes = new_figure(len(declared.panels), size=(5.0, 4.5))
    drawn: dict[int, Line2D] = {}
    statuses: dict[int, list[str]] = {}
    for axes, panel in zip(all_axes, declared.panels, strict=True):
        curves = [_errors(line.label, runs[line.setting], panel.x) for line in panel.lines]
        looks = [line.look for line in panel.lines]
        # The rates span a factor of 50, and a linear axis would press the fast ones against its edge.
        lines = draw_panel(axes, Panel(panel.title, panel.x, "rmse", curves, (), logarithmic=True), looks)
        drawn |= zip(looks, lines, strict=True)
        for curve, look in zip(curves, looks, strict=True):
            statuses.setdefault(look, []).extend(curve.statuses)
            drawn[look].set_label(noted(curve.label, statuses[look]))
        axes.set_title(panel.title, fontsize=10)
    figure.legend(
        handles=list(drawn.values()),
        title=band_note(len(curves[0].statuses)),
        loc="outside lower center",
        ncols=len(drawn) if len(drawn) <= 5 else 3,
        frameon=False,
        fontsize=9,
        title_fontsize=9,
        handlelength=3,
    )
    limits = [limit for axes in all_axes for limit in axes.get_ylim()]
    for axes in all_axes:
        axes.set_ylim(min(limits), max(limits))
    return figure


def _errors(label: str, outcomes: Sequence[Outcome], x: str) -> Curve:
    results = shown_results(outcomes)
    xs, ys = ([series(result, name) for result in results] for name in (x, "rmse"))
    return course(label, xs, ys, range(len(results)), "rmse", True, [each.status for each in outcomes])


def _draw_map(axes: Axes, map: str) -> None:
    rows = MDP.from_env(settings.policy(map).env).layout
    assert rows is not None
    cells = np.frombuffer("".join(rows).encode(), np.uint8).reshape(len(rows), -1)
    axes.pcolormesh(cell_colours(Layout(cells)), edgecolors="0.75", linewidth=0.3)
    axes.set(title=map, xticks=[], yticks=[], aspect="equal", ylim=(len(rows), 0))
    for letter, colour in (("S", "black"), ("G", "white")):
        for row, column in np.argwhere(cells == ord(letter)):
            style: dict[str, Any] = {
                "size": min(12, 100 / len(rows)),
                "ha": "center",
                "va": "center_baseline",
            }
            axes.text(column + 0.5, row + 0.5, letter, color=colour, weight="bold", **style)


def _policies(runs: Runs) -> Figure:
    figure, (blank,) = new_figure(size=(11.5, 9.0))
    blank.remove()
    small, large = figure.subfigures(2, 1, squeeze=False, height_ratios=(2, 3), hspace=0.03).ravel()
    for axes, map in zip([*small.subplots(1, 3), *large.subplots(1, 2)], settings.BUDGETS, strict=True):
        setting = settings.policy(map)
        _draw_policy(axes, runs[setting], f"{map}, {setting.operator}")
    figure.supxlabel(
        "The pictures show seed 0. An orange frame marks an action that is not optimal.", fontsize=10
    )
    return figure


def _draw_policy(axes: Axes, runs: Sequence[Outcome], title: str) -> None:
    result, shares = runs[0].result, optimal_share(runs)
    assert result is not None
    assert result.layout is not None
    assert result.q_star is not None
    draw_values(axes, result.q, result.layout)
    wrong = wrong_actions(result.q_star)[np.arange(len(result.q)), result.policy]
    for row, column in np.argwhere(wrong.reshape(len(result.layout), -1)):
        axes.add_patch(Rectangle((column - 0.45, row - 0.45), 0.9, 0.9, fill=False, color=COLOURS[1], lw=1.2))
    axes.set_title(f"{title}: optimal in {np.sum(shares == 1)} of {len(shares)} seeds", fontsize=10)
