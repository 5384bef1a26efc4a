"""Finding a log's cells in a DataFrame, or in a file of each format. pandas does the reading."""

import json
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cfrl.errors import require_extra
from cfrl.io.table import MAX_COLUMNS, NUMBER, Table, find_header, read_table
from cfrl.io.text import MAX_HEAD_LINES, MAX_ROWS, EncodingError, TextFile, format_suffix
from cfrl.machine import check_memory
from cfrl.problems.logs.cells import Cells
from cfrl.problems.logs.columns import (
    LABELLED,
    REQUIRED,
    Found,
    Names,
    find_columns,
    resemblance,
    unused_columns,
)
from cfrl.problems.logs.options import ReadingOptions
from cfrl.problems.logs.times import MONTH_AND_YEAR

if TYPE_CHECKING:
    import pandas as pd

MAX_WORKBOOK_BYTES = 2**29  # once unpacked
MAX_SHEET_CELLS = 20_000_000

_PARQUET, _JSON_LINES, _WORKBOOK = (".parquet", ".pq"), (".jsonl", ".ndjson"), (".xlsx", ".xlsm")
OTHER_SUFFIXES = (*_PARQUET, *_JSON_LINES, *_WORKBOOK)

_BYTES_PER_ROW = 64  # of a log, and of the work of making it
_BYTES_PER_CELL = 16
_BYTES_PER_OBJECT = 64  # of a cell that Python holds
_JSON_ROWS = 5000  # read at once
_CELL_ADDRESS = re.compile(rb'<(?:\w+:)?c\b[^<>]*?\br="([A-Z]+)([0-9]+)"[^<>]*(?<!/)>')
_SHARED_TEXT = re.compile(rb't="s"[^<>]*>\s*<(?:\w+:)?v>([0-9]{1,9})<')
_ADVICE = {
    ".json": "save it with one record on each line, as .jsonl",
    ".zip": "unpack it, or pack it as .csv.gz",
    **dict.fromkeys((".xls", ".xlsb", ".ods", ".numbers"), "save it as .xlsx or as CSV"),
    **dict.fromkeys(
        (".feather", ".arrow", ".h5", ".hdf5", ".pkl", ".pickle"), "save it as Parquet or as CSV"
    ),
}


def file_cells(path: Path, options: ReadingOptions) -> Cells:
    """Read a log in the format that its suffix names; by default as CSV."""
    with opening(path):
        if is_csv(path):
            return _csv_cells(path, options)
        frame = file_frame(
            path,
            options.encoding,
            likeness=lambda header: resemblance(header, options.columns),
            enough=len(REQUIRED),
            unused=partial(_unused_columns, path, options),
        )
        return frame_cells(str(path), frame, options.columns)


@contextmanager
def opening(path: Path) -> Iterator[None]:
    """Refuse a file in a format that is not read. Within, an error in decoding names the option."""
    if not path.exists():
        raise ValueError(f"{path} does not exist")
    if (suffix := format_suffix(path)) in _ADVICE:
        raise ValueError(f"{path}: the {suffix} format is not read; {_ADVICE[suffix]}")
    try:
        yield
    except EncodingError as error:
        raise ValueError(
            f"{error}, or name its encoding: encoding='cp1252' for Excel's plain CSV in Western Europe and "
            "the Americas, or encoding='utf-16' for its Unicode text"
        ) from None


def is_csv(path: Path) -> bool:
    """Return whether a file is read as CSV, as all are whose suffix names no other format."""
    return format_suffix(path) not in OTHER_SUFFIXES


def file_frame(
    path: Path,
    encoding: str | None,
    likeness: Callable[[list[str]], int],
    enough: int,
    unused: Callable[[list[str]], list[int]] = lambda header: [],
) -> "pd.DataFrame":
    """Read a file that is not CSV.

    `likeness` counts the wanted columns in what may be a sheet's header, and `enough` are all that it needs.
    `unused` gives the positions in a header of those that need not be read.
    """
    if format_suffix(path) in _PARQUET:
        return _parquet_frame(path, unused)
    if format_suffix(path) in _JSON_LINES:
        return _json_frame(path, encoding or "utf-8")
    return _workbook_frame(path, likeness, enough)


def frame_cells(name: str, frame: "pd.DataFrame", names: Names) -> Cells:
    """Find a log's columns in a DataFrame. A named index counts as a column, and a vector as several."""
    if frame.index.name is None and frame.index.dtype.kind == "M" and "index" not in frame.columns:
        frame = frame.rename_axis("index")
    levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
    if levels:
        frame = frame.reset_index(levels)
    header = list(map(str, frame.columns))
    found = find_columns(name, header, names)
    if frame.iloc[:, found["state"][0]].hasnans:
        frame = frame.dropna(how="all")
    return _with_vectors_spread(Cells(Table(name, frame), header, found, names))


def _with_vectors_spread(cells: Cells) -> Cells:
    """Give each part of a state or an action that is a vector its own column, such as state_0."""
    import pandas as pd

    header, found = list(cells.header), dict(cells.found)
    columns = [cells.column(position) for position in range(len(header))]
    for role, positions in cells.found.items():
        found[role] = []
        for position in positions:
            parts = _vector_parts(cells, position)
            if parts is None:
                found[role].append(position)
                continue
            if role not in LABELLED:
                cells.refuse(0, [position], f"the {role} must be one value, and not a vector")
            # The first part takes the vector's place, so that no unused column is left behind.
            found[role] += [position, *range(len(header), len(header) + len(parts) - 1)]
            names = [f"{header[position]}_{index}" for index in range(len(parts))]
            header[position], columns[position] = names[0], parts[0]
            header += names[1:]
            columns += parts[1:]
    if header == cells.header:
        return cells
    if len(found.get("next_state", found["state"])) != len(found["state"]):
        cells.refuse(0, "next_state", "the next state must have as many parts as the state")
    frame = pd.DataFrame(dict(enumerate(column.array for column in columns)), index=cells.table.frame.index)
    return Cells(Table(cells.table.name, frame), header, found, cells.named)


def _vector_parts(cells: Cells, position: int) -> "list[pd.Series[Any]] | None":
    """Return the columns that a column of vectors makes, or None if it holds single values."""
    import pandas as pd

    column = cells.column(position)
    if column.dtype.kind != "O" or not len(column):
        return None
    filled = column.notna().to_numpy()
    if not isinstance(column.iloc[int(filled.argmax())], list | tuple | np.ndarray):
        return None
    vectors = column.tolist()
    lengths = np.array([len(v) if isinstance(v, list | tuple | np.ndarray) else 0 for v in vectors])
    length = int(np.bincount(lengths[filled]).argmax())
    if (wrong := filled & (lengths != length)).any():
        cell = vectors[wrong.argmax()]
        cells.refuse(wrong.argmax(), [position], f"{cell!r:.60} has not as many parts as the other cells")
    if not 0 < length <= MAX_COLUMNS:
        cells.refuse(0, [position], f"a vector must have from 1 to {MAX_COLUMNS:,} parts, got {length:,}")
    blank = [None] * length
    parts = pd.DataFrame([list(v) if has else blank for v, has in zip(vectors, filled, strict=True)])
    return [parts[part] for part in parts]


def _csv_cells(path: Path, options: ReadingOptions) -> Cells:
    encoding, names = options.encoding or "utf-8", options.columns
    separator, line, header, top = find_header(path, lambda header: resemblance(header, names), encoding)
    found = find_columns(f"{path}, line {line}", header, names)

    labels = {position for role in (*LABELLED, "episode") for position in found.get(role, [])}
    labels |= {c for c in found.get("step", []) if all(map(MONTH_AND_YEAR.fullmatch, _column_of(top, c)))}
    quantities = _likely_quantities(found, top) if options.states is None else []
    numeric = {position for pair in quantities for position in pair} - set(found.get("episode", []))
    table = read_table(path, separator, line + 1, labels - numeric, encoding)
    if any(len({table.frame[position].dtype.kind == "O" for position in pair}) > 1 for pair in quantities):
        table = read_table(path, separator, line + 1, labels, encoding)  # beside text, 250.10 is a label
    table.check_width(len(header))
    return Cells(table, header, found, names)


def _column_of(rows: Sequence[list[str]], position: int) -> list[str]:
    return [cells[position] for cells in rows if position < len(cells) and cells[position]]


def _likely_quantities(found: Found, top: Sequence[list[str]]) -> list[tuple[int, ...]]:
    """Return the parts of the state whose first rows show fractions, so that they are not read as text."""

    def has_fractions(position: int) -> bool:
        numbers = filter(NUMBER.fullmatch, _column_of(top, position))
        return any(float(number.replace(",", ".")) % 1 > 0 for number in numbers)

    parts = zip(*(found[role] for role in ("state", "next_state") if role in found), strict=True)
    return [pair for pair in parts if has_fractions(pair[0])]


def _unused_columns(path: Path, options: ReadingOptions, header: list[str]) -> list[int]:
    """Return the columns that have no role in a log, unless they could make it ambiguous."""
    found = find_columns(str(path), header, options.columns)
    stated = {*found, *options.columns}
    settled = "next_state" in found or options.ends == "every" or {"episode", "step"} <= stated
    return unused_columns(len(header), found) if settled else []


def _parquet_frame(path: Path, unused: Callable[[list[str]], list[int]]) -> "pd.DataFrame":
    """Read only the columns that matter, and only once the file's own account of its size has passed."""
    require_extra("logs", "pyarrow")
    import pandas as pd
    import pyarrow as pa
    import pyarrow.dataset

    def unreadable(error: Exception) -> ValueError:
        return ValueError(f"{path} cannot be read as Parquet: {error}")

    try:
        dataset = pyarrow.dataset.dataset(path.absolute(), format="parquet", partitioning="hive")
        files = [fragment.metadata for fragment in dataset.get_fragments()]
    except (OSError, ValueError, pa.ArrowException) as error:
        raise unreadable(error) from None
    rows = sum(file.num_rows for file in files)
    if rows > MAX_ROWS or len(dataset.schema) > MAX_COLUMNS:
        raise ValueError(
            f"{path} has {rows:,} rows and {len(dataset.schema):,} columns; the limits are {MAX_ROWS:,} and "
            f"{MAX_COLUMNS:,}"
        )
    indices = (dataset.schema.pandas_metadata or {}).get("index_columns", [])
    stored = [name for name in dataset.schema.names if not name.startswith("__index_level_")]
    header = stored + [str(index["name"]) for index in indices if isinstance(index, dict) and index["name"]]
    skipped = unused(header)
    wanted = [name for position, name in enumerate(stored) if position not in skipped]
    check_memory({f"the {rows:,} rows of {path}": rows * _BYTES_PER_ROW + _parquet_bytes(files, wanted)})
    try:
        # As dictionaries, texts that repeat are held once.
        return pd.read_parquet(
            path.absolute(), "pyarrow", wanted, dtype_backend="numpy_nullable", read_dictionary=wanted
        )
    except (OSError, ValueError, pa.ArrowException) as error:
        raise unreadable(error) from None


def _parquet_bytes(files: list[Any], wanted: list[str]) -> int:
    """Return what some columns take once they are unpacked."""
    groups = (file.row_group(index) for file in files for index in range(file.num_row_groups))
    chunks = (group.column(index) for group in groups for index in range(group.num_columns))
    return sum(
        chunk.total_uncompressed_size + _BYTES_PER_CELL * chunk.num_values
        for chunk in chunks
        if chunk.path_in_schema in wanted or chunk.path_in_schema.partition(".")[0] in wanted
    )


def _json_frame(path: Path, encoding: str) -> "pd.DataFrame":
    import pandas as pd

    file = TextFile(path, encoding)
    if not "".join(file.head()).strip():
        raise ValueError(f"{path} is empty")
    scan = file.scan(",")
    chunks, keys = [], set[object]()
    with file.open() as text:
        stream: Any = text  # pandas' stubs know only streams of bytes
        reader = pd.read_json(
            stream, lines=True, chunksize=_JSON_ROWS, precise_float=True, dtype=False, convert_axes=False
        )
        while True:
            try:
                chunks.append(next(reader))
            except StopIteration:
                break
            except (AttributeError, OverflowError, TypeError, ValueError) as error:
                raise ValueError(_json_fault(file) or f"{path} cannot be read as JSON: {error}") from None
            if not keys.issuperset(chunks[-1].columns):
                keys.update(chunks[-1].columns)
                if len(keys) > MAX_COLUMNS:
                    raise ValueError(f"{path} has more than {MAX_COLUMNS:,} keys, which is the limit")
                cells = scan.lines * len(keys)
                check_memory({f"the {len(keys):,} keys of {path}": cells * _BYTES_PER_OBJECT + scan.size})
    frame = pd.concat(chunks, ignore_index=True)
    frame.index += 1
    return frame


def _json_fault(file: TextFile) -> str | None:
    """Name the first line that is no record, which pandas does not."""
    with file.open() as text:
        for number, line in enumerate(text, 1):
            try:
                is_record = not line.strip() or isinstance(json.loads(line), dict)
            except (RecursionError, ValueError):
                is_record = False
            if not is_record:
                return f"{file.path}, line {number} is not one JSON object: {line.strip()!r:.60}"
    return None


def _workbook_frame(path: Path, likeness: Callable[[list[str]], int], enough: int) -> "pd.DataFrame":
    require_extra("logs", "python_calamine")
    import pandas as pd
    from python_calamine import CalamineError

    try:
        _check_workbook(path)
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # calamine's, to pandas
            sheets = pd.read_excel(path, None, header=None, dtype=object, engine="calamine", na_filter=False)
    except (CalamineError, EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} cannot be read as a workbook: {error}") from None
    headers = {}  # for each sheet: how many of the log's columns its likeliest header has, and its row
    for title, sheet in sheets.items():
        top = sheet.head(MAX_HEAD_LINES).to_numpy().tolist()
        if scores := [likeness(list(map(str, cells))) for cells in top]:
            headers[title] = max(scores), scores.index(max(scores))
    if not headers:
        raise ValueError(f"{path} is empty")
    title = max(headers, key=lambda title: headers[title][0])
    if len(logs := [title for title, (score, _) in headers.items() if score >= enough]) > 1:
        raise ValueError(f"{path} has a log in each of the sheets {logs!r:.200}; save each as its own file")
    sheet, row = sheets[title], headers[title][1]
    frame = sheet.iloc[row + 1 :].set_axis([str(name).strip() for name in sheet.iloc[row]], axis=1)
    frame = frame.mask(frame == "").dropna(how="all").infer_objects()
    frame.index += 1  # as the spreadsheet numbers its rows
    return frame


def _check_workbook(path: Path) -> None:
    """Refuse a workbook that is small on the disk, and huge once every cell has its place and its text."""
    with zipfile.ZipFile(path) as archive:
        if sum(part.file_size for part in archive.infolist()) > MAX_WORKBOOK_BYTES:
            raise ValueError(f"{path} is too large: the limit is {MAX_WORKBOOK_BYTES >> 20} MiB, unpacked")
        cells, lengths, used = 0, [0], list[int]()
        for name in archive.namelist():
            xml = archive.read(name)
            if name.lower().endswith("sharedstrings.xml"):
                lengths = [len(text) for text in xml.split(b"si>")[1::2]] or lengths
            elif addresses := _CELL_ADDRESS.findall(xml):
                letters = max({letters for letters, _ in addresses}, key=lambda text: (len(text), text))
                width = sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(letters[::-1]))
                cells += width * max(int(row[:10]) for _, row in addresses)
                used += map(int, _SHARED_TEXT.findall(xml))
    if cells > MAX_SHEET_CELLS:
        raise ValueError(f"{path} spans {cells:,} cells; the limit is {MAX_SHEET_CELLS:,}")
    text = int(np.take(lengths, np.array(used, np.intp), mode="clip").sum())
    check_memory({f"the cells of {path}": 2 * (cells * _BYTES_PER_OBJECT + text)})
