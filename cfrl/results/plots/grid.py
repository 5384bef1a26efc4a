"""A Q-table on its map: the value of each cell, and an arrow for the greedy action."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import FuncNorm, ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from cfrl.results.plots.style import COLOURS, new_figure, plain
from gym_noisygrid.dynamics import STEPS
from gym_noisygrid.layouts import FLOOR, GOAL, START, Layout
from gym_noisygrid.rendering import cell_colours

_MOST_ARROWS = 48  # along a side; beyond that they would blur into the colours
_SHADES = ListedColormap(colormaps["Blues"](np.linspace(0, 0.8, 256)))  # darker ones would print like walls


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
    levels = _levels(values.compressed())
    norm = None if levels is None else _by_rank(levels)
    image = axes.imshow(values, cmap=_SHADES, norm=norm, interpolation="nearest", interpolation_stage="rgba")
    bar = axes.figure.colorbar(image, ax=axes, label="value, max Q", shrink=0.85)
    if levels is not None:
        ticks = levels[np.linspace(0, len(levels) - 1, 6).astype(int)]
        bar.set_ticks(ticks.tolist(), labels=[f"{tick:.3g}" for tick in ticks])
        bar.set_label("value, max Q (coloured by rank)")
    axes.set(xlabel="column", ylabel="row")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    if side > _MOST_ARROWS:
        axes.plot(*_walk(layout, q.argmax(axis=1)).T[::-1], color=COLOURS[1], linewidth=1)
        return
    row, column = np.nonzero(free)
    down, right = 0.6 * np.array(STEPS)[q.argmax(axis=1)[free.ravel()]].T
    colours = np.where(np.asarray(image.norm(values.compressed())) > 0.75, "white", "0.15")
    style: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "units": "xy", "scale": 1, "width": 0.07}
    axes.quiver(column, row, right, down, color=colours, pivot="middle", headwidth=4.5, **style)
    for y, x in np.argwhere(layout.cells == GOAL):
        axes.text(x, y, "G", color="white", weight="bold", size=min(14, 110 / side), ha="center", va="center")


def _levels(values: NDArray[np.float64]) -> NDArray[np.float64] | None:
    """Return the values' percentiles, if a linear scale would leave most cells blank, as in a long maze."""
    levels = np.unique(np.percentile(values, range(101), method="nearest")) if values.size else values
    return levels if len(levels) > 5 and np.median(levels) - levels[0] < 0.1 * np.ptp(levels) else None


def _by_rank(levels: NDArray[np.float64]) -> FuncNorm:
    ranks = np.linspace(0, 1, len(levels))

    def between(known: NDArray[Any], wanted: NDArray[Any]) -> Any:
        return lambda x: np.ma.masked_array(np.interp(x, known, wanted), np.ma.getmask(x))

    return FuncNorm((between(levels, ranks), between(ranks, levels)), levels[0], levels[-1])


def _walk(layout: Layout, policy: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return the cells that the greedy actions lead through from the start, if nothing slips."""
    (rows, columns), path = layout.shape, dict[tuple[int, int], None]()
    row, column = np.argwhere(layout.cells == START)[0].tolist()
    while (row, column) not in path and 0 <= row < rows and 0 <= column < columns:
        if layout.cells[row, column] in (FLOOR, START, GOAL):
            path[row, column] = None
        if layout.cells[row, column] not in (FLOOR, START):
            break
        down, right = STEPS[policy[row * columns + column]]
        row, column = row + down, column + right
    return np.array(list(path))
