"""What a hub saves after every round. docs/formats.md describes the files."""

import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cfrl.arguments import check_integer
from cfrl.federation.series import SERIES
from cfrl.federation.sides import ServerSide
from cfrl.io import upgrade
from cfrl.io.archive import Arrays, read_archive, reading, under, write_archive
from cfrl.io.files import make_folder, remove_drafts
from cfrl.io.state import saved_array
from cfrl.results.history import History

VERSION, _PAGE_VERSION = 2, 1
PAGE = 256  # rows of the history in a file of their own, so that a save does not grow with the rounds
STATE, PAGES = "state.npz", "history"
_SERVER = "server/"


class SiteProgress(NamedTuple):
    """What a site says of its state.

    `confirmed` and `answered` are the rounds after the last answer that it knows to have counted, and after
    its last of all. That one it gave to the `start` of the hub.
    """

    token: int
    confirmed: int
    answered: int
    start: int


class HubState:
    """The server's state and the history, and for each site what the hub knows of it."""

    def __init__(self, folder: Path, sites: int, digests: Sequence[str], attempt: int) -> None:
        """`digests` are those by which the folder may know its run, with today's first."""
        self.path, self._pages = folder / STATE, folder / PAGES
        self._digests, self._attempt = digests, attempt
        self._sites = np.zeros((3, sites), np.int64)
        # For each site: its state's token, `Ask.counted`, and the rounds that went on without it.
        self.tokens, self.counted, self.missed = self._sites
        self.left: dict[int, int] = {}  # the sites that were revoked, and the rounds that had ended by then
        self.past: list[list[str | int]] = []  # the broadcasts of a server that cannot forget a site
        self.summed: list[int] = []  # the sites in this round's secure sum, once it is being unmasked
        self._starts: list[list[int]] = []  # a random number for each `serve`, and its first round
        self._paged = 0

    @property
    def start(self) -> int:
        """The number of this `serve`."""
        return self._starts[-1][0]

    def begin(self, server: ServerSide, history: History) -> None:
        """Load the saved round, and record that the hub has been started."""
        remove_drafts(self.path)
        self.load(server, history)
        self._starts.append([secrets.randbits(52) + 1, history.rounds])
        self.save(server, history)

    def why_afresh(self, site: int, progress: SiteProgress) -> str | None:
        """Return why a site cannot go on from its state, if it cannot."""
        ends = [first for _, first in self._starts[1:]] + [self._rounds]
        last = {start: end for (start, _), end in zip(self._starts, ends, strict=True)}
        if progress.answered - 1 > last.get(progress.start, -1):
            return (
                f"it has answered round {progress.answered}, but the hub has gone back to an older copy of "
                f"its folder, and is in round {self._rounds + 1}"
            )
        counted = int(self.counted[site])
        if counted in (progress.confirmed, progress.answered) and (
            not counted or progress.token == self.tokens[site]
        ):
            return None
        return "its state is an older copy" if progress.answered else "it has lost its state"

    def save(self, server: ServerSide, history: History) -> None:
        """Put it all on the disk."""
        while len(history.rows) > self._paged + PAGE:
            make_folder(self._pages, private=True)
            rows = {"history": history.rows[self._paged : self._paged + PAGE]}
            write_archive(self._page(self._paged), "hub history", _PAGE_VERSION, {}, rows, private=True)
            self._paged += PAGE
        header = {"terms": self._digests[0], "rounds": history.rounds, "starts": self._starts}
        header |= {"past": self.past, "summed": self.summed}
        header |= {"attempt": self._attempt, "left": list(self.left.items())}
        arrays = {"sites": self._sites, "history": history.rows[self._paged :]}
        arrays |= {_SERVER + name: array for name, array in server.state().items()}
        write_archive(self.path, "hub state", VERSION, header, arrays, private=True)
        self._rounds = history.rounds

    def rewind(self, server: ServerSide) -> None:
        """Bring the server back to the beginning of its round."""
        server.restore(under(_SERVER, read_state(self.path)[1]))

    def load(self, server: ServerSide, history: History) -> None:
        """Bring a new server and its history to the saved round, if this attempt has one."""
        if not self.path.exists():
            return
        header, arrays = read_state(self.path)
        with reading(self.path):
            if check_integer("its attempt", header["attempt"]) < self._attempt:
                return
        if header.get("terms") not in self._digests:
            raise ValueError(
                f"{self.path} is from a run with other settings or sites; undo the change, or make a new hub"
            )
        with reading(self.path):
            rounds = check_integer("its rounds", header["rounds"], 0, 10**12)
        self._paged = rounds - rounds % PAGE
        pages = [
            read_archive(self._page(row), "hub history", _PAGE_VERSION)[1]
            for row in range(0, self._paged, PAGE)
        ]
        with reading(self.path):
            rows = np.concatenate([part["history"] for part in (*pages, arrays)])
            history.replace(saved_array({"history": rows}, "history", np.empty((rounds + 1, len(SERIES)))))
            self._sites[:] = saved_array(arrays, "sites", self._sites)
            self._starts = [[int(start), int(first)] for start, first in header["starts"]]
            self.past = [[str(data), int(bits)] for data, bits in header["past"]]
            last = len(self.tokens) - 1
            self.summed = [check_integer("a site", site, 0, last) for site in header["summed"]]
            self.left = {check_integer("a site", site, 0, last): int(ended) for site, ended in header["left"]}
            server.restore(under(_SERVER, arrays))

    def _page(self, first: int) -> Path:
        return self._pages / f"{first}.npz"


def read_state(path: Path) -> tuple[dict[str, Any], Arrays]:
    """Return the header and the arrays of a hub's state, in today's version."""
    header, arrays = read_archive(path, "hub state", VERSION)
    with reading(path):
        upgrade.hub_state(header, arrays)
    return header, arrays
