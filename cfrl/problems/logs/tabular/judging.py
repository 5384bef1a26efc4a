"""A policy's value, and its gain over practice, from episodes that it did not learn from.

The estimate is that of the logs' own model, with the sites' levels taken out. Its variance is that of the
episodes' influences. The logs cannot show an outcome that they never had, so some imaginary rows are added,
and the interval is widened for whatever the policy does that the logs lack.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from cfrl.arrays import Numbers
from cfrl.io.archive import Arrays
from cfrl.problems.logs.gain import FEW, Estimate
from cfrl.problems.logs.inquiry import Inquiry, Notes
from cfrl.problems.logs.tabular import levels
from cfrl.problems.logs.tabular.influence import ask_influence
from cfrl.problems.logs.tabular.pooled import PooledLog
from cfrl.problems.logs.tabular.survey import Survey
from cfrl.problems.logs.tabular.values import POLICY, PRACTICE, values_and_visits

HIGHEST_DISCOUNT = 1 - 1e-9  # stands for 1, so that a policy which never ends has a finite value
ENDLESS = 1e7  # steps
FAILED_CHECK = 3.0  # standard errors
OVERTIME = 0.01  # of the steps up to a time limit: more than the error of the visits
WORSE_STILL = 0.25  # of the range of the values
SURPRISES = 3  # imaginary rows, as in the rule of three
MOST_UNLINKED = 0.5  # of the steps in which the policy departs from practice
_VALUE, _GAIN = range(2)


@dataclass(frozen=True)
class Judgement:
    """What some episodes say of a policy, in the unit of the logs' rewards.

    Attributes
    ----------
    value, gain : Estimate
    error : Estimate
        By the check on the state, how much more the policy is worth than the model says.
    credit_for_age : Estimate
        How much of the gain is due to when in their episodes the policy's actions were taken.
    steps, departures : float
        The policy's discounted steps in an episode, and those in which practice would act otherwise.
    lost, unlinked : float
        Of those: the steps that the logs lack, and the departures from an action that cannot be compared
        with the policy's within sites.
    most_steps : float
        The discounted steps of an episode that lasts until the logs' time limit; inf if they show none.
    thin : float
        The share of the policy's steps that the logs have fewer than `FEW` times.
    """

    value: Estimate
    gain: Estimate
    error: Estimate
    credit_for_age: Estimate
    steps: float
    most_steps: float
    departures: float
    lost: float
    thin: float
    unlinked: float
    converged: bool

    @classmethod
    def of_halves(cls, halves: Sequence["Judgement"]) -> Self:
        """Return the mean of two judgements, each of the policy that the other's episodes gave."""
        first, second = halves
        shares = ("steps", "most_steps", "departures", "lost", "thin", "unlinked")
        return cls(
            Estimate.of_halves([first.value, second.value]),
            Estimate.of_halves([first.gain, second.gain]),
            _mean_of_independent(first.error, second.error),
            _mean_of_independent(first.credit_for_age, second.credit_for_age),
            **{name: (getattr(first, name) + getattr(second, name)) / 2 for name in shares},
            converged=first.converged and second.converged,
        )

    @property
    def state_is_enough(self) -> bool:
        """Whether the check on the state found nothing."""
        return abs(self.error.value) <= FAILED_CHECK * math.sqrt(self.error.variance)

    @property
    def needs_the_time(self) -> bool:
        """Whether the policy seems to outlast the time limit, or owes much of its gain to age."""
        if self.steps > (1 + OVERTIME) * self.most_steps:
            return True
        credit, chance = self.credit_for_age.value, math.sqrt(self.credit_for_age.variance)
        return credit > FAILED_CHECK * chance and credit > math.sqrt(self.gain.variance) / 2

    @property
    def objection(self) -> str:
        """Why the gain cannot be trusted, or ""."""
        if self.steps > ENDLESS:
            return "under this policy some episodes would never end, so it needs a gamma below 1"
        if not self.converged:
            return "the estimate did not converge; a lower gamma would help"
        if self.unlinked > MOST_UNLINKED * self.departures:
            return (
                "the sites share no action where the policy departs from practice, so a better action "
                "cannot be told from a better site"
            )
        if self.needs_the_time:
            return (
                "the state does not hold all that matters: what follows a step depends on how long its "
                "episode has run, and the policy gets the credit for that; add the time to the state, "
                "or mark the steps at a time limit as truncated"
            )
        if not self.state_is_enough:
            outcome = "worse" if self.error.value < 0 else "better"
            return (
                "the state does not hold all that matters: the episodes that happened to follow the policy "
                f"did {outcome} than their states and actions predict; add to the state what it lacks, or "
                "make it finer"
            )
        return ""


def _mean_of_independent(first: Estimate, second: Estimate) -> Estimate:
    value, variance = (first.value + second.value) / 2, (first.variance + second.variance) / 4
    return Estimate(value, variance, first.episodes + second.episodes)


def judge(
    notes: Notes, survey: Survey, pooled: PooledLog, policy: Numbers, bounded: bool
) -> Inquiry[Judgement]:
    """Judge a policy's probabilities, (S, A + 1). The last column is for actions that the logs do not know.

    Practice makes up what a row lacks of 1. It also stands in where the logs lack the policy's action. If
    `bounded`, the intervals allow for that action being the worst or the best; else for an ordinary one.
    """
    covered = policy[:, :-1] * (pooled.counts > 0)
    lacking = np.where(pooled.logged, policy.sum(axis=1) - covered.sum(axis=1), 0).clip(0)
    used = covered + (1 - covered.sum(axis=1, keepdims=True)).clip(0) * pooled.habit
    model = yield from notes.stage("model", lambda notes: _fit(notes, pooled, covered, used))
    values, visits, q = model["values"], model["visits"], model["q"]
    uses = visits[:, :, None] * np.array([used, pooled.habit])
    start_values = values @ pooled.starts / pooled.starts.sum()
    # Those values are of pooled rows, and of a policy that practice dilutes. This step mends both.
    estimates = start_values + (uses * (q - values[:, :, None])).sum(axis=(1, 2))

    spread = yield from ask_influence(notes, pooled, model, covered, start_values, uses)
    unlinked = visits[POLICY] @ (yield from levels.unlinked_share(notes, pooled, covered))
    low, high = _extremes(survey, pooled, model)
    variance = spread["variance"] + _imaginary_rows(pooled, spread, uses, high - low)
    strays = _strays(pooled, visits, spread["stays"])
    margins = _margins_for_strays(strays, values) + unlinked * (high - low)
    lost = visits[POLICY] * lacking
    if bounded:
        margins += np.clip([values[POLICY] - low, high - values[POLICY]], 0, None) @ lost
    else:
        variance += np.square(lost) @ _variance_of_any_action(pooled, q[POLICY], spread["moments"][0])

    def in_the_logs_unit(value: float, variance: float, below: float = 0, above: float = 0) -> Estimate:
        unit, episodes = pooled.unit, round(float(spread["episodes"]))
        return Estimate(
            float(unit * value), float(unit**2 * variance), episodes, float(unit * below), float(unit * above)
        )

    error, error_variance = spread["check"]
    # A loop's many steps rest on the same few rows, so only the entries into a state count for `thin`.
    entries = visits[POLICY] * (
        1 - min(pooled.gamma, HIGHEST_DISCOUNT) * (used * pooled.mean(spread["stays"])).sum(axis=1)
    )
    thin = entries @ (covered * (pooled.counts < FEW)).sum(axis=1) / entries.sum()
    rounding = (1e-4 * (high - low)) ** 2  # which must not fail the check
    return Judgement(
        value=in_the_logs_unit(estimates[POLICY], variance[_VALUE], *margins[_VALUE]),
        gain=in_the_logs_unit(estimates[POLICY] - estimates[PRACTICE], variance[_GAIN], *margins[_GAIN]),
        error=in_the_logs_unit(error, error_variance + rounding),
        credit_for_age=in_the_logs_unit(*spread["credit_for_age"]),
        steps=float(visits[POLICY].sum()),
        most_steps=_discounted_steps(float(spread["time_limit"]), pooled.gamma),
        departures=float(visits[POLICY] @ (used - pooled.habit).clip(0).sum(axis=1)),
        lost=float(lost.sum() + strays[POLICY]),
        thin=float(thin),
        unlinked=float(unlinked),
        converged=bool(model["converged"]),
    )


def _discounted_steps(steps: float, gamma: float) -> float:
    return steps if gamma == 1 or steps == math.inf else (1 - gamma**steps) / (1 - gamma)


def _follow(notes: Notes, pooled: PooledLog, covered: Numbers) -> Inquiry[Arrays]:
    """Return `values_and_visits` for a policy that takes only pairs with rows, a little diluted.

    A pair whose few rows all stay in their state would hold the policy for ever. One more row, of practice,
    lets it out.
    """
    diluted = covered * pooled.counts / (pooled.counts + 1) if pooled.has_luck else covered
    gamma = min(pooled.gamma, HIGHEST_DISCOUNT)
    return notes.stage("chains", lambda notes: values_and_visits(notes, pooled, diluted, gamma))


def _fit(notes: Notes, pooled: PooledLog, covered: Numbers, used: Numbers) -> Inquiry[Arrays]:
    """Return both policies' values and visits, and what `levels.within_sites` makes of them."""
    chains = yield from _follow(notes, pooled, covered)
    values, visits = chains["values"], chains["visits"]

    def targets_of(who: int) -> Inquiry[Arrays]:
        mean, scatter = yield from pooled.targets(values[who], scatter=who == POLICY)
        return {"mean": mean, "scatter": scatter}

    own = yield from notes.stage("policy", lambda notes: targets_of(POLICY))
    practice = yield from notes.stage("practice", lambda notes: targets_of(PRACTICE))
    ratio = yield from levels.variance_ratio(pooled, values[POLICY], own["mean"], own["scatter"])
    means = np.array([own["mean"], practice["mean"]])
    uses = visits[:, :, None] * np.array([used, pooled.habit])
    within = yield from levels.within_sites(notes, pooled, ratio, values, means, uses)
    return chains | within | own | {"ratio": np.array(ratio)}


def _extremes(survey: Survey, pooled: PooledLog, model: Arrays) -> tuple[float, float]:
    """Return about the worst and the best that a step has led to, in the survey's unit."""
    seen = pooled.counts > 0
    mean, deviation = model["mean"][seen], np.sqrt(pooled.mean(model["scatter"]))[seen]
    outcomes = [
        (mean - deviation).min(),
        (mean + deviation).max(),
        *np.divide(survey.last_rewards, pooled.unit),
    ]
    low, high = float(min(outcomes)), float(max(outcomes))
    if high - low < 1e-9:  # all were the same, which does not show that no other is possible
        return low - 0.5, high + 0.5
    return low, high


def _strays(pooled: PooledLog, visits: Numbers, stays: Numbers) -> Numbers:
    """Return the policy's and practice's discounted chance of coming to a state of which nothing is known.

    Nobody acted in such a state, or its few rows all stayed there until their episodes were cut off.
    """
    closed = (stays.sum(axis=1) > pooled.state_counts - 0.5) & (pooled.state_counts < FEW)
    strays: Numbers = visits @ np.where(pooled.logged, closed * (1 - pooled.gamma), 1)
    return strays


def _margins_for_strays(strays: Numbers, values: Numbers) -> Numbers:
    """Return how far below and above the value and the gain may be for that, (2, 2).

    Those states were valued as the worst. They may be as good as any, or worse still.
    """
    more = np.array([strays[POLICY], strays[POLICY] - strays[PRACTICE]])
    margin = np.abs(more) * np.ptp(values, axis=1).max()
    return np.column_stack([margin * np.where(more > 0, WORSE_STILL, 1), margin])


def _imaginary_rows(pooled: PooledLog, spread: Arrays, uses: Numbers, span: float) -> Numbers:
    """Return the variance from an ordinary residual in each pair, and from `SURPRISES` in the weightiest."""
    squares, fourths = spread["moments"]
    ordinary = squares / pooled.state_counts.clip(1)
    # Σe⁴ / Σe² is the square of a rare residual's size. Where the logs have none, it may span all outcomes.
    varied = squares > (1e-5 * span) ** 2 * pooled.state_counts
    anywhere = fourths.sum() / squares.sum() if varied.any() else span**2
    surprise = np.maximum(np.where(varied, fourths / squares.clip(1e-300), 0), anywhere)
    # A pair that seldom leaves its state is used very often, but a row that leaves would end those uses.
    chances = uses / uses.sum(axis=2, keepdims=True).clip(1e-300)
    leaving = 1 - pooled.gamma * (chances * pooled.mean(spread["stays"])).sum(axis=2, keepdims=True)
    uses = uses * leaving / (leaving + chances / (pooled.counts + 1)).clip(1e-300)
    masses = np.square([uses[POLICY], uses[POLICY] - uses[PRACTICE]])  # for _VALUE and _GAIN
    weightiest = (surprise[:, None] * masses / (pooled.counts + SURPRISES) ** 2).max(axis=(1, 2))
    one_episode = anywhere / (spread["episodes"] + SURPRISES) ** 2
    variance: Numbers = pooled.mean(pooled.mean(masses)).sum(axis=2) @ ordinary
    variance += SURPRISES * np.maximum(weightiest, one_episode)
    return variance


def _variance_of_any_action(pooled: PooledLog, q: Numbers, squares: Numbers) -> Numbers:
    """Return how far, squared, an action that the logs lack in a state may be from practice there.

    It is the mean for the seldom taken actions that they have, plus the noise of one row.
    """
    advantages = q - pooled.under_practice(q)[:, None]
    seldom = (pooled.counts > 0) & (pooled.habit < 0.5)
    between = np.square(advantages[seldom]).mean() if seldom.any() else 0.0
    variance: Numbers = between + squares / pooled.state_counts.clip(1)
    return variance
