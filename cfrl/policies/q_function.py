"""What gives a flat vector of parameters its meaning, and the range in which observations are expected."""

import reprlib
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from cfrl.arguments import as_numbers
from cfrl.compressors.base import Vector
from cfrl.policies.base import Chooser, Floats, greedy

Values = Callable[[Floats], Floats]  # from flat observations (rows, size) to their values (rows, actions)


class QFunction(ABC):
    """A family of Q-functions with `size` parameters. Its owner sets `bounds`, (2, inputs), when it can."""

    def __init__(self, inputs: int, size: int) -> None:
        self.size, self.bounds = size, check_bounds((0, 1), inputs)

    def start(self) -> Vector:
        """Return the parameters before round 0."""
        return np.zeros(self.size, np.float32)

    @abstractmethod
    def bind(self, q: Vector) -> Values:
        """Return the member that has these parameters."""

    def greedy(self, q: Vector) -> Chooser:
        """Return that member's greedy policy."""
        values = self.bind(q)
        return lambda seen, masks: greedy(
            values(seen.reshape(-1, seen.shape[-1])).reshape(masks.shape), masks
        )

    def to_unit(self, observations: Floats) -> Floats:
        """Map the range to the unit cube. What lies outside the one lies outside the other."""
        low, high = self.bounds
        unit: Floats = (observations - low) / (high - low)
        return unit


def check_bounds(bounds: object, inputs: int) -> Floats:
    """Return (low, high) as (2, inputs). Each is one number for all, or one for each."""
    wanted = f"bounds must be (low, high), each a number or {inputs} numbers"
    bounds = bounds.tolist() if isinstance(bounds, np.ndarray) else bounds
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise ValueError(f"{wanted}, got {reprlib.repr(bounds)}")
    ends = [as_numbers("bounds", end).ravel() for end in bounds]
    if any(end.size not in (1, inputs) for end in ends):
        raise ValueError(f"{wanted}, got {ends[0].size} and {ends[1].size} numbers")
    with np.errstate(over="ignore", invalid="ignore"):
        checked = np.array([np.broadcast_to(end, inputs) for end in ends], np.float32)
        widths = checked[1] - checked[0]
    if not (right := np.isfinite(widths) & (widths > 0)).all():
        index = int(right.argmin())
        low, high = checked[:, index]
        raise ValueError(f"bounds must be finite, with low < high, got {low} and {high} for number {index}")
    return checked
