"""Tables as people save them, read by pandas: logs and meter files.

`split_head` shows a file's first lines under each separator, and the caller, who knows what it looks for,
finds the separator and the first line of data. `read_table` reads from there on.
"""

import csv
import re
import warnings
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from cfrl.io.text import MAX_HEAD_LINES as MAX_HEAD_LINES
from cfrl.io.text import TextFile
from cfrl.machine import check_memory, usable_cores

if TYPE_CHECKING:
    import pandas as pd

SEPARATORS = ";\t|,"
MAX_COLUMNS = 2000
NUMBER = re.compile(r"[-+]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)(e[-+]?[0-9]+)?", re.IGNORECASE)

_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_BYTES_PER_CELL = 16
_WORTH_A_THREAD = 2**18  # rows
_SPARE_COLUMNS = 8  # empty ones at the ends of the rows that pandas is left to read
_MOST_COUNTED = 2**15  # whole numbers below this are their own indices, which spares hashing them

Row = tuple[int, list[str]]  # a line's number, from 1, and its stripped cells


@dataclass(frozen=True, eq=False)
class Table:
    """The rows of data that are not empty. Rows and columns are numbered from 0."""

    name: str
    frame: "pd.DataFrame"
    separator: str = ","

    def __len__(self) -> int:
        return len(self.frame)

    def place(self, row: int) -> str:
        """Say where a row is, for a message."""
        return f"{self.name}, row {self.frame.index[row]}"

    def distinct(self, column: int) -> tuple[NDArray[Any], list[Any]]:
        """Return each row's index into a list that has the column's values, and may have others.

        Text is stripped, and a blank is "".
        """
        if column in self._prepared:
            return self._prepared.pop(column)
        cells = self.frame.iloc[:, column]
        if cells.dtype == np.int64 and len(cells):
            numbers = cells.to_numpy()
            if (top := int(numbers.view(np.uint64).max())) < min(len(cells), _MOST_COUNTED):
                return numbers, list(range(top + 1))
        try:
            codes, values = cells.factorize()
        except (NotImplementedError, TypeError):  # cells such as lists cannot be hashed
            codes, values = cells.astype(object).map(str, na_action="ignore").factorize()
        listed = [value.strip() if isinstance(value, str) else value for value in values.tolist()]
        if codes.min(initial=0) < 0:
            return np.where(codes < 0, np.int32(len(listed)), codes), [*listed, ""]
        return codes, listed

    def prepare(self, columns: Collection[int]) -> None:
        """Work out the next `distinct` of some columns now, on several threads if the table is long."""
        if len(self) >= _WORTH_A_THREAD and len(columns) > 1:
            with ThreadPoolExecutor(usable_cores()) as pool:
                found = list(pool.map(self.distinct, columns))
            self._prepared.update(zip(columns, found, strict=True))

    @cached_property
    def _prepared(self) -> dict[int, tuple[NDArray[Any], list[Any]]]:
        return {}

    def texts(self, column: int) -> list[str]:
        """Return a column's cells as stripped text."""
        codes, values = self.distinct(column)
        return [str(values[code]) for code in codes.tolist()]

    def numbers(
        self, column: int, what: str, name: str = "", *, blanks: bool = False, missing: Collection[str] = ()
    ) -> NDArray[np.float64]:
        """Return a column of finite numbers, with decimal points or commas; with `blanks`, NaN for a blank.

        A message calls the column `name`, and says that a cell is not `what`. The words in `missing`, which
        are in lower case, count as blanks.
        """
        cells = self.frame.iloc[:, column]
        if cells.dtype.kind in "iuf":
            numbers: NDArray[np.float64] = cells.to_numpy(np.float64, na_value=np.nan)
            if np.isfinite(numbers).all() or (blanks and not np.isinf(numbers).any()):
                return numbers
        codes, values = self.distinct(column)
        texts = [str(value).replace("\N{MINUS SIGN}", "-") for value in values]
        if missing:
            texts = ["" if text.lower() in missing else text for text in texts]

        def refuse(wrong: Any, problem: str) -> None:
            if (rows := np.asarray(wrong, np.bool_)[codes]).any():
                text = texts[codes[row := int(rows.argmax())]]
                place = self.place(row) + (f", column {name!r:.60}" if name else "")
                raise ValueError(f"{place}: {f'{text!r:.60}' if text else 'a blank'} {problem}")

        numbers = np.array([float(t.replace(",", ".")) if NUMBER.fullmatch(t) else np.nan for t in texts])
        excused = np.array([blanks and not text for text in texts], np.bool_)
        refuse(~(np.isfinite(numbers) | excused), f"is not {what}, such as 1234.5 (no thousands marks)")
        marked = {mark: np.array([mark in text for text in texts], np.bool_) for mark in ".,"}
        if all(uses[codes].any() for uses in marked.values()):
            later = max(marked.values(), key=lambda uses: uses[codes].argmax())
            refuse(later, "has another decimal mark than the rows above")
        unusual = "." if self.separator == ";" else ","
        if all(_THOUSANDS.fullmatch(text) for text in texts if unusual in text):
            refuse(
                marked[unusual],
                f"is ambiguous, since {unusual!r} may mark thousands; use decimal commas between "
                "semicolons or decimal points between commas, and no marks for thousands",
            )
        parsed: NDArray[np.float64] = numbers[codes]
        return parsed


@dataclass(frozen=True, eq=False, kw_only=True)
class FileTable(Table):
    """A table from a text file. `above` holds the lines before its data: titles, headers and units."""

    file: TextFile
    above: list[Row]
    first_line: int

    @cached_property
    def lines(self) -> NDArray[np.int64]:
        """The line on which each row begins. Finding them takes another pass over the file."""
        records = _records(self.file, self.separator, self.first_line)
        return np.fromiter((line for line, _, _ in records), np.int64)

    def place(self, row: int) -> str:
        return f"{self.name}, line {self.lines[min(row, len(self.lines) - 1)]}"

    def check_width(self, width: int) -> None:
        """Refuse a row that has something beyond its first `width` cells."""
        beyond = self.frame.iloc[:, width:].notna().to_numpy().any(axis=1)
        if beyond.any():
            raise _too_wide(self.place(int(beyond.argmax())), width)


def split_head(path: Path, encoding: str = "utf-8") -> dict[str, list[Row]]:
    """Return those of a file's first lines that are not empty, as each of the separators would split them."""
    head = TextFile(path, encoding).head()
    return {separator: _split(head, separator) for separator in SEPARATORS}


class Header(NamedTuple):
    """The line that names a file's columns, and the first rows below it."""

    separator: str
    line: int
    names: list[str]
    top: list[list[str]]


def find_header(path: Path, likeness: Callable[[list[str]], int], encoding: str = "utf-8") -> Header:
    """Return the first of the lines that are most like the header, under any of the separators."""
    head = split_head(path, encoding)
    lines = [(separator, *row) for separator, rows in head.items() for row in rows]
    if not lines:
        raise ValueError(f"{path} is empty")
    separator, line, names = max(lines, key=lambda row: (likeness(row[2]), -row[1], len(row[2])))
    if len(names) == 1:
        # One column shows no separator. A comma in it that is not quoted can only be a decimal comma.
        separator = ";" if any(len(cells) > 1 for number, cells in head[","] if number >= line) else ","
    top = [cells for number, cells in head[separator] if number > line]
    return Header(separator, line, names[: _filled(names)], top)


def read_table(
    path: Path,
    separator: str,
    first_line: int,
    labels: Collection[int] | None = None,
    encoding: str = "utf-8",
) -> FileTable:
    """Read from `first_line` on. By default every cell stays text, as it is written.

    Given the columns that hold `labels`, pandas looks for numbers, which is much faster. A label such as 007
    still stays text.
    """
    import pandas as pd

    file = TextFile(path, encoding)
    head = file.head()
    rows = _split(head, separator)
    above = [row for row in rows if row[0] < first_line]
    data = [cells for _, cells in rows[len(above) :]]
    width = _width(path, [cells for _, cells in above], data)
    skipped = head[: first_line - 1]
    scan = file.scan(separator)
    check_memory({f"the {width:,} columns of {path}": scan.lines * width * _BYTES_PER_CELL + scan.size})

    def read(cut: bool) -> "pd.DataFrame":
        """Read the rows; with `cut`, leave out whatever stands beyond their width."""
        options: dict[str, Any] = {
            "names": range(width),
            "usecols": range(width) if cut else None,
            "skipinitialspace": scan.spaced,  # it slows pandas down
        }
        if labels is None:
            return _read_csv(file, separator, skipped, dtype=object, **options)
        texts = dict.fromkeys(labels if scan.padded else (), object)
        # Looking out for blanks takes pandas a sixth of its time, so it is spared that until one turns up.
        full = all(len(cells) == width and all(cells) for cells in data)
        frame = _read_csv(file, separator, skipped, dtype=texts, na_filter=not full, **options)
        if full and any(frame[c].dtype.kind == "O" and (frame[c] == "").any() for c in range(width)):
            frame = _read_csv(file, separator, skipped, dtype=texts, **options)
        garbled = [c for c in range(width) if c not in texts and _is_garbled(frame[c], c in labels)]
        if garbled:
            texts |= dict.fromkeys(garbled, object)
            frame = _read_csv(file, separator, skipped, dtype=texts, **options)
        return frame

    ragged = any(len(cells) > width for cells in data)
    if ragged or scan.spanning:
        _check_records(file, separator, first_line, width)
    try:
        frame = read(cut=ragged)
    except pd.errors.ParserError:
        last_line = _check_records(file, separator, first_line, width)
        try:
            frame = read(cut=True)
        except pd.errors.ParserError:
            raise ValueError(
                f"{path}, line {last_line}: a quotation mark opens a cell, and none closes it"
            ) from None
    if frame[0].hasnans:
        frame = frame.dropna(how="all")
    return FileTable(str(path), frame, separator, file=file, above=above, first_line=first_line)


def _too_wide(place: str, width: int) -> ValueError:
    return ValueError(f"{place} has more than {width} cells; a decimal comma needs semicolons between cells")


def _width(path: Path, above: list[list[str]], data: list[list[str]]) -> int:
    """Return how many columns to read. A spreadsheet may fill any line up with thousands of empty cells."""
    filled = max((_filled(cells) for cells in above + data), default=1)
    if filled > MAX_COLUMNS:
        raise ValueError(f"{path} has {filled:,} columns; the limit is {MAX_COLUMNS:,}")
    longest = max(map(len, above + data), default=1)
    return min(longest, filled + _SPARE_COLUMNS)


def _filled(cells: list[str]) -> int:
    """Count the cells up to the last that is not empty."""
    count = len(cells)
    while count and not cells[count - 1].strip():
        count -= 1
    return count


def _read_csv(file: TextFile, separator: str, skipped: list[str], **options: Any) -> "pd.DataFrame":
    """Have pandas read what follows the `skipped` lines."""
    import pandas as pd

    options |= {
        "sep": separator,
        "decimal": "," if separator == ";" else ".",
        "header": None,
        "keep_default_na": False,
        "na_values": [""],
        "compression": None,
    }
    # pandas reads a path on several threads, but in the lines that it skips it would follow quotation marks.
    top = "".join(skipped)
    unpaired = '"' in re.sub(f'"[^"\\n{separator}]*"', "", top)
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        if file.is_plain and not unpaired and top.count("\n") == len(skipped):
            with file.decoding():
                frame = pd.read_csv(file.path.absolute(), skiprows=len(skipped), **options)
        else:
            with file.open() as text:
                text.read(len(top))
                frame = pd.read_csv(text, **options)
    return cast("pd.DataFrame", frame)


def _split(head: list[str], separator: str) -> list[Row]:
    """Split each line alone, so that a stray quotation mark in a title swallows nothing."""
    rows = []
    for line, text in enumerate(head, 1):
        reader = csv.reader([text.lstrip("\N{BOM}")], delimiter=separator, skipinitialspace=True)
        if any(cells := [cell.strip() for cell in next(reader, [])]):
            rows.append((line, cells))
    return rows


def _is_garbled(cells: "pd.Series[Any]", labels: bool) -> bool:
    """pandas takes a type for each block of rows, and so may have made numbers of only some of a column."""
    if cells.dtype == object:
        return cells.empty or not all(isinstance(value, str) for value in cells.dropna().unique())
    # As numbers, long codes would be rounded, and 1.1 and 1.10 would be one.
    return labels and cells.dtype.kind == "f" and bool(cells.abs().max() >= 2**53 or (cells % 1 > 0).any())


def _records(file: TextFile, separator: str, first_line: int) -> Iterator[tuple[int, int, list[str]]]:
    """Yield the rows that pandas finds, with their first and last lines: a quoted cell may span several."""
    with file.open() as text:
        reader = csv.reader(islice(text, first_line - 1, None), delimiter=separator, skipinitialspace=True)
        line = first_line
        try:
            for cells in reader:
                following = first_line + reader.line_num
                if any(cells) and (len(cells) > 1 or cells[0].strip(" \t")):
                    yield line, following - 1, cells
                line = following
        except csv.Error:
            raise ValueError(
                f"{file.path}, line {line}: a cell is too long; is a quotation mark open?"
            ) from None


def _check_records(file: TextFile, separator: str, first_line: int, width: int) -> int:
    """Refuse a row that is too wide, or that has swallowed others. Return the line of the last row."""
    line = first_line
    usual: list[str] = []  # the latest row that stands on one line
    for line, last_line, cells in _records(file, separator, first_line):
        if len(cells) > width and "".join(cells[width:]).strip():
            raise _too_wide(f"{file.path}, line {line}", width)
        if last_line == line:
            usual = cells
        elif _holds_rows(separator.join(cells), separator, usual):
            raise ValueError(
                f"{file.path}, line {line}: a quotation mark opens a cell that takes in the rows down to "
                f'line {last_line}; remove it, or write it as "" within a quoted cell'
            )
    return line


def _holds_rows(record: str, separator: str, usual: list[str]) -> bool:
    """Tell whether two lines of one record would each pass for a row, which the lines of a note do not."""
    lines = [line.split(separator) for line in record.splitlines()]
    model = usual or lines[0]
    numeric = [column for column, cell in enumerate(model) if NUMBER.fullmatch(cell.strip())]

    def is_row(cells: list[str]) -> bool:
        if len(cells) < max(_filled(model) - 1, 2):
            return False
        return any(column < len(cells) and NUMBER.fullmatch(cells[column].strip()) for column in numeric)

    return sum(map(is_row, lines)) > 1
