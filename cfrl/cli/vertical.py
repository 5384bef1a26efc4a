"""`cfrl vertical microgrid` and `cfrl vertical maze`."""

import argparse
import dataclasses
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cfrl.arguments import check_choice, check_integer
from cfrl.cli import meters, vertical_hosts
from cfrl.cli.parsing import Commands, check_distinct, print_json
from cfrl.cli.plot import picture_path, save_picture
from cfrl.io.files import check_destination, check_path, make_folder

if TYPE_CHECKING:
    from cfrl.vertical.studies.comparisons import Study

# The declarations need PyTorch, which no other command should wait for, so the help repeats their defaults.
_SETTINGS = {
    "updates": (int, "gradient steps for each learner (default: 4000)"),
    "width": (int, "numbers in a mid-product (default: 1)"),
    "noise": (float, "deviation of the Gaussian noise on the mid-products (default: 0.004)"),
    "bits": (int, "32, 16 or 8, for each number of a mid-product (default: 16)"),
    "gamma": (float, "the discount for one step (default: 0.99)"),
}
_COSTS = {
    "federated": "federated",
    "centralised": "centralised",
    "local": "best local-only learner",
    "idle_batteries": "idle batteries",
    "threshold_rule": "tuned threshold rule",
    "optimum": "perfect foresight",
}


def add_parser(commands: Commands) -> None:
    """Describe the command."""
    parser = commands.add_parser(
        "vertical",
        help="train parties that each see part of one world",
        description="Train a vertical federation, with encryption, and compare it with the baselines.",
        epilog="example:\n  cfrl vertical maze --seed 0",
    )
    worlds = parser.add_subparsers(title="commands", metavar="{microgrid,maze,init}", required=True)
    grid = worlds.add_parser(
        "microgrid",
        help="households, a power company and a PV company",
        description="Train on the microgrid, and print the cost of a held-out day. It takes a few minutes.",
        epilog="example:\n  cfrl vertical microgrid --households a.csv b.csv --pv pv.csv --plant diesel_kw=4",
    )
    meters.add_options(grid)
    grid.add_argument(
        "--plant",
        metavar="NAME=VALUE",
        action="append",
        default=[],
        help="equipment or a price, such as battery_kw=2 or tariff=0.25; may be repeated",
    )
    grid.add_argument(
        "--privacy", action="store_true", help="measure what the members can recover of each other's data"
    )
    grid.set_defaults(handle=handle_microgrid)
    maze = worlds.add_parser(
        "maze",
        help="one party sees the row, and another the column",
        description="Train on a maze, and print the share of starts from which the goal is reached.",
    )
    maze.add_argument("--map-file", metavar="FILE", help="a NoisyGrid map (default: a 9x9 maze)")
    maze.set_defaults(handle=handle_maze)
    for name, world in (("microgrid", grid), ("maze", maze)):
        for setting, (kind, meaning) in _SETTINGS.items():
            world.add_argument(f"--{setting}", type=kind, help=meaning)
        world.add_argument(
            "--seed", type=int, help="fixes the result (default: a fresh one, which is printed)"
        )
        world.add_argument("--out", metavar="FOLDER", help="save each member's trained model in this folder")
        world.add_argument(
            "--plot", metavar="FILE", help=f"the picture (default: {name}.png; none with --json)"
        )
        world.add_argument("--json", action="store_true", help="print one JSON object")
        world.add_argument(
            "--progress",
            action=argparse.BooleanOptionalAction,
            help="a bar on standard error (default: on a terminal)",
        )
    vertical_hosts.add_parser(worlds)


def handle_microgrid(arguments: argparse.Namespace) -> None:
    """Train, compare, draw and print."""
    from cfrl.vertical import Plant
    from cfrl.vertical.studies.comparisons import MicrogridStudy

    kinds = {field.name: type(field.default) for field in dataclasses.fields(Plant)}
    plant = dict(_plant_value(text, kinds) for text in arguments.plant)
    study = MicrogridStudy(meters.profiles(arguments), Plant(**plant), **_changes(arguments))
    picture = _picture(arguments, "microgrid", meters.files(arguments))
    summary = _run(study, arguments)
    if arguments.privacy:
        summary["recovery"] = study.recovery()
    lines = [f"Mean cost of {summary['days']['test']} test days, seed {study.seed}"]
    lines += [f"  {_COSTS[name]:<24}{cost:9.2f}" for name, cost in summary["cost"].items()]
    if scores := summary.get("recovery"):
        lines += _recovery_table(scores)
    _report(summary, lines, arguments)
    if picture is not None:
        from cfrl.vertical.studies.plots import plot_microgrid

        save_picture(plot_microgrid(study), picture)
        _mention(picture, arguments)


def handle_maze(arguments: argparse.Namespace) -> None:
    """Train, compare, draw and print."""
    from cfrl.vertical import Maze
    from cfrl.vertical.studies.comparisons import MazeStudy

    study = MazeStudy(Maze(map_file=arguments.map_file), **_changes(arguments))
    picture = _picture(arguments, "maze", [arguments.map_file])
    summary = _run(study, arguments)
    lines = [f"From each of {summary['starts']} starts, seed {study.seed}"]
    for kind, share in summary["success"].items():
        moves = summary["moves_over_optimal"][kind]
        lines.append(f"  {kind:<10}{share:5.0%} reach the goal, in {moves:.2f} times the fewest moves")
    _report(summary, lines, arguments)
    if picture is not None:
        from cfrl.vertical.studies.plots import plot_maze

        save_picture(plot_maze(study), picture)
        _mention(picture, arguments)


def _recovery_table(scores: dict[str, Any]) -> list[str]:
    lines = [
        f"{'R² of a regressor, given':<30}  the clock  all sums   a party's messages (its own data alone)"
    ]
    for column, r2 in scores["sum"].items():
        told, name = max((seen[column], name) for name, seen in scores["party"].items() if column in seen)
        own = scores["own_data"][name][column]
        lines.append(
            f"  {column:<28}{scores['clock'][column]:11.2f}{r2:10.2f}{told:7.2f} ({own:.2f}) by {name}"
        )
    return lines


def _plant_value(text: str, kinds: dict[str, type]) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    name = check_choice("a name in --plant", name.strip().replace("-", "_"), kinds)
    try:
        return name, kinds[name](value)
    except ValueError:
        wanted = "an integer" if kinds[name] is int else "a number"
        raise ValueError(f"--plant {name} must be {wanted}, got {value!r}") from None


def _changes(arguments: argparse.Namespace) -> dict[str, Any]:
    seed = secrets.randbelow(2**32) if arguments.seed is None else check_integer("--seed", arguments.seed, 0)
    return {"seed": seed, **{name: v for name in _SETTINGS if (v := getattr(arguments, name)) is not None}}


def _picture(arguments: argparse.Namespace, name: str, inputs: Sequence[str | None]) -> Path | None:
    default = None if arguments.json else f"{name}.png"
    picture = picture_path("--plot", default if arguments.plot is None else arguments.plot)
    for source in inputs:
        check_distinct({"an input": source, "--plot": picture, "--out": arguments.out})
    return picture


def _run(study: "Study", arguments: argparse.Namespace) -> dict[str, Any]:
    if arguments.out is not None:
        make_folder(check_path("--out", arguments.out))
        check_destination("--out", check_path("--out", arguments.out) / "coordinator.npz")
    for kind in study.KINDS:
        team = study.run(kind, arguments.progress)
        if arguments.out is not None and kind == "federated":
            team.save(arguments.out)
    return study.summary()


def _report(summary: dict[str, Any], lines: list[str], arguments: argparse.Namespace) -> None:
    if arguments.json:
        print_json(summary)
        return
    up, down = (sum(summary[key].values()) / 1e6 for key in ("uplink_bytes", "downlink_bytes"))
    seconds = summary["seconds"]["federated"]
    print(
        *lines,
        f"The federation took {seconds:.0f} s, and sent {up:,.0f} MB up and {down:,.0f} MB down",
        sep="\n",
    )


def _mention(picture: Path, arguments: argparse.Namespace) -> None:
    if not arguments.json:
        print(f"Saved {picture}")
