"""The users' names for states and actions, and the one numbering that sites agree on."""

import re
import reprlib
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cfrl.arguments import check_integer
from cfrl.errors import warn_caller
from cfrl.problems.mdp.outcomes import MAX_STATES

Part = int | float | str
Label = Part | tuple[Part, ...]  # a tuple where several columns make up a state or an action

# Whole numbers are their own ids, unless they are codes so sparse that the table would be mostly empty.
ALWAYS_IDS = 2**16
IDS_PER_LABEL = 64

_WHOLE = re.compile(r"[-+]?(0|[1-9][0-9]{0,30})")
_DECIMAL = re.compile(r"[-+]?(0|[1-9][0-9]{0,14})[.,][0-9]*(e[-+]?[0-9]{1,2})?", re.IGNORECASE)


def as_label(value: object) -> Label:
    """Return the one spelling of a value: 3, 3.0 and " 3,0" are 3, and "007" stays text."""
    if isinstance(value, tuple | list | np.ndarray) and np.ndim(np.asarray(value, object)) == 1:
        parts = tuple(map(_as_part, value))
        return parts[0] if len(parts) == 1 else parts
    return _as_part(value)


def _as_part(value: object) -> Part:
    if (
        isinstance(value, int | float | np.integer | np.floating)
        and not isinstance(value, bool)
        and -np.inf < value < np.inf
    ):
        return int(value) if value == int(value) else float(str(value))
    text = unicodedata.normalize("NFC", str(value).strip())  # systems differ in how they store an é
    if _WHOLE.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text):
        number = float(text.replace(",", "."))
        return int(number) if number.is_integer() else number
    return text.capitalize() if text.lower() in ("true", "false") else text


def is_id(label: Label) -> bool:
    """Return whether a label could be its own number."""
    return isinstance(label, int) and label >= 0


def _order(label: Label) -> list[tuple[bool, Part]]:
    return [(isinstance(part, str), part) for part in (label if isinstance(label, tuple) else [label])]


def _folded(label: Label) -> object:
    if isinstance(label, tuple):
        return tuple(map(_folded, label))
    return label.casefold() if isinstance(label, str) else label


@dataclass(frozen=True)
class Labels:
    """A numbering: `values[i]` is the label of state or action i, and a range where numbers are labels.

    `columns` names the log's columns. `seen` holds the labels that the numbering was worked out from, and is
    None if the user gave it, so that it tells nothing about the data.
    """

    values: Sequence[Label]
    columns: tuple[str, ...]
    seen: frozenset[Label] | None = None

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
        widths = {len(label) if isinstance(label, tuple) else 1 for label in values}
        if widths != {len(columns)}:
            raise ValueError(f"each label in {name} must have one part for each of the columns {columns}")
        return cls(range(len(values)) if values == tuple(range(len(values))) else values, columns)

    @classmethod
    def inferred(cls, seen: Iterable[Label], columns: tuple[str, ...]) -> Self:
        """Number the labels that occur, in a way that does not depend on their order."""
        found = frozenset(seen)
        ids = [label for label in found if isinstance(label, int) and label >= 0]
        if len(ids) == len(found) and max(ids, default=0) < max(ALWAYS_IDS, IDS_PER_LABEL * len(ids)):
            return cls(range(max(ids, default=0) + 1), columns, found)
        return cls(tuple(sorted(found, key=_order)), columns, found)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def open_ended(self) -> bool:
        """Whether these are ids up to the highest that was seen, so that there may be more."""
        return isinstance(self.values, range) and self.seen is not None

    def numbers(self, labels: Iterable[Label]) -> NDArray[np.int32]:
        """Return each label's number, or -1. Letter case counts only where it tells two labels apart."""
        if isinstance(self.values, range):
            size = len(self)
            found = (label if isinstance(label, int) and 0 <= label < size else -1 for label in labels)
        else:
            exact, folded = self._lookup
            found = (exact[label] if label in exact else folded.get(_folded(label), -1) for label in labels)
        return np.fromiter(found, np.int32)

    def columns_of(self, numbers: NDArray[Any], prefix: str = "") -> dict[str, Any]:
        """Return the labels of some numbers as columns for pandas, with a missing value for -1."""
        import pandas as pd

        names = [prefix + name for name in self.columns]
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
        if seen and self.seen is not None:
            return {"seen": sorted(self.seen, key=_order), "columns": list(self.columns)}
        labels = len(self) if isinstance(self.values, range) else list(self.values)
        return {"labels": labels, "columns": list(self.columns)}

    @classmethod
    def from_json(cls, name: str, plain: Any) -> Self:
        """Undo `to_json`, with checks."""
        columns = plain["columns"]
        if not (isinstance(columns, list) and columns and all(isinstance(text, str) for text in columns)):
            raise ValueError(f"the columns of {name} must be a list of names")
        if "seen" in plain:
            return cls.inferred(cls.given(name, list(plain["seen"]), tuple(columns)).values, tuple(columns))
        return cls.given(name, plain["labels"], tuple(columns))

    @cached_property
    def _lookup(self) -> tuple[dict[Label, int], dict[object, int]]:
        folded: dict[object, int] = {}
        for number, label in enumerate(self.values):
            key = _folded(label)
            folded[key] = -1 if key in folded else number
        return {label: number for number, label in enumerate(self.values)}, folded


def agree(name: str, sites: Sequence[Labels]) -> Labels:
    """Return one numbering for all the sites' states or actions, whatever the order of the sites."""
    columns = sites[0].columns
    if len({len(site.columns) for site in sites}) > 1:
        raise ValueError(f"every log must make up its {name} from the same number of columns")
    given = {site.values for site in sites if site.seen is None}
    seen = frozenset().union(*(site.seen or () for site in sites))
    if not given:
        agreed = Labels.inferred(seen, columns)
        if not isinstance(agreed.values, range):
            _warn_of_case(name, agreed.values)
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


def _warn_of_case(name: str, labels: Sequence[Label]) -> None:
    spellings: dict[object, Label] = {}
    for label in labels:
        if (other := spellings.setdefault(_folded(label), label)) != label:
            warn_caller(
                f"{other!r:.60} and {label!r:.60} count as two {name}; if they are one, list the {name} in "
                f"{name}=, which reads either spelling"
            )
            return
