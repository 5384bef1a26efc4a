"""The options that name meter files, and the reading of them."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cfrl.vertical import Meter, Profiles

_FLAGS = {"true": True, "yes": True, "false": False, "no": False}


def add_options(parser: argparse.ArgumentParser) -> None:
    """Describe the options."""
    parser.add_argument("--households", metavar="CSV", nargs="+", help="each household's meter readings")
    parser.add_argument("--pv", metavar="CSV", help="the PV's meter readings (default for both: SimBench)")
    parser.add_argument("--dates", choices=("day-first", "month-first"), help="how to read 01/02/2024")
    parser.add_argument(
        "--meter",
        metavar=("[CSV]", "NAME=VALUE"),
        nargs="+",
        action="append",
        default=[],
        help="what a file does not state, or without CSV what none does: column=NAME or 2,3, "
        "where=COLUMN=VALUE, unit=W|kW|Wh|kWh, times=start|end, totals=true, zone=Europe/Berlin, "
        "time_format=%%Y%%m%%d%%H, dates=day-first, gaps=interpolate|zero|drop, scale=-1; may be repeated",
    )


def files(arguments: argparse.Namespace) -> list[str]:
    """Return the files that will be read, so that no output replaces one."""
    return [path for path in (arguments.pv, *(arguments.households or ())) if path is not None]


def profiles(arguments: argparse.Namespace) -> "Profiles":
    """Return the profiles in the user's files, and print what was read; or else return those of SimBench."""
    from cfrl.vertical import Profiles, read_profiles

    if (arguments.households is None) != (arguments.pv is None):
        raise ValueError("give both --households and --pv, or neither for the SimBench profiles")
    if not (meters := _meters(arguments)):
        return Profiles.simbench()
    try:
        found = read_profiles(meters[1:], meters[0], dates=arguments.dates)
    except ValueError as error:
        hint = ". Options go after --meter, as in --meter FILE NAME=VALUE" if "=" in str(error) else ""
        raise ValueError(f"{error}{hint}") from None
    print(*found.sources, sep="\n", file=sys.stderr if arguments.json else sys.stdout, flush=True)
    return found


def _meters(arguments: argparse.Namespace) -> "list[Meter]":
    """Return the PV's file and then the households', each with its options."""
    from cfrl.vertical import Meter

    shared: dict[str, Any] = {}
    own: dict[Path, dict[str, Any]] = {Path(path).resolve(): {} for path in files(arguments)}
    for first, *rest in arguments.meter:
        if (path := Path(first).resolve()) in own:
            own[path] |= dict(map(_option, rest))
        elif "=" in first and own:
            shared |= dict(map(_option, [first, *rest]))
        else:
            raise ValueError(f"--meter must begin with a file of --households or --pv, got {first!r}")
    return [Meter(path)._with_defaults(shared | own[Path(path).resolve()]) for path in files(arguments)]


def _option(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"--meter takes options as NAME=VALUE, got {text!r}")
    name, value = name.strip().lower().replace("-", "_"), value.strip()
    if value[:1] in ("'", '"') and value[-1] == value[0]:  # as a refusal writes it
        value = value[1:-1]
    try:
        if name == "totals":
            return name, _FLAGS[value.lower()]
        return name, float(value) if name == "scale" else value
    except (KeyError, ValueError):
        wanted = "true or false" if name == "totals" else "a number"
        raise ValueError(f"--meter {name} must be {wanted}, got {value!r}") from None
