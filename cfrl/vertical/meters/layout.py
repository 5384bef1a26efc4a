"""Finding the title, the header and the times in a meter file."""

from dataclasses import dataclass
from pathlib import Path

from cfrl.io.table import MAX_HEAD_LINES, NUMBER, FileTable, Row, read_table, split_head
from cfrl.vertical.meters.stamps import CLOCK, parse_stamp, split_range
from cfrl.vertical.meters.units import is_figure, split_unit

MAX_FILE_BYTES = 64 * 2**20
ONE_TO_A_ROW = "save one series of readings in a file, with one reading in each row"

_MOST_HEADERS = 3
_MOST_TIME_CELLS = 6  # from the year to the second

Columns = tuple[int, ...]  # whose cells together spell one time


@dataclass(frozen=True, eq=False)
class FileLayout:
    """A file's rows of readings, the lines that name their columns, and each way in which they tell time."""

    table: FileTable
    headers: list[Row]
    times: list[Columns]
    width: int

    @property
    def place(self) -> str:
        """Where the header is, for a message."""
        return f"{self.table.name}, line {self.headers[-1][0] if self.headers else self.table.first_line}"

    @property
    def others(self) -> list[int]:
        """The columns that hold no time."""
        return [column for column in range(self.width) if not any(column in time for time in self.times)]

    def names(self, column: int) -> list[str]:
        """Return what each line of the header says of a column."""
        return [cells[column] for _, cells in self.headers if column < len(cells) and cells[column]]

    def name(self, column: int) -> str:
        """Return a column's header, or else its number from 1."""
        return " ".join(self.names(column)) or str(column + 1)

    def matches(self, wanted: str | int) -> list[int]:
        """Return the columns with this header, or else the one with this number."""
        text = str(wanted).strip().casefold()
        found = [c for c in self.others if text in map(str.casefold, (self.name(c), *self.names(c)))]
        if found and isinstance(wanted, str):
            return found
        return [column for column in self.others if text == str(column + 1)]

    def find(self, option: str, wanted: str | int) -> int:
        """Return the column that an option names."""
        found = self.matches(wanted)
        if len(found) != 1:
            raise ValueError(
                f"{self.place}: {option} must name one column, by its header or its number, got "
                f"{wanted!r:.60}; there are {self.listed(self.others)}"
            )
        return found[0]

    def listed(self, columns: list[int]) -> str:
        """Return some columns' numbers and names, for a message."""
        return ", ".join(f"{column + 1} ({self.name(column)!r:.50})" for column in columns[:20])


def is_number(cell: str) -> bool:
    """Return whether a cell is a number, with or without a unit."""
    return bool(NUMBER.fullmatch(split_unit(cell)[0]))


def read_layout(path: Path, form: str | None) -> FileLayout:
    """Read a file whose times are in this format, or else in a usual one."""
    if path.is_file() and path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"{path} is too large: the limit is {MAX_FILE_BYTES >> 20} MiB")
    head = split_head(path)
    if any(cells[0] == "100" and cells[1:2] in (["NEM12"], ["NEM13"]) for _, cells in head[","]):
        raise ValueError(f"{path} is in the NEM format, which is not read; {ONE_TO_A_ROW}")
    starts = {separator: found for separator, rows in head.items() if (found := _first_reading(rows, form))}
    if not starts:
        raise ValueError(
            f"{path} has no row with a time and a number, such as '2024-01-31 13:00,1.5', in its first "
            f"{MAX_HEAD_LINES} lines; give time_format=, such as '%Y%m%d %H', 'unix', or 'excel' for a "
            "spreadsheet's serial numbers. Files with a day in each row are not read"
        )
    separator = min(starts, key=lambda each: starts[each][0])
    (_, first, times), rows = starts[separator], head[separator]
    while first and _is_broken_reading(rows[first - 1][1], times[0], form):
        first -= 1
    headers, width = _headers(rows[:first], times[0]), len(rows[first][1])
    if headers:  # a wider row is the sign of a decimal comma
        width = max(len(headers[-1][1]), min(width, max(len(cells) for _, cells in headers)))
    table = read_table(path, separator, rows[first][0])
    table.check_width(width := max(width, *(max(time) + 1 for time in times)))
    return FileLayout(table, headers, times, width)


def _first_reading(rows: list[Row], form: str | None) -> tuple[bool, int, list[Columns]] | None:
    """Return whether it stands alone, as a title's date may; its index; and the columns of its times."""
    alone = None
    for index, (_, cells) in enumerate(rows):
        if not (times := _times(cells, form)):
            continue
        if any(is_number(cell) for c, cell in enumerate(cells) if not any(c in time for time in times)):
            below = _next_row([cells for _, cells in rows[index + 1 :]])
            again = _times(below, form)
            if again[:1] == times[:1] and (form or any(":" in cell for cell in cells + below)):
                return False, index, max(times, again, key=len)
            alone = alone or (True, index, times)
    return alone


def _next_row(lines: list[list[str]]) -> list[str]:
    """Pass over the rest of a quoted cell that spans lines, and over remarks, which are refused later."""
    closing = next((i for i, cells in enumerate(lines[:10]) if "".join(cells).count('"') % 2), -1)
    return next((cells for cells in lines[closing + 1 :] if len(cells) > 1), [])


def _times(cells: list[str], form: str | None) -> list[Columns]:
    """Return the columns of each time in a row. A time of day goes with the date before it, or after it."""
    if form is not None:
        found: list[Columns] = []
        for start in range(len(cells)):
            ends = range(start + 1, min(start + _MOST_TIME_CELLS, len(cells)) + 1)
            end = next((end for end in ends if parse_stamp(" ".join(cells[start:end]), form)), None)
            if end and not (found and start in found[-1]):
                found.append(tuple(range(start, end)))
        return found[:1] if form in ("unix", "excel") else found
    dated = [column for column, cell in enumerate(cells) if parse_stamp(split_range(cell)[0])]
    days = [column for column in dated if ":" not in cells[column]]
    found = [(column,) for column in dated if column not in days]
    for column, cell in enumerate(cells):
        if days and CLOCK.match(cell):
            found.append((max((day for day in days if day < column), default=days[0]), column))
    return sorted(found, key=max) or [(day,) for day in days]


def _is_broken_reading(cells: list[str], time: Columns, form: str | None) -> bool:
    """Tell a reading whose time or value is broken, which must be reported, from a title or a header."""
    when = split_range(" ".join(cells[column] for column in time if column < len(cells)))[0]
    return bool(parse_stamp(when, form) or (when[:1].isdigit() and any(map(is_number, cells))))


def _headers(above: list[Row], time: Columns) -> list[Row]:
    """Return the last rows above the readings, as far as they name columns and are no title."""
    headers: list[Row] = []
    for line, cells in above[::-1][:_MOST_HEADERS]:
        if len(cells) <= max(*time, 1) or any(split_unit(cell)[1] for cell in cells):
            break
        if headers:
            titled = is_figure(cells) or any(is_number(cell) or parse_stamp(cell) for cell in cells)
            if titled or not any(cells[1:]) or len(cells) < len(headers[-1][1]):
                break
        headers.insert(0, (line, cells))
    return headers
