"""Finding the times and the kW in one CSV file."""

import csv
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cfrl.vertical.meters.stamps import Stamp, parse_stamp

MAX_FILE_BYTES = 64 * 2**20
MAX_TITLE_LINES = 200

_SEPARATORS = ";\t|,"
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_CLOCK = re.compile(r"\d{1,2}:\d\d")
_KW = re.compile(r"k ?w(?![a-z])|kilowatts?(?![ -]?[a-z])", re.IGNORECASE)
_POWER = re.compile(r"load|power|pv|demand|output", re.IGNORECASE)
_OTHER_UNIT = re.compile(r"(?<![a-z])([km]?wh|(kilo)?watt[ -]?hours?|m?w|watts?)(?![a-z])", re.IGNORECASE)

Row = tuple[int, list[str]]


class Table(NamedTuple):
    """A file's readings. `places` holds the file and line of each."""

    places: list[str]
    stamps: list[Stamp]
    kw: list[float]


def read_table(path: Path) -> Table:
    """Return the readings in a file, below whatever title and header it has."""
    if not path.is_file():
        raise ValueError(f"{path} {'is not a file' if path.exists() else 'does not exist'}")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"{path} is too large: the limit is {MAX_FILE_BYTES >> 20} MiB")
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text: save it as UTF-8 CSV") from None
    separator, line, time = _first_reading(path, lines)
    rows = [(n, cells) for n, text in enumerate(lines, 1) if any(cells := _cells(path, n, text, separator))]
    first = next(index for index, (n, _) in enumerate(rows) if n == line)
    while first and _is_reading(rows[first - 1][1], time):
        first -= 1
    headers = _headers(rows[max(first - 2, 0) : first], time)
    rows = rows[first:]
    column = _kw_column(path, headers, rows, time)

    width = max(len(cells) for _, cells in headers or rows[:1])
    places, stamps = [f"{path}, line {n}" for n, _ in rows], []
    for place, (_, cells) in zip(places, rows, strict=True):
        if (stamp := parse_stamp(_joined(cells, time))) is None:
            raise ValueError(f"{place}: {_joined(cells, time)!r:.60} is not a time such as 2024-01-31 13:00")
        if any(cells[width:]):
            raise ValueError(
                f"{place} has more than {width} cells; a decimal comma needs semicolons between cells"
            )
        stamps.append(stamp)
    return Table(places, stamps, _numbers([_joined(cells, [column]) for _, cells in rows], places, separator))


def _cells(path: Path, line: int, text: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True))]
    except csv.Error as error:
        raise ValueError(f"{path}, line {line}: {error}") from None


def _joined(cells: list[str], columns: Sequence[int]) -> str:
    return " ".join(cells[columns[0] : columns[-1] + 1])


def _is_reading(cells: list[str], time: list[int]) -> bool:
    """Tell a reading whose time or value is broken, which must be reported, from a title or a header."""
    when = _joined(cells, time)
    return bool(parse_stamp(when) or (when[:1].isdigit() and any(map(_NUMBER.fullmatch, cells))))


def _first_reading(path: Path, lines: list[str]) -> tuple[str, int, list[int]]:
    """Return the separator, the first line with a time and a number, and the time's one or two columns."""
    found = None
    for line, text in enumerate(lines[:MAX_TITLE_LINES], 1):
        for separator in _SEPARATORS:
            cells = _cells(path, line, text, separator)
            dated = next((column for column, cell in enumerate(cells) if parse_stamp(cell)), None)
            if dated is not None and any(map(_NUMBER.fullmatch, cells)):
                if found:
                    return found
                apart = ":" not in cells[dated] and _CLOCK.match(_joined(cells, [dated + 1]))
                found = separator, line, [dated, dated + 1] if apart else [dated]
                break
        else:
            if _KW.search(text) and not text[:1].isdigit():
                found = None  # One such line above the header is part of the title.
    if found:
        return found
    raise ValueError(
        f"{path} has no row with a time and a number of kW, such as '2024-01-31 13:00,1.5', in its first "
        f"{MAX_TITLE_LINES} lines; a spreadsheet must save its times as dates, not as serial numbers"
    )


def _headers(above: list[Row], time: list[int]) -> list[Row]:
    """Return those of the two rows above the readings that name the columns, and are no title."""
    headers = [row for row in above if len(row[1]) > max(time[-1], 1)]
    if len(headers) == 2 and _joined(last := headers[1][1], time):
        has_unit = any(_KW.search(cell) or _OTHER_UNIT.search(cell) for cell in last)
        if has_unit or len(last) < len(headers[0][1]):
            return headers[1:]
    return headers


def _kw_column(path: Path, headers: list[Row], rows: list[Row], time: list[int]) -> int:
    numeric = {
        c for _, cells in rows[:MAX_TITLE_LINES] for c, cell in enumerate(cells) if _NUMBER.fullmatch(cell)
    }
    width = max(len(cells) for _, cells in headers or rows[:1])
    names = {
        c: " ".join(_joined(cells, [c]) for _, cells in headers).strip()
        for c in range(width)
        if c not in time
    }
    place = f"{path}, line {(headers[-1] if headers else rows[0])[0]}"
    for chosen in (
        [c for c, name in names.items() if _KW.search(name)],
        [c for c in names if c in numeric],
        [c for c, name in names.items() if c in numeric and _POWER.search(name)],
    ):
        if len(chosen) == 1:
            name = names[chosen[0]]
            if not _KW.search(name) and (unit := _OTHER_UNIT.search(name)):
                raise ValueError(f"{place}: the column {name!r:.60} is in {unit[0]}; convert it to kW")
            return chosen[0]
    raise ValueError(
        f"{place}: cannot tell which column holds the power; put 'kW' in the header of just that one"
    )


def _numbers(texts: list[str], places: list[str], separator: str) -> list[float]:
    marks: dict[str, int] = {}
    values = []
    for row, text in enumerate(texts):
        value = float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else math.nan
        if not math.isfinite(value):
            raise ValueError(
                f"{places[row]}: {text!r:.60} is not a number of kW, such as 1234.5 (no thousands marks)"
            )
        for mark in set(text) & set(".,"):
            marks.setdefault(mark, row)
        if len(marks) > 1:
            raise ValueError(f"{places[row]}: {text!r:.60} has another decimal mark than the rows above")
        values.append(value)
    unusual = "." if separator == ";" else ","
    if unusual in marks and all(_THOUSANDS.fullmatch(text) for text in texts if unusual in text):
        row = marks[unusual]
        raise ValueError(
            f"{places[row]}: {texts[row]!r} is ambiguous, since {unusual!r} may mark thousands; use decimal "
            "commas between semicolons or decimal points between commas, and no marks for thousands"
        )
    return values
