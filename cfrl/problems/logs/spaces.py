"""What the columns of the states and the actions hold: labels, which are numbered, or measurements."""

import re
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.arguments import suggestion
from cfrl.arrays import Flags
from cfrl.io.column_names import name_key
from cfrl.problems.logs.cells import NO_MEASUREMENT, Cells, Coded, is_number
from cfrl.problems.logs.labels import MAX_MEASUREMENTS, Label, Labels, as_number, is_id, parts_of
from cfrl.problems.logs.options import ReadingOptions

MANY_STATES = 1000
SELDOM = 4  # fewer rows than this for each state are too few for a table
MOST_FRACTIONAL_ACTIONS = 100

_RARE = 0.02  # text in no more of a column's rows, among numbers, is more likely a mistake than a label
_CODE = re.compile(r"([A-Za-z]{1,3}|0)[0-9][A-Za-z0-9.]*|[0-9]+\.[0-9]+(\.[0-9]+)+")
_THOUSANDS = re.compile(r"[-+]?\d{1,3}([\s.,'’]\d{3})+([.,]\d*)?")
# Among numbers: a missing one, a spreadsheet's error, one with thousands marks, or a printed Python object.
_NO_LABEL = re.compile(
    r"n/?a|none|[-–?.]+|#[a-z/0]+[!?]|-?inf|\d{1,3}([\s.,'’]\d{3})+|[\w.]*[(\[{].*[)\]}]", re.IGNORECASE
)


@dataclass(frozen=True, eq=False)
class Use:
    """One role that holds states or actions, and the rows in which it must have one."""

    role: str
    rows: Flags


@dataclass(frozen=True, eq=False)
class Numbered:
    """A numbering, and for each use the rows' numbers and measurements. An unknown label is -1."""

    labels: Labels
    numbers: list[NDArray[np.int32]]
    measurements: list[NDArray[np.float64]]  # empty if there are none


@dataclass(frozen=True, eq=False)
class _Column:
    """A column of labels in one use."""

    position: int
    coded: Coded
    rows: Flags


def read_actions(cells: Cells, options: ReadingOptions) -> tuple[Numbered, Flags]:
    """Return the actions, and the rows that have none."""
    names = cells.names("action")
    given = None if options.actions is None else Labels.given("actions", options.actions, names)
    written = [cells.coded(position, _parts(given)) for position in cells.found["action"]]
    blank = np.logical_or.reduce([coded.where(lambda label: label is None) for coded in written])
    parts = [[_Column(c, coded, ~blank)] for c, coded in zip(cells.found["action"], written, strict=True)]
    if given is None:
        parts = [_settle_spelling(cells, "actions", part) for part in parts]
    actions = _number(cells, "actions", given, names, parts, [Use("action", ~blank)])
    fractional = [
        label for label in actions.labels.seen or () if any(isinstance(p, float) for p in parts_of(label))
    ]
    if len(fractional) > MOST_FRACTIONAL_ACTIONS:
        raise ValueError(
            f"{cells.table.name}: the actions take {len(fractional):,} values with fractions, and look like "
            "a quantity; round them to a few choices, or if they are labels, list them in actions="
        )
    return actions, blank


def read_states(cells: Cells, options: ReadingOptions, uses: Sequence[Use]) -> Numbered:
    """Return the states. A column holds measurements if it is listed as that, or if it has fractions."""
    names = cells.names("state")
    measured = listed_measurements(cells.table.name, names, options.measurements)
    listed = options.states if isinstance(options.states, list) else []
    words = {part for label in listed for part in parts_of(label)}
    label_width = len(parts_of(listed[0])) if listed else 1
    all_stated = options.states is not None and label_width == len(names) - len(measured)

    parts = {}
    for index in sorted(set(range(len(names))) - measured):
        positions = [cells.found[use.role][index] for use in uses]
        if not all_stated and _are_fractional(cells, positions):
            measured.add(index)
            continue
        part = [_Column(c, cells.coded(c, words), use.rows) for c, use in zip(positions, uses, strict=True)]
        if not all_stated and _spell_fractions(part):
            measured.add(index)
        else:
            parts[index] = part if options.states is not None else _settle_spelling(cells, "states", part)
    if len(measured) > MAX_MEASUREMENTS:
        limit = f"a state may have at most {MAX_MEASUREMENTS} measurements"
        raise ValueError(f"{cells.table.name}: {limit}, got {len(measured):,}")

    columns = tuple(names[index] for index in parts)
    if options.states is not None and not columns:
        raise ValueError("states lists labels, but every column of the state is among the measurements")
    given = None if options.states is None else Labels.given("states", options.states, columns)
    states = _number(cells, "states", given, columns, list(parts.values()), uses)
    if given is None and len(parts) == 1:
        _refuse_negative_code(cells, *parts.values())
    if measured:
        order = sorted(measured)
        values = [
            np.column_stack([cells.measurements(cells.found[use.role][i]) for i in order]) for use in uses
        ]
        labels = replace(states.labels, measurements=tuple(names[index] for index in order), order=names)
        states = Numbered(labels, states.numbers, values)
    if options.measurements is None:
        _refuse_quantities(cells, states.labels)
    return states


def listed_measurements(place: str, names: Sequence[str], listed: Sequence[str] | None) -> set[int]:
    """Return which of the state's columns are listed. A column of vectors stands for all of its parts."""
    measured: set[int] = set()
    for wanted in listed or ():
        key = name_key(wanted)
        found = {index for index, name in enumerate(names) if name_key(name) == key}
        found = found or {i for i, name in enumerate(names) if name_key(re.sub(r"_\d+$", "", name)) == key}
        if not found:
            raise ValueError(
                f"{place}: measurements lists {wanted!r:.60}, which is not among the columns of the state, "
                f"{reprlib.repr(list(names))}; list all of those with columns={{'state': [...]}}"
                f"{suggestion(wanted, names)}"
            )
        measured |= found
    return measured


def quantity_columns(labels: Labels, rows: int) -> list[str]:
    """Return the columns whose whole numbers are plainly quantities, if they make too many states.

    Beside a measurement, twenty different numbers are enough: each would count as unrelated to the next.
    """
    if labels.seen is None or not labels.columns:
        return []
    states = len(labels.seen)
    seldom = rows < SELDOM * states
    found = []
    for name, column in zip(labels.columns, zip(*map(parts_of, labels.seen), strict=True), strict=False):
        numbers = {part for part in column if isinstance(part, int)}
        if len(numbers) < 20:
            continue
        sparse = max(numbers) - min(numbers) > 8 * len(numbers)
        scattered = len(numbers) >= 100 and sparse and seldom
        # A column that is called "state" may well number thousands of them.
        numerous = len(numbers) >= MANY_STATES and name_key(name) != "state"
        combined = len(labels.columns) > 1 and states >= MANY_STATES and seldom
        if scattered or numerous or combined or labels.measurements:
            found.append(name)
    return found


def quantity_advice(columns: list[str], states: int, rows: int) -> str:
    """Say what is wrong with taking quantities for labels, and what to pass."""
    return (
        f"as labels, the whole numbers in {', '.join(f'{name!r:.60}' for name in columns)} make {states:,} "
        f"states of {rows:,} rows; if they are quantities, pass measurements={columns!r}, and if they are "
        "labels, measurements=[]"
    )


def _refuse_quantities(cells: Cells, labels: Labels) -> None:
    rows = len(cells.table)
    if columns := quantity_columns(labels, rows):
        raise ValueError(f"{cells.table.name}: {quantity_advice(columns, len(labels.seen or ()), rows)}")


def _refuse_negative_code(cells: Cells, part: list[_Column]) -> None:
    """A single negative number, such as -1 among 0 to 9, more likely marks a missing state than is one."""
    labels: list[Any] = [label for column in part for label in column.coded.labels if label is not None]
    negative = {label for label in labels if isinstance(label, int) and label < 0}
    if len(negative) != 1 or not all(map(is_number, labels)) or max(labels) in (0, -min(negative)):
        return
    for column in part:
        if (wrong := column.coded.where(negative.__contains__) & column.rows).any():
            problem = (
                f"{min(negative)} is not a whole number from 0, as the others are, and may mark a missing "
                "state; if it is a label, list them all in states="
            )
            cells.refuse(wrong.argmax(), [column.position], problem)


def _parts(given: Labels | None) -> set[object]:
    labels = () if given is None or isinstance(given.values, range) else given.values
    return {part for label in labels for part in parts_of(label)}


def _are_fractional(cells: Cells, positions: list[int]) -> bool:
    """Tell whether pandas has found only numbers, and fractions among them."""
    columns = [cells.column(position) for position in positions]
    if any(column.dtype.kind not in "iuf" for column in columns):
        return False
    floats = (column.to_numpy(np.float64, na_value=np.nan) for column in columns if column.dtype.kind == "f")
    return any((np.floor(values) < values).any() for values in floats)


def _spell_fractions(part: list[_Column]) -> bool:
    """Tell whether the cells spell only numbers and missing values, and fractions among them."""
    if all(label is None or isinstance(label, int) for column in part for label in column.coded.labels):
        return False
    if not any(isinstance(label, float) for column in part for label in column.coded.as_numbers().labels):
        return False
    used = set().union(*(column.coded.as_numbers().used(column.rows) for column in part))
    words = {label.lower() for label in used if isinstance(label, str)}
    return words <= NO_MEASUREMENT and any(isinstance(label, float) for label in used)


def _settle_spelling(cells: Cells, name: str, part: list[_Column]) -> list[_Column]:
    """In a column of numbers, 3.0 is 3. Beside text, labels stay as written, unless the text is a mistake."""
    spelt = {label for column in part for label in column.coded.labels if label is not None}
    if all(map(is_number, spelt)):
        for column in part:
            _refuse_rounded(cells, column)
        return part
    numeric = [replace(column, coded=column.coded.as_numbers()) for column in part]
    if not any(is_number(label) for column in numeric for label in column.coded.labels):
        return part
    used = set().union(*(column.coded.used(column.rows) for column in numeric))
    texts = {label for label in used if isinstance(label, str)}
    fractional = any(isinstance(label, float) for label in used)
    if not texts:
        if fractional and name == "actions":
            for column in part:
                cells.measurements(column.position)  # it refuses 1,500, where the comma may mark thousands
        return numeric
    if len(texts) < len(used):
        words = {text for text in texts if not (text.isascii() and text.isdecimal())}
        # Fractions beside text are labels only if that text is codes, such as V70.
        strays = {text for text in words if fractional and name == "states" and not _CODE.fullmatch(text)}
        _refuse_strays(cells, name, numeric, strays or _strays(numeric, words))
    return part


def _refuse_rounded(cells: Cells, column: _Column) -> None:
    if cells.column(column.position).dtype.kind != "f":
        return
    if (wrong := column.coded.where(lambda label: label is not None and abs(label) >= 2**53)).any():
        problem = "so long a number has been rounded to a float; store it as an integer, or as text"
        cells.refuse(wrong.argmax(), [column.position], problem)


def _strays(part: list[_Column], texts: set[str]) -> set[str]:
    """Return the texts among numbers that are more likely mistakes than labels."""
    strays = set(filter(_NO_LABEL.fullmatch, texts))
    if len(strays) < len(texts) and not all(re.search(r"\d", text) for text in strays):
        strays = {text for text in strays if re.search(r"\d", text)}  # beside other words, "none" is one too
    written = sum(np.count_nonzero(column.coded.where(texts.__contains__) & column.rows) for column in part)
    return texts if written <= _RARE * sum(np.count_nonzero(column.rows) for column in part) else strays


def _refuse_strays(cells: Cells, name: str, part: list[_Column], strays: set[str]) -> None:
    for column in part:
        if (wrong := column.coded.where(strays.__contains__) & column.rows).any():
            advice = f"if it is a label, list them all in {name}="
            if name == "states":
                advice += ", and if a measurement is missing, name the column in measurements="
            label = column.coded.at(wrong.argmax())
            problem = f"{label!r:.60} is not a whole number or a fraction, as the others are"
            if _THOUSANDS.fullmatch(str(label)):
                advice = f"write it without thousands marks, or {advice}"
            cells.refuse(wrong.argmax(), [column.position], f"{problem}; {advice}")


def _number(
    cells: Cells,
    name: str,
    given: Labels | None,
    columns: tuple[str, ...],
    parts: list[list[_Column]],
    uses: Sequence[Use],
) -> Numbered:
    """Number the labels that the `parts` make up. Each part has a column for each use."""
    if not parts:
        return Numbered(Labels(range(1), ()), [np.zeros(len(use.rows), np.int32) for use in uses], [])
    by_use = list(zip(*parts, strict=True))
    joint = [Coded.joint([column.coded for column in own]) for own in by_use]
    labels = given or Labels.inferred(_seen(joint, uses), columns, name)
    numbered = []
    for coded, own, use in zip(joint, by_use, uses, strict=True):
        numbers = labels.numbers("" if label is None else label for label in coded.labels)
        are_own = np.array_equal(numbers, np.arange(len(numbers)))
        numbered.append(coded.codes.astype(np.int32) if are_own else numbers.take(coded.codes))
        if numbers.min() < 0 and (wrong := (numbered[-1] < 0) & use.rows).any():
            row = wrong.argmax()
            if (label := coded.at(row)) is None:
                _refuse_blank(cells, row, use.role, next(c for c in own if c.coded.at(row) is None))
            problem = f"{label!r:.60} is not among the {name}, which are {labels.describe()}"
            cells.refuse(row, [column.position for column in own], problem)
    return Numbered(labels, numbered, [])


def _seen(joint: list[Coded], uses: Sequence[Use]) -> set[Label]:
    seen = set().union(*(coded.used(use.rows) for coded, use in zip(joint, uses, strict=True)))
    if all(map(is_id, seen)):  # the states in which episodes end keep their ids too
        seen |= set(filter(is_id, joint[-1].as_numbers().used(~uses[-1].rows)))
    return seen


def _refuse_blank(cells: Cells, row: Any, role: str, column: _Column) -> None:
    problem = "it is blank, but the step is not terminal" if role == "next_state" else "it is blank"
    labels: Any = column.coded.labels
    if all(label is None or is_number(as_number(label)) for label in labels):
        problem += "; only a column that is named in measurements= may have blanks"
    cells.refuse(row, [column.position], problem)
