"""What all figures share: colours, axes, plain text, and saving."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from matplotlib import pyplot, rc_context
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from cfrl.arguments import check_choice, check_number
from cfrl.io.files import atomic_write, check_destination

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
MOST_LOOKS = 32
COLUMN = (3.25, 2.4)  # inches, which fit one of a paper's two columns

Size = str | tuple[float, float] | None

_DASHES = ("-", "--", ":", "-.")
_MARKERS = (None, "s", "^", "v", "D", "x", "+", "*")
_POINTS = "os^vDPX*"
_FILLS = ("none", "full", "left", "top")  # hollow at first, so that equal points do not hide each other
_FEW_POINTS = 12
_SMALL_PRINT: Any = {"font.size": 8, "axes.titlesize": 8, "figure.titlesize": 8, "legend.fontsize": 7}
_TRUETYPE: Any = {"pdf.fonttype": 42, "ps.fonttype": 42}

X_AXES = {"rounds": "round", "bits": "uplink_bits"} | {
    name: name for name in ("round", "uplink_bits", "downlink_bits", "total_bits", "samples")
}
AXIS_LABELS = {
    "round": "round",
    "rmse": "RMSE",
    "max_error": "largest error",
    "update_size": "size of the update (RMS)",
    "uplink_bits": "uplink bits per agent",
    "downlink_bits": "downlink bits per agent",
    "total_bits": "bits per agent, up and down",
    "samples": "samples per agent",
    "value": "value of the policy",
    "optimal_value": "value of the best policy",
    "personal_value": "value of the agents' own policies",
    "optimal_share": "share of optimal actions",
    "best_return": "return on fresh episodes",
    "samples_drawn": "samples per agent",
    "rounds_run": "rounds",
    "returns": "mean return",
    "evaluations": "return of the greedy policy",
}


class _Figure(Figure):
    def savefig(self, *arguments: Any, **keywords: Any) -> None:
        """Publishers refuse the Type 3 fonts that Matplotlib embeds by default."""
        with rc_context(_TRUETYPE):
            super().savefig(*arguments, **keywords)


def new_figure(columns: int = 1, rows: int = 1, size: tuple[float, float] = (4.4, 3.8)) -> tuple[Figure, Any]:
    """Return a figure with panels of this size in inches, and a flat array of its axes."""
    inches = size[0] * columns, size[1] * rows
    figure = pyplot.figure(figsize=inches, layout="constrained", FigureClass=_Figure)
    return figure, figure.subplots(rows, columns, squeeze=False).ravel()


@contextmanager
def sized(ax: object, size: object) -> Iterator[tuple[float, float] | None]:
    """Check a plot's `ax` and `size`, and yield its inches, if given. A narrow figure gets small print."""
    if not isinstance(ax, Axes | None):
        raise TypeError(f"ax must be one Matplotlib Axes, got {type(ax).__name__}")
    if ax is not None and size is not None:
        raise ValueError("size is for a new figure; leave it out, or leave out ax")
    inches: tuple[float, float] | None
    if isinstance(size, tuple | list) and len(size) == 2:
        inches = (
            check_number("size[0]", size[0], 1, 100, "[]"),
            check_number("size[1]", size[1], 1, 100, "[]"),
        )
    elif isinstance(size, str | None):
        inches = None if size is None else {"column": COLUMN}[check_choice("size", size, ["column"])]
    else:
        raise TypeError(f"size must be 'column' or (width, height) in inches, got {size!r:.60}")
    with rc_context(_SMALL_PRINT) if inches and inches[0] < 4 else nullcontext():
        yield inches


def look(index: int, points: int = 100) -> dict[str, Any]:
    """Return the style of a figure's curve. No two of `MOST_LOOKS` are the same without their colours."""
    line = {
        "color": COLOURS[index % len(COLOURS)],
        "linestyle": _DASHES[(index + index // len(COLOURS)) % len(_DASHES)],
        "linewidth": 1.4,
    }
    if points <= _FEW_POINTS:  # a single point shows no dashes
        fill, marker = divmod(index % MOST_LOOKS, len(_POINTS))
        return line | {"marker": _POINTS[marker], "fillstyle": _FILLS[fill], "markersize": 6}
    marker = index // len(_DASHES) % len(_MARKERS)
    return line | {"marker": _MARKERS[marker], "markevery": 0.12, "markersize": 4}


def count_along(axis: Any) -> None:
    """Give an axis of rounds, bits or samples a few round ticks, as 20k and 5M."""
    axis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(EngFormatter(sep=""))


def tidy(axes: Axes, x_label: str, y_label: str) -> None:
    """Give a panel of curves its labels, a light grid and an open frame."""
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.grid(color="0.9", linewidth=0.6)
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)


def plain(text: str) -> str:
    """Return a user's text so that Matplotlib shows it as typed, not as mathematics."""
    return text.replace("$", r"\$")


def axis_label(name: str) -> str:
    """Return the words for a series or a column; for a user's own, its name."""
    return AXIS_LABELS.get(name) or plain(name)


def check_picture(name: str, path: object) -> Path:
    """Return a path that a figure can be saved to."""
    target, formats = check_destination(name, path), FigureCanvasBase.get_supported_filetypes()
    if target.suffix[1:].lower() not in formats.keys() - {"pgf"}:  # which needs LaTeX, and would fail late
        raise ValueError(
            f"{name} must end in a picture's suffix, such as .png, .pdf or .svg, got {target.name!r}"
        )
    return target


def save_figure(figure: Figure, path: Path, dpi: int = 130) -> None:
    """Write a figure atomically, and close it."""
    try:
        # In memory first: after a failed write, the PDF backend raises an error of its own that hides it.
        figure.savefig(picture := io.BytesIO(), format=path.suffix[1:].lower(), dpi=dpi)
        with atomic_write(path) as file:
            file.write(picture.getbuffer())
    finally:
        pyplot.close(figure)
