"""Users' own load and PV readings, one CSV file for each party."""

import warnings
from collections.abc import Iterable, Mapping
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from cfrl.io.files import PathLike, check_path
from cfrl.vertical.meters.hours import Days, local_clocks, whole_days
from cfrl.vertical.meters.intervals import read_intervals
from cfrl.vertical.meters.meter import Meter
from cfrl.vertical.meters.profiles import Profiles
from cfrl.words import counted

Source = PathLike | Meter


def read_profiles(
    households: Mapping[str, Source] | Iterable[Source],
    pv: Source,
    **options: Any,
) -> Profiles:
    """Return the hourly mean kW in CSV files of meter readings, for the whole days that all of them have.

    Parameters
    ----------
    households
        A file for each household: a dict by name, or a list, whose files' stems are the names. A file is a
        path, or a `Meter` with options of its own.
    pv
        The PV company's file.
    **options
        The options of `Meter`, for every file that does not set them itself.
    """
    named = _named(households)
    meters = [meter._with_defaults(options) for meter in (*named.values(), as_meter("pv", pv))]
    files = [read_intervals(meter) for meter in meters]
    clocks = local_clocks(files)
    days = [whole_days(file, clock, pv=file is files[-1]) for file, clock in zip(files, clocks, strict=True)]
    common = reduce(np.intersect1d, (each.dates for each in days))
    if any(len(each.dates) > len(common) for each in days):
        spans = "; ".join(f"{m.path} has {span(each.dates)}" for m, each in zip(meters, days, strict=True))
        if not len(common):
            raise ValueError(f"the files have no whole day in common: {spans}")
        warnings.warn(f"the files are cut to their common {span(common)}: {spans}", stacklevel=2)
    kw = [each.kw[np.isin(each.dates, common)] for each in days]
    profiles = Profiles(dict(zip(named, kw[:-1], strict=True)), kw[-1])
    profiles.sources = tuple(map(describe, meters, days))
    return profiles


def read_meter(source: Source, *, pv: bool = False, **options: Any) -> Days:
    """Return the whole days of one file, for a party that holds no other."""
    file = read_intervals(as_meter("meter", source)._with_defaults(options))
    return whole_days(file, local_clocks([file])[0], pv=pv)


def describe(meter: Meter, days: Days) -> str:
    """Say in a line what was read from a file."""
    return f"{meter.path}: {days.read}; {span(days.dates)}; mean {days.kw.mean():.4g} kW"


def span(dates: Any) -> str:
    """Return the number of some days, and the first and the last."""
    return f"{counted(len(dates), 'day')}, {dates[0]} to {dates[-1]}"


def as_meter(name: str, source: Source) -> Meter:
    """Return a path as a `Meter` without options."""
    return source if isinstance(source, Meter) else Meter(check_path(name, source))


def _named(households: Mapping[str, Source] | Iterable[Source]) -> dict[str, Meter]:
    if isinstance(households, str) or not isinstance(households, Iterable):
        raise TypeError(f"households must be a list or a dict of files, got {households!r}")
    if isinstance(households, Mapping):
        named = {name: as_meter("households", source) for name, source in households.items()}
    else:
        meters = [as_meter("households", source) for source in households]
        named = {Path(meter.path).stem: meter for meter in meters}
        if len(named) < len(meters):
            named = {f"{Path(meter.path).stem}_{number}": meter for number, meter in enumerate(meters, 1)}
    if not named:
        raise ValueError("households must name at least one file")
    return named
