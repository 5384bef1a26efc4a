"""The scale of a problem, which agents agree on from their first steps."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cfrl.arrays import Flags, Floats
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cfrl.policies.q_function import check_bounds
from cfrl.policies.scales import Range, usual_range

SURVEY_STEPS = 128  # at random, in each copy
_LARGEST = 1e37  # so that a range's width is finite in float32


@dataclass(frozen=True, eq=False)
class Scale:
    """Where observations lie, as in `Range`, and the rewards' root mean square. NaN is not agreed yet.

    `usual` is None in a run that stretches nothing.
    """

    bounds: Floats
    reward_size: float
    usual: Floats | None

    @property
    def range(self) -> Range:
        """What a Q-function needs of it."""
        return Range(self.bounds, self.bounds if self.usual is None else self.usual)

    @property
    def is_agreed(self) -> bool:
        """Whether nothing is open."""
        return not np.isnan(self.flat()).any()

    def flat(self) -> Floats:
        """Return it as a state holds it."""
        usual = () if self.usual is None else self.usual.ravel()
        return np.array([*self.bounds.ravel(), self.reward_size, *usual], np.float32)

    def from_flat(self, flat: Floats) -> Self:
        """Undo `flat`, for a scale of this one's form."""
        ends = self.bounds.size
        usual = None if self.usual is None else flat[ends + 1 :].reshape(2, -1)
        return type(self)(flat[:ends].reshape(2, -1), float(flat[ends]), usual)

    def open_entries(self, scale: "Scale") -> Floats:
        """Return the entries of `scale` that this one leaves open. Only those travel."""
        return scale.flat()[np.isnan(self.flat())]

    def filled(self, entries: Floats) -> Self:
        """Undo `open_entries`."""
        flat = self.flat()
        flat[np.isnan(flat)] = entries
        return self.from_flat(flat)

    def checked(self) -> Self:
        """Return a scale that came from a file or a server, or refuse it."""
        check_bounds(self.bounds, self.bounds.shape[1])
        if not self.reward_size > 0:
            raise ValueError("the size of the rewards must be positive")
        return self

    def saved(self, state: Arrays) -> Self:
        """Return the scale in a side's state, which is this one until one is agreed."""
        if np.array_equal(state["scale"], self.flat(), equal_nan=True):
            return self
        return self.from_flat(saved_array(state, "scale", self.flat())).checked()


def own_scale(box: Floats, observations: Floats, rewards: Floats, valid: Flags, stretch: bool) -> Scale:
    """Return one agent's. A bound is its Box's where that is finite, and else the furthest it has seen."""
    seen = observations.reshape(-1, box.shape[1])
    bounds = np.where(np.isfinite(box), box, [seen.min(axis=0), seen.max(axis=0)])
    reward_size = np.sqrt(np.square(rewards[valid], dtype=np.float64).sum() / max(1, valid.sum()))
    return Scale(bounds, float(reward_size), np.concatenate(usual_range(seen)) if stretch else None)


def agreed_scale(scales: list[Scale]) -> Scale:
    """Return the ranges that cover every agent's, and the root mean square of all their rewards."""
    low, high = _covering([scale.bounds for scale in scales])
    margin = np.where(high > low, 0, np.maximum(1, np.abs(low)))  # a number that has not moved yet may do so
    sizes = np.clip([scale.reward_size for scale in scales], -_LARGEST, _LARGEST)
    reward_size = float(np.float32(np.sqrt(np.square(sizes).mean()))) or 1.0
    usual = [scale.usual for scale in scales if scale.usual is not None]
    return Scale(np.stack([low - margin, high + margin]), reward_size, _covering(usual) if usual else None)


def _covering(ranges: list[Floats]) -> Floats:
    ends = np.clip(np.concatenate(ranges), -_LARGEST, _LARGEST)
    return np.stack([ends.min(axis=0), ends.max(axis=0)])
