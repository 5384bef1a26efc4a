"""From a meter file's rows to intervals of time, each with its mean power."""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cfrl.vertical.meters.columns import GAPS, cells_of, choose_column, read_units, read_values, select_rows
from cfrl.vertical.meters.layout import is_number, read_layout
from cfrl.vertical.meters.meter import UNITS, Meter
from cfrl.vertical.meters.stamps import HOUR, moment_of
from cfrl.vertical.meters.times import Seconds, Times, read_times
from cfrl.vertical.meters.totals import check_not_totals, energy_between

Reals = NDArray[np.float64]

_STEADY = 4  # so many equal steps in a row are the meter's own, not gaps
_ZONE = "; if the clocks changed, give zone=, such as 'Europe/Berlin'"


@dataclass(frozen=True, eq=False)
class Intervals:
    """Intervals in order, which do not overlap. `times` has the row of each; `read` says what was read."""

    meter: Meter
    times: Times
    starts: Seconds
    lengths: Seconds
    kw: Reals
    read: str


def read_intervals(meter: Meter) -> Intervals:
    """Read a file. There are holes between its intervals only if `gaps` says what to do with them."""
    layout = read_layout(Path(meter.path), meter.time_format)
    times = read_times(layout, select_rows(layout, meter), meter)
    column = choose_column(layout, times.rows, meter)
    times = _without_duplicates(times, column, meter)
    values = read_values(layout, column, times.rows, meter)
    if (present := np.isfinite(values)).sum() < 2:
        raise ValueError(f"{layout.place}: {layout.name(column)!r:.60} has no readings; give column=")
    stated = read_units(layout, column, times.rows[present], meter)
    units = np.full(present.sum(), "kWh" if meter.totals else "kW") if stated is None else stated
    names, codes = np.unique(units, return_inverse=True)
    amounts = values[present] * np.array([UNITS[name] for name in names])[codes]
    energy = np.char.endswith(names, "h")[codes]
    read = f"column {layout.name(column)!r:.60} in {' and '.join(names)}" + " (assumed)" * (stated is None)

    if meter.totals:
        if not energy.all():
            raise ValueError(f"{layout.place}: running totals are energy, not {names[0]}; leave totals= out")
        times, lengths, amounts = energy_between(times.part(present), amounts, meter)
        starts, kw, read = times.seconds, amounts * HOUR / lengths, f"{read} as running totals"
    else:
        if meter.totals is None and (stated is None or energy.all()):
            check_not_totals(times.part(present), amounts, layout.name(column), stated is not None)
        lengths = _lengths(times, meter, bool(energy.any()))[present]
        times = times.part(present)
        starts, kw = (
            times.seconds - lengths * times.ends,
            np.where(energy, amounts * (HOUR / lengths), amounts),
        )
        steps = [f"{length / 60:g}" for length in np.unique(lengths)]
        read += f", every {' or '.join(steps) if len(steps) < 4 else f'{steps[0]} to {steps[-1]}'} min"
        if times.ends:
            read += " (times are ends)"
        elif (
            meter.times is None
            and times.show(-1).endswith("00:00")
            and times.show(0, -lengths[0]).endswith("00:00")
        ):
            read += " (times taken as starts, though they look like ends: see times=)"
    return Intervals(meter, times, starts, lengths, kw * (1 if meter.scale is None else meter.scale), read)


def _without_duplicates(times: Times, column: int, meter: Meter) -> Times:
    """Refuse two rows for one time. With `gaps`, a row that only repeats another is passed over."""
    layout, again = times.layout, np.append(False, np.diff(times.seconds) == 0)
    cells = {c: cells_of(layout, c, times.rows) for c in layout.others} if again.any() else {}
    differ = {c: again & (codes != np.roll(codes, 1)) for c, (codes, _) in cells.items()}
    faults = np.logical_or.reduce([again & (meter.gaps is None), *differ.values()])
    if not faults.any():
        return times.part(~again)
    row = int(faults.argmax())
    telling = [c for c in differ if c != column and differ[c][row] and len(cells[c][1]) <= len(again) / 10]
    if again.mean() < 0.1 and _clocks_may_change(times, row):
        advice = _ZONE
    elif telling:
        best = min(telling, key=lambda c: (is_number(cells[c][1][-1]), len(cells[c][1])))
        name, (codes, texts) = layout.name(best), cells[best]
        kinds = ", ".join(f"{text!r:.60}" for text in texts[:6])
        advice = (
            f"; the column {name!r:.60} tells the rows apart, with {kinds}: "
            f"give where=, such as {f'{name}={texts[codes[row - 1]]}'!r:.120}"
        )
    elif any(each[row] for each in differ.values()):
        advice = ", with another reading; remove one of the two"
    else:
        advice = f"; to pass over repeated rows, {GAPS}"
    raise ValueError(f"{times.place(row)}: {times.show(row)} is a duplicate{advice}")


def _clocks_may_change(times: Times, row: int) -> bool:
    moment = moment_of(times.seconds[row] + 2 * HOUR)
    return (
        times.offsets is None
        and moment.month in (3, 4, 9, 10, 11)
        and moment.hour <= 6
        and moment.weekday() > 3
    )


def _lengths(times: Times, meter: Meter, energy: bool) -> Seconds:
    """Return how long each row's interval is, and refuse rows that leave holes or overlap."""
    if len(steps := np.diff(times.seconds)) == 0:
        raise ValueError(f"{times.place(0)} is the only reading; at least a day of them is needed")
    distinct, counts = np.unique(steps, return_counts=True)
    usual = int(distinct[counts.argmax()])
    irregular = meter.gaps is not None and not energy  # samples of power may come at any time
    if usual > HOUR or (HOUR % usual and not irregular):
        raise ValueError(
            f"{times.place(int((steps == usual).argmax()) + 1)}: the readings are {timedelta(seconds=usual)} "
            "apart, and must be an hour or an even part of one"
            + (f"; for samples of power, {GAPS}" if usual < HOUR else "")
        )
    lengths = times.lengths
    if lengths is None:
        lengths = _own_steps(steps[::-1], usual)[::-1] if times.ends else _own_steps(steps, usual)
    between = lengths[1:] if times.ends else lengths[:-1]
    if irregular:
        np.minimum(between, steps, out=between)
    if (faults := (steps < between) | ((steps > between) & (meter.gaps is None))).any():
        row = int(faults.argmax())
        expected, found = times.show(row, between[row]), times.show(row + 1)
        if steps[row] < between[row]:
            fault = f"{found} is out of step: expected {expected}" + f"; for samples of power, {GAPS}" * (
                not energy
            )
        elif steps[row] == between[row] + HOUR and _clocks_may_change(times, row):
            fault = f"there is a gap: expected {expected}, found {found}{_ZONE}; or else {GAPS}"
        else:
            fault = f"there is a gap: expected {expected}, found {found}; {GAPS}"
        raise ValueError(f"{times.place(row + 1)}: {fault}")
    return lengths


def _own_steps(steps: Seconds, usual: int) -> Seconds:
    """Return the meter's step at each row: that of the last steady stretch, as it may be changed."""
    stretch = np.cumsum(np.append(False, np.diff(steps) != 0))
    steady = (steps == usual) | ((np.bincount(stretch)[stretch] >= _STEADY) & (HOUR % steps == 0))
    latest = np.maximum.accumulate(np.where(steady, np.arange(len(steps)), steady.argmax()))
    own: Seconds = steps[np.append(latest, latest[-1])]
    return own
