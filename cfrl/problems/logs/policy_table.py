"""Reading a policy from CSV or JSON, as `Result.save_policy` writes it or as somebody has edited it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cfrl.arguments import check_number
from cfrl.io.column_names import name_key
from cfrl.io.documents import read_document
from cfrl.io.spreadsheet import unguarded
from cfrl.io.table import Table, find_header, read_table
from cfrl.problems.logs.labels import Label, Labels, as_label
from cfrl.problems.logs.marks import Marks, marks_from_text

POLICY_KIND = "policy"
MAX_JSON_BYTES = 2**30

LEARNT_FROM = "learnt_from"  # a CSV file's column, a JSON file's key, and a key of a DataFrame's attrs

_COMPUTED = ("value", "count", "guess", name_key(LEARNT_FROM))  # the columns that follow the labels


class PolicyRow(NamedTuple):
    """`action` is None where its cells are blank. `behind` is the table's count of the rows behind it."""

    place: str
    state: Label
    action: Label | None
    behind: Label | None


class PolicyTable(NamedTuple):
    """A policy's rows, and the marks of the logs that it was learnt from, if it has them."""

    rows: list[PolicyRow]
    marks: Marks | None


def read_policy_table(source: Any, states: Labels, actions: Labels) -> PolicyTable:
    """Read a file or a DataFrame that has the columns of these states and actions."""
    if isinstance(source, Path) and is_json(source):
        table, header = _read_json(source)
    elif isinstance(source, Path):
        table, header = _read_csv(source, [*states.columns, *actions.columns])
    else:
        table, header = Table("policy", source), [str(name) for name in source.columns]
    positions = _label_positions(table.name, header, [*states.columns, *actions.columns])
    cells = [_cells(table, position) for position in positions]
    counted = [c for c, name in enumerate(header) if name_key(name) == "count" and c not in positions]
    counts = _cells(table, counted[0]) if counted else [None] * len(table)
    width, rows = len(states.columns), []
    for row, (count, *parts) in enumerate(zip(counts, *cells, strict=True)):
        action = None if all(part == "" for part in parts[width:]) else as_label(parts[width:])
        count = None if count is None else as_label(count)
        rows.append(PolicyRow(table.place(row), as_label(parts[:width]), action, count))
    return PolicyTable(rows, _marks_in(table, header, positions))


def _marks_in(table: Table, header: Sequence[str], labelled: Sequence[int]) -> Marks | None:
    """They stand in one row of their column, wherever sorting has put it."""
    for column, name in enumerate(header):
        if name_key(name) == name_key(LEARNT_FROM) and column not in labelled:
            for row, cell in enumerate(_cells(table, column)):
                if cell != "":
                    return marks_from_text(cell, table.place(row))
    text = table.frame.attrs.get(LEARNT_FROM)
    return None if text is None else marks_from_text(text, table.name)


def discount_in(path: Path) -> float | None:
    """Return the discount that a policy's file states. A CSV file states none."""
    if not is_json(path):
        return None
    with read_document(path, POLICY_KIND, MAX_JSON_BYTES) as document:
        gamma = document.get("gamma")
        return None if gamma is None else check_number("gamma", gamma, 0, 1, "[]")


def is_json(path: Path) -> bool:
    """Return whether a policy's file is JSON. Any other is CSV."""
    return path.suffix.lower() == ".json"


def _read_json(path: Path) -> tuple[Table, list[str]]:
    import pandas as pd

    with read_document(path, POLICY_KIND, MAX_JSON_BYTES) as document:
        header = list(document["rows"][0]) if document["rows"] else []
        rows = [[row[name] for name in header] for row in document["rows"]]
    frame = pd.DataFrame(rows, range(1, len(rows) + 1), header, object)
    frame.attrs[LEARNT_FROM] = document.get(LEARNT_FROM)
    return Table(str(path), frame), header


def _read_csv(path: Path, wanted: Sequence[str]) -> tuple[Table, list[str]]:
    keys = {name_key(name) for name in (*wanted, *_COMPUTED)}
    header = find_header(path, lambda names: len(keys.intersection(map(name_key, names))))
    table = read_table(path, header.separator, header.line + 1)
    table.check_width(len(header.names))
    return table, header.names


def _label_positions(name: str, header: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Return where the wanted columns are: by their names, or else in the order that we write them."""
    keys = [name_key(column) for column in header]
    positions: list[int] = []
    for column in wanted:
        alike = [c for c, key in enumerate(keys) if key == name_key(column) and c not in positions]
        positions += alike[:1]
    if len(positions) == len(wanted):
        return positions
    labelled = [c for c, key in enumerate(keys) if key and key not in _COMPUTED]
    if len(labelled) == len(wanted) == 2 and positions in ([], labelled[:1], labelled[1:]):
        named = [name_key(column) in keys for column in wanted]
        if not positions or named == [c in positions for c in labelled]:
            return labelled
    raise ValueError(
        f"{name} must have the logs' columns for the state and the action, {list(wanted)!r:.200}, and has "
        f"{list(header)!r:.200}"
    )


def _cells(table: Table, position: int) -> list[Any]:
    """Return a column without the mark that keeps a spreadsheet from taking a label for a formula."""
    codes, values = table.distinct(position)
    values = list(map(unguarded, values))
    return [values[code] for code in codes.tolist()]
