"""From a policy and the sites' sums to its value and the verdict on it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cfrl.arrays import Numbers
from cfrl.problems.logs.candidate import UNKNOWN_COUNT, Candidate
from cfrl.problems.logs.gain import FEW, Assessment, Gain, Verdict, objection
from cfrl.problems.logs.inquiry import Fields, Inquiry, Notes, Question
from cfrl.problems.logs.marks import MARKS_SHAPE, Hits, Marks, is_beyond_chance, look_up
from cfrl.problems.logs.tabular.judging import HIGHEST_DISCOUNT, Judgement, judge
from cfrl.problems.logs.tabular.pooled import PooledLog, pool
from cfrl.problems.logs.tabular.site import ALL_EPISODES, HALVES, SiteLog
from cfrl.problems.logs.tabular.survey import Survey, take_survey

MOST_LOST = 0.01
MOST_THIN = 0.05
FEWEST_EPISODES = 30


def as_chances(actions: NDArray[np.int64], columns: int) -> Numbers:
    """Return an action for each state as probabilities. A negative one gives a row of zeros."""
    chances: Numbers = (actions[..., None] == np.arange(columns)).astype(np.float64)
    return chances


def as_actions(chances: Numbers) -> NDArray[np.int64]:
    """Undo `as_chances`."""
    return np.where(chances.sum(axis=-1) > 0, chances.argmax(axis=-1), -1)


@dataclass(frozen=True, eq=False)
class AskKnown(Question):
    """The `Hits` of the sites' logs in some marks."""

    name = "known"
    uses_kept = False
    marks: NDArray[np.uint8]

    @classmethod
    def arguments(cls, *shape: int) -> Fields:
        return [("marks", "u1", MARKS_SHAPE)]

    @classmethod
    def statistics(cls, *shape: int) -> Fields:
        return [("hits", "u1", (3,))]

    def answer(self, site: SiteLog) -> Mapping[str, ArrayLike]:
        return {"hits": np.array(look_up(site.log, self.marks > 0))}


def recognise(notes: Notes, marks: Marks | None) -> Inquiry[tuple[bool, bool]]:
    """Return whether some logs are the `same` as made these marks, and whether some have `changed` since."""
    if marks is None or not marks.any():
        return False, False
    known = yield from notes.ask("known", AskKnown(marks.view(np.uint8)))
    hits = Hits(*map(round, known["hits"]))
    return hits.same > 0, is_beyond_chance(hits, marks)


def assess_candidate(
    notes: Notes, gamma: float, sites: int, candidate: Candidate, taught: bool = False
) -> Inquiry[Assessment]:
    """Assess any policy. If it was learnt from these logs, do so by its halves, or else mark the verdict.

    With `taught` it is known to have been. Otherwise its marks and its counts tell.
    """
    survey = yield from take_survey(notes)
    pooled = yield from pool(notes, ALL_EPISODES, gamma, survey.unit, sites)
    same, changed = (True, False) if taught else (yield from recognise(notes, candidate.marks))
    if same and not changed and candidate.halves is not None and not objection(survey.totals, gamma, True):
        return (yield from assess_halves(notes, survey, gamma, sites, candidate.halves, candidate.chances))
    found = yield from assess(notes, survey, gamma, sites, candidate.chances)
    if same or changed or _has_the_counts(candidate, pooled):
        return found.as_flattered()
    return found.as_untraced() if candidate.marks is not None and not candidate.marks.any() else found


def _has_the_counts(candidate: Candidate, pooled: PooledLog) -> bool:
    """Return whether the counts behind a policy's actions are those of these logs, whoever holds the rows.

    Somebody may have changed the actions in its table since, so any action's count will do.
    """
    if candidate.counts is None or not (told := candidate.counts != UNKNOWN_COUNT).any():
        return False
    return bool((pooled.counts[told] == candidate.counts[told, None]).any(axis=1).all())


def assess(notes: Notes, survey: Survey, gamma: float, sites: int, policy: Numbers) -> Inquiry[Assessment]:
    """Assess a policy that was not learnt from these logs. `judge` describes its form."""
    pooled = yield from pool(notes, ALL_EPISODES, gamma, survey.unit, sites)
    judgement = yield from judge(notes.within("judged"), survey, pooled, policy, bounded=True)
    return _conclude(survey, gamma, judgement, cross_fitted=False)


def assess_halves(
    notes: Notes, survey: Survey, gamma: float, sites: int, policies: Numbers, whole: Numbers
) -> Inquiry[Assessment]:
    """Assess the policy that these logs gave as a `whole`, by those of their halves, each on the other half.

    Half the episodes teach less than all, so this leans low, and the whole policy's gain on its own episodes
    leans high. The interval's upper end is moved half of the way from the one to the other.

    The whole policy may dare an action that neither half had enough rows for, and whose rare harm the logs
    have missed. So the lower end is never above that of the whole policy on its own episodes.
    """
    judgements = []
    for half, policy in zip(HALVES, policies[::-1], strict=True):
        pooled = yield from pool(notes, half, gamma, survey.unit, sites)
        judgement = yield from judge(notes.within(f"judged{half}"), survey, pooled, policy, bounded=False)
        judgements.append(judgement)
    judgement = Judgement.of_halves(judgements)

    pooled = yield from pool(notes, ALL_EPISODES, gamma, survey.unit, sites)
    own = yield from judge(notes.within("flattered"), survey, pooled, whole, bounded=False)
    above = max(own.gain.value - judgement.gain.value, 0) / 2
    below = max(judgement.gain.interval[0] - own.gain.interval[0], 0)
    value, gain = (
        replace(one, below=one.below + below, above=one.above + above)
        for one in (judgement.value, judgement.gain)
    )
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
    coverage = 1 - min(judgement.lost / judgement.steps, 1)
    rest = value.episodes, coverage, _why_thin(judgement), cross_fitted
    least, most = survey.value_range(min(gamma, HIGHEST_DISCOUNT))
    if least == most:  # every reward was 0
        return Assessment(value.value, (low, high), verdict, *rest)
    within = [min(max(number, least), most) for number in (value.value, low, high)]
    return Assessment(within[0], (within[1], within[2]), verdict, *rest)


def _why_thin(judgement: Judgement) -> str:
    reasons = []
    if judgement.lost > MOST_LOST:
        reasons.append(
            f"{min(judgement.lost, 1):.1%} of its episodes, discounted, come to a step that they lack"
        )
    if judgement.thin > MOST_THIN:
        reasons.append(f"{judgement.thin:.0%} of its steps were seen fewer than {FEW} times")
    if judgement.value.episodes < FEWEST_EPISODES:
        reasons.append(f"they have fewer than {FEWEST_EPISODES} episodes")
    return "; ".join(reasons)
