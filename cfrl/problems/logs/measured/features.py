"""The features on which the values of actions, and the chances of practice, are linear."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cfrl.arrays import Flags, Floats, Numbers
from cfrl.io.archive import Arrays
from cfrl.problems.logs.inquiry import Fields
from cfrl.problems.logs.measured.inputs import FLAG_SIZE, Inputs, States
from cfrl.problems.logs.measured.scales import Scales

FEATURES = 128
MOST_RELEVANT = 64  # inputs
BLOCK = 2**14  # states whose features are worked out at once

FREQUENCY = 0.8  # of the waves, for inputs whose variances add up to 1; they range over twice and half this


@dataclass(frozen=True, eq=False)
class Features:
    """A constant, the relevant inputs, and random waves of those (Rahimi and Recht, 2007).

    With x the inputs, feature j is x · directions[:, j] + phases[j] if it is `linear`, and else its cosine.
    An irrelevant input has a row of zeros.
    """

    inputs: Inputs
    directions: Floats
    phases: Floats
    linear: int  # how many features, with the constant

    @classmethod
    def draw(cls, inputs: Inputs, relevant: NDArray[np.intp], rng: np.random.Generator) -> Self:
        """Return features of some of the inputs."""
        size = np.sqrt(max(inputs.variances[relevant].sum(), 1))
        linear = 1 + len(relevant)
        directions = np.zeros((len(inputs.variances), FEATURES), np.float32)
        directions[relevant, np.arange(1, linear)] = 0.5 / size
        frequencies = FREQUENCY / size * 2 ** rng.uniform(-1, 1, FEATURES - linear)
        directions[relevant, linear:] = frequencies * rng.normal(size=(len(relevant), FEATURES - linear))
        phases = np.append(np.zeros(linear), rng.uniform(0, 2 * np.pi, FEATURES - linear))
        return cls(inputs, directions, phases.astype(np.float32), linear)

    @staticmethod
    def fields(measurements: int, levels: int) -> Fields:
        """Return the form of `to_arrays`."""
        return [
            *Inputs.fields(measurements, levels),
            ("directions", "<f4", (2 * measurements + levels, FEATURES)),
            ("phases", "<f4", (FEATURES,)),
            ("linear", "<u1", ()),
        ]

    def to_arrays(self) -> Arrays:
        """Return the arrays that travel and are stored."""
        own: Arrays = {
            "directions": self.directions,
            "phases": self.phases,
            "linear": np.array(self.linear, np.uint8),
        }
        return self.inputs.to_arrays() | own

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Undo `to_arrays`."""
        return cls(Inputs.from_arrays(arrays), arrays["directions"], arrays["phases"], int(arrays["linear"]))

    @property
    def relevant(self) -> Flags:
        """Which inputs the features depend on."""
        return np.asarray(self.directions.any(axis=1))

    def renumbered(self, measurements: list[int], levels: NDArray[np.int32]) -> Self:
        """Return the same features for other logs, given the own number of each of their columns and levels.

        A level that is new, -1, gets the share 0. One that they lack is never set, and goes into the phases.
        """
        count, shares = self.inputs.measurements, self.inputs.shares
        flags = np.append(measurements, np.where(levels < 0, len(shares), count + levels)).astype(np.intp)
        lacking = np.setdiff1d(np.arange(len(shares)), flags)
        phases = self.phases - FLAG_SIZE * shares[lacking] @ self.directions[count + lacking]
        directions = np.pad(self.directions, [(0, 1), (0, 0)])[np.append(measurements, count + flags)]
        scales = Scales(*self.inputs.scales.to_array()[:, measurements])
        inputs = Inputs(scales, np.append(shares, 0)[flags])
        return type(self)(inputs, directions, phases.astype(np.float32), self.linear)

    def __call__(self, states: States) -> Floats:
        """Return the features, (states, FEATURES)."""
        features = np.empty((len(states.measurements), FEATURES), np.float32)
        sizes = np.where(np.arange(FEATURES) < self.linear, 1, np.sqrt(2 / FEATURES)).astype(np.float32)
        for start in range(0, len(features), BLOCK):
            rows = slice(start, start + BLOCK)
            along = self.inputs(states.take(rows)).astype(np.float32) @ self.directions + self.phases
            block = np.cos(along, out=features[rows])
            block *= sizes
            block[:, : self.linear] = along[:, : self.linear]
        features[:, 0] = 1
        return features


def products(left: NDArray[np.floating], right: NDArray[np.floating]) -> Numbers:
    """Return leftᵀ · right in float64, whose copies it makes a block of rows at a time."""
    total = np.zeros((left.shape[1], right.shape[1]))
    for start in range(0, len(left), BLOCK):
        rows = slice(start, start + BLOCK)
        block = left[rows].astype(np.float64, copy=False)
        total += block.T @ (block if right is left else right[rows].astype(np.float64, copy=False))
    return total


def packed(symmetric: NDArray[Any]) -> NDArray[Any]:
    """Return the upper triangles of the matrices on the last two axes."""
    rows, columns = np.triu_indices(symmetric.shape[-1])
    return symmetric[..., rows, columns]


def packed_size(size: int) -> int:
    """Return the length of a packed matrix."""
    return size * (size + 1) // 2


def upper_triangles(entries: NDArray[np.floating], size: int) -> NDArray[np.floating]:
    """Return the triangular matrices that `packed` gave these entries for."""
    matrices = np.zeros((*entries.shape[:-1], size, size), entries.dtype)
    rows, columns = np.triu_indices(size)
    matrices[..., rows, columns] = entries
    return matrices


def unpacked(entries: Numbers, size: int) -> Numbers:
    """Undo `packed`."""
    upper = upper_triangles(entries, size)
    symmetric: Numbers = upper + np.triu(upper, 1).swapaxes(-1, -2)
    return symmetric
