"""The page's pictures, as SVG that stands within it. None of them holds any of the users' text."""

import io
from collections.abc import Mapping

from markupsafe import Markup
from matplotlib import pyplot, rc_context
from matplotlib.figure import Figure

from cfrl.problems.logs.gain import Gain
from cfrl.results.plots.curves import plot_result
from cfrl.results.plots.style import COLOURS, new_figure, tidy
from cfrl.results.record import Record

_PANEL = (4.2, 3.0)  # inches


def gain_picture(gains: Mapping[str, Gain]) -> Markup:
    """Draw each gain's interval beside the line of today's practice."""
    figure, (axes,) = new_figure(size=(5.2, 1.05 + 0.5 * len(gains)))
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
    return _as_svg(figure, "gain")


def learning_pictures(result: Record) -> dict[str, Markup]:
    """Draw the learning curve, and a grid's policy. The keys name what is drawn."""
    if result.rmse is not None:
        curve = "rmse"
    elif result.returns is not None:
        curve = "returns"
    else:
        curve = "update_size"
    names = [curve, "map"] if result.layout else [curve]
    return {name: _as_svg(plot_result(result, None, name, None, _PANEL), name) for name in names}


def _as_svg(figure: Figure, name: str) -> Markup:
    """Letters are drawn as paths, so the picture needs no font. `name` keeps two pictures' ids apart."""
    unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    with rc_context({"svg.fonttype": "path", "svg.hashsalt": name, "svg.image_inline": True}):
        figure.savefig(text := io.StringIO(), format="svg", metadata=unsigned)
    pyplot.close(figure)
    svg = text.getvalue()
    return Markup(svg[svg.index("<svg") :])
