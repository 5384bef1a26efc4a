"""Telling whether a policy was learnt from a log, without a list of the sites' logs.

A log's digest picks a few of some thousand places. The sites add up their places, and a result keeps which
were picked: a Bloom filter, which names no site. There is one row for whole logs, and one for their pieces:
their first rows and some of `stretches.py`, by which a log is still known after it has changed.

Marks in which no place is set are those of a policy that was learnt, but from logs that left none.
"""

import base64
import hashlib
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cfrl.problems.logs.log import Log
from cfrl.problems.logs.stretches import beginning, lowest_stretches, whole

Marks = NDArray[np.bool_]

WHOLE, PIECES = range(2)
MARKS_SHAPE = (2, 4096)
_PICKS = 8
_PREFIX = "logs:"  # so that no spreadsheet takes their text for a number or a formula
_MARKED, _TRIED = 4, 16  # stretches in each order. A log that has grown has lower ones of its own
_FEWEST_ROWS = 32  # the rows of a shorter log could be guessed from its places
_FALSE_ALARMS = 1e-3
_FULLEST = 0.4  # of the places. Beyond that, a strange log finds all of its own picked too often


class Hits(NamedTuple):
    """Whether a log is among those that made some marks; if not, how many of its `tried` pieces are."""

    same: int
    found: int
    tried: int


def marks_of(log: Log) -> Marks:
    """Return the places that a log picks. They do not depend on how its labels are numbered."""
    marks = np.zeros(MARKS_SHAPE, np.bool_)
    if len(log) >= _FEWEST_ROWS:
        marks[WHOLE, _places(whole(log))] = True
        for piece in _pieces(log, _MARKED):
            marks[PIECES, _places(piece)] = True
    return marks


def look_up(log: Log, marks: Marks) -> Hits:
    """Return what of a log these marks hold."""
    if len(log) < _FEWEST_ROWS:
        return Hits(0, 0, 0)
    if marks[WHOLE, _places(whole(log))].all() and marks[WHOLE].mean() <= _FULLEST:
        return Hits(1, 0, 0)
    pieces = _pieces(log, _TRIED)
    return Hits(0, sum(bool(marks[PIECES, _places(piece)].all()) for piece in pieces), len(pieces))


def is_beyond_chance(hits: Hits, marks: Marks) -> bool:
    """Return whether more pieces were found than those of strange logs would be."""
    from scipy.special import bdtrc

    by_chance = marks[PIECES].mean() ** _PICKS
    return hits.found > 0 and bool(bdtrc(hits.found - 1, hits.tried, by_chance) < _FALSE_ALARMS)


def _pieces(log: Log, count: int) -> list[bytes]:
    pieces = [beginning(log), *(b"%d" % stretch for stretch in lowest_stretches(log, count))]
    return [piece for piece in pieces if piece]


def marks_as_text(marks: Marks) -> str:
    """Return the places that were picked, for a policy's file."""
    return _PREFIX + base64.b64encode(np.flatnonzero(marks).astype("<u2").tobytes()).decode()


def marks_from_text(text: object, place: str) -> Marks:
    """Undo `marks_as_text`."""
    marks = np.zeros(MARKS_SHAPE, np.bool_)
    try:
        data = base64.b64decode(str(text).removeprefix(_PREFIX), validate=True)
        marks.flat[np.frombuffer(data, "<u2")] = True
    except (IndexError, ValueError):
        raise ValueError(
            f"{place}: {text!r:.40} does not tell which logs the policy was learnt from"
        ) from None
    return marks


def _places(piece: bytes) -> NDArray[np.uint16]:
    digest = hashlib.sha256(piece).digest()
    places: NDArray[np.uint16] = np.frombuffer(digest, "<u2", _PICKS) % MARKS_SHAPE[1]
    return places
