"""A table's cells as labels, flags, numbers and times. A wrong cell is refused with its line and column."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from cfrl.arrays import Flags
from cfrl.io.table import NUMBER, Table
from cfrl.problems.logs.columns import Found, Names
from cfrl.problems.logs.labels import Label, Part, as_number, as_part
from cfrl.problems.logs.times import MONTH_AND_YEAR, Reading, readings
from cfrl.problems.mdp.outcomes import MAX_REWARD
from cython_ext.text import mark_codes

if TYPE_CHECKING:
    import pandas as pd


FLAG_WORDS = {
    **dict.fromkeys(("1", "true", "t", "yes", "y", "wahr", "ja", "vrai", "verdadero"), True),
    **dict.fromkeys(("0", "false", "f", "no", "n", "falsch", "nein", "faux", "falso"), False),
}
# Among measurements, in lower case.
NO_MEASUREMENT = frozenset(("na", "n/a", "#n/a", "<na>", "nan", "null", "none", "-", "–", "?", "."))
MAX_MEASUREMENT = 1e30

_BLANKS = ("", "nan", "<NA>", "#N/A", "NULL", "null", "NaN")
_TIME = "a time such as 2024-01-31 08:00, or a step's number"


@dataclass(frozen=True, eq=False)
class Coded:
    """A column of labels: row i holds `labels[codes[i]]`, and None stands for a blank."""

    codes: NDArray[Any]
    labels: Sequence[Label | None]

    def where(self, test: Callable[[Any], bool]) -> Flags:
        """Return the rows whose label passes a test."""
        passes = np.fromiter(map(test, self.labels), np.bool_)
        return passes.take(self.codes) if passes.any() else np.zeros(len(self.codes), np.bool_)

    def used(self, rows: Flags) -> set[Label]:
        """Return the labels in some rows."""
        occurs = np.zeros(len(self.labels), np.bool_)
        mark_codes(np.ascontiguousarray(self.codes, np.int64), rows.view(np.uint8), occurs.view(np.uint8))
        return {label for code in np.flatnonzero(occurs).tolist() if (label := self.labels[code]) is not None}

    def at(self, row: int | np.intp) -> Label | None:
        """Return a row's label."""
        return self.labels[int(self.codes[row])]

    def as_numbers(self) -> "Coded":
        """Return the column with a number for each text that spells one."""
        labels = [as_number(label) if isinstance(label, str) else label for label in self.labels]
        return Coded(self.codes, labels)

    @classmethod
    def joint(cls, parts: Sequence["Coded"]) -> "Coded":
        """Return the column of the tuples that several make up. A tuple with a blank is a blank."""
        import pandas as pd

        if len(parts) == 1:
            return parts[0]
        codes = parts[0].codes
        for part in parts[1:]:
            codes = pd.factorize(codes.astype(np.int64) * len(part.labels) + part.codes)[0]
        examples = np.zeros(codes.max() + 1, np.intp)
        examples[codes] = np.arange(len(codes))
        tuples: Any = zip(*([part.labels[c] for c in part.codes[examples]] for part in parts), strict=True)
        return cls(codes, [None if None in label else label for label in tuples])


@dataclass(frozen=True, eq=False)
class Cells:
    """A table, with the positions of a log's columns in it. `named` is what the user said of them."""

    table: Table
    header: Sequence[str]
    found: Found
    named: Names

    def names(self, role: str) -> tuple[str, ...]:
        """Return the names of a role's columns, as the table spells them."""
        return tuple(self.header[column] for column in self.found[role])

    def is_open(self, role: str) -> bool:
        """Return whether the table lacks a role's column, and the user has not said that there is none."""
        return role not in self.found and role not in self.named

    def column(self, position: int) -> "pd.Series[Any]":
        """Return a column as pandas has it."""
        return self.table.frame.iloc[:, position]

    def refuse(self, row: int | np.intp, where: str | Sequence[int], problem: str) -> NoReturn:
        """Raise the error for a row's cell in the columns of a role, or at some positions."""
        positions = self.found[where] if isinstance(where, str) else where
        columns = ", ".join(f"{self.header[position]!r:.60}" for position in positions)
        raise ValueError(f"{self.table.place(int(row))}, column {columns}: {problem}")

    def with_blanks(self) -> Self:
        """Empty the cells of rows that have a word such as NA for both the action and the reward.

        So R and databases write the row of an episode's last state. Elsewhere NA may be a label.
        """
        if self.column(self.found["reward"][0]).dtype.kind != "O":
            return self

        def says_nothing(position: int) -> Flags:
            return self.coded(position).where(lambda label: label in (None, "NA"))

        rows = np.logical_and.reduce([says_nothing(c) for c in self.found["action"] + self.found["reward"]])
        if not rows.any():
            return self
        frame = self.table.frame.copy(deep=False)
        for role in ("action", "reward", "terminated", "truncated"):
            for position in self.found.get(role, []):
                emptied = self.column(position).astype(object).mask(rows & says_nothing(position))
                frame.isetitem(position, emptied.array)
        return replace(self, table=replace(self.table, frame=frame))

    def coded(self, position: int, listed: Container[object] = ()) -> Coded:
        """Return a column's labels as they are written. A word such as NULL is a blank unless `listed`."""
        codes, values = self.table.distinct(position)
        blanks = {word for word in _BLANKS if not word or word not in listed}
        parts: list[Part] = list(map(as_part, values))
        return Coded(codes, [None if part in blanks else part for part in parts])

    def flags(self, role: str, excused: Flags) -> Flags:
        """Return a column of yes and no; all no if there is none. The `excused` rows may be blank."""
        if role not in self.found:
            return np.zeros(len(self.table), np.bool_)
        (position,) = self.found[role]
        if self.column(position).dtype == np.bool_:
            return self.column(position).to_numpy(np.bool_, copy=True)
        coded = self.coded(position).as_numbers()
        wrong = coded.where(lambda label: str(label).lower() not in FLAG_WORDS)
        if wrong.any():
            wrong &= ~(excused & coded.where(lambda label: label is None))
        if wrong.any():
            label = coded.at(wrong.argmax())
            found = "a blank" if label is None else f"{label!r:.60}"
            self.refuse(wrong.argmax(), role, f"{found} is neither true nor false, nor 1 or 0")
        return coded.where(lambda label: FLAG_WORDS.get(str(label).lower(), False))

    def rewards(self, excused: Flags) -> NDArray[np.float64]:
        """Return the rewards, with NaN in those `excused` rows that have none."""
        (position,) = self.found["reward"]
        reward = self.table.numbers(position, "a finite reward", self.header[position], blanks=True)
        if not -MAX_REWARD <= reward.min() <= reward.max() <= MAX_REWARD:
            if (blank := np.isnan(reward) & ~excused).any():
                self.refuse(blank.argmax(), "reward", "the reward is blank or NaN; write 0 if there was none")
            if (huge := np.abs(reward) > MAX_REWARD).any():
                self.refuse(huge.argmax(), "reward", f"{reward[huge.argmax()]} is not finite in float32")
        return reward

    def measurements(self, position: int) -> NDArray[np.float64]:
        """Return a column of quantities, with NaN for a blank."""
        if self.column(position).dtype.kind == "b":
            return self.column(position).to_numpy(np.float64, na_value=np.nan)
        name = self.header[position]
        values = self.table.numbers(position, "a finite number", name, blanks=True, missing=NO_MEASUREMENT)
        if (huge := np.abs(values) > MAX_MEASUREMENT).any():
            problem = f"{values[huge.argmax()]} is beyond ±{MAX_MEASUREMENT}; leave a missing value blank"
            self.refuse(huge.argmax(), [position], problem)
        return values

    def propensities(self, excused: Flags) -> NDArray[np.float64] | None:
        """Return the chances with which the actions were taken, if the table has them."""
        if "propensity" not in self.found:
            return None
        chances = self.measurements(self.found["propensity"][0])
        if (wrong := ~((chances > 0) & (chances <= 1) | excused)).any():
            self.refuse(
                wrong.argmax(),
                "propensity",
                f"the action's chance must be above 0 and at most 1, got {chances[wrong.argmax()]}; "
                "if the column means something else, pass columns={'propensity': None}",
            )
        return chances

    def episodes(self) -> NDArray[Any] | None:
        """Return numbers that are equal for the rows of one episode, and rise with its name."""
        if "episode" not in self.found:
            return None
        positions = self.found["episode"]
        if len(positions) == 1 and self.column(positions[0]).dtype == np.int64:
            return self.column(positions[0]).to_numpy()
        coded = Coded.joint([self.coded(position) for position in positions])
        if (blank := coded.where(lambda label: label is None)).any():
            self.refuse(blank.argmax(), "episode", "every row must name its episode")
        coded = Coded(coded.codes, [_episode_name(label) for label in coded.labels])
        names = sorted(set(coded.labels), key=lambda name: (0, name) if is_number(name) else (1, str(name)))
        numbers = {name: number for number, name in enumerate(names)}
        return np.array([numbers[name] for name in coded.labels], np.int32).take(coded.codes)

    def steps(self) -> NDArray[Any] | None:
        """Return what orders the rows of an episode."""
        return self.times(self.found["step"][0]) if "step" in self.found else None

    def times(self, position: int) -> NDArray[Any]:
        """Return numbers that rise with a column of numbers, of dates or of times."""
        column = self.column(position)
        if column.dtype.kind == "i" and not column.hasnans:
            return column.to_numpy(np.int64)
        if column.dtype.kind in "iufb":
            return self.table.numbers(position, _TIME, self.header[position])
        codes, values = self.table.distinct(position)
        if "" in values:
            self.refuse(np.argmax(codes == values.index("")), [position], f"a blank is not {_TIME}")
        if not any(isinstance(value, str) for value in values):
            try:
                return np.argsort(np.argsort(np.array(values, object))).take(codes)
            except TypeError:
                pass  # they are of several types, and their text may still be in one format
        texts = list(map(str, values))
        if NUMBER.fullmatch(texts[0]) and not all(map(MONTH_AND_YEAR.fullmatch, texts)):
            return self.table.numbers(position, _TIME, self.header[position])
        return self._order_of_texts(position, codes, texts).take(codes)

    def _order_of_texts(self, position: int, codes: NDArray[Any], texts: list[str]) -> Reading:
        ways = sorted(readings(texts), key=lambda times: int(np.isnan(times).sum()))
        unread = np.isnan(ways[0]) if ways else np.ones(len(texts), np.bool_)
        if unread.any():
            row = unread[codes].argmax()
            like = "a time written as those above it" if row else _TIME
            self.refuse(row, [position], f"{texts[codes[row]]!r:.60} is not {like}")
        for other in ways[1:]:
            if not np.isnan(other).any() and (differs := np.argsort(other) != np.argsort(ways[0])).any():
                row = np.argmax(codes == np.argsort(ways[0])[differs.argmax()])
                self.refuse(
                    row,
                    [position],
                    f"{texts[codes[row]]!r:.60} may have the day or the month first, and the order of the "
                    "rows depends on it; write dates as 2024-01-31",
                )
        return ways[0]


def _episode_name(label: Label | None) -> Label | None:
    """The episodes 1.0 and 1 are one, but 1.1 and 1.10 are two."""
    if isinstance(label, str) and isinstance(number := as_number(label), int):
        return number
    return label


def is_number(label: object) -> bool:
    """Tell a number from text and from a tuple."""
    return isinstance(label, int | float)
