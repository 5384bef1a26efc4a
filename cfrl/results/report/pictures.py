"""The page's pictures, as SVG that stands within it. None of them holds any of the users' text."""

import io
from collections.abc import Mapping

from markupsafe import Markup
from matplotlib import pyplot, rc_context
from matplotlib.figure import Figure

from cfrl.problems.logs.gain import Gain
from cfrl.results.plots.curves import plot_result
from cfrl.results.plots.gain import draw_gains
from cfrl.results.plots.style import new_figure
from cfrl.results.record import Record

_PANEL = (4.2, 3.0)  # inches


def gain_picture(gains: Mapping[str, Gain]) -> Markup:
    """Draw each gain's interval beside the line of today's practice."""
    figure, (axes,) = new_figure(size=(5.2, 1.05 + 0.5 * len(gains)))
    draw_gains(axes, gains)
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
