"""What all figures share: colours, axes, plain text, and saving."""

from pathlib import Path
from typing import Any

from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from cfrl.io.files import atomic_write, check_destination

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")

AXIS_LABELS = {
    "round": "round",
    "rmse": "RMSE",
    "max_error": "largest error",
    "update_size": "size of the update (RMS)",
    "uplink_bits": "uplink bits per agent",
    "downlink_bits": "downlink bits per agent",
    "samples": "samples per agent",
}


def new_figure(columns: int = 1, rows: int = 1, size: tuple[float, float] = (4.4, 3.8)) -> tuple[Figure, Any]:
    """Return a figure with panels of this size in inches, and a flat array of its axes."""
    figure, axes = pyplot.subplots(
        rows, columns, figsize=(size[0] * columns, size[1] * rows), layout="constrained", squeeze=False
    )
    return figure, axes.ravel()


def tidy(axes: Axes, x_label: str, y_label: str) -> None:
    """Give a panel of curves its labels, a light grid and an open frame."""
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.grid(color="0.9", linewidth=0.6)
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)


def plain(text: str) -> str:
    """Return a user's text so that Matplotlib shows it as typed, not as mathematics."""
    return text.replace("$", r"\$")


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
        with atomic_write(path) as file:
            figure.savefig(file, format=path.suffix[1:].lower(), dpi=dpi)
    finally:
        pyplot.close(figure)
