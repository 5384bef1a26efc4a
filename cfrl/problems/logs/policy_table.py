"""Reading a policy from a table, as `Result.save_policy` writes it or as somebody has edited it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cfrl.io.table import Table, read_table, split_head
from cfrl.problems.logs.columns import name_key
from cfrl.problems.logs.labels import Label, Labels, as_label

_COMPUTED = ("value", "count", "guess")  # the columns that follow the labels


class PolicyRow(NamedTuple):
    """`action` is None where its cells are blank. `behind` is the table's count of the rows behind it."""

    place: str
    state: Label
    action: Label | None
    behind: Label | None


def policy_rows(source: Any, states: Labels, actions: Labels) -> Iterator[PolicyRow]:
    """Yield the rows of a CSV file or a DataFrame that has the columns of these states and actions."""
    if isinstance(source, Path):
        table, header = _read_file(source, [*states.columns, *actions.columns])
    else:
        table, header = Table("policy", source), [str(name) for name in source.columns]
    positions = _label_positions(table.name, header, [*states.columns, *actions.columns])
    cells = [_cells(table, position) for position in positions]
    counted = [c for c, name in enumerate(header) if name_key(name) == "count" and c not in positions]
    counts = _cells(table, counted[0]) if counted else [None] * len(table)
    width = len(states.columns)
    for row, (count, *parts) in enumerate(zip(counts, *cells, strict=True)):
        action = None if all(part == "" for part in parts[width:]) else as_label(parts[width:])
        count = None if count is None else as_label(count)
        yield PolicyRow(table.place(row), as_label(parts[:width]), action, count)


def _read_file(path: Path, wanted: Sequence[str]) -> tuple[Table, list[str]]:
    keys = {name_key(name) for name in (*wanted, *_COMPUTED)}
    lines = [(separator, *row) for separator, rows in split_head(path).items() for row in rows]
    if not lines:
        raise ValueError(f"{path} is empty")

    def likeness(line: tuple[str, int, list[str]]) -> tuple[int, int, int]:
        _, number, names = line
        return len(keys.intersection(map(name_key, names))), -number, len(names)

    separator, number, header = max(lines, key=likeness)
    table = read_table(path, separator, number + 1)
    table.check_width(len(header))
    return table, header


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
    values = [value[1:] if _is_guarded(value) else value for value in values]
    return [values[code] for code in codes.tolist()]


def _is_guarded(cell: object) -> bool:
    return isinstance(cell, str) and cell[:1] == "'" and cell[1:].lstrip().startswith(tuple("=+-@"))
