"""What the commands share: the parser, the flags that name a problem, and JSON output."""

import argparse
import ast
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from cfrl.arguments import suggestion
from cfrl.cli.logs import add_log_flags, log_keywords
from cfrl.io.archive import DAMAGE
from cfrl.io.files import check_path
from cfrl.problems import Problem
from cfrl.problems.problem import problem_for

Commands = Any  # argparse has no public name for what add_subparsers returns

_WORDS = {"true": True, "false": False, "none": None, "null": None}


class Parser(argparse.ArgumentParser):
    """Reports a mistake as a ValueError. Flags are never abbreviated, so a new one breaks no script."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **options)
        # As from Python 3.14: whatever begins as a negative number is a value, such as -1,1 or -1e-3.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
        """Let each command refuse its own unknown flags, so that it suggests only flags that it has."""
        arguments, unknown = super().parse_known_args(args, namespace)
        if unknown:
            # The dashes are left out of the comparison: they would make any two short flags look alike.
            names = [flag[2:] for action in self._actions for flag in action.option_strings if flag[1] == "-"]
            hint = suggestion(unknown[0].lstrip("-").partition("=")[0], names, 0.65).replace("'", "'--", 1)
            self.error(f"unrecognized arguments: {' '.join(unknown)}{hint}")
        # The innermost command finishes first, and advice is spelt in its flags.
        vars(arguments).setdefault("_flags", self._option_string_actions)
        return arguments, unknown

    def error(self, message: str) -> NoReturn:
        misspelt = message.partition("invalid choice: ")[2].split()[:1]
        choices = [str(choice) for action in self._actions for choice in action.choices or ()]
        raise ValueError(message + (suggestion(misspelt[0].strip("'"), choices) if misspelt else ""))


def add_problem_flags(parser: argparse.ArgumentParser) -> None:
    """Add ENV, --env-kwarg and --gamma."""
    add_env_flags(parser)
    parser.add_argument(
        "--gamma",
        type=float,
        help="the discount, in [0, 1), or 1 for solve (default: the problem's own, or else 0.99)",
    )


def add_env_flags(parser: argparse.ArgumentParser) -> None:
    """Add ENV, and the flags that say how to make or read it."""
    parser.add_argument(
        "env",
        metavar="ENV",
        nargs="+",
        help="a Gymnasium id, a map file, an .npz of arrays P and R, or a log; or one for each agent; "
        "or the benchmark Garnet, RandomMDP or WindyCliff",
    )
    parser.add_argument(
        "--env-kwarg",
        metavar="NAME=VALUE",
        action="append",
        default=[],
        help="an argument of the environment, such as slip=0.2 or goal=3,4; may be repeated",
    )
    add_log_flags(parser)


def problem_from(arguments: argparse.Namespace, algorithm: object = None) -> Problem:
    """Return the problem that those flags name."""
    envs = arguments.env
    return problem_for(
        algorithm,
        envs if len(envs) > 1 else envs[0],
        env_kwargs_from(arguments),
        getattr(arguments, "agents", None),
    )


def problem_files(arguments: argparse.Namespace) -> list[tuple[str, str]]:
    """Return each of those flags that may name a file, with its value."""
    map_file = env_kwargs_from(arguments).get("map_file")
    return [("ENV", env) for env in arguments.env] + ([("map_file", str(map_file))] if map_file else [])


def env_kwargs_from(arguments: argparse.Namespace) -> dict[str, Any]:
    return dict(name_and_value("--env-kwarg", text) for text in arguments.env_kwarg) | log_keywords(arguments)


def name_and_value(flag: str, text: str) -> tuple[str, Any]:
    """Return the two parts of NAME=VALUE. The value is a Python literal, or else text."""
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (equals and name):
        raise ValueError(f"{flag} must be NAME=VALUE, got {text!r}")
    name = name.replace("-", "_")
    try:
        return name, _WORDS[value.lower()] if value.lower() in _WORDS else ast.literal_eval(value)
    except (MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
        return name, value


def read_npy(flag: str, path: str) -> Any:
    """Return the array in a file that `numpy.save` wrote."""
    try:
        return np.array(np.lib.format.open_memmap(check_path(flag, path), mode="r"))
    except DAMAGE as error:
        raise ValueError(f"{flag}: {path} cannot be read as an .npy file of numbers: {error}") from None


def check_distinct(paths: dict[str, Path | str | None]) -> None:
    """Refuse to write over a file that the same command reads or writes."""
    seen: dict[Path, str] = {}
    for flag, path in paths.items():
        if path is not None and (other := seen.setdefault(check_path(flag, path).resolve(), flag)) != flag:
            raise ValueError(f"{flag} would overwrite {other}: both are {str(path)!r}")


def check_inputs_survive(inputs: Iterable[tuple[str, str]], outputs: dict[str, Path | str | None]) -> None:
    """Do the same for several inputs, which may repeat."""
    for flag, path in inputs:
        check_distinct({flag: path, **outputs})


def print_json(value: object) -> None:
    """Print one object on one line. JSON has no infinity, so that becomes the text "Infinity"."""
    text = json.dumps(value, default=lambda array: array.tolist())
    print(json.dumps(json.loads(text, parse_constant=str)))
