"""A table's cells as labels, flags and rewards. A wrong cell is refused with its line and column."""

import re
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from cfrl.io.table import Table
from cfrl.problems.logs.columns import Found
from cfrl.problems.logs.labels import Label, as_label
from cfrl.problems.mdp.outcomes import MAX_REWARD

_FLAGS = {
    **dict.fromkeys(("1", "true", "t", "yes", "y", "wahr", "ja", "vrai", "verdadero"), 1),
    **dict.fromkeys(("0", "false", "f", "no", "n", "falsch", "nein", "faux", "falso"), 0),
}
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_MISSING = ("", "nan", "<NA>", "#N/A", "NULL", "null", "NaN")


@dataclass(frozen=True, eq=False)
class Coded:
    """A column of labels: row i holds `labels[codes[i]]`, and None stands for a blank."""

    role: str
    codes: NDArray[Any]
    labels: list[Label | None]

    def where(self, test: Callable[[Any], bool]) -> NDArray[np.bool_]:
        """Return the rows whose label passes a test."""
        passes = np.fromiter(map(test, self.labels), np.bool_)
        return passes.take(self.codes) if passes.any() else np.zeros(len(self.codes), np.bool_)

    def used(self, rows: NDArray[np.bool_]) -> set[Label]:
        """Return the labels in some rows."""
        occurs = np.zeros(len(self.labels), np.bool_)
        occurs[self.codes if rows.all() else self.codes[rows]] = True
        return {label for code in np.flatnonzero(occurs) if (label := self.labels[code]) is not None}


@dataclass(frozen=True, eq=False)
class Cells:
    """A table, with the positions of a log's columns in it."""

    table: Table
    header: Sequence[object]
    found: Found
    possible_episodes: Sequence[int]

    def names(self, role: str) -> tuple[str, ...]:
        """Return the names of a role's columns, as the table spells them."""
        return tuple(str(self.header[column]) for column in self.found[role])

    def refuse(self, row: int | np.intp, role: str, problem: str) -> NoReturn:
        """Raise the error for a cell."""
        columns = ", ".join(f"{name!r:.60}" for name in self.names(role))
        raise ValueError(f"{self.table.place(int(row))}, column {columns}: {problem}")

    def with_blanks(self) -> Self:
        """Empty the cells of rows that have a word such as NA for both the action and the reward.

        So R and databases write the row of an episode's last state. Elsewhere NA may be a label.
        """
        frame, words = self.table.frame, [*_MISSING, "NA"]
        if frame.iloc[:, self.found["reward"][0]].dtype.kind != "O":
            return self
        step = frame.iloc[:, self.found["action"] + self.found["reward"]]
        rows = (step.isin(words) | step.isna()).all(axis=1).to_numpy()
        frame = frame.copy(deep=False)
        for role in ("action", "reward", "terminated", "truncated") if rows.any() else ():
            for column in self.found.get(role, []):
                cells = frame.iloc[:, column]
                frame.isetitem(column, cells.mask(rows & cells.isin(words).to_numpy()).array)
        return replace(self, table=replace(self.table, frame=frame))

    def labels(self, role: str, listed: Container[object] = ()) -> Coded:
        """Return a role's labels: tuples, if it has several columns. NULL is a blank unless `listed`."""
        parts = [self.table.distinct(column) for column in self.found[role]]
        blanks = [word for word in _MISSING if not word or word not in listed]
        spell = _as_name if role == "episode" else as_label
        spelt = [[None if value in blanks else spell(value) for value in values] for _, values in parts]
        if len(parts) == 1:
            return Coded(role, parts[0][0], spelt[0])
        codes = self._joint([codes for codes, _ in parts])
        examples = np.zeros(codes.max() + 1, np.intp)
        examples[codes] = np.arange(len(codes))
        rows: Any = zip(
            *([labels[c] for c in part[0][examples]] for part, labels in zip(parts, spelt, strict=True)),
            strict=True,
        )
        return Coded(role, codes, [None if None in label else label for label in rows])

    def flags(self, role: str, excused: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return a column of yes and no; all no if there is none. The `excused` rows may be blank."""
        if role not in self.found:
            return np.zeros(len(self.table), np.bool_)
        column = self.table.frame.iloc[:, self.found[role][0]]
        if column.dtype == np.bool_:
            return column.to_numpy(np.bool_, copy=True)
        coded = self.labels(role)
        wrong = coded.where(lambda label: str(label).lower() not in _FLAGS)
        if wrong.any() and (wrong := wrong & ~(excused & coded.where(lambda label: label is None))).any():
            label = coded.labels[coded.codes[wrong.argmax()]]
            found = "a blank" if label is None else f"{label!r:.60}"
            self.refuse(wrong.argmax(), role, f"{found} is neither true nor false, nor 1 or 0")
        return coded.where(lambda label: _FLAGS.get(str(label).lower()) == 1)

    def rewards(self, excused: NDArray[np.bool_]) -> NDArray[np.float64]:
        """Return the rewards, with NaN in those `excused` rows that have none."""
        (column,), (name,) = self.found["reward"], self.names("reward")
        reward = self.table.numbers(column, "a finite reward", name, blanks=True)
        if not -MAX_REWARD <= reward.min() <= reward.max() <= MAX_REWARD:
            if (blank := np.isnan(reward) & ~excused).any():
                self.refuse(blank.argmax(), "reward", "the reward is blank or NaN; write 0 if there was none")
            if (huge := np.abs(reward) > MAX_REWARD).any():
                self.refuse(huge.argmax(), "reward", f"{reward[huge.argmax()]} is not finite in float32")
        return reward

    def episodes(self) -> NDArray[Any] | None:
        """Return numbers that are equal for the rows of one episode, and rise with its name."""
        if "episode" not in self.found:
            return None
        column = self.table.frame.iloc[:, self.found["episode"][0]]
        if len(self.found["episode"]) == 1 and column.dtype == np.int64:
            return column.to_numpy()
        coded = self.labels("episode")
        if (blank := coded.where(lambda label: label is None)).any():
            self.refuse(blank.argmax(), "episode", "every row must name its episode")
        names = sorted(
            set(coded.labels), key=lambda label: (0, label) if is_number(label) else (1, str(label))
        )
        numbers = {label: number for number, label in enumerate(names)}
        return np.array([numbers[label] for label in coded.labels], np.int32).take(coded.codes)

    def steps(self) -> NDArray[Any] | None:
        """Return what orders the rows of an episode."""
        if "step" not in self.found:
            return None
        column = self.table.frame.iloc[:, self.found["step"][0]]
        if column.dtype.kind in "iMm" and not column.hasnans:
            return column.astype(np.int64).to_numpy()
        if column.dtype.kind == "O" and _DATE.match(str(column.iloc[0]).strip()):
            return self._times("step")
        what = "a time written as 2024-01-31 08:00, or a step's number"
        return self.table.numbers(self.found["step"][0], what, self.names("step")[0])

    def _times(self, role: str) -> NDArray[np.int64]:
        import pandas as pd

        codes, values = self.table.distinct(self.found[role][0])
        times = pd.to_datetime(list(map(str, values)), format="ISO8601", utc=True, errors="coerce")
        if (wrong := times.isna()[codes]).any():
            text = str(values[codes[wrong.argmax()]])
            self.refuse(wrong.argmax(), role, f"{text!r:.60} is not a time written as 2024-01-31 08:00")
        return times.astype(np.int64).to_numpy(np.int64).take(codes)

    @staticmethod
    def _joint(parts: list[NDArray[Any]]) -> NDArray[Any]:
        import pandas as pd

        codes = parts[0]
        for part in parts[1:]:
            codes = pd.factorize(codes.astype(np.int64) * (int(part.max()) + 1) + part)[0]
        return codes


def _as_name(value: object) -> Label:
    """The episodes 1.1 and 1.10 are two."""
    label = as_label(value)
    return value if isinstance(label, float) and isinstance(value, str) else label


def is_number(label: object) -> bool:
    """Tell a number from text and from a tuple."""
    return isinstance(label, int | float)
