"""The first question: how large the rewards are, and how the episodes end.

A largest reward is no sum, so each site counts its rewards by their power of two. Later sums are in the unit
that this gives, and so their size does not depend on the unit of the logs.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from cfrl.problems.logs.gain import EPISODE_FIELDS, episode_sums
from cfrl.problems.logs.inquiry import Fields, Inquiry, Notes, Question, Totals
from cfrl.problems.logs.marks import MARKS_SHAPE, Marks, marks_of
from cfrl.problems.logs.tabular.site import SiteLog

_POWERS = 2.0 ** np.arange(-126, 129)  # those of float32
# Bin i holds the rewards from _EDGES[i] to _EDGES[i + 1]. One that is on an edge is in the bin nearer to 0,
# and 0 has a bin of its own.
_EDGES = np.concatenate([-_POWERS[::-1], [0, 0], _POWERS])
_BINS, _ZERO = len(_EDGES) - 1, len(_POWERS)
_GOING, _LAST = range(2)


@dataclass(frozen=True, eq=False)
class AskSurvey(Question):
    """Histograms of the rewards of the steps that go on and of the last steps, and `episode_sums`."""

    name = "survey"
    uses_kept = False

    @classmethod
    def arguments(cls, *shape: int) -> Fields:
        return []

    @classmethod
    def statistics(cls, *shape: int) -> Fields:
        return [
            ("rewards", "<u4", (2, _BINS)),
            ("dropped", "<u4", ()),
            ("marks", "u1", MARKS_SHAPE),
            *EPISODE_FIELDS,
        ]

    def answer(self, site: SiteLog) -> Mapping[str, ArrayLike]:
        log = site.log
        fraction, exponent = np.frexp(log.reward)
        size = (exponent - (np.abs(fraction) == 0.5) + 127).clip(1, len(_POWERS))
        bins = _ZERO + np.sign(fraction).astype(np.int32) * size + _BINS * log.terminated
        rewards = np.bincount(bins, minlength=2 * _BINS).reshape(2, -1)
        episodes = episode_sums(log, site.gamma)
        return {"rewards": rewards, "dropped": log.dropped, "marks": marks_of(log), **episodes}


@dataclass(frozen=True, eq=False)
class Survey:
    """The totals of `AskSurvey`."""

    totals: Totals

    @property
    def unit(self) -> float:
        """The least power of two that no reward exceeds in size."""
        bounds = self._bounds(_GOING) + self._bounds(_LAST)
        return max(map(abs, bounds)) or 1.0

    @property
    def dropped(self) -> int:
        """The steps that the sites left out, since their next state was not recorded."""
        return round(float(self.totals["dropped"]))

    @property
    def marks(self) -> Marks:
        """By which these logs can be known again."""
        return self.totals["marks"] > 0.5

    @property
    def last_rewards(self) -> list[float]:
        """A lower and an upper bound on the rewards of the steps that terminate; empty if none does."""
        return self._bounds(_LAST)

    def value_range(self, gamma: float) -> tuple[float, float]:
        """Return bounds on a return, which is a weighted mean of a last reward and others over 1 − γ."""
        bounds = self.last_rewards + [reward / (1 - gamma) for reward in self._bounds(_GOING)]
        return min(bounds), max(bounds)

    def _bounds(self, kind: int) -> list[float]:
        used = np.flatnonzero(self.totals["rewards"][kind] > 0.5)
        return [float(_EDGES[used[0]]), float(_EDGES[used[-1] + 1])] if len(used) else []


def take_survey(notes: Notes) -> Inquiry[Survey]:
    """Return the survey of all the sites' logs."""
    totals = yield from notes.ask("survey", AskSurvey())
    if totals["rewards"].sum() < 0.5:
        raise ValueError("the sites report that their logs have no rows")
    return Survey(totals)
