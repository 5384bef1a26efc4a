"""A policy's gain over practice, from the returns that really followed, weighed by practice's chances.

The gain is the sum, over the policy's discounted steps, of how much better its action is than practice's if
practice then goes on (Kakade and Langford, 2002). With G the return from a row, Q the fitted value under
practice, ρ the policy's chance of the row's action over practice's, and W the product of the earlier ρ:

    gain = mean over the episodes of  Σₜ γᵗ·W·(Q(s, policy) + ρ·(G − Q(s, a)) − G)

Q only lowers the variance: if the chances are right, any Q gives the same mean. W grows with every step, so
an episode is followed only while W stays below a limit, and only up to where its record stops. The rest of it
counts as no gain, and widens the interval by the worst and the best that it might return.
"""

import enum
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cfrl.arrays import Floats, Numbers
from cfrl.policies.base import Actions
from cfrl.problems.logs.inquiry import Fields, Question
from cfrl.problems.logs.measured.chances import NO_ODDS, Mixture, mixture_fields
from cfrl.problems.logs.measured.features import FEATURES
from cfrl.problems.logs.measured.shared_error import Errors, shared_error
from cfrl.problems.logs.measured.site import HALVES, MODELS, Half, MeasuredSite

AGE_ROWS = 10  # an age with so many rows at a site has half of its level added

_POWERS = 2.0 ** (np.arange(-60, 81) / 4)
RETURN_EDGES = np.concatenate([-_POWERS[::-1], [0], _POWERS])


class Term(enum.IntEnum):
    """What is summed over each episode. All but the first two are discounted and weighted."""

    TRAJECTORIES = 0
    RETURN = 1
    GAIN = 2
    LOST = 3  # the weight with which it is no longer followed
    LOST_RETURN = 4  # that times practice's return from there
    FINISHED = 5  # the weight that ends, or that the discount takes
    MISFIT = 6  # 1 − ρ, whose mean is 0 if the chances are right


def _fields(actions: int) -> Fields:
    return [
        ("totals", "<f8", (2, len(Term))),
        ("products", "<f8", (2, len(Term), len(Term))),
        ("returns", "<u4", (len(RETURN_EDGES) - 1,)),
        ("smooth_excess", "<f8", (2, actions)),
        ("shared_error", "<f8", (2,)),
        *((name, "<f8", (2,)) for name in ("episodes", "steps", "weight", "squared_weight", "decided")),
        *((name, "<f8", (2,)) for name in ("blur", "own_variety", "pooled_variety")),
    ]


@dataclass(frozen=True, eq=False)
class AskWeighing(Question):
    """The sums from which a policy's gain follows. A subclass says what the policy is.

    Each half is judged with the model of practice that the other gave: `values` and `action_values` are those
    of `Practice`, in `unit`, and `rules` and `log_odds` those of `chances.py`. W may reach `limit`.
    """

    values: Floats
    action_values: Floats
    rules: Floats
    log_odds: Floats
    unit: float
    limit: float

    @classmethod
    def arguments(cls, *shape: int) -> Fields:
        return [
            ("values", "<f4", (MODELS, FEATURES)),
            ("action_values", "<f4", (MODELS, shape[2], FEATURES)),
            *mixture_fields(shape[2]),
            ("unit", "<f8", ()),
            ("limit", "<f8", ()),
        ]

    @classmethod
    def statistics(cls, *shape: int) -> Fields:
        return _fields(shape[2])

    def chances(self, site: MeasuredSite, number: int) -> Numbers:
        """Return the policy's chances in one half, (actions, rows); all 0 where it leaves the decision."""
        raise NotImplementedError

    def answer(self, site: MeasuredSite) -> Mapping[str, ArrayLike]:
        sums = {name: np.zeros(shape) for name, _, shape in _fields(site.log.actions)}
        mixtures = _own_mixtures(site, self.rules, self.log_odds.mean(axis=0, dtype=np.float64))
        smooth = _own_mixtures(site, site.told("habits")["habits"], np.full(site.log.actions, NO_ODDS))
        errors = []
        for number, half in enumerate(site.halves):
            if not len(half):
                continue
            features, policy = site.features(number), self.chances(site, number)
            tails = (features @ self.values[1 - number])[half.following]
            returns = _returns(half, half.reward / self.unit, tails, site.gamma)
            fitted = _levelled(half, self.action_values[1 - number] @ features[: len(half)].T, returns)
            episodes = _Episodes(half, site.gamma, policy, mixtures[number].chances(), self.limit)
            for name, total in episodes.sums(returns, tails, fitted).items():
                sums[name][number] = total
            if half.propensity is None:
                sums["smooth_excess"][number] = episodes.excess(smooth[number].chances(), returns, fitted)
                errors.append(episodes.errors(returns, fitted))
            sums["returns"] += np.histogram(returns.clip(RETURN_EDGES[0], RETURN_EDGES[-1]), RETURN_EDGES)[0]
            pooled = site.support(number, 1 - number).log_chance[:, : len(half)]
            sums["blur"][number] = mixtures[number].blur().sum()
            sums["own_variety"][number] = smooth[number].blur().sum()
            sums["pooled_variety"][number] = (1 - np.exp(pooled.max(axis=0))).sum()
        if errors:
            sums["shared_error"][:] = shared_error(errors, site.log.actions)
        return sums


def as_chances(actions: Actions, count: int) -> Numbers:
    """Return an action or `LEFT_TO_PRACTICE` for each row as `AskWeighing.chances` does."""
    chances: Numbers = (actions == np.arange(count)[:, None]).astype(np.float64)
    return chances


def _own_mixtures(site: MeasuredSite, rules: Floats, log_odds: Numbers) -> list[Mixture]:
    """Return the site's model of practice in each half, from the rule that all sites' other half gave."""
    halves = site.halves
    logits = [rules[1 - number] @ site.features(number)[: len(halves[number])].T for number in HALVES]
    own = Mixture(np.hstack(logits), log_odds).at_site(np.concatenate([half.action for half in halves]))
    return [Mixture(part, own.log_odds) for part in np.split(own.logits, [len(halves[0])], axis=1)]


def _levelled(half: Half, fitted: Numbers, returns: Numbers) -> Numbers:
    """Return fitted values with the site's own level added, and that of each age of a trajectory."""
    rows = np.arange(len(half))
    residuals, ages = returns - fitted[half.action, rows], rows - np.maximum.accumulate(rows * half.first)
    level = residuals.mean()
    by_age = np.bincount(ages, residuals - level) / (np.bincount(ages) + AGE_ROWS)
    levelled: Numbers = fitted + level + by_age[ages]
    return levelled


def _returns(half: Half, reward: Numbers, tails: Numbers, gamma: float) -> Numbers:
    """Return the discounted return from each row. Where a record stops, `tails` stands for the rest."""
    last = np.roll(half.first, -1)
    returns = reward + np.where(last, half.discount * tails, 0)
    # Each pass doubles the rows that a sum covers; `reach` is the discount across them, or 0 past the end.
    reach, span = np.where(last, 0, gamma), 1
    while reach.any():
        returns[:-span] += reach[:-span] * returns[span:]
        reach[:-span] *= reach[span:]
        span *= 2
    return returns


class _Episodes:
    """How far a policy can be followed through one half's rows, and with what weights."""

    def __init__(self, half: Half, gamma: float, policy: Numbers, chances: Numbers, limit: float) -> None:
        self._half, self._policy, self._chances, self._limit = half, policy, chances, limit
        self._taken = (half.action, np.arange(len(half)))
        self._start = np.maximum.accumulate(np.where(half.first, np.arange(len(half)), 0))
        self._decided = policy.any(axis=0)
        propensity = chances[self._taken] if half.propensity is None else half.propensity
        self._ratio = np.where(self._decided, policy[self._taken] / propensity, 1)

        parted = self._before(self._ratio == 0) > 0
        logarithm = self._before(np.log(np.where(self._ratio > 0, self._ratio, 1)))
        weight = np.where(parted, 0, np.exp(np.minimum(logarithm, 50)))
        too_heavy = self._decided & (weight * (policy / chances).max(axis=0) > limit)
        reached = self._before(too_heavy) == 0
        self._weight = np.where(reached, weight, 0) * float(gamma) ** (np.arange(len(half)) - self._start)
        self._stops = too_heavy
        self._deciding = np.where(self._decided & ~too_heavy, self._weight, 0)

    def _before(self, numbers: NDArray[np.generic]) -> Numbers:
        """Return, for each row, the sum over the earlier rows of its trajectory."""
        running = np.append(0, np.cumsum(numbers, dtype=np.float64)[:-1])
        earlier: Numbers = running - running[self._start]
        return earlier

    def excess(self, other_chances: Numbers, returns: Numbers, fitted: Numbers) -> Numbers:
        """Return what other chances would add to the gain of taking one action where the policy decides."""
        own, other = (
            np.minimum(1 / chances[self._taken], self._limit) for chances in (self._chances, other_chances)
        )
        rows = self._deciding * (other - own) * (returns - fitted[self._taken])
        return np.bincount(self._half.action, rows, len(fitted)).astype(np.float64)

    def errors(self, returns: Numbers, fitted: Numbers) -> Errors:
        """Return the rows' errors, each of which has the mean 0 in a state where its model is right."""
        measurements, action = self._half.states.measurements[: len(self._half)], self._policy.argmax(axis=0)
        of_value = self._ratio * (returns - fitted[self._taken])
        return Errors(
            self._half.begins_episode, measurements, self._deciding, action, self._ratio - 1, of_value
        )

    def sums(self, returns: Numbers, tails: Numbers, fitted: Numbers) -> dict[str, ArrayLike]:
        """Return the half's statistics. `tails` is the fitted value of each row's next state."""
        half, ratio, deciding = self._half, self._ratio, self._deciding
        followed = np.where(self._stops, 0, self._weight)
        advantage = (self._policy * fitted).sum(axis=0) + ratio * (returns - fitted[self._taken]) - returns
        stopped = self._weight - followed
        cut = np.where(np.roll(half.first, -1), followed * ratio * half.discount, 0)

        terms = np.empty((len(Term), len(half)))
        terms[Term.TRAJECTORIES], terms[Term.RETURN] = half.first, half.first * returns
        terms[Term.GAIN] = deciding * advantage
        terms[Term.LOST], terms[Term.LOST_RETURN] = stopped + cut, stopped * returns + cut * tails
        terms[Term.FINISHED] = followed * ratio * (1 - half.discount)
        terms[Term.MISFIT] = deciding * (1 - ratio)
        episodes = np.add.reduceat(terms, np.flatnonzero(half.begins_episode), axis=1)
        return {
            "totals": episodes.sum(axis=1),
            "products": episodes @ episodes.T,
            "episodes": episodes.shape[1],
            "steps": deciding.sum(),
            "weight": (deciding * ratio).sum(),
            "squared_weight": ((deciding * ratio) ** 2).sum(),
            "decided": np.count_nonzero(self._decided),
        }
