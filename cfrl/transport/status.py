"""What a hub tells `cfrl status`: a file in its folder, and a lock that shows whether it still runs."""

import datetime
import fcntl
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from cfrl.transport.documents import printable, read_document, write_document
from cfrl.transport.folder import HubFolder
from cfrl.transport.sockets import MeteredSocket

_BEFORE_THE_RUN: dict[str, Any] = {"round": 0, "rounds": None, "finished": False, "waiting_for": []}
_UNSEEN = {
    "connected": False,
    "last_seen": None,
    "missed": 0,
    "bytes_up": 0,
    "bytes_down": 0,
    "problem": None,
    "suspect": False,
    "note": None,
}
_MOST_NAMES = 10


class Status:
    """The facts of a running hub. Bytes are those on the sockets, and add up over restarts."""

    def __init__(self, folder: HubFolder) -> None:
        self._path, self._lock = folder.path / "status.json", threading.Lock()
        try:
            self._run = read_status(folder)
        except ValueError:  # nothing depends on it
            self._run = _BEFORE_THE_RUN | {"sites": {site: dict(_UNSEEN) for site in folder.sites}}
        self._run |= {"serving": True, "waiting_for": []}
        self._sites = {site: facts | {"connected": False} for site, facts in self._run.pop("sites").items()}
        self._reported: Mapping[str, Mapping[str, Any]] = {}
        self._sockets: dict[str, MeteredSocket] = {}
        self._written: dict[str, Any] = {}

    def report(self, run: Mapping[str, Any], sites: Mapping[str, Mapping[str, Any]] | None) -> None:
        """Take what only the run knows."""
        self._run, self._reported = {**self._run, **run}, self._reported if sites is None else sites

    def opened(self, site: str, socket: MeteredSocket) -> None:
        """Hear that a site has connected."""
        with self._lock:
            self._sockets[site], self._sites[site]["problem"] = socket, None

    def closed(self, site: str, problem: str | None) -> None:
        """Hear that it is gone."""
        with self._lock:
            self._sites[site] = self._facts(site) | {"connected": False, "problem": problem}
            del self._sockets[site]

    def now(self) -> dict[str, Any]:
        """Return the content of the file."""
        with self._lock:
            sites = {site: self._facts(site) | {**self._reported.get(site, {})} for site in self._sites}
        return self._run | {"sites": sites}

    def write(self) -> None:
        """Write the file, if anything has changed."""
        if (content := self.now()) != self._written:
            write_document(self._path, "status", content)
            self._written = content

    def _facts(self, site: str) -> dict[str, Any]:
        facts: dict[str, Any] = self._sites[site]
        if (socket := self._sockets.get(site)) is None:
            return facts
        seen = datetime.datetime.fromtimestamp(socket.last_seen, datetime.UTC)
        return facts | {
            "connected": True,
            "last_seen": seen.isoformat(timespec="seconds"),
            "bytes_up": facts["bytes_up"] + socket.received,
            "bytes_down": facts["bytes_down"] + socket.sent,
        }


@contextmanager
def serving(folder: HubFolder, how: int = fcntl.LOCK_EX) -> Iterator[None]:
    """Show, for as long as this process lives, that the folder is being served."""
    descriptor = os.open(folder.path, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, how)
        except BlockingIOError:
            raise
        except OSError:
            pass  # this file system has no locks, of which `exclusive` has warned
        yield
    finally:
        os.close(descriptor)


def read_status(folder: HubFolder) -> dict[str, Any]:
    """Return the status of a hub, whether it runs or not."""
    running = True
    with suppress(BlockingIOError), serving(folder, fcntl.LOCK_SH | fcntl.LOCK_NB):
        running = False
    digests = folder.digests()
    status = dict(_BEFORE_THE_RUN)
    sites = {site: dict(_UNSEEN) for site in digests}
    if (path := folder.path / "status.json").exists():
        with read_document(path, "status") as content:
            sites = {site: facts | content["sites"].get(site, {}) for site, facts in sites.items()}
            status |= content
            status_text(status | {"sites": sites})
    for site, facts in sites.items():
        facts.update(connected=running and facts["connected"], revoked=digests[site] is None)
    return status | {"serving": running, "sites": sites} | ({} if running else {"waiting_for": []})


def status_text(status: Mapping[str, Any]) -> str:
    """Return a line about the run, and a table of the sites."""
    head = f"Round {status['round']:,}" + (f" of {status['rounds']:,}" if status["rounds"] else "")
    if status["finished"]:
        head += ", finished"
    elif not status.get("serving", True):
        head += ", not being served"
    elif status["waiting_for"]:
        head += f", waiting for {listed(status['waiting_for'])}"
    rows = [["site", "connected", "last seen", "missed", "bytes up", "bytes down", ""]]
    for site, facts in status["sites"].items():
        state = "revoked" if facts.get("revoked") else "yes" if facts["connected"] else "no"
        counts = [f"{facts[name]:,}" for name in ("missed", "bytes_up", "bytes_down")]
        notes = "; ".join(filter(None, [facts.get("note"), facts["problem"]]))
        rows.append([site, state, facts["last_seen"] or "never", *counts, notes])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        "  ".join(
            cell.rjust(width) if 3 <= place < 6 else cell.ljust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    )
    return "\n".join(printable(line.rstrip()) for line in (head, *lines))


def listed(sites: list[str]) -> str:
    """Return some names for a sentence."""
    more = len(sites) - _MOST_NAMES
    return ", ".join(sites[:_MOST_NAMES]) + (f" and {more} more" if more > 0 else "")
