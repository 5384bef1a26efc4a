"""Hashes of a log's stretches of rows, by which it is known after rows were added, removed or corrected.

Rows are read in up to three orders. Episode by episode, a stretch outlasts the rows' shuffling. Step by step
across the episodes, it outlasts a new or a removed month in each. As the file has them, it outlasts new and
removed episodes whose names sort among the others'. Two logs that share many stretches will mostly share
those with the lowest hashes (MinHash; Broder, 1997), so a few stand for all.
"""

import zlib
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from cfrl.problems.logs.gain import episode_starts
from cfrl.problems.logs.labels import Labels, parts_of
from cfrl.problems.logs.log import Log

Hashes = NDArray[np.uint64]

THIRD = 16  # rows in a third of a stretch; a power of 2
_CANDIDATES = 256
_FIRST_ROWS, _VARIETY = 200, 64
_MOST_ROWS = 500_000  # of a longer log, its two ends will do
_ODD = np.uint64(0x9E3779B97F4A7C15)


def lowest_stretches(log: Log, count: int) -> Iterator[int]:
    """Yield the lowest hashes in each of the orders, up to `count` of each."""
    if len(log) < 3 * THIRD:
        return
    for order in _orders(log):
        yield from _lowest(_row_hashes(log, _ends(order)), count)


def beginning(log: Log) -> bytes | None:
    """Return the hashes of the first rows; None if the whole log is too much of a routine to be told by them.

    They go on until they have `_VARIETY` different thirds, which in a routine takes a few departures from it.
    """
    rows = _row_hashes(log, np.arange(min(len(log), _MOST_ROWS)))
    firsts = np.unique(_thirds(rows), return_index=True)[1]
    if len(firsts) < _VARIETY:
        return None
    return rows[: max(np.sort(firsts)[_VARIETY - 1] + THIRD, _FIRST_ROWS)].astype("<u8").tobytes()


def whole(log: Log) -> bytes:
    """Return what only the same rows in the same order have in common."""
    rows = _row_hashes(log, _ends(np.arange(len(log))))
    return b"%d %d " % (len(log), _bits(log.reward).sum()) + rows.astype("<u8").tobytes()


def _ends(order: NDArray[np.intp]) -> NDArray[np.intp]:
    if len(order) <= _MOST_ROWS:
        return order
    return np.append(order[: _MOST_ROWS // 2], order[-_MOST_ROWS // 2 :])


def _orders(log: Log) -> Iterator[NDArray[np.intp]]:
    rows, starts = np.arange(len(log)), np.flatnonzero(episode_starts(log))
    yield rows
    if 1 < len(starts) < len(log):
        steps = rows - np.repeat(starts, np.diff(starts, append=len(log)))
        yield steps.astype(np.min_scalar_type(steps.max())).argsort(kind="stable")
    if log._source_row is not None:
        yield log._source_row.argsort(kind="stable")


def _lowest(rows: Hashes, count: int) -> list[int]:
    """Return the lowest hashes of stretches whose thirds each occur only once.

    What recurs within a log could also turn up by chance in a log that shares no row with it.
    """
    thirds = _thirds(rows)
    stretches = _mixed(_joined(_joined(thirds[: -2 * THIRD], thirds[THIRD:-THIRD]), thirds[2 * THIRD :]))
    firsts = stretches.argpartition(min(_CANDIDATES, len(stretches) - 1))[:_CANDIDATES]
    own, every = thirds[firsts[:, None] + THIRD * np.arange(3)], np.sort(thirds)
    rare = (every.searchsorted(own, "right") - every.searchsorted(own) == 1).all(axis=1)
    lowest: list[int] = np.sort(stretches[firsts[rare]])[:count].tolist()
    return lowest


def _thirds(rows: Hashes) -> Hashes:
    """Return the hash of the `THIRD` rows from each row on."""
    thirds, length = rows, 1
    while length < THIRD:
        thirds, length = _joined(thirds[:-length], thirds[length:]), 2 * length
    return thirds


def _row_hashes(log: Log, rows: NDArray[np.intp]) -> Hashes:
    """Return hashes that the labels' numbering, the columns' order and numbers' last digits leave alone."""
    states, actions = _label_hashes(log._state_labels), _label_hashes(log._action_labels)
    hashes = _joined(states[log.state[rows]], actions[log.action[rows]])
    if log.measurements is not None:
        hashes += _mixed(_bits(log.measurements[rows])).sum(axis=1)
    return _joined(hashes, _bits(log.reward[rows]))


def _label_hashes(labels: Labels) -> Hashes:
    texts = ("\n".join(sorted(map(str, parts_of(label)))) for label in labels.values)
    return np.array([zlib.crc32(text.encode(errors="replace")) for text in texts], np.uint64)


def _bits(numbers: NDArray[np.float64]) -> Hashes:
    return (np.nan_to_num(numbers).astype(np.float32) + 0).view(np.uint32).astype(np.uint64)


def _joined(first: Hashes, second: Hashes) -> Hashes:
    joined = _mixed(first)
    joined += second
    return joined


def _mixed(hashes: Hashes) -> Hashes:
    mixed: Hashes = hashes * _ODD
    mixed ^= mixed >> np.uint64(29)
    return mixed
