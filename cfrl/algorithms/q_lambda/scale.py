"""The scale of a problem, which agents agree on from their first steps.

As an array it is the observations' lows, their highs, and last the rewards' root mean square.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cfrl.federation.query import SAMPLES, Query
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cfrl.policies.base import Flags, Floats
from cfrl.policies.q_function import check_bounds

SURVEY_STEPS = 128  # at random, in each copy
_LARGEST = 1e37  # so that a range's width is finite in float32


def own_scale(box: Floats, observations: Floats, rewards: Floats, valid: Flags) -> Floats:
    """Return one agent's. A low or high is its Box's where that is finite, else the furthest it has seen."""
    seen = observations.reshape(-1, box.shape[1])
    ends = np.where(np.isfinite(box), box, [seen.min(axis=0), seen.max(axis=0)])
    size = np.sqrt(np.square(rewards[valid], dtype=np.float64).sum() / max(1, valid.sum()))
    return np.array([*ends.ravel(), size], np.float32)


def agreed_scale(scales: Sequence[Floats]) -> Floats:
    """Return the range that covers every agent's, and the root mean square of all their rewards."""
    table = np.clip(scales, -_LARGEST, _LARGEST)
    lows, highs = np.split(table[:, :-1], 2, axis=1)
    low, high = np.minimum(lows, highs).min(axis=0), np.maximum(lows, highs).max(axis=0)
    margin = np.where(high > low, 0, np.maximum(1, np.abs(low)))  # a number that has not moved yet may do so
    size = np.sqrt(np.square(table[:, -1], dtype=np.float64).mean())
    return np.array([*(low - margin), *(high + margin), np.float32(size) or 1], np.float32)


def check_scale(scale: Floats) -> Floats:
    """Return a scale that came from a file or a server, checked."""
    check_bounds(scale[:-1].reshape(2, -1), len(scale) // 2)
    if not scale[-1] > 0:
        raise ValueError("the size of the rewards must be positive")
    return scale


def saved_scale(state: Arrays, given: Floats) -> Floats:
    """Return the scale in a side's state, which is `given` until one is agreed."""
    if np.array_equal(state["scale"], given, equal_nan=True):
        return given
    return check_scale(saved_array(state, "scale", given))


class Queries(NamedTuple):
    """What the agents may be asked. Of a scale, only the entries travel that the settings leave open."""

    learn: Query
    evaluate: Query  # learn, and also try the greedy policy
    survey: Query  # play at random, and tell the scale

    @classmethod
    def of(cls, given: Floats) -> "Queries":
        """Return the queries for a scale that has NaN where it is open."""
        play = [SAMPLES, ("episodes", "<f4"), ("return", "<f4")]
        scale = [("scale", "<f4", (int(np.isnan(given).sum()),))]
        return cls(
            Query("learn", np.dtype(play), np.dtype(scale)),
            Query("evaluate", np.dtype([*play, ("evaluation", "<f4")]), np.dtype(scale)),
            Query("survey", np.dtype([*play, *scale]), update=False),
        )
