"""What gives a flat vector of parameters its meaning, and the range in which observations are expected."""

import reprlib
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from cfrl.arguments import as_numbers
from cfrl.arrays import Flags, Floats
from cfrl.compressors.base import Vector
from cfrl.policies.base import Actions, Chooser, greedy
from cfrl.policies.scales import Range

Values = Callable[[Floats], Floats]  # from flat observations (rows, size) to their values (rows, actions)


class QFunction(ABC):
    """A family of Q-functions with `size` parameters. Its owner sets the observations' `range`."""

    def __init__(self, inputs: int, size: int) -> None:
        self.size, self.range = size, Range.of(check_bounds((0, 1), inputs))

    def start(self) -> Vector:
        """Return the parameters before round 0."""
        return np.zeros(self.size, np.float32)

    @abstractmethod
    def bind(self, params: Vector) -> Values:
        """Return the member that has these parameters."""

    def greedy(self, params: Vector) -> Chooser:
        """Return that member's greedy policy."""
        q_values = self.bind(params)

        def choose(observations: Floats, masks: Flags) -> Actions:
            rows = observations.reshape(-1, observations.shape[-1])
            return greedy(q_values(rows).reshape(masks.shape), masks)

        return choose

    def state_values(self, params: Vector) -> Callable[[Floats, Flags], Floats]:
        """Return that member's V(s): the best allowed Q-value, for rows of observations and their masks."""

        def best(observations: Floats, masks: Flags) -> Floats:
            values: Floats = np.where(masks, self.bind(params)(observations), -np.inf).max(axis=1)
            return values

        return best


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
