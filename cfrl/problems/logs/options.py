"""The options that say how to read a log, as one record."""

import io
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

from cfrl.arguments import check_choice, check_integer
from cfrl.problems.logs.columns import Names, check_columns
from cfrl.problems.logs.labels import Label, as_label
from cfrl.problems.mdp.outcomes import MAX_STATES

ENDS = ("last", "every")


@dataclass(frozen=True)
class ReadingOptions:
    """The keywords of `read_log`, checked as far as they can be without a file. None means not given."""

    columns: Names = field(default_factory=dict)
    states: int | list[Label] | None = None
    actions: int | list[Label] | None = None
    ends: str | None = None
    encoding: str | None = None
    measurements: list[str] | None = None

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        """Check keywords of `read_log`. This also undoes `to_json`."""
        for keyword in keywords:
            check_choice("each option for reading a log", keyword, KEYWORDS)
        ends = keywords.get("ends")
        return cls(
            columns=check_columns(keywords.get("columns")),
            states=_check_labels("states", keywords.get("states")),
            actions=_check_labels("actions", keywords.get("actions")),
            ends=None if ends is None else check_choice("ends", ends, ENDS),
            encoding=_check_encoding(keywords.get("encoding")),
            measurements=_check_measurements(keywords.get("measurements")),
        )

    def to_json(self) -> dict[str, Any]:
        """Return the options that were given, as plain values that `read_log` takes for keywords."""
        return {name: value for name, value in vars(self).items() if value is not None and value != {}}

    def overridden_by(self, other: "ReadingOptions") -> Self:
        """Return these options with another's in their place, where given; the columns role by role."""
        return self.of(self.to_json() | other.to_json() | {"columns": self.columns | other.columns})


KEYWORDS = tuple(option.name for option in fields(ReadingOptions))


def _check_labels(name: str, labels: object) -> int | list[Label] | None:
    if labels is None:
        return None
    if isinstance(labels, str | bytes | Mapping | set | frozenset):
        raise TypeError(f"{name} must be a count or a list of labels, got {reprlib.repr(labels)}")
    if isinstance(labels, Iterable):
        return list(map(as_label, labels))
    return check_integer(name, labels, 1, MAX_STATES)


def _check_encoding(encoding: object) -> str | None:
    if encoding is None:
        return None
    problem = f"encoding must name a codec of text, such as 'cp1252', got {reprlib.repr(encoding)}"
    if not isinstance(encoding, str):
        raise TypeError(problem)
    try:
        "".encode(encoding)
        io.TextIOWrapper(io.BytesIO(), encoding)
    except (LookupError, ValueError):
        raise ValueError(problem) from None
    return encoding


def _check_measurements(names: object) -> list[str] | None:
    if names is None:
        return None
    if isinstance(names, str):
        return [names]
    if isinstance(names, bytes | Mapping) or not isinstance(names, Iterable):
        raise TypeError(f"measurements must list columns of the state, got {reprlib.repr(names)}")
    return list(map(str, names))
