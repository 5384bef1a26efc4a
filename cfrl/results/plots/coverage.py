"""How much data stands behind a policy that was learnt from logs."""

import textwrap

import numpy as np
from matplotlib.axes import Axes

from cfrl.algorithms.offline.coverage import UNDER_FEW, Coverage, counts_behind, guesses, named
from cfrl.problems.logs.gain import FEW
from cfrl.problems.tables import Table
from cfrl.results.plots.style import COLOURS, plain, tidy

_FEW_BINS = {"0": 0.0, f"1 to\n{FEW - 1}": 1e-9}
_BINS = {f"{FEW} to\n99": FEW, "100 to\n999": 100, "1,000\nor more": 1000}


def draw_coverage(axes: Axes, coverage: Coverage, q: Table) -> None:
    """Count the states by the steps behind their action, and name the busiest in which that is a guess."""
    bins = _FEW_BINS | _BINS
    if coverage.noisy:
        bins = {"lost in\nthe noise": 0.0, f"1 to\n{FEW - 1}": 1e-9} | _BINS
    if coverage.hides_few:
        bins = {"too few\nto show" if coverage.noisy else UNDER_FEW: 0.0} | _BINS
    states = np.histogram(counts_behind(coverage, q), [*bins.values(), np.inf])[0]
    bars = axes.bar(
        list(bins), states, color=[COLOURS[1] if low < FEW else COLOURS[0] for low in bins.values()]
    )
    axes.bar_label(bars, [f"{count:,}" for count in states])
    tidy(axes, "steps in the logs behind the chosen action", "states")
    axes.grid(False, axis="x")
    axes.margins(y=0.1)
    axes.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    if len(unsure := guesses(coverage, q)):
        title = textwrap.fill(
            f"too little data in {len(unsure):,} of the states: {named(coverage.states, unsure)}",
            55,
            max_lines=3,
        )
        axes.set_title(plain(title), fontsize="small", color=COLOURS[1])
