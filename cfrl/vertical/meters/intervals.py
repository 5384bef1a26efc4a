"""From a meter file's rows to intervals of time, each with its mean power."""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cfrl.arrays import Numbers
from cfrl.vertical.meters.columns import (
    GAPS,
    cells_of,
    choose_columns,
    quoted,
    read_units,
    read_values,
    select_rows,
)
from cfrl.vertical.meters.layout import ONE_TO_A_ROW, read_layout
from cfrl.vertical.meters.meter import UNITS, Meter
from cfrl.vertical.meters.stamps import HOUR
from cfrl.vertical.meters.times import Seconds, Times, no_time, read_times
from cfrl.vertical.meters.totals import check_not_totals, energy_between

_STEADY = 4  # so many equal steps in a row are the meter's own, not gaps
_ZONE = "; if the clocks changed, give zone=, such as 'Europe/Berlin'"


@dataclass(frozen=True, eq=False)
class Intervals:
    """Intervals in order, which do not overlap. `times` has the row of each; `read` says what was read.

    `is_power` tells whether the readings were of power, so that one stands for its surroundings too.
    """

    meter: Meter
    times: Times
    starts: Seconds
    lengths: Seconds
    kw: Numbers
    is_power: bool
    read: str


def read_intervals(meter: Meter) -> Intervals:
    """Read a file. There are holes between its intervals only if `gaps` says what to do with them."""
    layout = read_layout(Path(meter.path), meter.time_format)
    rows = select_rows(layout, meter)
    times = read_times(layout, rows, meter)
    untimed = np.setdiff1d(rows, times.rows)
    columns = choose_columns(layout, times.rows, meter)
    times = _without_duplicates(times, columns, meter)
    if len(untimed) and meter.gaps is None:
        raise ValueError(f"{no_time(layout, untimed[0])}, or to pass over such rows {GAPS}")
    amounts, energy, read = _add_columns(times, columns, meter)
    present = np.isfinite(amounts)
    amounts, energy = amounts[present], energy[present]

    if meter.totals:
        if not energy.all():
            raise ValueError(f"{layout.place}: running totals are energy, not power; leave totals= out")
        times, lengths, amounts = energy_between(times.part(present), amounts, meter)
        starts, kw, read = times.seconds, amounts * HOUR / lengths, f"{read} as running totals"
    else:
        lengths = _lengths(times, meter, bool(energy.any()))[present]
        times = times.part(present)
        starts = times.seconds - lengths if times.ends else times.seconds
        kw = np.where(energy, amounts * (HOUR / lengths), amounts)
        read += _describe_steps(times, lengths)
    scale = 1 if meter.scale is None else meter.scale
    return Intervals(meter, times, starts, lengths, kw * scale, not energy.any(), read)


def _add_columns(times: Times, columns: list[int], meter: Meter) -> tuple[Numbers, NDArray[np.bool_], str]:
    """Return each row's sum in kW or kWh, or NaN; whether that is energy; and what was read."""
    layout, read = times.layout, []
    amounts = np.zeros((len(columns), len(times.rows)))
    energy = np.zeros(amounts.shape, bool)
    for number, column in enumerate(columns):
        values = read_values(layout, column, times.rows, meter)
        if (present := np.isfinite(values)).sum() < 2:
            raise ValueError(f"{layout.place}: {layout.name(column)!r:.60} has no readings; give column=")
        units, codes = np.unique(read_units(layout, column, times.rows[present], meter), return_inverse=True)
        values[present] *= np.array([UNITS[unit] for unit in units])[codes]
        amounts[number], energy[number, present] = values, np.array([u.endswith("h") for u in units])[codes]
        if meter.totals is None and energy[number, present].all():
            check_not_totals(times.part(present), values[present], layout.name(column))
        read.append(f"column {layout.name(column)!r:.60} in {' and '.join(units)}")
    known = np.isfinite(amounts)
    if (energy.any(0) & (known & ~energy).any(0)).any():
        raise ValueError(f"{layout.place}: column adds power to energy; name columns of one kind")
    if meter.gaps == "zero" and not meter.totals:  # such as the tariff that does not apply at that hour
        amounts[~known & known.any(0)] = 0
    if np.isfinite(total := amounts.sum(0)).sum() < 2:
        raise ValueError(
            f"{layout.place}: the columns are never all filled in; if a blank is 0, give gaps='zero'"
        )
    return total, np.asarray(energy.any(0)), " plus ".join(read)


def _describe_steps(times: Times, lengths: Seconds) -> str:
    steps = [f"{length / 60:g}" for length in np.unique(lengths)]
    every = " or ".join(steps) if len(steps) < 4 else f"{steps[0]} to {steps[-1]}"
    return f", every {every} min (times are ends)" if times.ends else f", every {every} min"


def _without_duplicates(times: Times, columns: list[int], meter: Meter) -> Times:
    """Refuse two rows for one time. With `gaps`, a row that only repeats another is passed over."""
    layout, again = times.layout, np.append(False, np.diff(times.seconds) == 0)
    cells = {c: cells_of(layout, c, times.rows) for c in layout.others} if again.any() else {}
    differ = {c: again & (codes != np.roll(codes, 1)) for c, (codes, _) in cells.items()}
    conflicts = np.logical_or.reduce([np.zeros_like(again), *differ.values()])
    if not conflicts.any() and (meter.gaps is not None or not again.any()):
        return times.part(~again)
    row = int((conflicts if conflicts.any() else again).argmax())
    telling = [
        c for c in differ if c not in columns and differ[c][row] and len(cells[c][1]) <= len(again) / 10
    ]
    if telling:
        held = "; ".join(f"{layout.listed([c])} holds {quoted(cells[c][1])}" for c in telling[:5])
        advice = f"; give where= with a column's number and all the values to keep, as N=A|B. Column {held}"
    elif conflicts.mean() >= 0.1:
        advice = f", as are many times. Two blocks or series of readings are not read; {ONE_TO_A_ROW}"
    elif conflicts.any():
        advice = "; if both rows are of one interval, remove one"
    else:
        advice = f"; to pass over repeated rows, {GAPS}"
    if again.mean() < 0.1 and times.offsets is None:
        advice = f"{_ZONE}{advice}"
    raise ValueError(f"{times.place(row)}: {times.show(row)} is a duplicate{advice}")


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
            advice = "" if energy else f"; for samples of power, {GAPS}"
            raise ValueError(f"{times.place(row + 1)}: {found} is out of step: expected {expected}{advice}")
        advice = _ZONE if steps[row] == between[row] + HOUR and times.offsets is None else ""
        if meter.where is not None:
            advice += "; if where= leaves out those rows, add their value to it"
        raise ValueError(
            f"{times.place(row + 1)}: there is a gap: expected {expected}, found {found}{advice}; "
            f"if readings are missing, {GAPS}"
        )
    return lengths


def _own_steps(steps: Seconds, usual: int) -> Seconds:
    """Return the meter's step at each row: that of the last steady stretch, as it may be changed."""
    stretch = np.cumsum(np.append(False, np.diff(steps) != 0))
    steady = (steps == usual) | ((np.bincount(stretch)[stretch] >= _STEADY) & (HOUR % steps == 0))
    latest = np.maximum.accumulate(np.where(steady, np.arange(len(steps)), steady.argmax()))
    own: Seconds = steps[np.append(latest, latest[-1])]
    return own
