"""A checked map, and the five built-in ones."""

import os
import reprlib
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gym_noisygrid.alphabets import UNKNOWN
from gym_noisygrid.graphs import regions
from gym_noisygrid.map_text import parse_map

START, GOAL, FLOOR, WALL, HOLE = b"SG.#H"
MAX_FILE_BYTES = 512 * 2**20

_CELL_NAMES = {START: "a start", GOAL: "a goal", WALL: "a wall", HOLE: "a hole"}


def _open_map(side: int) -> tuple[str, ...]:
    return ("S" + "." * (side - 1), *["." * side] * (side - 2), "." * (side - 1) + "G")


MAPS = {
    "5x5": _open_map(5),
    "5x5w": (
        "S....",
        ".##..",
        "...#.",
        ".#.#.",
        ".#..G",
    ),
    "6x6w": (
        "S..#..",
        ".#.#..",
        ".#....",
        ".###.#",
        "...#..",
        ".#...G",
    ),
    "11x11": _open_map(11),
    "17x17w": (
        "S.......#........",
        "........#........",
        "........#........",
        "........#........",
        ".................",
        "........#........",
        "........#........",
        "........#........",
        "####.#######.####",
        "........#........",
        "........#........",
        "........#........",
        ".................",
        "........#........",
        "........#........",
        "........#........",
        "........#.......G",
    ),
}


class Layout:
    """A rectangular map. Make one with `parse` or `read`, which check it.

    `cells` holds the character code of each cell's symbol, in an array of shape (rows, columns).
    """

    def __init__(self, cells: NDArray[np.uint8]) -> None:
        self.cells = cells
        self.cells.flags.writeable = False

    @classmethod
    def parse(
        cls,
        layout: str | Iterable[Any],
        start: ArrayLike | None = None,
        goal: ArrayLike | None = None,
        legend: Mapping[Any, str] | None = None,
        *,
        source: str = "layout",
    ) -> Self:
        """Return the map given as rows of text, as one string with line breaks, or as a 2-D array.

        `start` and `goal`, each a (row, column) or a list of them, replace those that the map marks.
        """
        if isinstance(layout, str):
            layout = layout.splitlines()
        if not isinstance(layout, Iterable) or isinstance(layout, set | frozenset | dict):
            raise TypeError(
                f"layout must be a list of rows such as ['S.#', '..G'], got {reprlib.repr(layout)}"
            )
        rows = parse_map(map(_row_text, layout), source, legend)
        cells = np.frombuffer(bytearray("".join(rows), "ascii"), dtype=np.uint8).reshape(len(rows), -1)
        if START not in cells and GOAL not in cells:
            source += ", taken for a map of walls and floor,"

        marks = [("start", START, start), ("goal", GOAL, goal)]
        for _, symbol, positions in marks:
            if positions is not None:
                cells[cells == symbol] = FLOOR
        for name, symbol, positions in marks:
            if positions is not None:
                _mark(cells, name, symbol, positions)
        if missing := [name for name, symbol, _ in marks if symbol not in cells]:
            keywords = " and ".join(f"{name}=(row, column)" for name in missing)
            raise ValueError(
                f"{source} has no {' and no '.join(missing)}: pass {keywords}. "
                "A map marks its own with S and G, or with the symbols of legend="
            )
        checked = cls(cells)
        checked._warn_if_cut_off(source)
        return checked

    @classmethod
    def read(
        cls,
        map_file: str | os.PathLike[str],
        start: ArrayLike | None = None,
        goal: ArrayLike | None = None,
        legend: Mapping[Any, str] | None = None,
    ) -> Self:
        """Return the map in a text file."""
        if not isinstance(map_file, str | os.PathLike):
            raise TypeError(f"map_file must be a path, got {reprlib.repr(map_file)}")
        path = Path(os.path.expanduser(map_file))
        source = f"map_file {str(path)!r}"
        try:
            if not path.is_file():
                raise ValueError(f"{source} {'is not a file' if path.exists() else 'does not exist'}")
            if path.stat().st_size > MAX_FILE_BYTES:
                raise ValueError(f"{source} is too large: the limit is {MAX_FILE_BYTES >> 20} MiB")
            with path.open(encoding="utf-8-sig") as file:
                return cls.parse(file, start, goal, legend, source=source)
        except UnicodeDecodeError:
            raise ValueError(f"{source} is not UTF-8 text: save it as UTF-8 text or CSV") from None
        except OSError as error:
            raise ValueError(f"{source} cannot be read: {error.strerror}") from error

    @property
    def rows(self) -> tuple[str, ...]:
        """The map in the symbols ``S G . # H``."""
        return tuple(row.tobytes().decode("ascii") for row in self.cells)

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and of columns."""
        rows, columns = self.cells.shape
        return rows, columns

    def states(self, symbol: int) -> NDArray[np.intp]:
        """Return the states whose cell is `symbol`, such as `START`."""
        return np.flatnonzero(self.cells == symbol)

    def _warn_if_cut_off(self, source: str) -> None:
        region = regions((self.cells != WALL) & (self.cells != HOLE)).ravel()
        starts = self.states(START)
        cut_off = starts[~np.isin(region[starts], region[self.states(GOAL)])]
        if len(cut_off):
            others = f" and {len(cut_off) - 1} more" if len(cut_off) > 1 else ""
            position = divmod(int(cut_off[0]), self.shape[1])
            warnings.warn(
                f"{source.rstrip(',')}: the goal cannot be reached from the start at {position}{others}",
                stacklevel=3,
            )


def _row_text(row: object) -> str:
    """Return a row as a map file would hold it."""
    if isinstance(row, np.ndarray):
        row = row.tolist()
    if isinstance(row, list | tuple):
        return ",".join([_cell_text(cell) or UNKNOWN for cell in row])
    if not isinstance(row, str | bytes):
        raise TypeError(f"each row of layout must be a string or a list of cells, got {reprlib.repr(row)}")
    return _cell_text(row)


def _cell_text(cell: object) -> str:
    if isinstance(cell, bytes):  # As in FrozenLake's `desc`.
        return cell.decode("latin-1")
    return str(int(cell) if isinstance(cell, bool | np.bool_) else cell)


def _mark(cells: NDArray[np.uint8], name: str, symbol: int, positions: ArrayLike) -> None:
    """Write `symbol` at each (row, column) of the argument called `name`."""
    pairs = np.atleast_2d(np.array(positions, dtype=object))
    whole = all(isinstance(index, int | np.integer) and not isinstance(index, bool) for index in pairs.flat)
    if pairs.shape[1:] != (2,) or not whole:
        raise TypeError(
            f"{name} must be a (row, column) of integers, or a list of them, got {reprlib.repr(positions)}"
        )
    height, width = cells.shape
    for row, column in pairs:
        if not (0 <= row < height and 0 <= column < width):
            raise ValueError(
                f"{name} ({row}, {column}) is outside the map, whose rows are 0 to {height - 1} "
                f"and columns 0 to {width - 1}"
            )
        if cells[row, column] not in (FLOOR, symbol):
            raise ValueError(
                f"{name} ({row}, {column}) must be floor, but is {_CELL_NAMES[cells[row, column]]}"
            )
        cells[row, column] = symbol
