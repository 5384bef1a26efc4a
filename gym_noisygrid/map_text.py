"""Maps as text: rows of symbols, grids of 0 and 1, and MovingAI files, however their cells are separated."""

import re
import reprlib
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice
from typing import NamedTuple

MAX_CELLS = 8192 * 8192

_SEPARATORS = "\t;,"  # A comma comes last, since beside the others it is a decimal mark.
_PADDING = _SEPARATORS + ' \r\n"\N{NO-BREAK SPACE}\N{ZERO WIDTH NO-BREAK SPACE}'
_HEADER_LINES = 20
_HEADER_FIELD = re.compile(r'(type|height|width)\b[\s,;:="]*(.*)', re.IGNORECASE)


class _Line(NamedTuple):
    number: int
    text: str


class _Alphabet:
    """The symbols of one format, and what each one is in a layout."""

    def __init__(self, symbols: str, meanings: str, legend: str) -> None:
        self.stranger = re.compile(f"[^{re.escape(symbols + symbols.lower())}]")
        self.table = str.maketrans(symbols + symbols.lower(), meanings * 2)
        self.legend = legend


_SYMBOLS = _Alphabet("SG.F#H", "SG..#H", "S start, G goal, . or F floor, # wall, H hole")
_BINARY = _Alphabet("01", ".#", "0 floor, 1 wall; give the rest with start= and goal=")
_MOVING_AI = _Alphabet(".GS@OTW", "...####", "., G or S floor; @, O, T or W blocked")


def parse_map(text: Iterable[str], source: str) -> list[str]:
    """Return a map's rows in the symbols ``S G . # H``. `source` names the text in errors."""
    lines = (_Line(number, line.rstrip(_PADDING)) for number, line in enumerate(text, 1))
    lines = (line for line in lines if line.text)
    head = list(islice(lines, _HEADER_LINES))
    if head and head[0].text.lstrip(_PADDING).lower() == "sep=":  # Excel's note of its separator.
        del head[0]
    if not head:
        raise ValueError(f"{source} is empty")

    words = [line.text.lstrip(_PADDING) for line in head]
    fields = {
        match[1].lower(): _Line(line.number, match[2])
        for line, word in zip(head, words, strict=True)
        if (match := _HEADER_FIELD.fullmatch(word))
    }
    body = next((index + 1 for index, word in enumerate(words) if word.lower() == "map"), None)
    if len(fields) + (body is not None) < 2:  # One line like a header's may be a title.
        return _parse_rows(chain(head, lines), _BINARY if words[0][0] in "01" else _SYMBOLS, source)

    height, width = (_header_size(fields, name, source) for name in ("height", "width"))
    _check_size(height * width, source)
    if body is None:
        raise ValueError(f"{source}: a MovingAI header must end with the line 'map'")
    rows = _parse_rows(chain(head[body:], lines), _MOVING_AI, source, width)
    if len(rows) != height:
        where = f"{source}, line {fields['height'].number}"
        raise ValueError(f"{where}: the header gives height {height}, but the map has {len(rows)} rows")
    return rows


def _header_size(fields: dict[str, _Line], name: str, source: str) -> int:
    if name not in fields:
        raise ValueError(f"{source}: the MovingAI header has no {name}")
    number, text = fields[name]
    if not re.fullmatch("0*[1-9][0-9]*", text) or len(text) > 18:
        raise ValueError(
            f"{source}, line {number}: {name} must be a positive integer, got {reprlib.repr(text)}"
        )
    return int(text)


def _check_size(cells: int, source: str) -> None:
    if cells > MAX_CELLS:
        raise ValueError(f"{source} is too large: a map can have {MAX_CELLS:,} cells (8192 x 8192)")


def _parse_rows(
    lines: Iterator[_Line], alphabet: _Alphabet, source: str, width: int | None = None
) -> list[str]:
    rows: list[str] = []
    expected = f"the header gives width {width}"
    first_margin = 0
    for number, text in lines:
        _check_size(max(map(text.count, _SEPARATORS + " ")), source)  # Before a huge line is split.
        margin, cells = _split(text.replace('"', ""))
        row = cells if isinstance(cells, str) else "".join(map(_symbol, cells))
        if stranger := alphabet.stranger.search(row):
            cell = cells[stranger.start()].strip()
            problem = f"unknown symbol {reprlib.repr(cell)}" if cell else "a blank is not a cell"
            hint = "" if rows else ". If this line is a title or a heading, remove it"
            raise ValueError(
                f"{source}, line {number}, column {margin + stranger.start() + 1}: "
                f"{problem} ({alphabet.legend}){hint}"
            )
        if not rows:
            first_margin = margin
        if margin != first_margin:
            raise ValueError(
                f"{source}, line {number}, column {min(margin, first_margin) + 1}: this row does not start "
                f"in the same column as the first, and a blank is not a cell ({alphabet.legend})"
            )
        if width is None:
            width, expected = len(row), f"line {number} has {len(row)}"
        if len(row) != width:
            raise ValueError(
                f"{source}, line {number}, column {margin + min(len(row), width) + 1}: "
                f"this row has {len(row)} cells, but {expected}"
            )
        _check_size((len(rows) + 1) * width, source)
        rows.append(row.translate(alphabet.table))
    return rows


def _split(text: str) -> tuple[int, str | list[str]]:
    """Return the number of blank columns that a line starts with, and the cells after them."""
    body = text.lstrip(_PADDING)
    indent = text[: len(text) - len(body)]
    separator = next((mark for mark in _SEPARATORS if mark in body), None)
    margin = indent.count(separator) if separator else len(indent.replace("\ufeff", ""))
    between = separator or " "
    if body[1::2] == between * (len(body) // 2) and between not in body[::2]:
        return margin, body[::2]
    if separator:
        return margin, body.split(separator)
    # Among symbols, uneven spaces may stand for floor, so only numbers are split at them.
    if body[0] in "01" and ("." in body or "  " in body) and len(numbers := body.split()) > 1:
        return 0, numbers
    return margin, body


@lru_cache(maxsize=64)
def _symbol(cell: str) -> str:
    """Return a separated cell as one character: 1.0 and 1.000e+00 are "1", and "?" is in no format."""
    cell = cell.strip()
    if len(cell) == 1:
        return cell
    return cell[0] if re.fullmatch(r"[01]([.,]0*)?([eE][+-]?0+)?", cell) else "?"
