"""Maps as text: rows of symbols, grids of 0 and 1, and MovingAI files, however their cells are separated."""

import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

from gym_noisygrid.alphabets import BINARY, EITHER, MOVING_AI, SYMBOLS, UNKNOWN, Alphabet, check_legend

MAX_CELLS = 8192 * 8192

_SEPARATORS = "\t;,"  # A comma comes last, since beside the others it is a decimal mark.
_PADDING = _SEPARATORS + ' \r\n"\N{NO-BREAK SPACE}\N{ZERO WIDTH NO-BREAK SPACE}'
_HEADER_LINES = 20
_HEADER_FIELD = re.compile(r'(type|height|width)\b[\s,;:="]*(.*)', re.IGNORECASE)
_SIZE = re.compile(r'([0-9]{1,9})(?:[\s,;x×"]+([0-9]{1,9}))?', re.IGNORECASE)


class _Line(NamedTuple):
    number: int
    text: str


def parse_map(text: Iterable[str], source: str, legend: Mapping[Any, str] | None = None) -> list[str]:
    """Return a map's rows in the symbols ``S G . # H``. `source` names the text in errors."""
    own = check_legend(legend)
    padding = _without(_PADDING, own) if " " not in own else "\r\n"
    lines = (_Line(number, line.rstrip(padding)) for number, line in enumerate(text, 1))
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
        return _parse_plain(head, lines, own, source)

    height, width = (_header_size(fields, name, source) for name in ("height", "width"))
    _check_size(height * width, source)
    if body is None:
        raise ValueError(f"{source}: a MovingAI header must end with the line 'map'")
    rows = _parse_rows(
        chain(head[body:], lines), MOVING_AI.with_legend(own) if own else MOVING_AI, source, width
    )
    if len(rows) != height:
        where = f"{source}, line {fields['height'].number}"
        raise ValueError(f"{where}: the header gives height {height}, but the map has {len(rows)} rows")
    return rows


def _parse_plain(head: list[_Line], rest: Iterator[_Line], own: dict[str, str], source: str) -> list[str]:
    """Return the rows of a map that has no header, except perhaps a line that gives its size."""

    def alphabet_of(line: _Line) -> Alphabet:
        if own:
            return EITHER.with_legend(own)
        return BINARY if line.text.lstrip(_PADDING)[0] in "01" else SYMBOLS

    size = _SIZE.fullmatch(head[0].text.strip(_PADDING)) if len(head) > 1 else None
    if size:
        first, second = (_symbols(_split(line.text.replace('"', ""), _SEPARATORS)[1]) for line in head[:2])
        is_bits = all(number in ("0", "1") for number in size.groups("0")) or not size[0].strip("01")
        if is_bits or (len(first) == len(second) and not alphabet_of(head[0]).stranger.search(first)):
            size = None
    if not size:
        return _parse_rows(chain(head, rest), alphabet_of(head[0]), source)
    rows = _parse_rows(chain(head[1:], rest), alphabet_of(head[1]), source)
    if sorted(map(int, size.groups(size[1]))) != sorted([len(rows), len(rows[0])]):
        raise ValueError(
            f"{source}, line {head[0].number}: {size[0]!r} is not a row, nor the size of the map below it, "
            f"which has {len(rows)} rows of {len(rows[0])} cells"
        )
    return rows


def _without(marks: str, symbols: Iterable[str]) -> str:
    return "".join(mark for mark in marks if mark not in symbols)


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
    lines: Iterator[_Line], alphabet: Alphabet, source: str, width: int | None = None
) -> list[str]:
    rows: list[str] = []
    expected = f"the header gives width {width}"
    first_margin, symbols = 0, "".join(alphabet.meanings)
    separators, padding = _without(_SEPARATORS, symbols), _without(_PADDING, symbols)
    if " " in symbols:
        lines = _fill_blanks(lines, alphabet, source)
    for number, text in lines:
        _check_size(max(map(text.count, _SEPARATORS + " ")), source)  # Before a huge line is split.
        margin, cells = _split(text if '"' in symbols else text.replace('"', ""), separators, padding)
        row = _symbols(cells)
        if stranger := alphabet.stranger.search(row):
            cell = cells[stranger.start()].strip()
            problem = f"unknown symbol {reprlib.repr(cell)}" if cell else "a blank is not a cell"
            example = {cell: "wall"} if cell else {" ": "floor"}
            hint = "" if len(cell) > 1 else f". Say what it stands for, as in legend={example}"
            hint += "" if rows else ". If this line is a title or a heading, remove it"
            raise ValueError(
                f"{source}, line {number}, column {margin + stranger.start() + 1}: "
                f"{problem} ({alphabet.description}){hint}"
            )
        if not rows:
            first_margin = margin
        if margin != first_margin:
            raise ValueError(
                f"{source}, line {number}, column {min(margin, first_margin) + 1}: this row does not start "
                f"in the same column as the first, and a blank is not a cell ({alphabet.description}). "
                "If it is one, pass legend={' ': 'floor'}"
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


def _fill_blanks(lines: Iterator[_Line], alphabet: Alphabet, source: str) -> Iterator[_Line]:
    """Where a space is a cell, return rows of one width: editors drop spaces at the end, and add them."""
    rows, cells, separators = [], 0, _without(_SEPARATORS, alphabet.meanings)
    for number, text in lines:
        text = text.lstrip("\ufeff").replace("\N{NO-BREAK SPACE}", " ")
        _check_size(cells := cells + len(text) // 4, source)
        if separator := next((mark for mark in separators if mark in text.rstrip()), None):
            text = "".join(
                _symbol(cell) if cell.strip() else " " for cell in text.replace('"', "").split(separator)
            )
        rows.append(_Line(number, text))
    drawn = [index for index, row in enumerate(rows) if row.text.strip()]
    if not drawn:
        raise ValueError(f"{source} is empty")
    width = max(len(row.text.rstrip()) for row in rows)
    if any(alphabet.meanings.get(rows[index].text[width - 1 : width]) != "#" for index in drawn):
        width = max(width, min(len(rows[index].text) for index in drawn))  # No wall closes the right side.
    rows = [row for index, row in enumerate(rows) if drawn[0] <= index <= drawn[-1] or len(row.text) >= width]
    for above, row in pairwise(rows):
        if row.number > above.number + 1:
            raise ValueError(
                f"{source}, line {above.number + 1} is empty, and a space is a cell: remove the line, or "
                "fill it with the row's cells"
            )
    return (_Line(number, text[:width].ljust(width)) for number, text in rows)


def _split(text: str, separators: str, padding: str = _PADDING) -> tuple[int, str | list[str]]:
    """Return the number of blank columns that a line starts with, and the cells after them."""
    if " " not in padding:
        return 0, text
    body = text.lstrip(padding)
    indent = text[: len(text) - len(body)]
    separator = next((mark for mark in separators if mark in body), None)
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


def _symbols(cells: str | list[str]) -> str:
    return cells if isinstance(cells, str) else "".join(map(_symbol, cells))


@lru_cache(maxsize=64)
def _symbol(cell: str) -> str:
    """Return a separated cell as one character: 1.0 and 1.000e+00 are "1"."""
    cell = cell.strip()
    if len(cell) == 1:
        return cell
    return cell[0] if re.fullmatch(r"[0-9]([.,]0*)?([eE][+-]?0+)?", cell) else UNKNOWN
