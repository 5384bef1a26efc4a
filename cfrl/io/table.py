"""Tables as people save them, read by pandas: logs and meter files.

`split_head` shows a file's first lines under each separator, and the caller, who knows what it looks for,
finds the separator and the first line of data. `read_table` reads from there on.
"""

import csv
import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cfrl.io.files import atomic_write
from cfrl.machine import check_memory
from cython_ext.text import survey

if TYPE_CHECKING:
    import pandas as pd

SEPARATORS = ";\t|,"
MAX_HEAD_LINES = 200
MAX_LINE_LENGTH = 2**16
NUMBER = re.compile(r"[-+]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)(e[-+]?[0-9]+)?", re.IGNORECASE)

_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_BYTES_PER_CELL = 16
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
        cells = self.frame.iloc[:, column]
        if cells.dtype == np.int64 and len(cells):
            numbers = cells.to_numpy()
            if (top := int(numbers.view(np.uint64).max())) < min(len(cells), _MOST_COUNTED):
                return numbers, list(range(top + 1))
        codes, values = cells.factorize()
        listed = [value.strip() if isinstance(value, str) else value for value in values.tolist()]
        if codes.min(initial=0) < 0:
            return np.where(codes < 0, np.int32(len(listed)), codes), [*listed, ""]
        return codes, listed

    def texts(self, column: int) -> list[str]:
        """Return a column's cells as stripped text."""
        codes, values = self.distinct(column)
        return [str(values[code]) for code in codes.tolist()]

    def numbers(self, column: int, what: str, name: str = "", *, blanks: bool = False) -> NDArray[np.float64]:
        """Return a column of finite numbers, with decimal points or commas; with `blanks`, NaN for a blank.

        A message calls the column `name`, and says that a cell is not `what`.
        """
        cells = self.frame.iloc[:, column]
        if cells.dtype.kind in "iuf":
            numbers: NDArray[np.float64] = cells.to_numpy(np.float64, na_value=np.nan)
            if np.isfinite(numbers).all() or (blanks and not np.isinf(numbers).any()):
                return numbers
        codes, values = self.distinct(column)
        texts = [str(value).replace("\N{MINUS SIGN}", "-") for value in values]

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

    path: Path
    above: list[Row]
    first_line: int

    @cached_property
    def lines(self) -> NDArray[np.int64]:
        """The line on which each row begins. Finding them takes another pass over the file."""
        records = _records(self.path, self.separator, self.first_line)
        return np.fromiter((line for line, _ in records), np.int64)

    def place(self, row: int) -> str:
        return f"{self.name}, line {self.lines[min(row, len(self.lines) - 1)]}"

    def check_width(self, width: int) -> None:
        """Refuse a row that has something beyond its first `width` cells."""
        beyond = self.frame.iloc[:, width:].notna().to_numpy().any(axis=1)
        if beyond.any():
            raise _too_wide(self.place(int(beyond.argmax())), width)


def split_head(path: Path) -> dict[str, list[Row]]:
    """Return those of a file's first lines that are not empty, as each of the separators would split them."""
    head = _head(path)
    return {separator: _split(head, separator) for separator in SEPARATORS}


def read_table(
    path: Path, separator: str, first_line: int, labels: Collection[int] | None = None
) -> FileTable:
    """Read from `first_line` on. By default every cell stays text, as it is written.

    Given the columns that hold `labels`, pandas looks for numbers, which is much faster. A label such as 007
    still stays text.
    """
    import pandas as pd

    head = _head(path)
    rows = _split(head, separator)
    above = [row for row in rows if row[0] < first_line]
    width = max((len(cells) for _, cells in rows), default=1)
    lines, padded, spaced = _survey(path, separator)
    check_memory({f"the {width:,} columns of {path}": lines * width * _BYTES_PER_CELL})
    skipped = "".join(head[: first_line - 1])
    # pandas reads a path on several threads, but in the lines that it skips it would follow quotation marks.
    unpaired = '"' in re.sub(f'"[^"\\n{separator}]*"', "", skipped)
    by_path = not unpaired and skipped.count("\n") == first_line - 1

    def read(kinds: dict[Any, Any]) -> "pd.DataFrame":
        with path.open("rb") as file, _as_text(path), warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            file.seek(len(skipped.encode()))
            return pd.read_csv(
                path.absolute() if by_path else file,
                skiprows=first_line - 1 if by_path else 0,
                compression=None,
                sep=separator,
                decimal="," if separator == ";" else ".",
                header=None,
                names=range(width),
                dtype=kinds,
                keep_default_na=False,
                na_values=[""],
                skipinitialspace=spaced,  # it slows pandas down
            )

    kinds: dict[Any, Any] = dict.fromkeys(
        range(width) if labels is None else labels if padded else (), object
    )
    try:
        frame = read(kinds)
        if unsure := [
            c for c in range(width) if c not in kinds and _is_garbled(frame[c], c in (labels or ()))
        ]:
            frame = read(kinds | dict.fromkeys(unsure, object))
    except pd.errors.ParserError:
        line = first_line
        for line, cells in _records(path, separator, first_line):
            if len(cells) > width:
                raise _too_wide(f"{path}, line {line}", width) from None
        raise ValueError(f"{path}, line {line}: a quotation mark opens a cell, and none closes it") from None
    if frame[0].hasnans:
        frame = frame.dropna(how="all")
    return FileTable(str(path), frame, separator, path=path, above=above, first_line=first_line)


def write_table(frame: "pd.DataFrame", path: Path) -> None:
    """Write a CSV file atomically. Text is quoted, and gets a leading ' if it could be a formula."""
    frame = frame.rename(columns=_no_formula)
    for column in frame.select_dtypes(exclude=["number", "bool"]):
        frame[column] = frame[column].map(_no_formula)
    text = frame.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    with atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def _no_formula(cell: Any) -> Any:
    risky = isinstance(cell, str) and (cell.lstrip().startswith(tuple("=+-@")) or cell[:1] in ("\t", "\r"))
    return f"'{cell}" if risky else cell


@contextmanager
def _as_text(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise _not_text(path) from None


def _not_text(path: Path) -> ValueError:
    return ValueError(f"{path} is not UTF-8 text: save it as UTF-8 CSV")


def _too_wide(place: str, width: int) -> ValueError:
    return ValueError(f"{place} has more than {width} cells; a decimal comma needs semicolons between cells")


def _head(path: Path) -> list[str]:
    if not path.is_file():
        raise ValueError(f"{path} {'is not a file' if path.exists() else 'does not exist'}")
    head: list[str] = []
    with path.open(encoding="utf-8", newline="") as file, _as_text(path):
        while len(head) < MAX_HEAD_LINES and (text := file.readline(MAX_LINE_LENGTH + 1)):
            head.append(text)
            if chr(0) in text:
                raise _not_text(path)
            if len(text) > MAX_LINE_LENGTH:
                raise ValueError(f"{path}, line {len(head)} is longer than {MAX_LINE_LENGTH:,} characters")
    return head


def _split(head: list[str], separator: str) -> list[Row]:
    """Split each line alone, so that a stray quotation mark in a title swallows nothing."""
    rows = []
    for line, text in enumerate(head, 1):
        reader = csv.reader([text.lstrip("\N{BOM}")], delimiter=separator, skipinitialspace=True)
        if any(cells := [cell.strip() for cell in next(reader, [])]):
            rows.append((line, cells))
    return rows


def _survey(path: Path, separator: str) -> tuple[int, bool, bool]:
    """Count the lines, and tell whether some cell may begin as 007 does, and whether with a space."""
    lines, padded, spaced, before = 1, False, False, b"-\n"
    with path.open("rb") as file:
        while block := file.read(2**17):
            if 0 in block:  # pandas would end a cell there, without a word
                raise _not_text(path)
            text = before + block
            found = survey(text, ord(separator), ord("\n" if b"\n" in block else "\r"))
            lines, padded, spaced, before = (
                lines + found[0],
                padded or found[1],
                spaced or found[2],
                text[-2:],
            )
    return lines, padded, spaced


def _is_garbled(cells: "pd.Series[Any]", labels: bool) -> bool:
    """pandas takes a type for each block of rows, and so may have made numbers of only some of a column."""
    if cells.dtype == object:
        return cells.empty or not all(isinstance(value, str) for value in cells.dropna().unique())
    # As numbers, long codes would be rounded, and 1.1 and 1.10 would be one.
    return labels and cells.dtype.kind == "f" and bool(cells.abs().max() >= 2**53 or (cells % 1 > 0).any())


def _records(path: Path, separator: str, first_line: int) -> Iterator[Row]:
    """Yield the rows that pandas finds, with their lines: a quoted cell may span several."""
    with path.open(encoding="utf-8-sig", newline="") as file, _as_text(path):
        reader = csv.reader(islice(file, first_line - 1, None), delimiter=separator, skipinitialspace=True)
        line = first_line
        try:
            for cells in reader:
                if any(cells) and (len(cells) > 1 or cells[0].strip(" \t")):
                    yield line, cells
                line = first_line + reader.line_num
        except csv.Error:
            raise ValueError(f"{path}, line {line}: a cell is too long; is a quotation mark open?") from None
