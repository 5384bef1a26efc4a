"""`cfrl plot`, and the saving of any command's picture."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

import cfrl
from cfrl.cli.parsing import Commands, check_distinct

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def add_parser(commands: Commands) -> None:
    """Describe the command."""
    parser = commands.add_parser(
        "plot",
        help="draw a saved result",
        description="Draw a saved result: its error against rounds and bits and, for a grid, its policy.",
        epilog="example:\n  cfrl plot run.npz --out run.pdf --x total_bits --size column",
    )
    parser.add_argument("result", metavar="RESULT", help="a file from cfrl run --out, or Result.save")
    parser.add_argument("--out", metavar="FILE", help="a .png, .pdf or .svg file (default: RESULT, as .png)")
    add_plot_flags(
        parser, "rmse, max_error, update_size, returns, evaluations, a metric, map, gain or coverage"
    )
    parser.set_defaults(handle=handle)


def add_plot_flags(parser: argparse.ArgumentParser, heights: str, more: str = "") -> None:
    """Add --x, --y and --size."""
    parser.add_argument(
        "--x", metavar="NAME", help=f"rounds, samples, total_bits, bits (up), downlink_bits{more}"
    )
    parser.add_argument("--y", metavar="NAME", help=heights)
    parser.add_argument("--size", choices=["column"], help="fit one of a paper's two columns")


def handle(arguments: argparse.Namespace) -> None:
    """Draw, and print the picture's path."""
    result = cfrl.load(arguments.result)
    picture = picture_path("--out", arguments.out or Path(arguments.result).with_suffix(".png"))
    assert picture is not None
    check_distinct({"RESULT": arguments.result, "--out": picture})
    save_picture(result.plot(arguments.x, arguments.y, size=arguments.size), picture)
    print(picture)


def picture_path(flag: str, path: object) -> Path | None:
    """Check a flag that names a picture. Matplotlib is imported only if it was given."""
    if path is None:
        return None
    from cfrl.results.plots.style import check_picture

    return check_picture(flag, path)


def save_picture(figure: "Figure", path: Path) -> None:
    """Write a figure to a path from `picture_path`."""
    from cfrl.results.plots.style import save_figure

    save_figure(figure, path)
