"""The users' names for states and actions, and the one numbering that sites agree on."""

import re
import reprlib
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cfrl.arguments import check_integer
from cfrl.io.column_names import name_key
from cfrl.problems.mdp.outcomes import MAX_STATES

Part = int | float | str
Label = Part | tuple[Part, ...]  # a tuple where several columns make up a state or an action

# Whole numbers are their own ids, unless they are codes so sparse that the table would be mostly empty.
# A log may well miss most of the states, but hardly most of the actions.
IDS_PER_LABEL = {"states": 64, "actions": 4}
MAX_MEASUREMENTS = 256

_FLAGS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_WHOLE = re.compile(r"[-+]?(0|[1-9][0-9]{0,30})")
_DECIMAL = re.compile(
    r"[-+]?(?=[.,]?[0-9])(0|[1-9][0-9]{0,14})?([.,][0-9]*(e[-+]?[0-9]{1,3})?|e[-+][0-9]{1,3})", re.IGNORECASE
)


def as_label(value: object) -> Label:
    """Return the one spelling of a value: 3, 3.0 and " 3" are 3, while "007" and "250.10" stay text."""
    if isinstance(value, tuple | list | np.ndarray) and np.ndim(np.asarray(value, object)) == 1:
        parts = tuple(map(as_part, value))
        return parts[0] if len(parts) == 1 else parts
    return as_part(value)


def as_part(value: object) -> Part:
    """Return the one spelling of a cell."""
    if type(value) is int:
        return value
    is_real = isinstance(value, float | np.integer | np.floating) and np.isfinite(value)
    if is_real or (isinstance(value, Decimal) and value.is_finite()):
        number: Any = value
        return int(number) if number == int(number) else float(str(number))
    if isinstance(value, bytes):
        value = value.decode() if value.isascii() and value.decode().isprintable() else f"0x{value.hex()}"
    text = unicodedata.normalize("NFC", str(value).strip())  # systems differ in how they store an é
    if _WHOLE.fullmatch(signed := text.replace("\N{MINUS SIGN}", "-")):
        return int(signed)
    return text.capitalize() if text.lower() in ("true", "false") else text


def as_number(part: Part) -> Part:
    """Return the number that a text such as "3.0" or "0,50" spells, and anything else as it is."""
    if isinstance(part, str) and _DECIMAL.fullmatch(text := part.replace("\N{MINUS SIGN}", "-")):
        number = float(text.replace(",", "."))
        if np.isfinite(number):
            return int(number) if number.is_integer() else number
    return part


def parts_of(label: Label) -> tuple[Part, ...]:
    """Return a label's part for each column."""
    return label if isinstance(label, tuple) else (label,)


def is_id(label: Label) -> bool:
    """Return whether a label could be its own number."""
    return isinstance(label, int) and label >= 0


def _as_ids(labels: Collection[Label], limit: int) -> range | None:
    """Return the ids up to the highest label, if all labels are whole numbers from 0 and below `limit`."""
    ids = [label for label in labels if isinstance(label, int) and 0 <= label < limit]
    return range(max(ids, default=0) + 1) if len(ids) == len(labels) else None


def _stored_ids(labels: Collection[Label]) -> range | None:
    """Return the ids that a stored numbering's labels are, unless it marks them as sparse."""
    return _as_ids(labels, max(2**16, 64 * len(labels)))


def _joined(parts: Sequence[Part]) -> Label:
    """Undo `parts_of`. A state that has only measurements has the label 0."""
    if not parts:
        return 0
    return parts[0] if len(parts) == 1 else tuple(parts)


def _order(label: Label) -> list[tuple[bool, Part, str]]:
    return [(isinstance(number := as_number(part), str), number, str(part)) for part in parts_of(label)]


def _folded(part: Part) -> str:
    return str(part).casefold()


def _with_numbers(labels: Sequence[Label]) -> tuple[Label, ...]:
    """Turn text into numbers in each column that holds nothing else, unless two labels would become one."""
    columns = []
    for column in zip(*map(parts_of, labels), strict=True):
        numbers = {part: as_number(part) for part in set(column)}
        distinct = set(numbers.values())
        numeric = len(distinct) == len(numbers) and not any(isinstance(number, str) for number in distinct)
        columns.append([numbers[part] for part in column] if numeric else list(column))
    return tuple(map(_joined, zip(*columns, strict=True)))


class _Spellings:
    """The parts that occur in one column, and the other ways in which each may be written."""

    def __init__(self, parts: Iterable[Part]) -> None:
        self._exact = set(parts)
        self._folded: dict[str, Part | None] = {}
        for part in self._exact:
            self._folded[_folded(part)] = None if _folded(part) in self._folded else part

    def find(self, part: Part) -> Part | None:
        """Letter case counts only where it tells two parts apart, and "3.0" stands for the number 3."""
        if part in self._exact:
            return part
        if (number := as_number(part)) in self._exact:
            return number
        return self._folded.get(_folded(part))


@dataclass(frozen=True)
class Labels:
    """A numbering: `values[i]` is the label of state or action i, and a range where numbers are labels.

    `columns` names the log's columns that hold labels. `seen` holds the labels that the numbering was worked
    out from, and is None if the user gave it, so that it tells nothing about the data. `measurements` names
    the state's other columns, which hold quantities; if it has only those, there is one label, 0.
    `order` has the names of both kinds of column, in the order in which the user listed them.
    """

    values: Sequence[Label]
    columns: tuple[str, ...]
    seen: frozenset[Label] | None = None
    measurements: tuple[str, ...] = ()
    order: tuple[str, ...] = ()

    @classmethod
    def given(cls, name: str, labels: object, columns: tuple[str, ...]) -> Self:
        """Check the argument `states` or `actions`: a count, or a list of labels."""
        if isinstance(labels, str | bytes | Mapping | AbstractSet):
            raise TypeError(f"{name} must be a count or a list of labels, got {reprlib.repr(labels)}")
        if not isinstance(labels, Iterable):
            return cls(range(check_integer(name, labels, 1, MAX_STATES)), columns)
        values = tuple(map(as_label, labels))
        if not values or len(set(values)) < len(values) or "" in values:
            raise ValueError(f"{name} must list one or more labels, each once, got {reprlib.repr(labels)}")
        if {len(parts_of(label)) for label in values} != {max(len(columns), 1)}:
            raise ValueError(
                f"each label in {name} must have one part for each of the columns {columns}; on the command "
                f"line, give --{name} once for each column"
            )
        values = _with_numbers(values)
        return cls(range(len(values)) if values == tuple(range(len(values))) else values, columns)

    @classmethod
    def inferred(cls, seen: Iterable[Label], columns: tuple[str, ...], name: str = "states") -> Self:
        """Number the states or actions that occur, in a way that does not depend on their order."""
        found = frozenset(seen)
        ids = _as_ids(found, IDS_PER_LABEL[name] * max(len(found), 1))
        return cls(ids or tuple(sorted(found, key=_order)), columns, found)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def all_columns(self) -> tuple[str, ...]:
        """The columns of the labels and of the measurements, in the order of a record's cells."""
        places = {name_key(name): place for place, name in enumerate(self.order)}
        return tuple(sorted(self.columns + self.measurements, key=lambda name: places.get(name_key(name), 0)))

    @property
    def occurring(self) -> Collection[Label]:
        """The labels that the logs may hold: those that were seen, or all that were given."""
        return self.values if self.seen is None else self.seen

    @property
    def open_ended(self) -> bool:
        """Whether these are ids up to the highest that was seen, so that there may be more."""
        return isinstance(self.values, range) and self.seen is not None

    def numbers(self, labels: Iterable[Label]) -> NDArray[np.int32]:
        """Return each label's number, or -1. Letter case counts only where it tells two labels apart."""
        return np.fromiter(map(self._number, labels), np.int32)

    def arranged_like(self, other: "Labels") -> Self:
        """Return the same numbering with its columns in the order of another's, as their names show it."""
        if len(self.columns) != len(other.columns):
            return self
        positions = match_columns(self.columns, other.columns)
        return self if positions == sorted(positions) else self._with_columns(positions)

    def measured(self, names: Iterable[str]) -> Self:
        """Return the numbering that is left when the columns with these names are measurements."""
        keys = set(map(name_key, names))
        moved = [c for c, column in enumerate(self.columns) if name_key(column) in keys]
        if not moved:
            return self
        for column in moved:
            for label in self.occurring:
                if isinstance(part := parts_of(label)[column], str):
                    raise ValueError(
                        f"the column {self.columns[column]!r:.60} holds measurements in one log, and the "
                        f"label {part!r:.60} in another; if all are labels, list them in states="
                    )
        left = self._with_columns([c for c in range(len(self.columns)) if c not in moved])
        measurements = (*self.measurements, *(self.columns[column] for column in moved))
        if left.seen is None:
            return replace(left, values=tuple(dict.fromkeys(left.values)), measurements=measurements)
        return replace(self.inferred(left.seen, left.columns), measurements=measurements, order=self.order)

    def without_measurements(self, names: Iterable[str]) -> list[Label]:
        """Return what is left of each label when the columns with these names are measurements."""
        keys = set(map(name_key, names))
        kept = [c for c, column in enumerate(self.columns) if name_key(column) not in keys]
        return list(self._with_columns(kept).values)

    def columns_of(self, numbers: NDArray[Any], prefix: str = "") -> dict[str, Any]:
        """Return the labels of some numbers as columns for pandas, with a missing value for -1."""
        import pandas as pd

        names = [prefix + name for name in self.columns]
        if not names:
            return {}
        if isinstance(self.values, range):
            wide = numbers.astype(np.int64)
            return {names[0]: pd.arrays.IntegerArray(wide, wide < 0) if wide.min(initial=0) < 0 else wide}
        labels = np.full((len(self) + 1, len(names)), None, object)
        labels[:-1] = np.array(self.values, object).reshape(len(self), -1)
        return {name: labels[numbers, part] for part, name in enumerate(names)}

    def describe(self) -> str:
        """Say which labels there are, for a message."""
        return f"0 to {len(self) - 1}" if isinstance(self.values, range) else reprlib.repr(list(self.values))

    def to_json(self, seen: bool = False) -> dict[str, Any]:
        """Return the numbering as plain values; with `seen`, what it was worked out from, if it was."""
        plain: dict[str, Any]
        if seen and self.seen is not None:
            plain = {"seen": sorted(self.seen, key=_order)}
            if not isinstance(self.values, range) and _stored_ids(self.seen):
                plain["sparse"] = True
        else:
            plain = {"labels": len(self) if isinstance(self.values, range) else list(self.values)}
        plain["columns"] = list(self.columns)
        if self.measurements:
            plain["measurements"] = list(self.measurements)
            plain["order"] = list(self.order)
        return plain

    @classmethod
    def from_json(cls, name: str, plain: Any) -> Self:
        """Undo `to_json`, with checks."""
        columns, measurements = plain["columns"], plain.get("measurements", [])
        order = plain.get("order", [])
        lists = all(isinstance(names, list) for names in (columns, measurements, order))
        if not (
            lists
            and columns + measurements
            and all(isinstance(n, str) for n in columns + measurements + order)
        ):
            raise ValueError(f"the columns of {name} must be a list of names")
        if len(measurements) > (MAX_MEASUREMENTS if name == "states" else 0):
            raise ValueError(f"{name} cannot have {len(measurements):,} measurements")
        if "seen" in plain:
            seen = cls.given(name, list(plain["seen"]), tuple(columns)).values
            labels = cls.inferred(seen, tuple(columns), name)
            if not plain.get("sparse"):
                labels = replace(labels, values=_stored_ids(seen) or labels.values)
        else:
            labels = cls.given(name, plain["labels"], tuple(columns))
        return replace(labels, measurements=tuple(measurements), order=tuple(order))

    def _with_columns(self, positions: list[int]) -> Self:
        def pick(label: Label) -> Label:
            return _joined([parts_of(label)[position] for position in positions])

        return replace(
            self,
            values=tuple(map(pick, self.values)),
            columns=tuple(self.columns[position] for position in positions),
            seen=None if self.seen is None else frozenset(map(pick, self.seen)),
        )

    def _number(self, label: Label) -> int:
        if isinstance(self.values, range):
            number = label if isinstance(label, tuple) else as_number(label)
            return number if isinstance(number, int) and 0 <= number < len(self.values) else -1
        if label in self._numbers:
            return self._numbers[label]
        parts = parts_of(label)
        if len(parts) != len(self._spellings):
            return -1
        found: Any = [column.find(part) for column, part in zip(self._spellings, parts, strict=True)]
        return self._numbers.get(_joined(found), -1)

    @cached_property
    def _numbers(self) -> dict[Label, int]:
        return {label: number for number, label in enumerate(self.values)}

    @cached_property
    def _spellings(self) -> list[_Spellings]:
        return [_Spellings(column) for column in zip(*map(parts_of, self.values), strict=True)]


def match_columns(own: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Return the position in `own` of each wanted column: by its name, and for the others in their order."""
    free = list(range(len(own)))
    named: dict[int, int] = {}
    for index, name in enumerate(wanted):
        alike = [position for position in free if name_key(own[position]) == name_key(name)]
        if alike:
            named[index] = next((position for position in alike if own[position] == name), alike[0])
            free.remove(named[index])
    return [named[index] if index in named else free.pop(0) for index in range(len(wanted))]


def agree(name: str, sites: Sequence[Labels]) -> Labels:
    """Return one numbering for all the sites' states or actions, whatever the order of the sites.

    Columns are matched by name. One that holds measurements at any site does so at all.
    """
    measurements = _joint_measurements(sites)
    sites = _in_one_order(name, [site.measured(measurements) for site in sites])
    for site in sites:
        if set(map(name_key, site.measurements)) != set(map(name_key, measurements)):
            raise ValueError(
                f"every log must have the measurements {reprlib.repr(list(measurements))} in its states, "
                f"but one has the columns {reprlib.repr([*site.columns, *site.measurements])}"
            )
    order = min((site.order for site in sites if site.order), default=())
    return replace(_joint_labels(name, sites), measurements=measurements, order=order)


def _joint_measurements(sites: Sequence[Labels]) -> tuple[str, ...]:
    names: dict[str, str] = {}
    for listed in sorted({site.measurements for site in sites}, key=lambda listed: (-len(listed), listed)):
        for column in listed:
            names.setdefault(name_key(column), column)
    return tuple(names.values())


def _in_one_order(name: str, sites: Sequence[Labels]) -> list[Labels]:
    """Put every site's columns in the same order. Names may differ only where that leaves no doubt."""
    if len({len(site.columns) for site in sites}) > 1:
        raise ValueError(f"every log must make up its {name} from the same number of columns")
    model = min(sites, key=lambda site: (site.seen is not None, list(map(name_key, site.columns))))
    for site in sites:
        unmatched = set(map(name_key, site.columns)) - set(map(name_key, model.columns))
        if len(unmatched) > 1 and model.seen is not None:
            raise ValueError(
                f"one log makes up its {name} from the columns {reprlib.repr(list(model.columns))}, and "
                f"another from {reprlib.repr(list(site.columns))}; give them the same names, or list the "
                f"labels in {name}= to match them by position"
            )
    return [site.arranged_like(model) for site in sites]


def _joint_labels(name: str, sites: Sequence[Labels]) -> Labels:
    columns = sites[0].columns
    given = {site.values for site in sites if site.seen is None}
    seen = frozenset().union(*(site.seen or () for site in sites))
    if not given:
        _refuse_own_spellings(name, sites)
        agreed = Labels.inferred(seen, columns, name)
        if not isinstance(agreed.values, range):
            _refuse_look_alikes(name, agreed)
        return agreed
    if len(given) == 1 or all(isinstance(values, range) for values in given):
        agreed = Labels(max(given, key=len), columns)
    else:
        agreed = Labels(tuple(sorted(set().union(*given), key=_order)), columns)
    listed = sorted(seen, key=_order)
    if (numbers := agreed.numbers(listed)).min(initial=0) < 0:
        raise ValueError(
            f"one log has the label {listed[numbers.argmin()]!r:.60}, which is not among the {name} that "
            f"were given for another: {agreed.describe()}"
        )
    return agreed


def _plain(part: Part) -> str:
    """Return what is left of a part without letter case, the letters' width and a last full stop."""
    return unicodedata.normalize("NFKC", _folded(part)).rstrip(".")


def _likely_meaning(part: Part) -> str:
    """Programs also differ in whether they keep a code's leading zeros, and in how they write a flag."""
    text = _plain(part)
    return (text.lstrip("0") or "0") if text.isdecimal() else _FLAGS.get(text, text)


def _refuse_own_spellings(name: str, sites: Sequence[Labels]) -> None:
    """Refuse what may be one label that the sites spell differently. A site that has both tells them apart.

    As two labels, each would have the rows of only some sites, and nobody who sees one log could notice.
    """
    if len(sites) < 2:
        return
    for column, title in enumerate(sites[0].columns):
        by_site = [{parts_of(label)[column] for label in site.seen or ()} for site in sites]
        spellings = defaultdict(set)
        for part in set().union(*by_site):
            spellings[_likely_meaning(part)].add(part)
        doubtful = [
            sorted(alike, key=_order)
            for alike in spellings.values()
            if len(alike) > 1 and all(len(alike & own) < 2 for own in by_site)
        ]
        if doubtful:
            first, second, *_ = min(doubtful, key=lambda alike: _order(alike[0]))
            raise ValueError(
                f"in the column {title!r:.60}, one log has {first!r:.60} and another {second!r:.60}; if they "
                f"are one label, spell them alike, and if they are two, list all the {name} in {name}="
            )


def _refuse_look_alikes(name: str, labels: Labels) -> None:
    """Refuse a column's parts that differ only in letter case, in the letters' width, or by a full stop."""
    for title, column in zip(labels.columns, zip(*map(parts_of, labels.values), strict=True), strict=False):
        spellings: dict[str, Part] = {}
        for part in dict.fromkeys(column):
            if (other := spellings.setdefault(_plain(part), part)) == part:
                continue
            remedy = "spell them alike"
            if _folded(other) == _folded(part):
                remedy += f", or list the {name} in {name}= with one of the two"
            raise ValueError(
                f"in the column {title!r:.60}, {other!r:.60} and {part!r:.60} may be one label or two. If "
                f"they are one, {remedy}. If they are two, list the {name} in {name}= with both"
            )
