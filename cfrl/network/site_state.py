"""What a site saves of one run before it sends an answer. docs/formats.md describes the file."""

import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from cfrl.arguments import check_integer
from cfrl.io import upgrade
from cfrl.io.archive import Arrays, read_archive, reading, under, write_archive
from cfrl.io.files import remove_drafts

VERSION = 2
_PROGRESS = ("token", "confirmed", "answered", "start")  # as in a `SiteProgress`
_NUMBERS = (*_PROGRESS, "attempt", "first_round")
_TEXTS = ("site", "run", "opening", "question", "revealed")
_PARTS = ("agent", "before")


@dataclass
class SiteState:
    """A site's part in one run. A new token stands for an agent that has done nothing yet."""

    site: str
    token: int = field(default_factory=lambda: secrets.randbits(52) + 1)
    confirmed: int = 0
    answered: int = 0
    start: int = 0
    attempt: int = 1
    first_round: int = 0  # it has been in the masked sums of earlier rounds, before it rejoined afresh
    left: list[int] = field(default_factory=list)  # the sites that it knows the run to go on without
    problem: str | None = None  # the fingerprint of its model or its log, as that was read
    run: str = ""  # a digest of the terms, of the site's number and of its problem
    opening: str = ""  # of the first broadcast in the round that it has last answered
    question: str = ""  # and of the one that `answer` answers
    revealed: str = ""  # and of the set of sites whose sum it has helped to unmask in that round
    answer: bytes = b""  # the whole message
    agent: Arrays = field(default_factory=dict)
    before: Arrays = field(default_factory=dict)  # the agent before that round, if it has several exchanges

    @classmethod
    def read(cls, path: Path, site: str) -> Self:
        """Return what the file holds, or a new state if there is none."""
        remove_drafts(path)
        if not path.exists():
            return cls(site)
        header, arrays = read_archive(path, "site state", VERSION)
        with reading(path):
            upgrade.site_state(header, arrays)
            fields = {name: check_integer(name, header[name], 0, 2**53) for name in _NUMBERS}
            state = cls(
                **fields,  # type: ignore[arg-type]
                **{name: str(header[name]) for name in _TEXTS},  # type: ignore[arg-type]
                **{part: under(f"{part}/", arrays) for part in _PARTS},  # type: ignore[arg-type]
                left=[check_integer("a site", site, 0) for site in header["left"]],
                problem=header["problem"] and str(header["problem"]),
                answer=arrays["answer"].tobytes(),
            )
        if state.site != site:
            raise ValueError(f"{path} is the state of {state.site!r:.80}; give {site} a folder of its own")
        return state

    def write(self, path: Path) -> None:
        """Put it on the disk, for its owner alone."""
        header = {name: getattr(self, name) for name in (*_NUMBERS, *_TEXTS, "left", "problem")}
        arrays = {f"{part}/{name}": array for part in _PARTS for name, array in getattr(self, part).items()}
        arrays["answer"] = np.frombuffer(self.answer, np.uint8)
        write_archive(path, "site state", VERSION, header, arrays, private=True)

    def progress(self) -> dict[str, int]:
        """Return what the hub needs to tell whether the site can go on."""
        return {name: getattr(self, name) for name in _PROGRESS}
