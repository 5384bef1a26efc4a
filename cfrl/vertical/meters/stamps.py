"""Dates and times as people and spreadsheets spell them."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

MINUTE, HOUR, DAY = 60, 3600, 86_400
LONGEST_FILLED = 6 * HOUR  # of gaps
ORDERS = ("day-first", "month-first")
CLOCK = re.compile(r"\d{1,2}:\d\d")

_STAMP = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}[.,]? )?"
    r"(?P<date>\w{1,9}[-/., ]{1,3}\w{1,9}[-/., ]{1,3}\d{1,4})"
    r"(?:[T,_ ]{1,3}(?P<hour>[01]?\d|2[0-4]):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d)(?:[.,]\d+)?)?"
    r" ?(?:(?P<half>[ap])\.?m\.?)? ?"
    r"(?P<zone>Z|UTC|GMT|(?:UTC|GMT)?(?P<sign>[+-])(?P<hours>0?\d|1[0-4])(?::?(?P<minutes>00|30|45))?)?)?",
    re.IGNORECASE,
)
_RANGE = re.compile(r"(?<=[:\d]\d\d)(?: [ap]m)?( [-–] | to |–)", re.IGNORECASE)
_PLAIN = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_FORMATS = {"day-first": ("%d %m %Y", "%d %m %y"), "month-first": ("%m %d %Y", "%m %d %y")}
_EPOCH = datetime(1970, 1, 1)
_EXCELS_EPOCH = 25_569  # a spreadsheet's number for that day


class Stamp(NamedTuple):
    """A time, whose date may still be read in two ways."""

    date: str
    seconds: int
    offset: int | None


def split_range(text: str) -> tuple[str, str]:
    """Return the two ends of "2024-01-01 00:00 - 00:30"; of a single time, it and nothing."""
    found = _RANGE.search(text)
    return (
        (text[: found.start(1)], text[found.end() :]) if found and ":" in text[: found.end()] else (text, "")
    )


def parse_stamp(text: str, form: str | None = None) -> Stamp | None:
    """Return the time that `text` spells, in this format or else in any usual one; or None."""
    text = " ".join(text.split())
    if form is not None:
        return _formatted(text, form)
    found = _STAMP.fullmatch(text)
    if not found or not any(_day(found["date"], order) for order in ORDERS):
        return None
    hour = int(found["hour"] or 0)
    if found["half"]:
        hour = hour % 12 + 12 * (found["half"].lower() == "p")
    offset = int(found["hours"] or 0) * HOUR + int(found["minutes"] or 0) * MINUTE
    seconds = hour * HOUR + int(found["minute"] or 0) * MINUTE + int(found["second"] or 0)
    if found["sign"] == "-":
        offset = -offset
    return Stamp(found["date"], seconds, offset if found["zone"] else None)


def _formatted(text: str, form: str) -> Stamp | None:
    def stamp(moment: datetime, offset: timedelta | None, later: int = 0) -> Stamp:
        seconds = moment.hour * HOUR + moment.minute * MINUTE + moment.second + later
        return Stamp(
            moment.date().isoformat(), seconds, None if offset is None else int(offset.total_seconds())
        )

    with suppress(ValueError, re.error):
        if form not in ("unix", "excel"):
            return stamp(moment := datetime.strptime(text, form), moment.utcoffset())
        number = float(text.replace(",", "."))
        if form == "excel":
            seconds = (number - _EXCELS_EPOCH) * DAY
        else:
            seconds = number / 1000 if number > 1e11 else number  # so large a number counts milliseconds
        if 6e8 < seconds < 4e9:  # 1989 to 2096, so that no reading passes for a time
            return stamp(_EPOCH + timedelta(seconds=round(seconds)), timedelta() if form == "unix" else None)
    with suppress(ValueError, re.error):  # strptime knows no hour 24
        moment = datetime.strptime(re.sub(r"(?<=[ T])24(?=(:00)*$)", "23", text), form)
        return stamp(moment, moment.utcoffset(), HOUR) if moment.hour == 23 else None
    return None


def days_of(dates: Sequence[str], place: Callable[[int], str], order: str | None) -> list[int]:
    """Return each date's days since 1970, with one order of day and month for all."""
    if order is None and "." in dates[0]:
        order = "day-first"
    readings = {each: [_day(date, each) for date in dates] for each in (ORDERS if order is None else [order])}
    best = min(readings, key=lambda each: readings[each].count(0))
    days = readings[best]
    if 0 in days:
        row = days.index(0)
        raise ValueError(f"{place(row)}: {dates[row]!r} is not a {best} date; see dates= and time_format=")
    for other in readings.values():
        if 0 not in other and other != days:
            row = next(row for row, day in enumerate(days) if day != other[row])
            raise ValueError(
                f"{place(row)}: the date {dates[row]!r} is ambiguous; give dates='day-first' or 'month-first'"
            )
    return [day - _EPOCH.toordinal() for day in days]


def moment_of(seconds: float) -> datetime:
    """Return what a clock shows this long after 1970."""
    return _EPOCH + timedelta(seconds=int(seconds))


@lru_cache(maxsize=2**14)
def _day(date: str, order: str) -> int:
    """Return the date's ordinal, or 0 if it is no date in this order."""
    words = re.sub(r"[-/., ]+", " ", date).lower().replace("sept ", "sep ")
    for form in _FORMATS[order] + _PLAIN:
        with suppress(ValueError):
            if 1900 <= (moment := datetime.strptime(words, form)).year < 2200:
                return moment.toordinal()
    return 0
