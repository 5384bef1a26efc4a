"""Running totals: a meter's register, or an inverter's yield so far today."""

import re

import numpy as np

from cfrl.arrays import Numbers
from cfrl.vertical.meters.columns import GAPS
from cfrl.vertical.meters.meter import Meter
from cfrl.vertical.meters.stamps import DAY, HOUR, LONGEST_FILLED
from cfrl.vertical.meters.times import Seconds, Times

_NAMED = re.compile(r"total|cumul|reading|counter|register|index|stand|today|daily|lifetime", re.IGNORECASE)


def check_not_totals(times: Times, values: Numbers, name: str) -> None:
    """Refuse energy that rises as a counter does: never falling, or only to begin again."""
    changes, days = np.diff(values), (times.seconds[-1] - times.seconds[0]) / DAY
    rises, falls = changes[changes > 0], np.flatnonzero(changes < 0)
    if len(rises) < 5 * max(len(falls), 1) or len(falls) > days + 1:
        return
    high = values[0] > 50 * np.median(rises)
    rests = (changes[falls - 1] == 0).all()  # before each fall, as PV does at night
    if high or rests or _NAMED.search(name):
        raise ValueError(
            f"{times.layout.place}: {name!r:.60} keeps rising, as running totals do; give totals=True if "
            "that is what it holds, or else totals=False"
        )


def energy_between(times: Times, totals: Numbers, meter: Meter) -> tuple[Times, Seconds, Numbers]:
    """Return the rows at which intervals begin, the intervals' lengths, and the energy in each."""
    restarts, days = totals[1:] < totals[:-1] / 2, (times.seconds[-1] - times.seconds[0]) / DAY
    rises = np.diff(totals).clip(0)
    # A counter of each day climbs back in small steps. After a failed reading, often 0, a total jumps back.
    daily = restarts.sum() >= max(1, days // 2) and rises.max() < 0.7 * totals.max()
    if not daily and meter.gaps is not None:
        highest = np.maximum.accumulate(totals)
        sound = (totals == highest) | (np.maximum.accumulate(totals[::-1])[::-1] < highest)
        times, totals = times.part(sound), totals[sound]
    energy, lengths = np.diff(totals), np.diff(times.seconds)
    if daily:
        energy[restarts] = totals[1:][restarts]
    faults = energy < 0
    if meter.gaps is not None:  # either of the two readings may be the wrong one
        faults[:-1] |= faults[1:]
    if meter.gaps is None and (faults | (lengths > HOUR)).any():
        row = int((faults | (lengths > HOUR)).argmax())
        fault = "the running total falls" if faults[row] else f"there is a gap after {times.show(row)}"
        zone = "; if the clocks changed, give zone=" if times.offsets is None and lengths[row] > HOUR else ""
        raise ValueError(f"{times.place(row + 1)}: {fault}; {GAPS}{zone}")
    # The energy over a hole is known, so it is spread evenly, unless such days are to be left out.
    faults |= lengths > (HOUR if meter.gaps == "drop" else LONGEST_FILLED)
    if faults.all():
        raise ValueError(f"{times.layout.place}: the readings must be at most an hour apart, and must rise")
    # No later total closes the last interval of a file that ends at 23:00, so it repeats the one before.
    end = times.seconds[-1] + (0 if times.offsets is None else times.offsets[-1]) + lengths[-1]
    kept = np.append(~faults, end % DAY == 0 and not faults[-1])
    return times.part(kept), np.append(lengths, lengths[-1])[kept], np.append(energy, energy[-1])[kept]
