"""A meter file, and what has to be said about it where it does not say so itself."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, timedelta, timezone, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from cfrl.arguments import check_integer, check_text, suggestion
from cfrl.io.files import PathLike, check_path
from cfrl.settings import Choice, Flag, Number, ValueKind, check_fields, declared, setting
from cfrl.vertical.meters.stamps import ORDERS

UNITS = {"W": 1e-3, "kW": 1.0, "MW": 1e3, "Wh": 1e-3, "kWh": 1.0, "MWh": 1e3}  # in kW, or in kWh

_ANY, _GAPS = ValueKind(), Choice(("interpolate", "zero", "drop"))

Column = str | int


@dataclass(frozen=True)
class Meter:
    """A file for `read_profiles`, with options for what it does not state. docs/meters.md lists them."""

    path: PathLike
    _: KW_ONLY
    column: Column | Sequence[Column] | None = setting(_ANY, None, "NAME", "the readings; several are added")
    where: Mapping[Column, Any] | str | None = setting(_ANY, None, "COLUMN=VALUE", "the rows to keep")
    unit: str | None = setting(_ANY, None, "UNIT", "W, kW, MW, Wh, kWh or MWh")
    times: str | None = setting(Choice(("start", "end")), None, "END", "of its interval, that a time marks")
    totals: bool | None = setting(Flag(), None, "", "whether the readings are running totals of energy")
    zone: str | None = setting(_ANY, None, "ZONE", "the local clock, such as Europe/Berlin or +01:00")
    time_format: str | None = setting(_ANY, None, "FORMAT", "one of strptime, or unix, or excel")
    dates: str | None = setting(Choice(ORDERS), None, "ORDER", "for dates such as 01/02/2024")
    gaps: str | None = setting(_GAPS, None, "WAY", "what to do where readings are missing")
    scale: float | None = setting(Number(-1e9, 1e9, "[]"), None, "X", "multiplies the readings")

    def __post_init__(self) -> None:
        check_path("a meter file", self.path)
        check_fields(self)
        for name in ("unit", "zone", "time_format"):
            if getattr(self, name) is not None:
                check_text(name, getattr(self, name))
        if self.unit is not None:
            spellings = {unit.lower(): unit for unit in UNITS if unit[0] != "M"}  # mW is not MW
            object.__setattr__(self, "unit", spellings.get(self.unit.lower(), self.unit))
            if self.unit not in UNITS:
                raise ValueError(f"unit must be one of {', '.join(UNITS)}, got {self.unit!r:.60}")
        if self.column is not None:
            self._columns()
        self._clock()
        self._filters()

    def _with_defaults(self, options: Mapping[str, Any]) -> "Meter":
        """Return this file with those of the options that it does not set itself."""
        known = declared(Meter)
        if unknown := options.keys() - known:
            name = min(unknown)
            hint = suggestion(name, known) or f"; there are {', '.join(known)}"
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
