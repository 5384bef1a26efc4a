"""`cfrl sweep`, and the flags of any command that is built on a sweep."""

import argparse
import contextlib
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cfrl
from cfrl.arguments import check_choice, check_number
from cfrl.cli.parsing import Commands, check_distinct, print_json
from cfrl.cli.plot import add_plot_flags, picture_path, save_picture
from cfrl.cli.scheduler import add_scheduler_flag, connect
from cfrl.cli.study_file import read_study
from cfrl.experiments.folder import check_folder
from cfrl.experiments.groups import FIGURES
from cfrl.experiments.job import FAILED
from cfrl.federation.series import PLAY_SERIES
from cfrl.io.files import check_destination

_EXAMPLE = """\
example:
  cfrl sweep study.toml --out study

with, in study.toml:
  env = "NoisyGrid-11x11-v0"
  seeds = 5
  rounds = 500

  [grid]
  compressor = ["topk", "sparsified"]
  k = [5, 50]"""


def add_parser(commands: Commands) -> None:
    """Describe the command."""
    parser = commands.add_parser(
        "sweep",
        help="run a grid of settings over seeds",
        description="Run a grid of settings over seeds, and write runs.csv and pictures of the error.\n"
        "Runs are saved in the folder, so a second call does only what is missing.",
        epilog=_EXAMPLE,
    )
    parser.add_argument("study", metavar="STUDY", help="a TOML file with the arguments of cfrl.sweep")
    parser.add_argument("--out", metavar="FOLDER", help="(default: STUDY, without its suffix)")
    parser.add_argument("--target", metavar="RMSE", type=float, help="add the bits to reach this error")
    parser.add_argument("--latex", metavar="FILE", help="also write a table of means and intervals")
    parser.add_argument("--plot", metavar="FILE", help="also draw this .pdf, .svg or .png, by the next flags")
    add_plot_flags(parser, "a column of runs.csv, such as rmse or value; or evaluations", "; or a setting")
    add_work_flags(parser)
    parser.set_defaults(handle=handle)


def add_work_flags(parser: argparse.ArgumentParser) -> None:
    """Add --scheduler, --threads, --progress and --json."""
    add_scheduler_flag(parser)
    parser.add_argument(
        "--threads",
        metavar="N",
        type=int,
        help="the cores to use (default: all); with --scheduler, the threads of each run (default: 1)",
    )
    parser.add_argument(
        "--progress",
        action=argparse.BooleanOptionalAction,
        help="a bar on standard error (default: for long work on a terminal)",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object in place of the summary")


@contextlib.contextmanager
def work_options(arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Yield the keywords of `cfrl.sweep` that those flags stand for."""
    with connect(arguments.scheduler) as client:
        if client is not None and not client.nthreads():
            warnings.warn(f"{arguments.scheduler} has no worker yet; waiting for one", stacklevel=1)
        executor = None if client is None else client.get_executor(pure=False)
        yield {"executor": executor, "threads": arguments.threads, "progress": arguments.progress}


def _for_json(cell: object) -> object:
    """JSON has no NaN, which marks a gap, and no infinity, which `norm` may be."""
    if isinstance(cell, float) and not math.isfinite(cell):
        return None if math.isnan(cell) else str(cell)
    return cell


def _check_axes(x: str | None, y: str | None, study: dict[str, Any]) -> None:
    """Refuse axes that the study's figure cannot have, before it is run."""
    from cfrl.results.plots.style import X_AXES

    points = [{name: [value] for name, value in study.items()}, *study["grid"]]
    arguments = [name for point in points for some in point.get("env_kwargs", []) for name in some]
    settings = [name for point in points for name in point if name not in ("grid", "env_kwargs")]
    if x is not None:
        check_choice("--x", x, [*X_AXES, *settings, *arguments, *(f"env_{name}" for name in arguments)])
    is_built_in = all(isinstance(name, str) for point in points for name in point.get("algorithm", []))
    if y is not None and is_built_in:  # a user's learner may record series of any name
        check_choice("--y", y, [*FIGURES, *PLAY_SERIES, "personal_value"])


def handle(arguments: argparse.Namespace) -> None:
    """Sweep, write the table and the pictures, and print."""
    keywords = read_study(arguments.study)
    out = check_folder("--out", arguments.out or Path(arguments.study).with_suffix(""))
    picture = picture_path("--plot", arguments.plot)
    table = None if arguments.latex is None else check_destination("--latex", arguments.latex)
    check_distinct({"STUDY": arguments.study, "--out": out / "runs.csv", "--plot": picture, "--latex": table})
    if picture is not None:
        _check_axes(arguments.x, arguments.y, keywords)
    elif arguments.x or arguments.y or arguments.size:
        raise ValueError("--x, --y and --size describe the picture of --plot; give that too")
    if arguments.target is not None:
        check_number("--target", arguments.target, 0, ends="[)")
    with work_options(arguments) as options:
        study = cfrl.sweep(out=out, **keywords, **options)

    study.to_csv(out / "runs.csv", arguments.target)
    pictures = {x: out / f"{x}.png" for x in ("rounds", "total_bits", "bits")}
    try:
        for x, path in pictures.items():
            save_picture(study.plot(x), path)
    except ValueError as error:
        for path in pictures.values():  # an earlier sweep's would pass for this one's
            path.unlink(missing_ok=True)
        warnings.warn(f"no pictures: {error}", stacklevel=1)
    if table is not None:
        study.to_latex(table, target=arguments.target)
    if picture is not None and any(study.results):
        save_picture(study.plot(arguments.x or "rounds", arguments.y, size=arguments.size), picture)
    frame = study.to_frame(arguments.target)
    if arguments.json:
        rows = [{name: _for_json(cell) for name, cell in row.items()} for row in frame.to_dict("records")]
        print_json({"out": str(out), "reused": study.reused, "runs": rows})
    else:
        print(study, out / "runs.csv", sep="\n")
    if failed := int((frame.status == FAILED).sum()):
        raise RuntimeError(f"{failed} of {len(study)} runs failed; their tracebacks are in {out / 'runs'}")
