"""Reading a log from a CSV or Parquet file, a DataFrame or a Minari dataset."""

import os
import sys
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cfrl.arguments import check_choice
from cfrl.errors import require_extra
from cfrl.io.files import check_path
from cfrl.io.table import Row, Table, read_table, split_head
from cfrl.problems.logs.cells import Cells
from cfrl.problems.logs.columns import (
    LABELLED,
    Names,
    check_columns,
    find_columns,
    possible_episodes,
    resemblance,
)
from cfrl.problems.logs.episodes import build_log
from cfrl.problems.logs.log import Log, in_one_numbering
from cfrl.problems.logs.minari import from_minari, is_minari

if TYPE_CHECKING:
    import pandas as pd

KEYWORDS = ("columns", "states", "actions")


def read_log(
    source: Any,
    columns: Mapping[str, str | Sequence[str] | None] | None = None,
    states: int | Sequence[Any] | None = None,
    actions: int | Sequence[Any] | None = None,
) -> Log:
    """Read one site's transitions.

    Parameters
    ----------
    source : path, DataFrame or Minari dataset
        A CSV or Parquet file, or the folder of a Minari dataset with discrete spaces. A table has the columns
        `state`, `action`, `reward` and `terminated`, and may have `next_state`, `truncated`, `episode` and
        `step`. Without `next_state`, a step leads to the next row of its episode.
    columns : dict, optional
        The table's own names, as in `{"state": ["ward", "severity"], "action": "dose"}`. Several columns may
        make up a state, an action or an episode. None says that the log has no such column.
    states, actions : int or list of labels, optional
        How many there are, or their labels in order. By default whole numbers are their own ids, and other
        labels are sorted.
    """
    names = check_columns(columns)
    if isinstance(source, str | os.PathLike):
        source = check_path("source", source)
    if is_minari(source):
        if names:
            raise ValueError("columns does not apply to a Minari dataset")
        name, frame, names, own_states, own_actions = from_minari(source)
        states, actions = (
            own_states if states is None else states,
            own_actions if actions is None else actions,
        )
        cells = _frame_cells(name, frame, names)
    elif _is_frame(source):
        name, cells = "DataFrame", _frame_cells("the DataFrame", source, names)
    elif not isinstance(source, Path):
        raise TypeError(
            f"source must be a path, a DataFrame or a Minari dataset, got {type(source).__name__}"
        )
    elif _is_parquet(source):
        name, cells = source.name, _frame_cells(str(source), _read_parquet(source), names)
    else:
        name, cells = source.name, _csv_cells(source, names)
    return build_log(name, cells, states, actions)


def open_logs(sources: Sequence[Any], keywords: Mapping[str, Any]) -> list[Log]:
    """Return a log for each site, in one numbering. `keywords` go to `read_log`."""
    for keyword in keywords:
        check_choice("each of env_kwargs for a log", keyword, KEYWORDS)
    if keywords and any(isinstance(source, Log) for source in sources):
        raise ValueError("env_kwargs apply only to a log that is still to be read")
    sites: dict[object, int] = {}
    for site, source in enumerate(sources):
        is_path = isinstance(source, str | os.PathLike)
        if not (is_path or is_log(source)):
            raise TypeError(f"env[{site}] must be a log, as the others are, got {type(source).__name__}")
        key = os.path.realpath(check_path("env", source)) if is_path else id(source)
        if (earlier := sites.setdefault(key, site)) != site:
            raise ValueError(f"env[{earlier}] and env[{site}] are the same log, whose rows would count twice")
    return in_one_numbering([s if isinstance(s, Log) else read_log(s, **keywords) for s in sources])


def is_log(source: object, columns: object = None) -> bool:
    """Tell what `read_log` should read from a map, an MDP or an environment. A CSV file needs a header."""
    if not isinstance(source, str | os.PathLike):
        return isinstance(source, Log) or _is_frame(source) or is_minari(source)
    path = check_path("env", source)
    if is_minari(path) or _is_parquet(path):
        return True
    names = check_columns(columns)
    try:
        head = split_head(path)
    except (OSError, ValueError):
        return bool(names) and os.path.isfile(path)
    return bool(names) or any(
        _is_table(rows) or any(resemblance(cells, names) > 1 for _, cells in rows) for rows in head.values()
    )


def _is_table(rows: list[Row]) -> bool:
    """Tell whether three words stand above cells that are more than a map's single symbols."""
    return any(
        len({word for cell in header if (word := cell.rstrip("0123456789"))[:1].isalpha() and word[1:]}) > 2
        and len(below) == len(header)
        and sum(len(cell) > 1 for cell in below) > 1
        for (_, header), (_, below) in pairwise(rows)
    )


def _is_frame(source: object) -> bool:
    return "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame)


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq") and os.path.exists(path)


def _read_parquet(path: Path) -> "pd.DataFrame":
    require_extra("logs", "pyarrow")
    import pandas as pd

    try:
        return pd.read_parquet(path, engine="pyarrow")
    except (OSError, ValueError) as error:
        raise ValueError(f"{path} cannot be read as Parquet: {error}") from None


def _frame_cells(name: str, frame: "pd.DataFrame", names: Names) -> Cells:
    levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
    if levels:
        frame = frame.reset_index(levels)
    header = list(frame.columns)
    found = find_columns(name, header, names)
    if frame.iloc[:, found["state"][0]].hasnans:
        frame = frame.dropna(how="all")
    for role, positions in found.items():
        for column in positions if len(frame) else []:
            if hasattr(cell := frame.iloc[0, column], "__len__") and not isinstance(cell, str | tuple):
                raise ValueError(
                    f"{name}, column {header[column]!r}: a cell holds a {type(cell).__name__}; give each "
                    f"part a column, and list them in columns={{{role!r}: [...]}}"
                )
    return Cells(Table(name, frame), header, found, possible_episodes(header, found, names))


def _csv_cells(path: Path, names: Names) -> Cells:
    lines = [(separator, *row) for separator, rows in split_head(path).items() for row in rows]
    if not lines:
        raise ValueError(f"{path} is empty")
    separator, line, header = max(lines, key=lambda row: (resemblance(row[2], names), -row[1], len(row[2])))
    found = find_columns(f"{path}, line {line}", header, names)
    text = [column for role in (*LABELLED, "episode") for column in found.get(role, [])]
    table = read_table(path, separator, line + 1, text)
    table.check_width(max(column for column, name in enumerate(header) if name) + 1)
    return Cells(table, header, found, possible_episodes(header, found, names))
