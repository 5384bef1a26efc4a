"""Telling whether a policy was learnt from a log, without a list of the sites' logs.

A log's digest picks a few of some thousand places. The sites add up their places, and a result keeps which
were picked: a Bloom filter, which names no site. There is one row for whole logs, and one for their first
rows, by which a log is still known after it has grown.
"""

import base64
import hashlib

import numpy as np
from numpy.typing import NDArray

from cfrl.problems.logs.log import Log

Marks = NDArray[np.bool_]

WHOLE, BEGINNING = range(2)
MARKS_SHAPE = (2, 4096)
_PICKS = 8
_PREFIX = "logs:"  # so that no spreadsheet takes their text for a number or a formula
_FIRST_ROWS = 200
_FEWEST_ROWS = 32  # the rows of a shorter log could be guessed from its places
_FULLEST = 0.4  # of the places. Beyond that, a strange log finds all of its own picked too often


def marks_of(log: Log) -> Marks:
    """Return the places that a log picks. They do not depend on how its labels are numbered."""
    marks = np.zeros(MARKS_SHAPE, np.bool_)
    if len(log) < _FEWEST_ROWS:
        return marks
    digest = hashlib.sha256(log.reward[:_FIRST_ROWS].astype("<f8").tobytes())
    for column in (log.state, log.action):
        _, first, inverse = np.unique(column[:_FIRST_ROWS], return_index=True, return_inverse=True)
        digest.update(first[inverse].astype("<i8").tobytes())
    marks[BEGINNING, _places(digest.digest())] = True
    digest.update(b"%d" % len(log) + log.reward[-_FIRST_ROWS:].astype("<f8").tobytes())
    marks[WHOLE, _places(digest.digest())] = True
    return marks


def is_among(log: Log, marks: Marks) -> Marks:
    """Return whether the log, and whether its beginning, is among those that made these marks."""
    own = marks_of(log)
    found: Marks = own.any(axis=1) & (marks >= own).all(axis=1) & (marks.mean(axis=1) <= _FULLEST)
    return found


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


def _places(digest: bytes) -> NDArray[np.uint16]:
    places: NDArray[np.uint16] = np.frombuffer(digest, "<u2", _PICKS) % MARKS_SHAPE[1]
    return places
