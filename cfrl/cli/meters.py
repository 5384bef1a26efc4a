"""The options that name meter files, and the reading of them."""

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cfrl.vertical import Profiles


def add_options(parser: argparse.ArgumentParser) -> None:
    """Describe the options."""
    parser.add_argument(
        "--households", metavar="CSV", nargs="+", help="a file of time and kW for each household"
    )
    parser.add_argument(
        "--pv", metavar="CSV", help="a file of time and kW of PV (default for both: SimBench)"
    )
    parser.add_argument("--dates", choices=("day-first", "month-first"), help="how to read 01/02/2024")


def files(arguments: argparse.Namespace) -> list[str]:
    """Return the files that will be read, so that no output replaces one."""
    return [path for path in (arguments.pv, *(arguments.households or ())) if path is not None]


def profiles(arguments: argparse.Namespace) -> "Profiles":
    """Return the profiles in the user's files, or else those of SimBench."""
    from cfrl.vertical import Profiles, read_profiles

    if (arguments.households is None) != (arguments.pv is None):
        raise ValueError("give both --households and --pv, or neither for the SimBench profiles")
    if arguments.pv is None:
        return Profiles.simbench()
    return read_profiles(arguments.households, arguments.pv, dates=arguments.dates)
