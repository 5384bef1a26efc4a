"""The scale of a problem, which agents agree on from their first steps.

As an array it is the observations' lows, their highs, and last the rewards' root mean square.
"""

from collections.abc import Sequence

import numpy as np

from cfrl.policies.base import Flags, Floats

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
