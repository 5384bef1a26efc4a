"""A meter file, and what has to be said about it where it does not say so itself."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, timedelta, timezone, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from cfrl.arguments import check_choice, check_flag, check_integer, check_number, suggestion
from cfrl.io.files import PathLike, check_path
from cfrl.vertical.meters.stamps import ORDERS

UNITS = {"W": 1e-3, "kW": 1.0, "MW": 1e3, "Wh": 1e-3, "kWh": 1.0, "MWh": 1e3}  # in kW, or in kWh

_CHOICES = {"times": ("start", "end"), "dates": ORDERS, "gaps": ("interpolate", "zero", "drop")}


@dataclass(frozen=True)
class Meter:
    """A file for `read_profiles`, with options for what the file does not state.

    Parameters
    ----------
    column : str, int or a list of them
        The readings' column: its header, or its number from 1. Several are added up.
    where : dict or str
        The rows to keep: `{"direction": "import"}`, or "direction=import". A list, or "a|b", keeps several.
    unit : "W", "kW", "MW", "Wh", "kWh" or "MWh"
        Power is the mean over a row's interval, and energy the sum.
    times : "start" or "end"
        Which end of its interval a row's time marks. By default the start.
    totals : bool
        Whether the readings are running totals of energy.
    zone : str
        The local clock, such as "Europe/Berlin" or "+01:00".
    time_format : str
        A format of `datetime.strptime`, with a space between columns; or "unix", or "excel".
    dates : "day-first" or "month-first"
        For dates such as 01/02/2024.
    gaps : "interpolate", "zero" or "drop"
        What to do where readings are missing; "drop" leaves those days out. By default they are an error.
    scale : float
        Multiplies the readings: −1 for output that is written as negative, or a transformer's ratio.
    """

    path: PathLike
    _: KW_ONLY
    column: str | int | Sequence[str | int] | None = None
    where: Mapping[str | int, str | Sequence[str]] | str | None = None
    unit: str | None = None
    times: str | None = None
    totals: bool | None = None
    zone: str | None = None
    time_format: str | None = None
    dates: str | None = None
    gaps: str | None = None
    scale: float | None = None

    def __post_init__(self) -> None:
        check_path("a meter file", self.path)
        for name in ("unit", "zone", "time_format"):
            if not isinstance(value := getattr(self, name), str | None):
                raise TypeError(f"{name} must be text, got {value!r:.60}")
        for name, choices in _CHOICES.items():
            if getattr(self, name) is not None:
                object.__setattr__(self, name, check_choice(name, getattr(self, name), choices))
        if self.unit is not None:
            spellings = {unit.lower(): unit for unit in UNITS if unit[0] != "M"}  # mW is not MW
            object.__setattr__(self, "unit", spellings.get(self.unit.lower(), self.unit))
            if self.unit not in UNITS:
                raise ValueError(f"unit must be one of {', '.join(UNITS)}, got {self.unit!r:.60}")
        if self.column is not None:
            self._columns()
        if self.totals is not None:
            check_flag("totals", self.totals)
        if self.scale is not None:
            check_number("scale", self.scale, -1e9, 1e9, "[]")
        self._clock()
        self._filters()

    def _with_defaults(self, options: Mapping[str, Any]) -> "Meter":
        """Return this file with those of the options that it does not set itself."""
        for name in options.keys() - OPTIONS:
            hint = suggestion(name, OPTIONS) or f"; there are {', '.join(OPTIONS)}"
            raise TypeError(f"a meter file has no option {name!r}{hint}")
        return dataclasses.replace(self, **{k: v for k, v in options.items() if getattr(self, k) is None})

    def _columns(self) -> list[str | int]:
        """Return `column` as a list."""
        columns: Any = self.column if isinstance(self.column, list | tuple) else [self.column]
        if not columns:
            raise ValueError("column must name at least one column")
        return [name if isinstance(name, str) else check_integer("column", name) for name in columns]

    def _clock(self) -> tzinfo | None:
        """Return `zone` as an object."""
        if self.zone is None:
            return None
        if self.zone.upper() in ("UTC", "Z"):
            return UTC
        if fixed := re.fullmatch(r"([-+])(0?\d|1[0-4])(?::?([0-5]\d))?", self.zone):
            return timezone(int(fixed[1] + "1") * timedelta(hours=int(fixed[2]), minutes=int(fixed[3] or 0)))
        try:
            return ZoneInfo(self.zone)
        except (KeyError, OSError, ValueError):
            raise ValueError(
                f"zone must be a time zone such as 'Europe/Berlin' or '+01:00', got {self.zone!r:.60}"
            ) from None

    def _filters(self) -> dict[str | int, set[str]]:
        """Return `where` as the cells to keep in each column, in lower case."""
        where: Any = {} if self.where is None else self.where
        if isinstance(where, str) and "=" in where:
            where = {where.partition("=")[0]: where.partition("=")[2].split("|")}
        if not isinstance(where, Mapping):
            raise ValueError(f"where must be 'COLUMN=VALUE' or a dict, got {where!r:.60}")
        listed = {name: v if isinstance(v, list | tuple | set) else [v] for name, v in where.items()}
        return {name: {str(value).strip().casefold() for value in values} for name, values in listed.items()}


OPTIONS = tuple(field.name for field in dataclasses.fields(Meter))[1:]
