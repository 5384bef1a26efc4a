"""`cfrl status`, `cfrl invite` and `cfrl revoke`, and what the commands of every kind of hub share."""

import argparse
import io
import logging
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, TextIO

from cfrl.arguments import check_number
from cfrl.cli.advice import KnownFlags, in_flags
from cfrl.cli.flags import own_class
from cfrl.cli.parsing import Commands, print_json

if TYPE_CHECKING:
    from cfrl.transport.folder import HubFolder

LONGEST_ROUND = 600  # seconds
STALLED = 1
TERMINATED = 128 + signal.SIGTERM


def add_parser(commands: Commands) -> None:
    """Describe the commands."""
    status = commands.add_parser(
        "status",
        help="show a hub's round and its sites",
        description="Show the round, and for each site whether it is connected, when it was last seen, "
        "the rounds that it has missed and its bytes on the wire.",
    )
    invite = commands.add_parser(
        "invite",
        help="write a new invitation for a site",
        description="Write HUB/invitations/NAME.json, and void the site's earlier invitation. "
        "A new name can be added between runs.",
    )
    revoke = commands.add_parser(
        "revoke",
        help="void a site's invitation, and go on without it",
        description="Void a site's invitation. A hub that is running drops the site at once, and its run "
        "goes on without it while a majority of its sites remains, and at least two.",
    )
    for parser, handle in ((status, handle_status), (invite, handle_invite), (revoke, handle_revoke)):
        parser.add_argument("folder", metavar="HUB", help="the folder that cfrl init made")
        parser.set_defaults(handle=handle)
    status.add_argument("--json", action="store_true", help="print one JSON object")
    status.add_argument(
        "--check",
        metavar="SECONDS",
        type=float,
        nargs="?",
        const=LONGEST_ROUND,
        help="exit with status 1 if a run is unfinished and is not advancing: it is not served, waits for "
        f"a site that is away, or has ended no round for so long (default: {LONGEST_ROUND})",
    )
    for parser in (invite, revoke):
        parser.add_argument("site", metavar="NAME", help="the site")


def add_folder_flags(parser: argparse.ArgumentParser) -> None:
    """Add the folder, the address, the sites and the settings of TLS."""
    parser.add_argument("folder", metavar="HUB", help="a new folder")
    group = parser.add_argument_group("the hub")
    group.add_argument("--address", metavar="HOST:PORT", required=True, help="what the sites dial")
    group.add_argument("--sites", metavar="NAME,...", required=True, help="their names, in order")
    group.add_argument("--certificate", metavar="FILE", help="your own, as PEM (default: a new one)")
    group.add_argument("--key", metavar="FILE", help="its private key")
    group.add_argument(
        "--keepalive",
        metavar="SECONDS",
        type=float,
        default=20,
        help="between pings; a peer that is silent for twice as long is dropped (default: 20)",
    )


def names_in(text: str) -> list[str]:
    """Return the names in NAME,..."""
    return [name.strip() for name in text.split(",")]


def say_made(folder: "HubFolder") -> None:
    """Say what comes after `init`."""
    print(f"Made the hub {folder.path}, for {folder.address}. Start it with cfrl serve.")
    print(f"Give each site its file from {folder.path / 'invitations'}, in secret, and then delete the file.")


def add_result_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags of a command that ends with a run's result."""
    parser.add_argument("--algorithm", metavar="FILE.py:CLASS", help="if the run has one of your own")
    parser.add_argument("--json", action="store_true", help="print one JSON object in place of the summary")


def given(arguments: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Return those of some flags that were given."""
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def own_objects(algorithm: str | None) -> dict[str, Any]:
    """Return the class that --algorithm names, as a keyword."""
    if algorithm is None:
        return {}
    if ":" not in algorithm:
        raise ValueError(
            "--algorithm names one of your own here, as FILE.py:CLASS; cfrl init sets a built-in one"
        )
    return {"algorithm": own_class(algorithm)}


def flags_of(command: str, arguments: argparse.Namespace) -> KnownFlags:
    """Return the flags of one of the commands, in which to spell the advice that is meant for it."""
    flags: KnownFlags = arguments.commands[command]._option_string_actions
    return flags


def logging_to_stderr(flags: KnownFlags) -> AbstractContextManager[None]:
    """Show the log of a hub or a site, with its advice in these flags."""
    return _logging_to(sys.stderr, "%(asctime)s %(message)s", flags)


@contextmanager
def logging_to_stdout(flags: KnownFlags) -> Iterator[None]:
    """Print what the library logs, as a part of the command's answer and in its flags."""
    with _logging_to(said := io.StringIO(), "%(message)s", flags):
        yield
    print(said.getvalue(), end="")


class _InFlags(logging.Formatter):
    def __init__(self, pattern: str, flags: KnownFlags) -> None:
        super().__init__(pattern, "%Y-%m-%d %H:%M:%S")
        self._flags = flags

    def formatMessage(self, record: logging.LogRecord) -> str:
        return in_flags(super().formatMessage(record), self._flags)


@contextmanager
def _logging_to(stream: TextIO, pattern: str, flags: KnownFlags) -> Iterator[None]:
    log, handler = logging.getLogger("cfrl.network"), logging.StreamHandler(stream)
    handler.setFormatter(_InFlags(pattern, flags))
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


@contextmanager
def stopping_on_sigterm() -> Iterator[None]:
    """Let SIGTERM close the connections and files as Ctrl-C does, and then exit with its usual status."""
    if threading.current_thread() is not threading.main_thread():  # which alone can handle signals
        yield
        return

    def stop(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a second one ends the process at once
        raise SystemExit(TERMINATED)

    usual = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    except SystemExit as ended:
        if ended.code == TERMINATED:
            print("cfrl: stopped by SIGTERM; the same command carries on", file=sys.stderr)
        raise
    finally:
        signal.signal(signal.SIGTERM, usual)


def open_folder(arguments: argparse.Namespace) -> "HubFolder":
    """Return the folder HUB."""
    from cfrl.transport.folder import HubFolder

    return HubFolder(arguments.folder)


def handle_status(arguments: argparse.Namespace) -> int:
    """Print the status, and return the exit status."""
    from cfrl.transport.status import read_status, status_text, why_stalled

    if arguments.check is not None:
        check_number("--check", arguments.check, 0)
    status = read_status(open_folder(arguments))
    for facts in status["sites"].values():
        if facts["problem"]:
            facts["problem"] = in_flags(facts["problem"], flags_of("join", arguments))
    if arguments.json:
        print_json(status)
    else:
        print(status_text(status))
    if arguments.check is not None and (reason := why_stalled(status, arguments.check)):
        print(f"cfrl: the run is not advancing: {reason}", file=sys.stderr)
        return STALLED
    return 0


def handle_invite(arguments: argparse.Namespace) -> None:
    """Write an invitation."""
    print(f"Wrote {open_folder(arguments).invite(arguments.site)}")


def handle_revoke(arguments: argparse.Namespace) -> None:
    """Void one."""
    folder = open_folder(arguments)
    folder.revoke(arguments.site)
    remaining = sum(digest is not None for digest in folder.digests().values())
    print(f"Revoked the invitation of {arguments.site}")
    if remaining < max(2, len(folder.sites) // 2 + 1):
        print(
            f"That leaves {remaining} of {len(folder.sites)} sites. A run that began with all of them "
            "cannot go on, and cfrl stop ends it with the result so far"
        )
