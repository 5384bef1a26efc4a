"""How observations are rescaled before features or a network see them. A scale is part of its policy."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from cfrl.arrays import Floats

CLIP = 10  # standard deviations, beyond which a standardised number is cut off

_TAIL = 0.05  # the share of the observations on either side that may be outliers
_FENCE = 3  # an outlier lies beyond the others by so many times the width of their range
_USUAL_SHARE = 1 / 3  # of the unit interval, that the usual range gets at least


def usual_range(observations: Floats) -> tuple[Floats, Floats]:
    """Return the lowest and the highest of each number, leaving out rare values far from all the others.

    `observations` is (..., samples, inputs), and each result is (..., 1, inputs).
    """
    ordered = np.sort(observations, axis=-2)
    tail = int(_TAIL * ordered.shape[-2])
    bulk_low, bulk_high = ordered[..., [tail], :], ordered[..., [-1 - tail], :]
    # A number that is nearly always the same, such as a flag, has no width by which to judge its rare values.
    reach = np.where(bulk_high > bulk_low, _FENCE * (bulk_high.astype(np.float64) - bulk_low), np.inf)
    low = np.where(ordered >= bulk_low - reach, ordered, np.inf).min(axis=-2, keepdims=True)
    high = np.where(ordered <= bulk_high + reach, ordered, -np.inf).max(axis=-2, keepdims=True)
    return low, high


@dataclass(frozen=True, eq=False)
class Range:
    """Where observations may lie, and where they were seen to. Each is (2, inputs): the lows and the highs.

    A Box may be far wider than what ever occurs, but a good policy may also go far beyond where random play
    did. So `bounds` is mapped to the unit interval, and `usual` is stretched until it fills a third of it.
    """

    bounds: Floats
    usual: Floats

    @classmethod
    def of(cls, bounds: Floats) -> Self:
        """Return the range that stretches nothing."""
        return cls(bounds, bounds)

    def to_unit(self, observations: Floats) -> Floats:
        """Map `bounds` to the unit cube. What lies outside the one lies outside the other."""
        low, high = self.bounds
        unit: Floats = (observations - low) / (high - low)
        if self._stretch is not None:
            weight, start, width = self._stretch
            within_usual = np.minimum(np.maximum((observations - start) / width, 0), 1)
            unit += weight * (within_usual - unit)
        return unit

    @cached_property
    def _stretch(self) -> tuple[Floats, Floats, Floats] | None:
        """The weight of the usual range's own unit map, with its start and width; None if all are 0."""
        start, end = np.clip(self.usual, *self.bounds)
        share = (end - start) / (self.bounds[1] - self.bounds[0])
        narrow = (end > start) & (share < _USUAL_SHARE)
        if not narrow.any():
            return None
        # The usual range then fills (1 − weight) · share + weight.
        weight = np.divide(_USUAL_SHARE - share, 1 - share, out=np.zeros_like(share), where=narrow)
        return weight, start, np.where(narrow, end - start, np.float32(1))


@dataclass(frozen=True, eq=False)
class Standardiser:
    """The mean and the standard deviation of each of an observation's numbers."""

    mean: Floats
    std: Floats

    def __call__(self, observations: Floats) -> Floats:
        """Return standard scores, cut off at `CLIP`."""
        with np.errstate(over="ignore"):
            scores: Floats = (observations - self.mean) / self.std
        return np.minimum(np.maximum(scores, -CLIP, out=scores), CLIP, out=scores)
