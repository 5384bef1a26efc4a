"""Pictures of the two studies."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cfrl.results.plots.style import COLOURS, look, new_figure, tidy
from cfrl.vertical.meters.profiles import HOURS
from cfrl.vertical.studies.comparisons import MazeStudy, MicrogridStudy, Trial, play_days
from cfrl.vertical.worlds.microgrid import Microgrid

_LABELS = {"jointly": "local, trained jointly", "alone": "local, each alone"}


def plot_microgrid(study: MicrogridStudy) -> Figure:
    """Return the learning curves, and the federation's dispatch on the test day of median cost."""
    figure, (left, right) = new_figure(2, size=(5.4, 4.4))
    _draw_curves(left, study.trials, "cost of a validation day")
    rules = study.rules(study.validation)
    for (name, cost), style in zip(rules.items(), ("--", "-.", ":"), strict=True):
        left.axhline(cost, color="0.35", linestyle=style, linewidth=1, label=name.replace("_", " "))
    _legend_below(left)
    days = sorted(play_days(study.trials["federated"].team, study.test), key=lambda day: day.cost)
    _draw_dispatch(right, days[len(days) // 2])
    return figure


def plot_maze(study: MazeStudy) -> Figure:
    """Return the learning curves, and the federation's first move from each cell."""
    figure, (left, right) = new_figure(2)
    _draw_curves(left, study.trials, "share of starts that reach the goal")
    left.set_ylim(0, 1.03)
    _legend_below(left)
    cells = np.array([list(row) for row in study.maze.layout])
    right.imshow(np.select([cells == "#", cells == "H"], [1, 0.45]), cmap="Greys", vmin=0, vmax=1.3)
    walks = study.walks(study.trials["federated"].team)
    here, there = (np.array([walk.path[index] for walk in walks]) for index in (0, 1))
    colours = [COLOURS[0 if walk.solved else 1] for walk in walks]
    arrows = {"angles": "xy", "scale_units": "xy", "scale": 1.7, "pivot": "middle"}
    right.quiver(*here.T[::-1], *(there - here).T[::-1], color=colours, **arrows)
    right.scatter(*np.nonzero(cells == "G")[::-1], marker="*", s=160, color=COLOURS[2])
    right.set(title="The federation's moves", xlabel="column", ylabel="row")
    return figure


def _draw_curves(axes: Axes, trials: Mapping[str, Trial], measure: str) -> None:
    for index, (kind, trial) in enumerate(trials.items()):
        style = look(index, points=1)
        style.update(linestyle="-", markersize=4.5)  # dashes are for the rules
        axes.plot(*np.transpose(trial.curve), label=_LABELS.get(kind, kind), **style)
    axes.set_title("Learning")
    tidy(axes, "updates", measure)


def _draw_dispatch(axes: Axes, day: Microgrid) -> None:
    load, pv, batteries, diesel = np.transpose(day.hours)
    hours, top = np.arange(HOURS) + 0.5, np.zeros(HOURS)
    supplies = {"PV": (pv, 4), "diesel": (diesel, 7), "discharging": (np.maximum(-batteries, 0), 2)}
    for label, (kw, colour) in supplies.items():
        hatch = "//" if label == "PV" else None  # in grey, its colour is that of diesel
        axes.bar(hours, kw, 0.9, bottom=top, color=COLOURS[colour], hatch=hatch, label=label)
        top = top + kw
    axes.bar(hours, -np.maximum(batteries, 0), 0.9, color=COLOURS[5], label="charging")
    axes.stairs(load, np.arange(HOURS + 1), baseline=None, color="black", linewidth=1.5, label="load")
    axes.use_sticky_edges = False
    axes.set(title=f"The federation on a test day (cost {day.cost:.2f})", xticks=range(0, HOURS + 1, 6))
    tidy(axes, "hour", "kW")
    _legend_below(axes)


def _legend_below(axes: Axes) -> None:
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=3, frameon=False, fontsize="small")
