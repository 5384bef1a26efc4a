"""Reading a log from a file, a DataFrame or a Minari dataset."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from cfrl.errors import printable
from cfrl.io.files import check_path
from cfrl.io.table import Row, split_head
from cfrl.io.text import format_suffix
from cfrl.problems.logs.building import build_log
from cfrl.problems.logs.columns import check_columns, resemblance
from cfrl.problems.logs.formats import OTHER_SUFFIXES, file_cells, frame_cells
from cfrl.problems.logs.log import Log, in_one_numbering
from cfrl.problems.logs.minari import from_minari, is_minari
from cfrl.problems.logs.options import KEYWORDS, ReadingOptions
from cfrl.problems.logs.spaces import quantity_advice, quantity_columns


def read_log(
    source: Any,
    columns: Mapping[str, str | Sequence[str] | None] | None = None,
    states: int | Sequence[Any] | None = None,
    actions: int | Sequence[Any] | None = None,
    *,
    ends: str | None = None,
    encoding: str | None = None,
    measurements: Sequence[str] | None = None,
) -> Log:
    """Read one site's transitions.

    Parameters
    ----------
    source : path, DataFrame or Minari dataset
        A CSV, JSON Lines, Excel or Parquet file, or the folder of a Minari dataset. A table has the columns
        `state`, `action`, `reward` and `terminated`, and may have `next_state`, `truncated`, `episode`,
        `step` and `propensity`. Without `next_state`, a step leads to the next row of its episode.
    columns : dict, optional
        The table's own names, as in `{"state": ["ward", "severity"], "action": "dose"}`. Several columns may
        make up a state, an action or an episode. None says that the log has no such column.
    states, actions : int or list of labels, optional
        How many there are, or their labels in order. By default whole numbers are their own ids, and other
        labels are sorted.
    ends : "last" or "every", optional
        Which rows terminate, in a table with no such column: the last of each episode, or all.
    encoding : str, optional
        The codec of a text file. By default UTF-8.
    measurements : list of str, optional
        The columns of the state that are quantities, and not labels. One with fractions always is.
    """
    keywords = {"columns": columns, "states": states, "actions": actions}
    options = ReadingOptions.of(keywords | {"ends": ends, "encoding": encoding, "measurements": measurements})
    if isinstance(source, str | os.PathLike):
        source = check_path("source", source)
    if is_minari(source):
        if options.columns:
            raise ValueError("columns does not apply to a Minari dataset")
        name, frame, own = from_minari(source)
        name, options = printable(name), own.overridden_by(options)
        options = replace(options, measurements=(own.measurements or []) + (options.measurements or []))
        return build_log(name, frame_cells(name, frame, options.columns), options)
    if _is_frame(source):
        return build_log("DataFrame", frame_cells("the DataFrame", source, options.columns), options)
    if not isinstance(source, Path):
        raise TypeError(
            f"source must be a path, a DataFrame or a Minari dataset, got {type(source).__name__}"
        )
    return build_log(printable(source.name), file_cells(source, options), options)


def open_logs(sources: Sequence[Any], keywords: Mapping[str, Any]) -> list[Log]:
    """Return a log for each site, in one numbering. `keywords` go to `read_log`."""
    options = ReadingOptions.of(keywords)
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
    logs = in_one_numbering([s if isinstance(s, Log) else read_log(s, **options.to_json()) for s in sources])
    if options.measurements is None and not isinstance(sources[0], Log):
        # Each log alone may have too few states for the reader to tell.
        labels, rows = logs[0]._state_labels, sum(map(len, logs))
        if quantities := quantity_columns(labels, rows):
            raise ValueError(quantity_advice(quantities, len(labels), rows))
    return logs


def refuse_reading_options(env: object, settings: Mapping[str, Any]) -> None:
    """Point to `read_log` if a run on logs is given its options. The reader would only ask for them again."""
    misplaced = [name for name in KEYWORDS if name in settings]
    first = env[0] if isinstance(env, list | tuple) and env else env
    if misplaced and is_log(first, settings.get("columns")):
        raise TypeError(
            f"{misplaced[0]} is an option of cfrl.read_log, and no setting of a run; read each log with it "
            f"first, as in cfrl.run([cfrl.read_log(path, {misplaced[0]}=...) for path in paths])"
        )


def is_log(source: object, columns: object = None) -> bool:
    """Tell what `read_log` should read from a map, an MDP or an environment. A CSV file needs a header."""
    if not isinstance(source, str | os.PathLike):
        return isinstance(source, Log) or _is_frame(source) or is_minari(source)
    path = check_path("env", source)
    suffix = format_suffix(path)
    is_packed = suffix != path.suffix.lower()
    if is_minari(path) or ((suffix in OTHER_SUFFIXES or is_packed) and os.path.exists(path)):
        return True
    names = check_columns(columns)
    try:
        head = split_head(path)
    except (OSError, ValueError):
        # The reader says why, and which option would help.
        return os.path.isfile(path) and (bool(names) or suffix in (".csv", ".tsv") or _has_header(path))
    return bool(names) or any(
        _is_table(rows) or any(resemblance(cells, names) > 1 for _, cells in rows) for rows in head.values()
    )


def _has_header(path: Path) -> bool:
    """Tell whether a file that cannot be split into lines names a log's columns."""
    try:
        with path.open("rb") as file:
            start = file.read(2**12).replace(b"\0", b"").lower()
    except OSError:
        return False
    return path.suffix.lower() != ".npz" and b"action" in start and b"reward" in start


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
