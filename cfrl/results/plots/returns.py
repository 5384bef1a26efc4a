"""What episodes earned over a run."""

import numpy as np
from matplotlib.axes import Axes

from cfrl.algorithms.returns import best_round
from cfrl.arrays import Numbers
from cfrl.results.plots.style import COLOURS
from cfrl.results.record import Record


def draw_returns(axes: Axes, result: Record, x: Numbers) -> None:
    """Draw the returns while exploring, the greedy policy's, and which of those the result holds."""
    assert result.returns is not None
    assert result.evaluations is not None
    played, tried = ~np.isnan(result.returns), ~np.isnan(result.evaluations)
    axes.plot(x[played], result.returns[played], color=COLOURS[0], linewidth=1, label="exploring")
    if tried.any():
        axes.plot(x[tried], result.evaluations[tried], "o--", color=COLOURS[1], ms=4, label="greedy")
    if (best := best_round(result.evaluations)) is not None:
        axes.plot(x[best], result.evaluations[best], "*", color="black", ms=11, label="kept")
