"""`cfrl init`, `cfrl serve`, `cfrl join` and `cfrl key`."""

import argparse
from pathlib import Path
from typing import Any

import cfrl
from cfrl.cli import vertical_hosts
from cfrl.cli.flags import add_setting_flags, own_class, settings_from
from cfrl.cli.logs import add_label_flags, label_keywords
from cfrl.cli.parsing import (
    Commands,
    add_env_flags,
    check_inputs_survive,
    name_and_value,
    problem_files,
    problem_from,
    read_npy,
)
from cfrl.cli.run import print_result
from cfrl.cli.sites import (
    add_folder_flags,
    logging_to_stderr,
    names_in,
    open_folder,
    say_made,
    stopping_on_sigterm,
)
from cfrl.io.files import check_destination
from cfrl.problems import as_problem
from cfrl.screening import ABSURD

_NOT_A_HUBS = ("agents", "threads", "progress", "checkpoint", "checkpoint_every", "device")


def add_parser(commands: Commands) -> None:
    """Describe the commands."""
    init = commands.add_parser(
        "init",
        help="make a hub for sites on other hosts",
        description="Make a hub's folder: its run's settings, a certificate, and each site's invitation.",
        epilog="examples:\n"
        "  cfrl init hub --address hub.example:8765 --sites north,south --shape 25,4 --algorithm speedy\n"
        "  cfrl init hub --address 10.0.0.1:8765 --sites a,b,c --algorithm offline --deadline 5 --quorum 2",
    )
    add_folder_flags(init)
    group = init.add_argument_group("the sites' problem", "Logs need none of these.")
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
    add_label_flags(group)
    _add_patience_flags(init, "all are waited for", f"{ABSURD:g}")
    add_setting_flags(init, without=_NOT_A_HUBS)
    init.add_argument("--agents", type=int, help=argparse.SUPPRESS)  # it can only be the number of sites

    serve = commands.add_parser(
        "serve",
        help="run a hub",
        description="Run a hub to its last round, and write HUB/result.npz. The same command carries on.",
    )
    serve.add_argument("folder", metavar="HUB", help="the folder that cfrl init made")
    serve.add_argument("--listen", metavar="HOST:PORT", help="if not at the address that the sites dial")
    _add_patience_flags(serve, "as in cfrl init", "as in cfrl init")
    vertical_hosts.add_serve_flags(serve)

    join = commands.add_parser(
        "join",
        help="be one of a hub's sites",
        description="Take part in a hub's run, and write DIR/result.npz. The same command carries on.",
        epilog="example:\n  cfrl join north.json NoisyGrid-5x5-v0 --state north",
    )
    join.add_argument("invitation", metavar="INVITATION", help="this site's file from the hub")
    add_env_flags(join)
    join.add_argument("--state", metavar="DIR", required=True, help="this site's own folder")
    join.add_argument("--device", metavar="NAME", help="for deep: PyTorch's, such as cuda (default: cpu)")
    join.add_argument("--policy", metavar="FILE", help="from logs: save the policy as CSV, in their labels")
    privacy = join.add_argument_group("what this site insists on")
    privacy.add_argument("--peers", metavar="FILE", help="a secure sum, with the sites whose keys are listed")
    privacy.add_argument(
        "--max-epsilon", metavar="EPSILON", type=float, help="the most for all its runs; DIR remembers it"
    )
    privacy.add_argument("--delta", type=float, help="the chance that goes with that (default: 1e-06)")
    for parser in (serve, join):
        parser.add_argument("--algorithm", metavar="FILE.py:CLASS", help="if the run has one of your own")
        parser.add_argument(
            "--json", action="store_true", help="print one JSON object in place of the summary"
        )

    key = commands.add_parser(
        "key",
        help="print a site's public key",
        description="Print the public key that the other sites list in their --peers file.",
    )
    key.add_argument("state", metavar="DIR", help="the site's folder, which is made if it is missing")
    for parser, handle in (
        (init, handle_init),
        (serve, handle_serve),
        (join, handle_join),
        (key, handle_key),
    ):
        parser.set_defaults(handle=handle)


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
        help=f"the largest number in an answer (default: {max_update})",
    )


def handle_init(arguments: argparse.Namespace) -> None:
    """Make the folder."""
    from cfrl.transport.documents import write_document

    names = ("address", "deadline", "max_update", "keepalive", "certificate", "key")
    keywords = _given(arguments, names) | label_keywords(arguments) | settings_from(arguments)
    cfrl.network.init(arguments.folder, _shape_from(arguments), sites=names_in(arguments.sites), **keywords)
    folder = open_folder(arguments)
    source, colon, name = (arguments.algorithm or "").rpartition(":")
    if colon:
        source = str(Path(source).expanduser().resolve()) if source.endswith(".py") else source
        write_document(folder.path / "algorithm.json", "algorithm", {"algorithm": f"{source}:{name}"})
    say_made(folder)


def _shape_from(arguments: argparse.Namespace) -> Any:
    if arguments.env is not None:
        return as_problem(arguments.env, dict(name_and_value("--env-kwarg", x) for x in arguments.env_kwarg))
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


@stopping_on_sigterm()
def handle_serve(arguments: argparse.Namespace) -> None:
    """Run the hub."""
    from cfrl.transport.documents import read_document

    folder = open_folder(arguments)
    if folder.kind == vertical_hosts.KIND:
        return vertical_hosts.handle_serve(arguments)
    if arguments.act is not None:
        raise ValueError("--act is for the hub of a vertical federation")
    if arguments.algorithm is None and (path := folder.path / "algorithm.json").exists():
        with read_document(path, "algorithm") as content:
            arguments.algorithm = str(content["algorithm"])
    keywords = _given(arguments, ("listen", "deadline", "max_update")) | _own(arguments)
    with logging_to_stderr():
        result = cfrl.network.serve(folder.path, **keywords)
    print_result(result, arguments.json)


@stopping_on_sigterm()
def handle_join(arguments: argparse.Namespace) -> None:
    """Be a site."""
    from cfrl.transport.invitations import Invitation

    if Invitation.read(arguments.invitation).kind == vertical_hosts.KIND:
        return vertical_hosts.handle_join(arguments)
    policy = None if arguments.policy is None else check_destination("--policy", arguments.policy)
    check_inputs_survive(
        [("INVITATION", arguments.invitation), *problem_files(arguments)], {"--policy": policy}
    )
    problem = problem_from(arguments)
    if policy is not None and not problem.logs:
        raise ValueError("--policy writes the policy of a run on logs; for others, DIR/result.npz holds it")
    keywords = _given(arguments, ("state", "peers", "max_epsilon", "delta", "device")) | _own(arguments)
    with logging_to_stderr():
        result = cfrl.network.join(arguments.invitation, problem, **keywords)
    if policy is not None:
        result.save_policy(policy)
    print_result(result, arguments.json)


def handle_key(arguments: argparse.Namespace) -> None:
    """Print the key."""
    from cfrl.transport.site_folder import SiteFolder

    print(SiteFolder(arguments.state).public_key().hex())


def _given(arguments: argparse.Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _own(arguments: argparse.Namespace) -> dict[str, Any]:
    if arguments.algorithm is None:
        return {}
    if ":" not in arguments.algorithm:
        raise ValueError(
            "--algorithm names one of your own here, as FILE.py:CLASS; cfrl init sets a built-in one"
        )
    return {"algorithm": own_class(arguments.algorithm)}
