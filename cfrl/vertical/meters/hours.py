"""From intervals to whole days of 24 hourly means, on the local clock."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from cfrl.arrays import Numbers
from cfrl.vertical.meters.columns import GAPS
from cfrl.vertical.meters.intervals import Intervals
from cfrl.vertical.meters.profiles import HOURS
from cfrl.vertical.meters.stamps import HOUR, LONGEST_FILLED
from cfrl.vertical.meters.times import Seconds

Clock = tuple[Seconds, Seconds]  # instants in order, and the local clock's offset from each on

_ZONE = "give zone=, such as 'Europe/Berlin', for the local clock"


@dataclass(frozen=True, eq=False)
class Days:
    """A file's whole days: their `dates`, the mean `kw` in each hour as (days, 24), and how it was `read`."""

    dates: NDArray[np.datetime64]
    kw: Numbers
    read: str


def local_clocks(files: Sequence[Intervals]) -> list[Clock]:
    """Return the clock to cut each file's days by. One in UTC follows those that have a local offset."""
    clocks = {
        file: (file.times.seconds, file.times.offsets) for file in files if file.times.offsets is not None
    }
    if clocks and len(clocks) < len(files):
        with_offset, without = next(iter(clocks)), next(file for file in files if file not in clocks)
        raise ValueError(
            f"{with_offset.times.place(0)} and {without.times.place(0)}: the clocks do not line up, as only "
            f"one has a UTC offset; {_ZONE}"
        )
    local = {file: clock for file, clock in clocks.items() if clock[1].any()}
    for (file, clock), (other, others) in combinations(local.items(), 2):
        _, here, there = np.intersect1d(clock[0], others[0], return_indices=True)
        if (differ := clock[1][here] != others[1][there]).any() or not set(clock[1]) & set(others[1]):
            row, other_row = (here[differ][0], there[differ][0]) if differ.any() else (0, 0)
            raise ValueError(
                f"{file.times.place(row)} and {other.times.place(other_row)}: the UTC offsets differ; {_ZONE}"
            )
    instants, offsets = np.hstack([np.array(c) for c in local.values()] or [np.zeros((2, 1), np.int64)])
    shared = instants[order := instants.argsort()], offsets[order]
    return [local.get(file, shared) for file in files]


def whole_days(file: Intervals, clock: Clock, *, pv: bool) -> Days:
    """Return the days that a file covers. The clocks' double hour is averaged, and the skipped one filled."""

    def offset(seconds: Seconds) -> Seconds:
        return clock[1][np.maximum(np.searchsorted(clock[0], seconds, "right") - 1, 0)]

    if pv and file.kw @ file.lengths < 0:
        lowest = file.times.place(int(file.kw.argmin()))
        raise ValueError(f"{lowest}: the PV output is mostly negative; give scale=-1 for this file")
    first = file.starts[0] - (file.starts[0] + offset(file.starts[:1])[0]) % HOUR
    kw, filled = _hourly(file, file.starts - first)
    instants = first + HOUR * np.arange(len(kw))
    hours = (instants + offset(instants)) // HOUR
    day = hours.min() // HOURS
    hours -= day * HOURS
    size = (hours.max() // HOURS + 1) * HOURS
    counts = np.bincount(hours, minlength=size)
    means = np.where(counts > 0, np.bincount(hours, kw, size) / np.maximum(counts, 1), np.nan)
    skipped = hours[:-1][np.diff(hours) == 2] + 1
    means[skipped] = (means[skipped - 1] + means[skipped + 1]) / 2
    table = means.reshape(-1, HOURS)
    whole = np.asarray(np.isfinite(table).all(axis=1))
    # Samples of power stand for the hour that they fall in, and PV often has no rows at night.
    invented = np.floor(filled) if file.is_power and file.meter.gaps == "interpolate" else filled
    by_hour = np.bincount(hours, invented, size).reshape(-1, HOURS)
    daily = by_hour.sum(axis=1)
    if pv and file.meter.gaps == "zero":
        daily[by_hour[:, HOURS // 2] == 0] = 0
    if whole.any() and daily[whole].mean() >= HOURS / 2:
        raise _mostly_missing(file)
    if file.meter.gaps == "interpolate":
        whole &= daily < HOURS / 2
    if not (kept := np.flatnonzero(whole)).size:
        raise ValueError(f"{file.meter.path} does not cover one whole day, from midnight to midnight")
    read = file.read
    if filled_hours := filled[whole[hours // HOURS]].sum():
        read += f", {filled_hours:.3g} h filled in"
    if lost := kept[-1] - kept[0] + 1 - len(kept):
        read += f", {lost:,} days with gaps left out"
    return Days((day + kept).astype("datetime64[D]"), table[kept], read)


def _mostly_missing(file: Intervals) -> ValueError:
    """Return the refusal, at the longest gap. Of its two rows it names the one that has fewer beyond it."""
    before = int((file.starts[1:] - file.starts[:-1] - file.lengths[:-1]).argmax())
    times, row = file.times, before if 2 * before < len(file.starts) else before + 1
    return ValueError(
        f"{times.place(row)}: gaps would make up half of the readings or more, with the longest between "
        f"{times.show(before)} and {times.show(before + 1)}; remove the rows that are blank or do not "
        "belong, or keep more of them with where="
    )


def _hourly(file: Intervals, starts: Seconds) -> tuple[Numbers, Numbers]:
    """Return the mean of each hour from time 0, or NaN, and the share of it that was missing."""
    ends, gaps = starts + file.lengths, file.meter.gaps
    pieces = (ends - 1) // HOUR - starts // HOUR + 1
    if (pieces > 1).any() and not (gaps or file.meter.totals):
        row = int((pieces > 1).argmax())
        raise ValueError(
            f"{file.times.place(row)}: readings from {file.times.show(row)} do not line up with the full "
            f"hours; to share each between two hours, {GAPS}"
        )
    # Cut each interval at the full hours.
    source = np.repeat(np.arange(len(starts)), pieces)
    hour = starts[source] // HOUR + np.arange(len(source)) - (pieces.cumsum() - pieces)[source]
    left, right = (np.clip(edge[source] - hour * HOUR, 0, HOUR) for edge in (starts, ends))
    kw: Numbers = np.bincount(hour, file.kw[source] * ((right - left) / HOUR)).astype(np.float64)
    missing = HOUR - np.bincount(hour, right - left)

    holes = np.flatnonzero(missing)
    moment = (HOUR**2 - np.bincount(hour, right**2 - left**2))[holes] / 2
    middle = holes * HOUR + moment / missing[holes]  # of what is missing in each hour
    after = np.clip(np.searchsorted(starts, middle), 1, len(starts) - 1)
    fillable = (
        (holes * HOUR >= starts[0]) & ((holes + 1) * HOUR <= ends[-1]) & (gaps in ("interpolate", "zero"))
    )
    fillable &= (gaps == "zero") | (starts[after] - ends[after - 1] <= LONGEST_FILLED)
    fill = np.interp(middle, (starts + ends) / 2, file.kw) if gaps == "interpolate" else 0
    kw[holes] += np.where(fillable, fill * missing[holes] / HOUR, np.nan)
    return kw, missing / HOUR
