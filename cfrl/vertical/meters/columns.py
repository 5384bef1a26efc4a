"""Which rows and which column of a meter file hold its readings, and in what unit."""

import dataclasses
import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.vertical.meters.layout import FileLayout, is_number
from cfrl.vertical.meters.meter import Meter
from cfrl.vertical.meters.units import foreign_unit, is_figure, split_unit, units_in, words

Rows = NDArray[np.intp]

GAPS = "give gaps='interpolate', 'zero' or 'drop'"

_POWER = re.compile(r"load|power|demand|output", re.IGNORECASE)
_ENERGY = re.compile(r"energ\w*|consum\w*|usage|verbrauch|volume", re.IGNORECASE)
_READING = re.compile(rf"{_POWER.pattern}|pv|value|reading|usage|consum|energ|import|export", re.IGNORECASE)
_BESIDE = re.compile(
    r"cost|price|tariff|capacity|contract|rating|limit|factor|reactive|apparent|voltage|co2|\bid\b|\btype",
    re.IGNORECASE,
)
_PLACEHOLDER = re.compile(r"-?9{3,}\.[09]+|-99\.[09]+|(-32768|32767|65535|-?214748364[78]|4294967295)\.0")


def select_rows(layout: FileLayout, meter: Meter) -> Rows:
    """Return the rows that `where` keeps."""
    kept = np.ones(len(layout.table), np.bool_)
    for name, wanted in meter._filters().items():
        codes, cells = layout.table.distinct(layout.find("where", name))
        if absent := wanted - {cell.casefold() for cell in cells}:
            raise ValueError(
                f"{layout.place}: where finds no row with {min(absent)!r:.60} in {name!r:.60}, "
                f"which holds {', '.join(f'{cell!r:.60}' for cell in cells[:10])}"
            )
        kept &= np.array([cell.casefold() in wanted for cell in cells])[codes]
    return np.flatnonzero(kept)


def cells_of(layout: FileLayout, column: int, rows: Rows) -> tuple[Rows, list[str]]:
    """Return each row's index into a list of the cells that a column has in these rows."""
    codes, cells = layout.table.distinct(column)
    used, codes = np.unique(codes[rows], return_inverse=True)
    return codes, [cells[code] for code in used]


def choose_column(layout: FileLayout, rows: Rows, meter: Meter) -> int:
    """Return the column that the option names, or the only one that can be meant."""
    if meter.column is not None:
        return layout.find("column", meter.column)
    numbers = {c: set(filter(is_number, cells_of(layout, c, rows)[1])) for c in layout.others}
    names = {column: words(layout.name(column)) for column in numbers}
    units = {column: units_in(name, header=True) for column, name in names.items()}
    signs: list[Callable[[int], object]] = [
        lambda c: not (_BESIDE.search(names[c]) or foreign_unit(names[c])),
        lambda c: units[c] or _READING.search(names[c]),
        lambda c: len({float(split_unit(cell)[0].replace(",", ".")) for cell in numbers[c]}) > 1,
        lambda c: units[c] == {"kW"},
        lambda c: not units[c] and _POWER.search(names[c]),
        lambda c: units[c],
    ]
    columns = [column for column in numbers if numbers[column]]
    for sign in signs:
        columns = list(filter(sign, columns)) or columns
    if len(columns) != 1:
        advice = f"give column=, one of {layout.listed(columns or layout.others)}"
        raise ValueError(f"{layout.place}: cannot tell which column holds the readings; {advice}")
    return columns[0]


def read_values(layout: FileLayout, column: int, rows: Rows, meter: Meter) -> NDArray[np.float64]:
    """Return the readings as they are written, with NaN for a missing one."""
    codes, cells = cells_of(layout, column, rows)
    bare = np.array([split_unit(cell)[0] if re.match(r"[^#]*\d", cell) else "" for cell in cells], object)
    everywhere = np.full(len(layout.table), "", object)
    everywhere[rows] = bare[codes]
    table = dataclasses.replace(layout.table, frame=layout.table.frame[[]].assign(reading=everywhere))
    values = table.numbers(0, "a number", blanks=True)[rows]

    # Loggers write -9999 and the like for no reading. Such a number is real only among others of its size.
    distinct = np.unique(values[np.isfinite(values)])
    odd = np.array([bool(_PLACEHOLDER.fullmatch(str(value))) for value in distinct.tolist()], np.bool_)
    least, most = distinct[~odd].min(initial=0), distinct[~odd].max(initial=0)
    placeholders = distinct[odd & ((distinct < 3 * least) | ((distinct > 10 * most) & (most > 0)))]
    values[np.isin(values, placeholders)] = np.nan
    if meter.gaps is None and np.isnan(values).any():
        row = int(np.isnan(values).argmax())
        raise ValueError(
            f"{table.place(rows[row])}: {cells[codes[row]]!r:.60} is not a number that a meter reads; "
            f"if the value is missing, {GAPS}"
        )
    return values


def read_units(layout: FileLayout, column: int, rows: Rows, meter: Meter) -> NDArray[Any] | None:
    """Return each row's unit, from its cells, the header, the option or the title; None if none gives it."""
    name = layout.name(column)
    # A title with a comma in it passes for a header, and then its first part stands over the times.
    named = units_in(name, header=True) | units_in(layout.name(layout.times[0][0]))
    claims = [np.full(len(rows), unit) for unit in sorted(named)]
    claims += [units for c in layout.others if (units := _in_cells(layout, c, column, rows)) is not None]
    if claims and all((claim == claims[0]).all() for claim in claims) and (claims[0] != "").all():
        if meter.unit is not None and (claims[0] != meter.unit).any():
            raise ValueError(
                f"{layout.place}: the file states {min(set(claims[0]) - {meter.unit})}, but unit is "
                f"{meter.unit!r}; give unit= only for files that state none, or correct the file"
            )
        return claims[0]
    if meter.unit is not None:
        return np.full(len(rows), meter.unit)
    stated = {str(unit) or "no unit" for claim in claims for unit in np.unique(claim)}
    if not claims and (foreign := foreign_unit(name)):
        raise ValueError(f"{layout.place}: {name!r:.60} is in {foreign}; give column=, or unit= and scale=")
    if len(stated := stated or _in_title(layout, column)) > 1:
        raise ValueError(
            f"{layout.place}: the file states {' and '.join(sorted(stated))} for {name!r:.60}; "
            "give unit= with the right one, or where= to keep some of the rows"
        )
    if stated:
        return np.full(len(rows), stated.pop())
    if doubt := _doubt(layout, name, meter):
        warnings.warn(
            f"{layout.place}: the file mentions {doubt}, but states no unit for {name!r:.60}, which is "
            f"read as {'kWh' if meter.totals else 'kW'}; give unit= to be sure",
            stacklevel=2,
        )
    return None


def _doubt(layout: FileLayout, name: str, meter: Meter) -> str | None:
    """Return what in a title, a footer or the column's `name` suggests that the readings are not in kW."""
    remarks = [cell for _, cells in layout.table.above for cell in cells]
    remarks += [cell for cell in layout.table.distinct(layout.times[0][0])[1] if not cell[:1].isdigit()]
    if others := {unit for cell in remarks for unit in units_in(cell)} - {"kW"}:
        return min(others)
    energy = None if meter.totals or _POWER.search(name) else _ENERGY.search(name)
    return energy[0].lower() if energy else None


def _in_cells(layout: FileLayout, column: int, readings: int, rows: Rows) -> NDArray[Any] | None:
    """Return the unit in each cell of a column, or "", if enough have one that it is no remark."""
    codes, cells = cells_of(layout, column, rows)
    if column == readings:
        units = [split_unit(cell)[1] for cell in cells]
    else:
        named = (set() if is_number(cell) else units_in(cell) for cell in cells)
        units = [found.pop() if len(found) == 1 else "" for found in named]
    each: NDArray[Any] = np.array(units)[codes]
    return each if np.mean(each != "") >= 0.1 else None


def _in_title(layout: FileLayout, column: int) -> set[str]:
    """Return the units above the readings, but for figures, and for those that head another column."""
    units = set()
    for row in layout.table.above:
        cells = row[1]
        heads = row in layout.headers and (row == layout.headers[-1] or any(cells[column : column + 1]))
        if not is_figure(cells):
            units |= {
                u
                for c, cell in enumerate(cells)
                for u in units_in(cell)
                if not (heads and c in layout.others)
            }
    return units
