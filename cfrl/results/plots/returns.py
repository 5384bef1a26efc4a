"""What episodes earned over a run."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from cfrl.algorithms.reports import best_round
from cfrl.results.plots.style import COLOURS, tidy
from cfrl.results.record import Record, Series


def draw_both(panels: Sequence[Axes], result: Record) -> None:
    """Draw the returns against rounds, and against bits."""
    rounds = np.arange(result.rounds + 1, dtype=np.float64)
    for axes, label, x in zip(
        panels, ("round", "bits per agent, up and down"), (rounds, result.total_bits), strict=True
    ):
        draw_returns(axes, result, x)
        tidy(axes, label, "mean return")
    panels[0].xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    panels[1].xaxis.set_major_formatter(EngFormatter(sep=""))
    panels[0].legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0)


def draw_returns(axes: Axes, result: Record, x: Series) -> None:
    """Draw the returns while exploring, the greedy policy's, and which of those the result holds."""
    assert result.returns is not None
    assert result.evaluations is not None
    played, tried = ~np.isnan(result.returns), ~np.isnan(result.evaluations)
    axes.plot(x[played], result.returns[played], color=COLOURS[0], linewidth=1, label="exploring")
    axes.plot(x[tried], result.evaluations[tried], "o--", color=COLOURS[1], ms=4, label="greedy")
    if (best := best_round(result.evaluations)) is not None:
        axes.plot(x[best], result.evaluations[best], "*", color="black", ms=11, label="kept")
