"""Putting times in order, however they are spelt."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

# A month and its year, which would otherwise pass for a number.
MONTH_AND_YEAR = re.compile(r"(0?[1-9]|1[0-2])\.(19|20)\d\d")

_CLOCK = re.compile(
    r"[ T,]+(\d\d?):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?\s*(?:([ap])\.?m\.?)?\s*(?:Z|UTC|GMT)?$", re.IGNORECASE
)
_PERIOD = re.compile(r"(\d{4})\W?[QW](\d\d?)", re.IGNORECASE)
_FILLER = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b", re.IGNORECASE)

# Formats of dates in which spaces have replaced all other marks.
_NAMED = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%b %Y", "%B %Y", "%b %y", "%Y %b")
_UNAMBIGUOUS = (*_NAMED, "%Y %m %d", "%Y %m", "%m %Y")
_DAY_FIRST = ("%d %m %Y", "%d %m %y")
_MONTH_FIRST = ("%m %d %Y", "%m %d %y")

Reading = NDArray[np.floating[Any]]


def readings(texts: Sequence[str]) -> Iterator[Reading]:
    """Yield each way to read the first text as a time, applied to all: numbers that rise with time, or NaN.

    There are several where the day may come before the month, or after it.
    """
    import pandas as pd

    if _PERIOD.fullmatch(texts[0]):
        periods = map(_PERIOD.fullmatch, texts)
        yield np.array([100 * int(match[1]) + int(match[2]) if match else np.nan for match in periods])
        return
    if re.match(r"\d{4}-\d\d", texts[0]):
        times = pd.to_datetime(list(texts), format="ISO8601", utc=True, errors="coerce")
        if not pd.isna(times[0]):
            yield times.to_series().rank(method="dense").to_numpy(np.float64)
            return
    dates, seconds = zip(*map(_split_clock, texts), strict=True)
    for form in _formats(texts[0]):
        if not pd.isna(pd.to_datetime(dates[0], format=form, errors="coerce")):
            days = pd.to_datetime(list(dates), format=form, errors="coerce")
            yield (days - days[0]).total_seconds().to_numpy(np.float64) + seconds


def _formats(example: str) -> tuple[str, ...]:
    if re.match(r"\d+\. ?\d+\.", example):  # where dates have dots, the day comes first
        return _UNAMBIGUOUS + _DAY_FIRST
    year_first = ("%y %m %d",) if "-" in example else ()
    return _UNAMBIGUOUS + _DAY_FIRST + _MONTH_FIRST + year_first


def _split_clock(text: str) -> tuple[str, float]:
    """Return the date, with spaces between its parts, and the seconds since midnight."""
    seconds = 0.0
    if clock := _CLOCK.search(text):
        hour, minute, second, half = clock.groups()
        hours = int(hour) if half is None else int(hour) % 12 + 12 * (half.lower() == "p")
        seconds = 3600 * hours + 60 * int(minute) + float(second or 0)
        text = text[: clock.start()]
    return re.sub(r"[-/., ]+", " ", _FILLER.sub("", text)).strip(), seconds
