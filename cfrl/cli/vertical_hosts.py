"""`cfrl vertical init`, and what `cfrl serve` and `cfrl join` do for a vertical federation."""

import argparse
import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from cfrl.cli.parsing import Commands, name_and_value, print_json
from cfrl.cli.sites import add_folder_flags, flags_of, logging_to_stderr, names_in, open_folder, say_made

if TYPE_CHECKING:
    from cfrl.vertical import Settings

KIND = "vertical"


def add_parser(worlds: Commands) -> None:
    """Describe `cfrl vertical init`."""
    init = worlds.add_parser(
        "init",
        help="make a hub for parties on other hosts",
        description="Make a hub's folder for a vertical federation. cfrl serve and cfrl join then train it.",
        epilog="example:\n  cfrl vertical init hub --address hub.example:8765 --sites a,b,c",
    )
    add_folder_flags(init)
    init.add_argument(
        "--set",
        metavar="NAME=VALUE",
        action="append",
        default=[],
        help="a setting, such as updates=1000; may be repeated",
    )
    init.add_argument("--seed", type=int, help="fixes the episodes and the batches (default: a fresh one)")
    init.add_argument("--checkpoint-every", metavar="UPDATES", type=int, default=250, help="(default: 250)")
    init.add_argument(
        "--timeout",
        metavar="SECONDS",
        type=float,
        default=600,
        help="the longest that any member waits for the training to move on (default: 600)",
    )
    init.set_defaults(handle=handle_init)


def add_serve_flags(serve: argparse.ArgumentParser) -> None:
    """Add the flags that only a vertical federation's hub has."""
    serve.add_argument(
        "--act",
        metavar="SECONDS",
        type=float,
        nargs="?",
        const=86_400.0,
        help="for a trained vertical federation: serve actions, until no party has asked for so long "
        "(default: a day)",
    )


def add_join_flags(join: argparse._ActionsContainer) -> None:
    """Add the flags that only a vertical federation's party has."""
    join.add_argument(
        "--allow",
        metavar="NAME=VALUE",
        action="append",
        default=[],
        help="for a vertical party: accept a setting that reveals more than the default; may be repeated",
    )


def handle_init(arguments: argparse.Namespace) -> None:
    """Make the folder."""
    from cfrl.vertical.hosts import init
    from cfrl.vertical.hosts.terms import check_allowed, revealing
    from cfrl.vertical.settings import make_settings

    settings = dict(name_and_value("--set", text) for text in arguments.set)
    checked = make_settings(settings)  # so that no other keyword of `init` passes for a setting
    names = ("address", "seed", "checkpoint_every", "timeout", "keepalive", "certificate", "key")
    own = {name: getattr(arguments, name) for name in names}
    init(arguments.folder, sites=names_in(arguments.sites), **own, **settings)
    say_made(open_folder(arguments))
    if excess := revealing(checked, check_allowed(None)):
        flags = " ".join(f"--allow {name}={value}" for name, value in excess.items())
        print(f"These settings reveal more than the defaults, so each party must join with {flags}")


def handle_serve(arguments: argparse.Namespace) -> None:
    """Train, or act."""
    from cfrl.vertical.hosts import serve, serve_actions

    _refuse_other_flags(arguments, ["folder", "listen", "act"])
    with logging_to_stderr(flags_of("join", arguments)):
        if arguments.act is None:
            coordinator = serve(arguments.folder, listen=arguments.listen)
            _report(arguments, Path(arguments.folder, "coordinator.npz"), coordinator.settings)
            return
        moments = serve_actions(arguments.folder, listen=arguments.listen, idle=arguments.act)
    if arguments.json:
        print_json({"moments": moments})
    else:
        print(f"No party has asked for {arguments.act:g} s. Moments served: {moments:,}")


def handle_join(arguments: argparse.Namespace) -> None:
    """Be a party."""
    from cfrl.vertical.hosts import join
    from cfrl.vertical.worlds.environment import make_if_named

    _refuse_other_flags(arguments, ["invitation", "env", "env_kwarg", "state", "peers", "allow", "proxy"])
    if len(arguments.env) > 1:
        raise ValueError(f"a party has one ENV, its own side of the world, got {len(arguments.env)}")
    keywords = dict(name_and_value("--env-kwarg", text) for text in arguments.env_kwarg)
    allow = dict(name_and_value("--allow", text) for text in arguments.allow)
    own = {"state": arguments.state, "peers": arguments.peers, "proxy": arguments.proxy}
    with logging_to_stderr(flags_of("join", arguments)), make_if_named(arguments.env[0], **keywords) as env:
        party = join(arguments.invitation, env, allow=allow, **own)
    _report(arguments, Path(arguments.state, "party.npz"), party.settings)


def _refuse_other_flags(arguments: argparse.Namespace, known: Iterable[str]) -> None:
    for name in sorted(vars(arguments).keys() - {*known, "json", "handle", "commands"}):
        if (value := getattr(arguments, name)) is not None and value is not False and value != []:
            raise ValueError(f"--{name.replace('_', '-')} does not apply to a vertical federation")


def _report(arguments: argparse.Namespace, model: Path, settings: "Settings") -> None:
    if arguments.json:
        print_json({"model": str(model), "settings": dataclasses.asdict(settings)})
    else:
        print(f"Trained for {settings.updates:,} updates, and saved {model}")
