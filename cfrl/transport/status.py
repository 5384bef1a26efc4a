"""What a hub tells `cfrl status`: a file in its folder, and a lock that shows whether it still runs."""

import datetime
import fcntl
import os
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from cfrl.io.documents import read_document, write_document
from cfrl.transport.folder import HubFolder
from cfrl.transport.peer_text import printable
from cfrl.transport.sockets import MeteredSocket
from cfrl.words import listed

_BEFORE_THE_RUN: dict[str, Any] = {
    "round": 0,
    "rounds": None,
    "finished": False,
    "waiting_for": [],
    "advanced": None,
    "deadline": None,
}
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


class Status:
    """The facts of a running hub. Bytes are those on the sockets, and add up over restarts."""

    def __init__(self, folder: HubFolder) -> None:
        self._path, self._lock = folder.path / "status.json", threading.Lock()
        try:
            self._run = read_status(folder)
        except ValueError:  # nothing depends on it
            self._run = _BEFORE_THE_RUN | {"sites": {site: dict(_UNSEEN) for site in folder.sites}}
        self._run |= {"serving": True, "waiting_for": [], "advanced": _timestamp(time.time())}
        self._sites = {site: facts | {"connected": False} for site, facts in self._run.pop("sites").items()}
        self._reported: Mapping[str, Mapping[str, Any]] = {}
        self._sockets: dict[str, MeteredSocket] = {}
        self._written: dict[str, Any] = {}
        self._writing = threading.Lock()

    def report(self, run: Mapping[str, Any], sites: Mapping[str, Mapping[str, Any]] | None) -> None:
        """Take what only the run knows."""
        changed = {**self._run, **run}
        if changed["round"] != self._run["round"]:
            changed["advanced"] = _timestamp(time.time())
        self._run = changed
        if sites is not None:
            self._reported = sites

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
        with self._writing:
            if (content := self.now()) != self._written:
                write_document(self._path, "status", content)
                self._written = content

    def _facts(self, site: str) -> dict[str, Any]:
        facts: dict[str, Any] = self._sites[site]
        if (socket := self._sockets.get(site)) is None:
            return facts
        return facts | {
            "connected": True,
            "last_seen": _timestamp(socket.last_seen),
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
    if folder.has_ended:  # even if the hub was killed before it could say so
        status["finished"] = True
    if not running:
        status["waiting_for"] = []
    return status | {"run": folder.run, "serving": running, "sites": sites}


def mark_finished(folder: HubFolder, rounds: int) -> None:
    """Record that a run has ended while it was not being served."""
    status = Status(folder)
    status.report({"round": rounds, "rounds": rounds, "finished": True}, None)
    status.write()


def why_stalled(status: Mapping[str, Any], patience: float) -> str | None:
    """Return why an unfinished run is not advancing, if it is not. A round may take `patience` seconds."""
    if status["finished"]:
        return None
    if not status["serving"]:
        return "the hub is not being served"
    advanced = datetime.datetime.fromisoformat(status["advanced"])
    idle = time.time() - advanced.timestamp()
    away = [site for site in status["waiting_for"] if not status["sites"][site]["connected"]]
    if away and idle > (status["deadline"] or 0):
        return f"the hub waits for {listed(away)}, not connected"
    if idle > patience:
        return f"no round has ended for {idle:,.0f} s"
    return None


def status_text(status: Mapping[str, Any]) -> str:
    """Return a line about the run, and a table of the sites."""
    head = f"Round {status['round']:,}" + (f" of {status['rounds']:,}" if status["rounds"] else "")
    if status.get("run", 1) > 1:
        head += f" in run {status['run']}"
    if status["finished"]:
        head += ", finished"
    elif not status.get("serving", True):
        head += ", not being served"
    elif status["waiting_for"]:
        head += f", waiting for {listed(status['waiting_for'])}"
    rows = [["site", "connected", "last seen", "missed", "bytes up", "bytes down", ""]]
    for site, facts in status["sites"].items():
        connected = "yes" if facts["connected"] else "no"
        state = "revoked" if facts.get("revoked") else connected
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


def _timestamp(seconds: float) -> str:
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).isoformat(timespec="seconds")
