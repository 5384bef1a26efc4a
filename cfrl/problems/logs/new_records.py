"""A file of new records, for which a policy from logs is to decide. It is read as a log would be."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from cfrl.io.column_names import name_key
from cfrl.io.table import Table, find_header, read_table
from cfrl.policies.records import column_places, with_vectors_spread
from cfrl.problems.logs.cells import Cells
from cfrl.problems.logs.formats import file_frame, is_csv, opening
from cfrl.problems.logs.labels import Labels

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class NewRecords:
    """`written` has all the file's columns. `states` has those of the state, under the policy's names."""

    written: "pd.DataFrame"
    states: "pd.DataFrame"
    separator: str


def read_records(path: Path, labels: Labels, names: Sequence[str], encoding: str) -> NewRecords:
    """Read a file in which the columns of these states have these `names`."""
    keys = set(map(name_key, names))

    def likeness(header: list[str]) -> int:
        return len(keys.intersection(map(name_key, header)))

    with opening(path):
        if not is_csv(path):
            frame = file_frame(path, encoding, likeness, len(keys))
            named_levels = [level for level in frame.index.names if level not in (None, *frame.columns)]
            frame = frame.reset_index(named_levels) if named_levels else frame
            table = Table(str(path), with_vectors_spread(frame, names))
            header = list(map(str, table.frame.columns))
            return NewRecords(frame, _states(table, table, header, labels, names), ",")

        separator, line, header, _ = find_header(path, likeness, encoding)
        column_places(header, names, str(path))
        texts = read_table(path, separator, line + 1, None, encoding)
        texts.check_width(len(header))
        # pandas parses numbers far sooner than we could parse the texts, even in a second pass.
        numbers = read_table(path, separator, line + 1, (), encoding) if labels.measurements else texts
        written = texts.frame.iloc[:, : len(header)].set_axis(header, axis=1)
        return NewRecords(written, _states(texts, numbers, header, labels, names), separator)


def _states(
    texts: Table, numbers: Table, header: list[str], labels: Labels, names: Sequence[str]
) -> "pd.DataFrame":
    import pandas as pd

    cells = Cells(numbers, header, {}, {})
    columns = {}
    for column, place in zip(labels.all_columns, column_places(header, names, texts.name), strict=True):
        if column in labels.measurements:
            columns[column] = pd.Series(cells.measurements(place))
        else:
            columns[column] = texts.frame.iloc[:, place].reset_index(drop=True)
    return pd.DataFrame(columns)
