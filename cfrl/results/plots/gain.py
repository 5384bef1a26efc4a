"""The gain over practice, and the verdict on it."""

import textwrap
from collections.abc import Mapping

from matplotlib.axes import Axes

from cfrl.algorithms.offline.evidence import Evidence
from cfrl.problems.logs.gain import Gain
from cfrl.results.plots.style import COLOURS, plain, tidy


def draw_verdict(axes: Axes, evidence: Evidence) -> None:
    """Draw the gains under the verdict, or say why there is none."""
    verdict = evidence.verdict
    axes.set_title(verdict.headline, pad=20)  # above the arrows
    if verdict.gain:
        draw_gains(axes, evidence.gains())
    else:
        axes.text(0.5, 0.5, plain(textwrap.fill(verdict.reason, 45)), ha="center", va="center")
        axes.set_axis_off()


def draw_gains(axes: Axes, gains: Mapping[str, Gain]) -> None:
    """Draw each gain's interval beside the line of today's practice."""
    for row, gain in enumerate(gains.values()):
        colour = COLOURS[0] if row == 0 else "0.45"
        axes.plot(gain.interval, [row, row], color=colour, linewidth=4, solid_capstyle="butt")
        axes.plot(gain.value, row, "o", color=colour, markersize=10, markeredgecolor="white")
        # The figure stands on the side away from practice's line, which would strike it through.
        side, offset = ("left", 3) if gain.value >= 0 else ("right", -3)
        axes.annotate(f"{gain.value:+.3g}", (gain.value, row), (offset, 8), "data", "offset points", ha=side)
    axes.axvline(0, color="black", linewidth=1.2)
    for words, side, offset in (("← worse", "right", -6), ("better →", "left", 6)):
        axes.annotate(words, (0, 1), (offset, 3), ("data", "axes fraction"), "offset points", ha=side)

    ends = [0.0, *(end for gain in gains.values() for end in gain.interval)]
    margin = 0.22 * ((max(ends) - min(ends)) or 1.0)
    axes.set(xlim=(min(ends) - margin, max(ends) + margin), ylim=(len(gains) - 0.55, -0.8))
    axes.set_yticks(range(len(gains)) if len(gains) > 1 else [], list(gains) if len(gains) > 1 else [])
    tidy(axes, "gain over today's practice, for each episode", "")
    axes.grid(False, axis="y")
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0)
