"""The picture of one run."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from cfrl.results.plots.coverage import draw_coverage
from cfrl.results.plots.grid import draw_values
from cfrl.results.plots.returns import draw_both
from cfrl.results.plots.style import AXIS_LABELS, COLOURS, new_figure, plain, tidy
from cfrl.results.record import Record
from cfrl.results.summary import counted, method

_FEW_ROUNDS = 30


def plot_result(result: Record) -> Figure:
    """Draw the error against rounds and against bits; without Q*, the size of the update."""
    figure, axes = new_figure(3 if result.layout or result.coverage else 2)
    title = f"{result.name}: {method(result.config)}, {counted(result.config.agents, 'agent')}"
    figure.suptitle(plain(title), wrap=True)
    if result.approximation:
        draw_both(axes, result)
        return figure
    if result.rmse is None or result.max_error is None:
        curves, first, y_label = {"update_size": result.update_size}, 1, AXIS_LABELS["update_size"]
    else:
        curves, first, y_label = {"rmse": result.rmse, "max_error": result.max_error}, 0, "error against Q*"
    marker = "o" if result.rounds <= _FEW_ROUNDS else None
    for panel, (x_name, x) in zip(
        axes, {"round": np.arange(result.rounds + 1), "uplink_bits": result.uplink_bits}.items(), strict=False
    ):
        for (name, y), colour, line in zip(curves.items(), COLOURS, ("-", "--"), strict=False):
            panel.plot(x[first:], y[first:], line, color=colour, marker=marker, ms=4, label=AXIS_LABELS[name])
        if any((y > 0).any() for y in curves.values()):
            panel.set_yscale("log")
        tidy(panel, AXIS_LABELS[x_name], y_label)
    axes[0].xaxis.get_major_locator().set_params(integer=True)
    axes[1].xaxis.set_major_formatter(EngFormatter(sep=""))
    if len(curves) > 1:
        # Above the panel, since a curve may pass through any corner of it.
        axes[0].legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
    if result.layout:
        draw_values(axes[2], result.q, result.layout)
    elif result.coverage:
        draw_coverage(axes[2], result.coverage, result.policy)
    return figure
