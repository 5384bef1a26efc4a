"""Dates and times as people and spreadsheets spell them."""

import re
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

HOUR, DAY = 3600, 86_400
ORDERS = ("day-first", "month-first")

_STAMP = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}[.,]? )?"
    r"(?P<date>\w{1,9}[-/., ]{1,3}\w{1,9}[-/., ]{1,3}\d{1,4})"
    r"(?:[T,_ ]{1,3}(?P<hour>[01]?\d|2[0-4]):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d)(?:[.,]0+)?)?"
    r" ?(?:(?P<half>[ap])\.?m\.?)? ?(?P<zone>Z|UTC|GMT|(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?)?",
    re.IGNORECASE,
)
_PLAIN = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_FORMATS = {"day-first": ("%d %m %Y", "%d %m %y"), "month-first": ("%m %d %Y", "%m %d %y")}


class Stamp(NamedTuple):
    """A time, whose date may still be read in two ways."""

    date: str
    seconds: int
    offset: int | None


def parse_stamp(text: str) -> Stamp | None:
    """Return the time that `text` spells, or None."""
    found = _STAMP.fullmatch(" ".join(text.split()))
    if not found or not any(_day(found["date"], order) for order in ORDERS):
        return None
    hour = int(found["hour"] or 0)
    if found["half"]:
        hour = hour % 12 + 12 * (found["half"].lower() == "p")
    offset = int(found["hours"] or 0) * HOUR + int(found["minutes"] or 0) * 60
    seconds = hour * HOUR + int(found["minute"] or 0) * 60 + int(found["second"] or 0)
    return Stamp(
        found["date"], seconds, (-offset if found["sign"] == "-" else offset) if found["zone"] else None
    )


def days_of(stamps: Sequence[Stamp], places: Sequence[str], order: str | None) -> list[int]:
    """Return each stamp's day number, with one order of day and month for all. `places` names their lines."""
    if order is None and "." in stamps[0].date:
        order = "day-first"
    orders = ORDERS if order is None else [order]
    readings = {each: [_day(stamp.date, each) for stamp in stamps] for each in orders}
    best = min(orders, key=lambda each: readings[each].count(0))
    days = readings[best]
    if 0 in days:
        row = days.index(0)
        raise ValueError(f"{places[row]}: {stamps[row].date!r} is not a {best} date")
    for other in readings.values():
        if 0 not in other and other != days:
            row = next(row for row, day in enumerate(days) if day != other[row])
            raise ValueError(
                f"{places[row]}: the date {stamps[row].date!r} is ambiguous; "
                "set dates to 'day-first' or 'month-first', or write it as 2024-01-31"
            )
    return days


@lru_cache(maxsize=2**14)
def _day(date: str, order: str) -> int:
    """Return the date's ordinal, or 0 if it is no date in this order."""
    words = re.sub(r"[-/., ]+", " ", date).lower().replace("sept ", "sep ")
    for form in _FORMATS[order] + _PLAIN:
        try:
            return datetime.strptime(words, form).toordinal()
        except ValueError:
            continue
    return 0
