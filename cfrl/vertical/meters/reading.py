"""Users' own load and PV readings, one CSV file for each party."""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cfrl.arguments import check_choice
from cfrl.io.files import PathLike, check_path
from cfrl.vertical.meters.profiles import HOURS, Profiles
from cfrl.vertical.meters.stamps import DAY, HOUR, ORDERS, days_of
from cfrl.vertical.meters.table import read_table


class _Meter(NamedTuple):
    """Evenly spaced readings, and the lines of three of them. Times are seconds, in UTC given an `offset`."""

    first: str
    last: str
    lowest: str
    start: int
    interval: int
    offset: int | None
    kw: NDArray[np.float64]

    @property
    def end(self) -> int:
        return self.start + self.interval * len(self.kw)


def read_profiles(
    households: Mapping[str, PathLike] | Iterable[PathLike], pv: PathLike, *, dates: str | None = None
) -> Profiles:
    """Return the hourly means of CSV files of time and kW, without a partial first or last day.

    Parameters
    ----------
    households
        A file for each household: a dict by name, or a list, whose files' stems are the names.
    pv
        The PV company's file.
    dates
        "day-first" or "month-first", where dates such as 01/02/2024 leave it open.
    """
    if dates is not None:
        check_choice("dates", dates, ORDERS)
    paths = [*(named := _named(households)).values(), check_path("pv", pv)]
    meters = [_read_meter(path, dates) for path in paths]
    model = meters[0]
    for meter in meters[1:]:
        _check_aligned(meter, model)
    if meters[-1].kw.sum() < 0:
        raise ValueError(f"{meters[-1].lowest}: the PV output is mostly negative; give it as positive kW")
    skipped = -(model.start + (model.offset or 0)) % DAY
    days = (model.end - model.start - skipped) // DAY
    if days < 1:
        raise ValueError(f"{paths[0]} does not cover one whole day, from midnight to midnight")
    *loads, sun = (
        meter.kw[skipped // meter.interval :][: days * DAY // meter.interval].reshape(days, HOURS, -1).mean(2)
        for meter in meters
    )
    return Profiles(dict(zip(named, loads, strict=True)), sun)


def _named(households: Mapping[str, PathLike] | Iterable[PathLike]) -> dict[str, Path]:
    if isinstance(households, str) or not isinstance(households, Iterable):
        raise TypeError(f"households must be a list or a dict of files, got {households!r}")
    if isinstance(households, Mapping):
        named = {name: check_path("households", path) for name, path in households.items()}
    else:
        paths = [check_path("households", path) for path in households]
        named = {path.stem: path for path in paths}
        if len(named) < len(paths):
            named = {f"{path.stem}_{number}": path for number, path in enumerate(paths, 1)}
    if not named:
        raise ValueError("households must name at least one file")
    return named


def _read_meter(path: Path, dates: str | None) -> _Meter:
    places, stamps, kw = read_table(path)
    if len(stamps) < 2:
        raise ValueError(f"{places[0]} is the only reading; at least a day of them is needed")
    for place, stamp in zip(places, stamps, strict=True):
        if (stamp.offset is None) != (stamps[0].offset is None):
            raise ValueError(f"{place}: either every time must have a UTC offset, or none")
    clock = [stamp.seconds for stamp in stamps]
    if DAY in clock and 0 not in clock:
        raise ValueError(
            f"{places[clock.index(DAY)]}: 24:00 suggests that each time marks where its interval ends; "
            "give the time at which it begins"
        )
    # In summer the offset is larger. Days are cut in standard time, so that each has 24 hours.
    offset = None if stamps[0].offset is None else min(stamp.offset or 0 for stamp in stamps)
    times = np.array(days_of(stamps, places, dates)) * DAY + [s.seconds - (s.offset or 0) for s in stamps]
    if np.median(np.diff(times)) < 0:
        times, places, kw = times[::-1], places[::-1], kw[::-1]

    steps = np.diff(times)
    lengths, counts = np.unique(steps[steps > 0], return_counts=True)
    interval = int(lengths[counts.argmax()]) if len(lengths) else HOUR
    if HOUR % interval:
        raise ValueError(
            f"{places[int((steps == interval).argmax()) + 1]}: the readings are "
            f"{timedelta(seconds=interval)} apart, and must be an hour or an even part of one"
        )
    if (steps != interval).any():
        row = int((steps != interval).argmax()) + 1
        raise ValueError(f"{places[row]}: {_fault(times[: row + 1], interval, offset)}")
    if (times[0] + (offset or 0)) % interval:
        raise ValueError(
            f"{places[0]}: readings from {_show(times[0], offset)} do not line up with the full hours"
        )
    return _Meter(places[0], places[-1], places[np.argmin(kw)], int(times[0]), interval, offset, np.array(kw))


def _fault(times: NDArray[np.int64], interval: int, offset: int | None) -> str:
    """Say what is wrong with the last of `times`."""
    now, expected = times[-1], times[-2] + interval
    if now in times[:-1]:
        fault = f"{_show(now, offset)} is a duplicate"
    elif now > expected:
        fault = f"there is a gap: expected {_show(expected, offset)}, found {_show(now, offset)}"
    else:
        fault = f"{_show(now, offset)} is out of step: expected {_show(expected, offset)}"
    if offset is None and abs(now - expected) == HOUR:
        fault += "; if the clocks changed, give the times in standard time or with their UTC offset"
    return fault


def _check_aligned(meter: _Meter, model: _Meter) -> None:
    offset = model.offset
    if (meter.offset is None) != (offset is None):
        raise ValueError(
            f"{meter.first} and {model.first}: the clocks do not line up, as only one has a UTC offset"
        )
    for verb, place, time, model_place, model_time in (
        ("begin", meter.first, meter.start, model.first, model.start),
        ("end", meter.last, meter.end, model.last, model.end),
    ):
        if time != model_time:
            raise ValueError(
                f"{place}: the clocks do not line up: these readings {verb} at {_show(time, offset)}, "
                f"but at {_show(model_time, offset)} in {model_place}"
            )
    if (model.start + (offset or 0)) % meter.interval:
        raise ValueError(
            f"{meter.first} and {model.first}: the clocks do not line up, as their full hours differ"
        )


def _show(time: float, offset: int | None) -> str:
    moment = np.datetime64("0001-01-01T00:00:00") + np.timedelta64(int(time) + (offset or 0) - DAY, "s")
    return str(moment).replace("T", " ").removesuffix(":00")
