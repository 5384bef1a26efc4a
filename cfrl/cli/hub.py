"""`cfrl init`, `cfrl next`, `cfrl serve` and `cfrl stop`."""

import argparse
from pathlib import Path
from typing import Any

import cfrl
from cfrl.cli import vertical_hosts
from cfrl.cli.flags import add_setting_flags, settings_from
from cfrl.cli.logs import add_log_flags, log_keywords
from cfrl.cli.parsing import Commands, name_and_value, read_npy
from cfrl.cli.run import print_result
from cfrl.cli.sites import (
    add_folder_flags,
    add_result_flags,
    flags_of,
    given,
    logging_to_stderr,
    logging_to_stdout,
    names_in,
    open_folder,
    own_objects,
    say_made,
    stopping_on_sigterm,
)
from cfrl.problems.problem import problem_for

_NOT_A_HUBS = ("agents", "threads", "progress", "checkpoint", "checkpoint_every", "device")
_ALGORITHM_FILE = "algorithm.json"


def add_parser(commands: Commands) -> None:
    """Describe the commands."""
    init = commands.add_parser(
        "init",
        help="make a hub for sites on other hosts",
        description="Make a hub's folder: its first run, a certificate, and each site's invitation. "
        "The sites mask their updates, unless a setting rules that out.",
        epilog="examples:\n"
        "  cfrl init hub --address hub.example:8765 --sites a,b,c --shape 25,4 --algorithm speedy\n"
        "  cfrl init hub --address 10.0.0.1:8765 --sites a,b,c --algorithm offline --column state=ward,risk",
    )
    add_folder_flags(init)
    _add_run_flags(init)

    next_run = commands.add_parser(
        "next",
        help="give a hub its next run",
        description="Give a hub a new run, for every site that has an invitation; cfrl invite and "
        "cfrl revoke change who has. The settings stay as they were, unless they are given here.",
        epilog="examples:\n  cfrl next hub --gamma 0.95\n  cfrl next hub --evaluate hub/runs/1/result.npz",
    )
    next_run.add_argument(
        "--evaluate", metavar="POLICY", help="learn nothing, and judge this result or policy file on the logs"
    )
    next_run.add_argument(
        "--unset", metavar="NAME,...", action="append", default=[], help="settings that were given before"
    )
    _add_run_flags(next_run)

    serve = commands.add_parser(
        "serve",
        help="run a hub",
        description="Take a hub's run to its end, and write HUB/result.npz. The same command carries on.",
    )
    serve.add_argument("--listen", metavar="HOST:PORT", help="if not at the address that the sites dial")
    _add_patience_flags(serve, "as in cfrl init", "as in cfrl init")
    vertical_hosts.add_serve_flags(serve)

    stop = commands.add_parser(
        "stop",
        help="end a hub's run with the result so far",
        description="End a hub's run after its last whole round, and write HUB/result.npz. A hub that is "
        "being served hands the result to its sites, and exits.",
    )
    for parser in (next_run, serve, stop):
        parser.add_argument("folder", metavar="HUB", help="the folder that cfrl init made")
    for parser in (serve, stop):
        add_result_flags(parser)
    handles = {init: handle_init, next_run: handle_next, serve: handle_serve, stop: handle_stop}
    for parser, handle in handles.items():
        parser.set_defaults(handle=handle)


def _add_run_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the sites' problem", "Logs need none of these.")
    shape = group.add_mutually_exclusive_group()
    shape.add_argument("--shape", metavar="S,A", help="states, or numbers in an observation; and actions")
    shape.add_argument("--feasible", metavar="FILE", help="an .npy table of bool: the actions in each state")
    shape.add_argument("--env", metavar="ENV", help="an environment or file with the same states and actions")
    group.add_argument(
        "--env-kwarg",
        metavar="NAME=VALUE",
        action="append",
        default=[],
        help="an argument of that environment",
    )
    add_log_flags(parser, "how the sites read their logs, unless they say otherwise")
    _add_patience_flags(parser, "all are waited for", "any")
    add_setting_flags(parser, without=_NOT_A_HUBS, usual={"secure": "yes, unless a setting rules it out"})
    parser.add_argument("--agents", type=int, help=argparse.SUPPRESS)  # it can only be the number of sites


def _add_patience_flags(parser: argparse.ArgumentParser, deadline: str, max_update: str) -> None:
    group = parser.add_argument_group("what the hub puts up with")
    group.add_argument(
        "--deadline",
        metavar="SECONDS",
        type=float,
        help=f"after which a round closes, if it has its --quorum (default: {deadline})",
    )
    group.add_argument(
        "--max-update",
        metavar="X",
        type=float,
        help=f"the largest number in an answer that is not masked (default: {max_update})",
    )


def handle_init(arguments: argparse.Namespace) -> None:
    """Make the folder."""
    keywords = given(arguments, ("address", "keepalive", "certificate", "key")) | _run_keywords(arguments)
    with logging_to_stdout(flags_of("init", arguments)):
        cfrl.network.init(
            arguments.folder,
            _shape_from(arguments, keywords.get("algorithm")),
            sites=names_in(arguments.sites),
            **keywords,
        )
    _remember_algorithm(arguments)
    say_made(open_folder(arguments))


def handle_next(arguments: argparse.Namespace) -> None:
    """Give the hub its next run."""
    changes: dict[str, Any] = {
        name.lstrip("-").replace("-", "_"): None for text in arguments.unset for name in names_in(text)
    }
    if "column" in changes:
        changes["columns"] = changes.pop("column")
    if arguments.algorithm is None and (remembered := _remembered_algorithm(arguments)):
        changes |= own_objects(remembered) | dict(name_and_value("--setting", x) for x in arguments.setting)
        arguments.setting = []
    changes |= _run_keywords(arguments)
    with logging_to_stdout(flags_of("next", arguments)):
        cfrl.network.next_run(
            arguments.folder,
            _shape_from(arguments, changes.get("algorithm")),
            evaluate=arguments.evaluate,
            **changes,
        )
    _remember_algorithm(arguments)
    print("Start it with cfrl serve. Each site joins with the same command as before.")


@stopping_on_sigterm()
def handle_serve(arguments: argparse.Namespace) -> None:
    """Run the hub."""
    folder = open_folder(arguments)
    if folder.kind == vertical_hosts.KIND:
        return vertical_hosts.handle_serve(arguments)
    if arguments.act is not None:
        raise ValueError("--act is for the hub of a vertical federation")
    own = own_objects(arguments.algorithm or _remembered_algorithm(arguments))
    with logging_to_stderr(flags_of("join", arguments)):  # it repeats what the sites are advised
        result = cfrl.network.serve(
            folder.path, **given(arguments, ("listen", "deadline", "max_update")), **own
        )
    print_result(result, arguments.json)


def handle_stop(arguments: argparse.Namespace) -> None:
    """End the run."""
    own = own_objects(arguments.algorithm or _remembered_algorithm(arguments))
    with logging_to_stderr(flags_of("stop", arguments)):
        result = cfrl.network.stop(arguments.folder, **own)
    if result is not None:
        print_result(result, arguments.json)
    elif arguments.json:
        print("null")
    else:
        print("The run has ended with no result: its sites had not agreed on the labels of their logs yet.")


def _run_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    return given(arguments, ("deadline", "max_update")) | log_keywords(arguments) | settings_from(arguments)


def _shape_from(arguments: argparse.Namespace, algorithm: object) -> Any:
    if arguments.env is not None:
        return problem_for(
            algorithm, arguments.env, dict(name_and_value("--env-kwarg", x) for x in arguments.env_kwarg)
        )
    if arguments.env_kwarg:
        raise ValueError("--env-kwarg goes with --env")
    if arguments.feasible is not None:
        return read_npy("--feasible", arguments.feasible)
    if arguments.shape is None:
        return None
    parts = [part.strip() for part in arguments.shape.lower().replace("x", ",").split(",")]
    if len(parts) != 2 or not all(part.isdecimal() and int(part) for part in parts):
        raise ValueError(f"--shape must be STATES,ACTIONS, such as 25,4, got {arguments.shape!r:.40}")
    return tuple(map(int, parts))


def _remember_algorithm(arguments: argparse.Namespace) -> None:
    """Note where an algorithm of the user's own is, so that the hub's other commands find it."""
    from cfrl.io.documents import write_document

    path = open_folder(arguments).path / _ALGORITHM_FILE
    source, colon, name = (arguments.algorithm or "").rpartition(":")
    if colon:
        source = str(Path(source).expanduser().resolve()) if source.endswith(".py") else source
        write_document(path, "algorithm", {"algorithm": f"{source}:{name}"})
    elif name:
        path.unlink(missing_ok=True)


def _remembered_algorithm(arguments: argparse.Namespace) -> str | None:
    from cfrl.io.documents import read_document

    if not (path := open_folder(arguments).path / _ALGORITHM_FILE).exists():
        return None
    with read_document(path, "algorithm") as content:
        return str(content["algorithm"])
