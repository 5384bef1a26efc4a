"""Writing CSV files in which a spreadsheet takes no text for a formula."""

import csv
import io
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cfrl.io.files import atomic_write
from cfrl.io.table import NUMBER

if TYPE_CHECKING:
    import pandas as pd

_GUARD = "'"
_FORMULA_STARTS = tuple("=+-@")
_CONTROL_STARTS = ("\t", "\r")


def write_table(frame: "pd.DataFrame", path: Path) -> None:
    """Write a table of ours. Text is quoted, and gets a leading ' if it could be a formula."""
    frame = frame.rename(columns=guarded)
    for column in frame.select_dtypes(exclude=["number", "bool"]):
        frame[column] = frame[column].map(guarded)
    _write(frame, path, "utf-8", quoting=csv.QUOTE_NONNUMERIC)


def write_records(frame: "pd.DataFrame", path: Path, separator: str, encoding: str) -> None:
    """Write a user's records with their cells as they were, except for that guard. A number needs none."""
    frame = frame.rename(columns=guarded)
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind == "O":
            frame.isetitem(position, _guard_all_but_numbers(frame.iloc[:, position]))
    _write(frame, path, encoding, sep=separator)


def guarded(cell: Any) -> Any:
    """Return a cell, with a leading ' if it is text that could be a formula."""
    if isinstance(cell, str) and (cell.lstrip().startswith(_FORMULA_STARTS) or cell[:1] in _CONTROL_STARTS):
        return _GUARD + cell
    return cell


def unguarded(cell: Any) -> Any:
    """Undo `guarded`."""
    if isinstance(cell, str) and cell[:1] == _GUARD and guarded(cell[1:]) == cell:
        return cell[1:]
    return cell


def _guard_all_but_numbers(column: "pd.Series[Any]") -> Any:
    cells = column.to_numpy(object, copy=True)
    first = np.array([cell[:1] if isinstance(cell, str) else "" for cell in cells.tolist()], "U1")
    for row in np.flatnonzero(np.isin(first, _FORMULA_STARTS) | np.strings.isspace(first)).tolist():
        if not NUMBER.fullmatch(cells[row]):
            cells[row] = guarded(cells[row])
    return cells


def _write(frame: "pd.DataFrame", path: Path, encoding: str, **options: Any) -> None:
    with atomic_write(path) as file:
        text = io.TextIOWrapper(file, encoding, errors="backslashreplace", newline="")
        frame.to_csv(text, index=False, lineterminator="\n", **options)
        text.detach()
