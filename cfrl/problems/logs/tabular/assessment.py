"""From a policy and the sites' sums to its value and the verdict on it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from cfrl.problems.logs.gain import Gain, Verdict, objection
from cfrl.problems.logs.inquiry import Inquiry, Notes, Numbers
from cfrl.problems.logs.tabular.judging import HIGHEST_DISCOUNT, Judgement, follow, judge
from cfrl.problems.logs.tabular.pooled import pool
from cfrl.problems.logs.tabular.site import ALL_EPISODES, HALVES
from cfrl.problems.logs.tabular.survey import Survey


@dataclass(frozen=True)
class Assessment:
    """A policy's discounted return with its 95% interval, and whether it is better than practice."""

    value: float
    interval: tuple[float, float]
    verdict: Verdict
    judgement: Judgement


def as_chances(actions: NDArray[np.int64], columns: int) -> Numbers:
    """Return an action for each state as probabilities. A negative one gives a row of zeros."""
    chances: Numbers = (actions[:, None] == np.arange(columns)).astype(np.float64)
    return chances


def assess(notes: Notes, survey: Survey, gamma: float, sites: int, policy: Numbers) -> Inquiry[Assessment]:
    """Assess a policy that was not learnt from these logs. `judge` describes its form."""
    pooled = yield from pool(notes, ALL_EPISODES, gamma, survey.unit, sites)
    judgement = yield from judge(notes.within("judged"), survey, pooled, policy, bounded=True)
    return _conclude(survey, gamma, judgement, cross_fitted=False)


def assess_halves(
    notes: Notes, survey: Survey, gamma: float, sites: int, policies: Sequence[Numbers], whole: Numbers
) -> Inquiry[Assessment]:
    """Assess the policy that these logs gave as a `whole`, by those of their halves, each on the other half.

    Half the episodes teach less than all, so this leans low, and the whole policy's gain on its own episodes
    leans high. The interval's upper end is moved half of the way from the one to the other.
    """
    judgements = []
    for half, policy in zip(HALVES, reversed(policies), strict=True):
        pooled = yield from pool(notes, half, gamma, survey.unit, sites)
        judgement = yield from judge(notes.within(f"judged{half}"), survey, pooled, policy, bounded=False)
        judgements.append(judgement)
    judgement = Judgement.of_halves(judgements)

    pooled = yield from pool(notes, ALL_EPISODES, gamma, survey.unit, sites)
    chains = yield from follow(notes.within("flattered"), pooled, whole[:, :-1] * (pooled.counts > 0))
    own, practice = survey.unit * chains["values"] @ pooled.starts / pooled.starts.sum()
    more = max(float(own - practice) - judgement.gain.value, 0) / 2
    value, gain = (replace(one, above=one.above + more) for one in (judgement.value, judgement.gain))
    return _conclude(survey, gamma, replace(judgement, value=value, gain=gain), cross_fitted=True)


def _conclude(survey: Survey, gamma: float, judgement: Judgement, cross_fitted: bool) -> Assessment:
    value, gain, error = judgement.value, judgement.gain, judgement.error
    if reason := objection(survey.totals, gamma, cross_fitted) or judgement.objection:
        verdict = Verdict(reason=reason)
    else:
        verdict = Verdict(
            Gain(gain.value, gain.interval, value.value - gain.value, gain.episodes, cross_fitted)
        )
    low, high = value.interval
    if not judgement.state_is_enough:
        # The model is wrong, so the episodes that followed the policy have the last word.
        value = replace(value, value=value.value + error.value, variance=value.variance + error.variance)
        low, high = min(low, value.interval[0]), max(high, value.interval[1])
    least, most = survey.value_range(min(gamma, HIGHEST_DISCOUNT))
    if least == most:  # every reward was 0
        return Assessment(value.value, (low, high), verdict, judgement)
    within = [min(max(number, least), most) for number in (value.value, low, high)]
    return Assessment(within[0], (within[1], within[2]), verdict, judgement)
