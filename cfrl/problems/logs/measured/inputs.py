"""From a state's measurements and labels to the numbers that a function takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cfrl.arrays import Flags, Numbers
from cfrl.io.archive import Arrays
from cfrl.problems.logs.inquiry import Fields
from cfrl.problems.logs.labels import Label, Labels, parts_of
from cfrl.problems.logs.measured.scales import Scales

UNKNOWN_LEVEL = -1

FLAG_SIZE = 2  # so that an even flag varies as much as a score


class States(NamedTuple):
    """Some states: their measurements, with NaN for a blank, and the level of each of their labels."""

    measurements: Numbers
    levels: NDArray[np.int32]

    def take(self, rows: NDArray[np.intp] | slice) -> "States":
        """Return some of the states."""
        return States(self.measurements[rows], self.levels[rows])


class Levels:
    """One numbering of the values of all the label columns, whatever their combinations."""

    def __init__(self, labels: Labels) -> None:
        values = zip(*map(parts_of, labels.values), strict=True)
        self.columns = [
            Labels(tuple(dict.fromkeys(parts)), (name,))
            for name, parts in zip(labels.columns, values, strict=False)
        ]
        self._labels = labels
        self._starts = np.cumsum([0, *map(len, self.columns)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def number(self, column: int, parts: Sequence[Label]) -> NDArray[np.int32]:
        """Return the level of each of one column's values, or `UNKNOWN_LEVEL`."""
        own = self.columns[column].numbers(parts)
        return np.where(own < 0, UNKNOWN_LEVEL, own + self._starts[column]).astype(np.int32)

    def of_labels(self) -> NDArray[np.int32]:
        """Return the levels of each of the logs' labels, (labels, columns)."""
        levels = np.empty((len(self._labels), len(self.columns)), np.int32)
        for column in range(len(self.columns)):
            levels[:, column] = self.number(
                column, [parts_of(label)[column] for label in self._labels.values]
            )
        return levels


@dataclass(frozen=True, eq=False)
class Inputs:
    """A state's inputs are its scores, then a flag for each blank, and then a flag for each level.

    `shares` says how often each flag is set in the logs. A blank has the score 0, and a flag the mean 0.
    """

    scales: Scales
    shares: Numbers

    @staticmethod
    def fields(measurements: int, levels: int) -> Fields:
        """Return the form of `to_arrays`."""
        return [("scales", "<f8", (6, measurements)), ("shares", "<f8", (measurements + levels,))]

    def to_arrays(self) -> Arrays:
        """Return the arrays that travel and are stored."""
        return {"scales": self.scales.to_array(), "shares": self.shares}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Undo `to_arrays`."""
        scales = Scales(*arrays["scales"])
        if not (scales.width.min() > 0 and scales.std.min() > 0):
            raise ValueError("the scales of the measurements must have widths above 0")
        return cls(scales, arrays["shares"])

    @property
    def measurements(self) -> int:
        """How many measurements a state has."""
        return len(self.scales.centre)

    @property
    def variances(self) -> Numbers:
        """Those of the inputs in the logs, roughly."""
        return np.append(np.ones(self.measurements), FLAG_SIZE**2 * self.shares * (1 - self.shares))

    def __call__(self, states: States) -> Numbers:
        """Return the inputs, (states, inputs)."""
        scores = np.nan_to_num(self.scales.scores(states.measurements), copy=False)
        return np.hstack([scores, FLAG_SIZE * (flags_of(states, len(self.shares)) - self.shares)])

    def are_outside(self, states: States, relevant: Flags) -> Flags:
        """Return the states with a measurement beyond the logs', a label that they lack, or a new blank.

        A blank counts only among the `relevant` inputs.
        """
        matters = np.ones(len(self.shares), np.bool_)
        matters[: self.measurements] = relevant[: self.measurements]
        new = flags_of(states, len(self.shares))[:, (self.shares == 0) & matters].any(axis=1)
        unknown = (states.levels == UNKNOWN_LEVEL).any(axis=1)
        outside: Flags = self.scales.are_beyond(states.measurements) | new | unknown
        return outside


def flags_of(states: States, count: int) -> Flags:
    """Return which measurements are blank, and then which levels the states have, (states, count)."""
    rows, measurements = states.measurements.shape
    flags = np.zeros((rows, count), np.bool_)
    flags[:, :measurements] = np.isnan(states.measurements)
    known, column = np.nonzero(states.levels != UNKNOWN_LEVEL)
    flags[known, measurements + states.levels[known, column]] = True
    return flags
