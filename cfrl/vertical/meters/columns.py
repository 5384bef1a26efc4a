"""Which rows and which columns of a meter file hold its readings, and in what unit."""

import dataclasses
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.vertical.meters.layout import FileLayout, is_number
from cfrl.vertical.meters.meter import Meter
from cfrl.vertical.meters.units import is_figure, other_quantity, split_unit, unclear_unit, units_in

RowNumbers = NDArray[np.intp]

GAPS = "give gaps='interpolate', 'zero' or 'drop'"

_NINES = re.compile(r"-?9{3,}\.[09]+|-99\.[09]+")
_OVERFLOWS = {"32767", "32768", "65535", "2147483647", "2147483648", "4294967295"}  # with any decimal point
_HUGE, _LEAP = 1e5, 1000  # no meter leaps to so large a number, by such a factor, with nothing in between


def select_rows(layout: FileLayout, meter: Meter) -> RowNumbers:
    """Return the rows that `where` keeps."""
    kept = np.ones(len(layout.table), np.bool_)
    for name, wanted in meter._filters().items():
        codes, cells = layout.table.distinct(layout.find("where", name))
        if absent := wanted - {cell.casefold() for cell in cells}:
            raise ValueError(
                f"{layout.place}: where finds no row with {min(absent)!r:.60} in {name!r:.60}, "
                f"which holds {quoted(cells)}"
            )
        kept &= np.array([cell.casefold() in wanted for cell in cells])[codes]
    return np.flatnonzero(kept)


def cells_of(layout: FileLayout, column: int, rows: RowNumbers) -> tuple[RowNumbers, list[str]]:
    """Return each row's index into a list of the cells that a column has in these rows."""
    codes, cells = layout.table.distinct(column)
    used, codes = np.unique(codes[rows], return_inverse=True)
    return codes, [cells[code] for code in used]


def quoted(cells: list[str], most: int = 12) -> str:
    """Return the first few of some cells, for a message."""
    return ", ".join(f"{cell!r:.40}" for cell in cells[:most]) + (", ..." if len(cells) > most else "")


def choose_columns(layout: FileLayout, rows: RowNumbers, meter: Meter) -> list[int]:
    """Return the columns that the option names, or else the only one that varies or that has a unit."""
    if meter.column is not None:
        names = meter._columns()
        if isinstance(meter.column, str) and not layout.matches(meter.column):
            names = [*meter.column.strip("[]").split(",")]  # as a command line gives several
        columns = [layout.find("column", name) for name in names]
        if len(set(columns)) < len(columns):
            raise ValueError(f"{layout.place}: column names one column twice, in {meter.column!r:.60}")
        return columns
    numbers = {column: _numbers_in(layout, column, rows) for column in layout.others}
    numeric = [column for column in numbers if numbers[column]]
    varying = [column for column in numeric if len(numbers[column]) > 1]
    readings = [column for column in varying if not other_quantity(layout.name(column))]
    found = _with_unit(layout, varying, rows)
    if not found:  # Where one column varies and another has the unit, either may be meant.
        found = readings + _with_unit(layout, numeric, rows)
    if not found and not varying:
        found = numeric
    if len(found) != 1 or other_quantity(layout.name(found[0])):
        raise ValueError(
            f"{layout.place}: cannot tell which column holds the readings; give column=, with one or "
            f"several to add up. {_contents(layout, rows)}"
        )
    return found


def _numbers_in(layout: FileLayout, column: int, rows: RowNumbers) -> set[float]:
    cells = filter(is_number, cells_of(layout, column, rows)[1])
    return {float(split_unit(cell)[0].replace(",", ".")) for cell in cells}


def _with_unit(layout: FileLayout, numeric: list[int], rows: RowNumbers) -> list[int]:
    """Return those of some numeric columns for which the file states a unit of power or energy."""
    own = [c for c in numeric if units_in(layout.name(c), header=True) or _in_cells(layout, c, rows).any()]
    # A unit in a text column or in the title may belong to any column that does not call itself otherwise.
    unnamed = [c for c in numeric if c not in own and not other_quantity(layout.name(c))]
    if any(_in_cells(layout, c, rows).any() for c in layout.others if c not in numeric):
        return own + unnamed
    return own or [column for column in unnamed if _in_title(layout, column)]


def _contents(layout: FileLayout, rows: RowNumbers) -> str:
    """Say what the columns hold."""
    held = (
        f"{layout.listed([c])} with {quoted(cells_of(layout, c, rows)[1], 2)}" for c in layout.others[:20]
    )
    return f"The columns are {'; '.join(held)}"


def read_values(layout: FileLayout, column: int, rows: RowNumbers, meter: Meter) -> NDArray[np.float64]:
    """Return the readings as they are written, with NaN for a missing one."""
    codes, cells = cells_of(layout, column, rows)
    bare = np.array([split_unit(cell)[0] if re.match(r"[^#]*\d", cell) else "" for cell in cells], object)
    everywhere = np.full(len(layout.table), "", object)
    everywhere[rows] = bare[codes]
    table = dataclasses.replace(layout.table, frame=layout.table.frame[[]].assign(reading=everywhere))
    values = table.numbers(0, "a number", blanks=True)[rows]
    values[np.isin(values, _placeholders(values[np.isfinite(values)]))] = np.nan
    if meter.gaps is None and np.isnan(values).any():
        row = int(np.isnan(values).argmax())
        raise ValueError(
            f"{table.place(rows[row])}: {cells[codes[row]]!r:.60} is not a number that a meter reads; "
            f"if the value is missing, {GAPS}"
        )
    return values


def _placeholders(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return what a logger has written for no reading, such as -9999. Among others of its size it is real."""
    distinct = np.unique(values)
    texts = map(str, distinct.tolist())
    odd = np.array(
        [bool(_NINES.fullmatch(t)) or t.replace(".", "").strip("-0") in _OVERFLOWS for t in texts], bool
    )
    least, most = distinct[~odd].min(initial=0), distinct[~odd].max(initial=0)
    odd &= (distinct < 3 * least) | ((distinct > 10 * most) & (most > 0))
    sizes = np.sort(abs(values[values != 0]))
    upper_half = sizes[len(sizes) // 2 :]
    leaps = upper_half[1:][upper_half[1:] > np.maximum(_LEAP * upper_half[:-1], _HUGE)]
    return np.extract(odd | (abs(distinct) >= leaps.min(initial=np.inf)), distinct)


def read_units(layout: FileLayout, column: int, rows: RowNumbers, meter: Meter) -> NDArray[Any]:
    """Return each row's unit: from the cells and the header, or else the title, or else the option."""
    name, other = layout.name(column), other_quantity(layout.name(column), units_only=True)
    if other and meter.scale is None:
        raise ValueError(
            f"{layout.place}: {name!r:.60} is in {other}; give unit= and the scale= that converts it"
        )
    # A title with a comma in it passes for a header, and then its first part stands over the times.
    named = units_in(name, header=True) | units_in(layout.name(layout.times[0][0]))
    claims = [np.full(len(rows), unit) for unit in sorted(named)]
    beside = [c for c in layout.others if c == column or not _numbers_in(layout, c, rows)]
    claims += [units for c in beside if (units := _in_cells(layout, c, rows)).any()]
    if not claims and not (other or unclear_unit(name)):
        claims = [np.full(len(rows), unit) for unit in sorted(_in_title(layout, column))]
    stated = sorted({str(unit) or "no unit" for claim in claims for unit in np.unique(claim)})
    if claims and "no unit" not in stated and all((claim == claims[0]).all() for claim in claims):
        if meter.unit is not None and stated != [meter.unit]:
            raise ValueError(
                f"{layout.place}: the file states {' and '.join(stated)}, but unit is {meter.unit!r}; "
                "give unit= only for files that state none, or correct the file"
            )
        return claims[0]
    if meter.unit is not None:
        return np.full(len(rows), meter.unit)
    found = " and ".join(stated) or unclear_unit(name) or "no unit"
    raise ValueError(
        f"{layout.place}: the file states {found} for {name!r:.60}; give unit=, one of W, kW, MW, Wh, kWh "
        f"and MWh. {_contents(layout, rows)}"
    )


def _in_cells(layout: FileLayout, column: int, rows: RowNumbers) -> NDArray[Any]:
    """Return the unit in each cell of a column, or "". Where only a few have one, they are remarks."""
    codes, cells = cells_of(layout, column, rows)
    named = ({split_unit(cell)[1]} if is_number(cell) else units_in(cell) for cell in cells)
    units = np.array([found.pop() if len(found) == 1 else "" for found in named], object)[codes]
    return units if np.mean(units != "") >= 0.1 else np.full(len(rows), "", object)


def _in_title(layout: FileLayout, column: int) -> set[str]:
    """Return the units above the readings, but for figures, and for those that head another column."""
    units: set[str] = set()
    for row in layout.table.above:
        cells = row[1]
        heads = row in layout.headers and (row == layout.headers[-1] or any(cells[column : column + 1]))
        if not is_figure(cells):
            own = [cell for c, cell in enumerate(cells) if not (heads and c in layout.others)]
            units.update(*map(units_in, own))
    return units
