"""The flags that say how to read a log."""

import argparse
import csv
import itertools
from typing import Any

from cfrl.problems.logs.options import ENDS

MOST_LABELS = 2**20


def add_log_flags(parser: argparse.ArgumentParser, title: str = "where ENV is a log") -> None:
    """Add the arguments of `cfrl.read_log`."""
    group = parser.add_argument_group(title)
    group.add_argument(
        "--column",
        metavar="ROLE=NAME,...",
        action="append",
        default=[],
        help="the log's own names, as in state=ward,severity; ROLE= if it has none; may be repeated",
    )
    group.add_argument(
        "--measurements",
        metavar="NAME,...",
        action="append",
        help="the columns of the state that are quantities; one with fractions always is; '' for no others",
    )
    group.add_argument(
        "--ends",
        choices=ENDS,
        help="which rows terminate, if no column says so: the last of each episode, or every row",
    )
    add_encoding_flag(group)
    _add_label_flags(group)


def _add_label_flags(group: Any) -> None:
    """Add --states and --actions."""
    for name in ("states", "actions"):
        group.add_argument(
            f"--{name}",
            metavar="N|LABEL,...",
            action="append",
            help="how many there are, or their labels; once for each column, if there are several",
        )


def log_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return those arguments, as far as they are given."""
    keywords: dict[str, Any] = {"columns": column_names(arguments.column)} if arguments.column else {}
    if arguments.measurements is not None:
        keywords["measurements"] = [name for text in arguments.measurements for name in _split(text)]
    for name in ("ends", "encoding"):
        if getattr(arguments, name) is not None:
            keywords[name] = getattr(arguments, name)
    return keywords | _label_keywords(arguments)


def _label_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return `states` and `actions`, as far as they are given."""
    keywords: dict[str, Any] = {}
    for name in ("states", "actions"):
        parts = [int(text) if text.isdecimal() else _split(text) for text in getattr(arguments, name) or ()]
        if len(parts) == 1:
            keywords[name] = parts[0]
        elif parts:
            each = [range(min(part, MOST_LABELS + 1)) if isinstance(part, int) else part for part in parts]
            keywords[name] = list(itertools.islice(itertools.product(*each), MOST_LABELS + 1))
            if len(keywords[name]) > MOST_LABELS:
                raise ValueError(f"--{name} may make at most {MOST_LABELS:,} combinations")
    return keywords


def add_encoding_flag(group: Any) -> None:
    """Add --encoding."""
    group.add_argument("--encoding", metavar="CODEC", help="of a text file, such as cp1252 (default: utf-8)")


def column_names(texts: list[str]) -> dict[str, list[str]]:
    """Return the names that the flags --column give to each role."""
    columns = {}
    for text in texts:
        role, equals, names = text.partition("=")
        if not equals:
            raise ValueError(f"--column must be ROLE=NAME, such as state=ward, got {text!r}")
        columns[role.strip().replace("-", "_")] = _split(names)
    return columns


def _split(text: str) -> list[str]:
    return [part.strip() for part in next(csv.reader(text.splitlines(), skipinitialspace=True), [])]
