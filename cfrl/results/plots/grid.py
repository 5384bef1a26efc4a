"""A Q-table on its map: the value of each cell, and an arrow for the greedy action."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from cfrl.results.plots.style import new_figure, plain
from gym_noisygrid.dynamics import STEPS
from gym_noisygrid.layouts import FLOOR, GOAL, START, Layout
from gym_noisygrid.rendering import cell_colours

_MOST_ARROWS = 48  # along a side; beyond that they would blur into the colours


def plot_values(q: NDArray[Any], rows: tuple[str, ...], title: str) -> Figure:
    """Return a figure with the heatmap alone."""
    figure, (axes,) = new_figure(size=(5.6, 4.8))
    draw_values(axes, q, rows)
    figure.suptitle(plain(title), wrap=True)
    return figure


def draw_values(axes: Axes, q: NDArray[Any], rows: tuple[str, ...]) -> None:
    """Draw the heatmap, with its colour bar. Walls, goals and holes keep the environment's colours."""
    layout = Layout(np.frombuffer("".join(rows).encode(), np.uint8).reshape(len(rows), -1))
    free, side = np.isin(layout.cells, (FLOOR, START)), max(layout.shape)
    axes.imshow(cell_colours(layout), interpolation="nearest")
    values = np.ma.masked_array(q.max(axis=1).reshape(layout.shape).astype(float), ~free)
    image = axes.imshow(values, cmap="Blues", interpolation="nearest")
    axes.figure.colorbar(image, ax=axes, label="value, max Q", shrink=0.85)
    axes.set(xlabel="column", ylabel="row")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    if side > _MOST_ARROWS:
        return
    row, column = np.nonzero(free)
    down, right = 0.6 * np.array(STEPS)[q.argmax(axis=1)[free.ravel()]].T
    colours = np.where(np.asarray(image.norm(values.compressed())) > 0.55, "white", "0.15")
    style: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "units": "xy", "scale": 1, "width": 0.07}
    axes.quiver(column, row, right, down, color=colours, pivot="middle", headwidth=4.5, **style)
    for y, x in np.argwhere(layout.cells == GOAL):
        axes.text(x, y, "G", color="white", weight="bold", size=min(14, 110 / side), ha="center", va="center")
