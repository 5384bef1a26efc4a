"""The times of a meter file's rows, in order, on one clock."""

import re
from dataclasses import dataclass
from datetime import UTC, tzinfo

import numpy as np
from numpy.typing import NDArray

from cfrl.vertical.meters.columns import RowNumbers, cells_of
from cfrl.vertical.meters.layout import ONE_TO_A_ROW, Columns, FileLayout, is_number
from cfrl.vertical.meters.meter import Meter
from cfrl.vertical.meters.stamps import (
    CLOCK,
    DAY,
    HOUR,
    MINUTE,
    Stamp,
    days_of,
    moment_of,
    parse_stamp,
    split_range,
)
from cfrl.vertical.meters.units import units_in, words

Seconds = NDArray[np.int64]

_END = re.compile(
    r"\bend(e|s|ing|time|date)?\b|\b(until|bis|fin|hasta)\b|^(to|tot|he)\b|\bto$", re.IGNORECASE
)
_START = re.compile(r"\b(start|begin|d[eé]but)|\b(from|von|van|desde)\b", re.IGNORECASE)
_ENDS_IN_TITLE = re.compile(r"(interval|period|hour).ending|end of (the |each |its )?(interval|period)", re.I)


@dataclass(frozen=True, eq=False)
class Times:
    """Rows with their times since 1970: in UTC if they have `offsets` to the local clock, else as written.

    `lengths` are those of the intervals, if the rows state both ends. `ends` tells whether times mark ends.
    """

    layout: FileLayout
    rows: RowNumbers
    seconds: Seconds
    offsets: Seconds | None
    lengths: Seconds | None
    ends: bool

    def place(self, index: int) -> str:
        """Return a row's file and line."""
        return self.layout.table.place(self.rows[index])

    def show(self, index: int, later: int = 0) -> str:
        """Return a row's time, or one that is so much later, on the local clock."""
        offset = 0 if self.offsets is None else self.offsets[index]
        return str(moment_of(self.seconds[index] + later + offset)).removesuffix(":00")

    def part(self, kept: RowNumbers | NDArray[np.bool_]) -> "Times":
        """Return some of the rows."""
        offsets, lengths = (None if each is None else each[kept] for each in (self.offsets, self.lengths))
        return Times(self.layout, self.rows[kept], self.seconds[kept], offsets, lengths, self.ends)


def read_times(layout: FileLayout, rows: RowNumbers, meter: Meter) -> Times:
    """Return the rows that have a time, oldest first."""
    varying = [t for t in layout.times if any(len(cells_of(layout, c, rows)[1]) > 1 for c in t)]
    first, *others = varying or layout.times
    if others and _name(layout, first) and _name(layout, first) == _name(layout, others[0]):
        raise ValueError(f"{layout.place}: blocks of readings side by side are not read; {ONE_TO_A_ROW}")
    if others and _marks(layout, first) == "end" and _marks(layout, others[0]) != "end":
        first, others = others[0], [first]
    texts = _texts(layout, first, rows)
    spans = [(text, "") if meter.time_format else split_range(text) for text in texts]
    stamps = [parse_stamp(start, meter.time_format) for start, _ in spans]
    known = np.flatnonzero([stamp is not None for stamp in stamps])
    if 2 * len(known) < len(stamps):
        raise ValueError(no_time(layout, rows[stamps.index(None)]))
    _check_one_block(layout, np.setdiff1d(rows[: known[-1]], rows[known]))
    if len(known) < 2:
        raise ValueError(f"{layout.place}: there are fewer than two readings, and a day of them is needed")
    lasts = _texts(layout, others[0], rows) if others and not spans[0][1] else [end for _, end in spans]
    times = _as_written(layout, rows[known], list(filter(None, stamps)), meter)
    if not (times.seconds % DAY).any():
        if len(layout.others) >= DAY // HOUR:
            raise ValueError(f"{times.place(0)}: a day in each row is not read; {ONE_TO_A_ROW}")
        raise ValueError(
            f"{times.place(0)}: the rows have dates but no times of day. If another column has the hour, "
            "give time_format=, such as '%Y-%m-%d %H'. A reading for each day is too few"
        )
    lengths = _lengths(times.seconds, [lasts[row] for row in known], meter.time_format)
    order = np.arange(len(known))[:: -1 if np.sign(np.diff(times.seconds)).sum() < 0 else 1]
    times = Times(layout, times.rows, times.seconds, times.offsets, lengths, False).part(order)

    wall, ends = times.seconds, lengths is None and _ends(layout, first, meter)
    # A day that runs to 24:00 may also write that as 00:00, under its own date.
    late = np.array([stamp.seconds == DAY for stamp in stamps if stamp])[order]
    wrapped = (wall[1:] % DAY == 0) & (wall[:-1] - wall[1:] >= DAY - HOUR) & (wall[:-1] - wall[1:] < DAY)
    wall[1:] += DAY * wrapped
    late[1:] |= wrapped
    if not (ends or lengths is not None or meter.times or meter.totals or _marks(layout, first)):
        _check_starts(times, late)
    in_utc = re.search(r"\b(utc|gmt)\b(?! ?[-+])", _name(layout, first), re.IGNORECASE) is not None
    seconds, offsets = _on_clock(_snapped(wall), times.offsets, meter._clock(), in_utc)
    return Times(layout, times.rows, seconds, offsets, times.lengths, ends).part(
        seconds.argsort(kind="stable")
    )


def _check_starts(times: Times, late: NDArray[np.bool_]) -> None:
    """Refuse days that run from a step after midnight to midnight. `late` marks the rows written as 24:00."""
    wall = np.unique(times.seconds)
    if late.any() and late.sum() == (times.seconds % DAY == 0).sum():
        place, sign = times.place(int(late.argmax())), "24:00"
    elif len(wall) > 1 and wall[-1] % DAY == 0 and wall[0] % DAY == wall[1] - wall[0]:
        place, sign = times.place(-1), "a last row at midnight, with none at the first midnight,"
    else:
        return
    raise ValueError(
        f"{place}: {sign} suggests that each time marks where its interval ends; give times='end', or else "
        "times='start'"
    )


def no_time(layout: FileLayout, row: int) -> str:
    """Say that a row has no time."""
    text = _texts(layout, layout.times[0], np.array([row]))[0]
    return f"{layout.table.place(row)}: {text!r:.60} is not a time such as 2024-01-31 13:00; see time_format="


def _check_one_block(layout: FileLayout, untimed: RowNumbers) -> None:
    """Refuse a new title or header among the readings. One that only repeats the first changes nothing."""
    above = {tuple(filter(None, cells)) for _, cells in layout.table.above}
    for row, found in zip(untimed, layout.table.frame.iloc[untimed].fillna("").to_numpy(), strict=True):
        cells = tuple(filter(None, map(str.strip, found)))
        names_time = any(cells[:1] == tuple(layout.names(time[0])[-1:]) for time in layout.times)
        is_heading = (names_time or any(map(units_in, cells))) and not any(map(is_number, cells))
        if cells and is_heading and cells not in above:
            raise ValueError(
                f"{layout.table.place(row)}: a second block of readings is not read; {ONE_TO_A_ROW}"
            )


def _texts(layout: FileLayout, time: Columns, rows: RowNumbers) -> list[str]:
    columns = [np.array(cells, object)[codes] for codes, cells in (cells_of(layout, c, rows) for c in time)]
    return [" ".join(cells).strip() for cells in zip(*columns, strict=True)]


def _name(layout: FileLayout, time: Columns) -> str:
    return words(" ".join(name for column in time for name in layout.names(column)))


def _marks(layout: FileLayout, time: Columns) -> str | None:
    """Return which end of an interval the header calls a time, if it names just one."""
    names = [words(name) for column in time for name in layout.names(column)]
    found = [end for end, word in (("start", _START), ("end", _END)) if any(map(word.search, names))]
    return found[0] if len(found) == 1 else None


def _ends(layout: FileLayout, time: Columns, meter: Meter) -> bool:
    stated = _marks(layout, time)
    if stated and meter.times not in (None, stated):
        raise ValueError(
            f"{layout.place}: the header calls each time the {stated} of an interval, but times is "
            f"{meter.times!r}; give times= only for files that do not say, or correct the header"
        )
    title = (cell for _, cells in layout.table.above for cell in cells if not any(map(parse_stamp, cells)))
    if given := stated or meter.times:
        return given == "end"
    return any(map(_ENDS_IN_TITLE.search, title))


def _as_written(layout: FileLayout, rows: RowNumbers, stamps: list[Stamp], meter: Meter) -> Times:
    def place(index: int) -> str:
        return layout.table.place(rows[index])

    naive = [stamp.offset is None for stamp in stamps]
    if any(naive) != all(naive):
        raise ValueError(
            f"{place(naive.index(not naive[0]))}: either every time must have a UTC offset, or none"
        )
    days = np.array(days_of([stamp.date for stamp in stamps], place, meter.dates))
    offsets = None if naive[0] else np.array([stamp.offset for stamp in stamps])
    return Times(layout, rows, days * DAY + [stamp.seconds for stamp in stamps], offsets, None, False)


def _lengths(starts: Seconds, ends: list[str], form: str | None) -> Seconds | None:
    """Return the intervals' lengths, if a row's second time is where the next row begins, or just before."""
    if not all(ends):
        return None
    stamps = [
        parse_stamp(f"2000-01-01 {end}") if CLOCK.match(end) else parse_stamp(end, form) for end in ends
    ]
    if None in stamps or len(distinct := np.unique(starts)) < 2:
        return None
    # No interval is over an hour, so neither midnight nor a change of the clocks need matter.
    spans = np.array([stamp.seconds for stamp in stamps if stamp]) - starts
    steps = np.append(np.diff(distinct), 0)[np.searchsorted(distinct, starts)]
    for missing in (0, 1, MINUTE):  # 00:00 to 00:29 is half an hour
        lengths: Seconds = (spans + missing - 1) % HOUR + 1
        if np.mean(lengths == steps) > 0.5:
            return lengths
    return None


def _snapped(wall: Seconds) -> Seconds:
    """Move times that a logger's delay has put a few seconds beside a round one."""
    step = np.median(np.diff(np.unique(wall))) if np.ptp(wall) else 0
    for grid in (5 * MINUTE, MINUTE):
        nearest = (wall + grid // 2) // grid * grid
        if step >= 0.9 * grid:
            wall = np.where(abs(wall - nearest) < MINUTE, nearest, wall)
    return wall


def _on_clock(
    wall: Seconds, offsets: Seconds | None, zone: tzinfo | None, in_utc: bool
) -> tuple[Seconds, Seconds | None]:
    """Return the times in UTC and their offsets to the local clock, if those can be known."""
    if zone is None:
        return (wall, None) if offsets is None else (wall - offsets, offsets)
    if offsets is None and not in_utc:
        again = np.append(False, wall[1:] <= np.maximum.accumulate(wall)[:-1])  # the clocks went back
        local = (moment_of(t).replace(tzinfo=zone, fold=int(f)) for t, f in zip(wall, again, strict=True))
        seconds = np.array([int(moment.timestamp()) for moment in local])
    else:
        seconds = wall if offsets is None else wall - offsets
    shown = (moment_of(t).replace(tzinfo=UTC).astimezone(zone).replace(tzinfo=UTC) for t in seconds)
    return seconds, np.array([int(moment.timestamp()) for moment in shown]) - seconds
