"""A site's own policy from its log, which borrows the others' rows as far as their worlds agree.

At the shared values V, let d be the difference between a pair's mean of y = r + γV(s′) at this site and at
the others. It is made of the site's level in that state, of noise, and of a real difference with the variance
τ², which the site estimates from all its d. The others' N rows of the pair are then worth

    k = N / (1 + N·τ²/σ²)

rows of its own. `improvement.py` learns from both together: with τ = 0 from the pooled logs, and with a large
τ from the site's alone. Where the others' rows lead is not known, so a change of V moves their mean as it
moves that of the site's own rows.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from cfrl.algorithms.offline.improvement import as_table, learn, steadied_deviation
from cfrl.arrays import Numbers
from cfrl.federation.findings import Section
from cfrl.federation.personal import PersonalPolicy
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cfrl.problems.logs.evaluation import assess_on
from cfrl.problems.logs.gain import hide_few
from cfrl.problems.logs.inquiry import Inquiry, Notes, inquire
from cfrl.problems.logs.log import Log
from cfrl.problems.logs.policy import LabelledPolicy
from cfrl.problems.logs.tabular.pooled import AskCounts, PooledLog, Targets
from cfrl.problems.logs.tabular.site import ALL_EPISODES, HALVES, SiteLog

CLEARLY = 2.0  # standard errors by which a site must differ from the others, or it keeps the shared policy
_LEAST_NOISE = 1e-12  # of the squared range of the means


@dataclass(frozen=True, eq=False)
class PooledMeans(Section):
    """What a site borrows from: the shared `values`, and each pair's `counts` and `means` of y at those."""

    kind = "pooled means"
    values: Numbers
    counts: Numbers
    means: Numbers

    def for_members(self) -> Self:
        counts = hide_few(self.counts)
        rows = counts.sum(axis=1)
        usual = rows @ self.values / max(rows.sum(), 1)
        values = np.where(rows > 0, self.values, usual)
        return replace(self, values=values, counts=counts, means=np.where(counts > 0, self.means, 0))

    def stored(self) -> tuple[Any, Arrays]:
        return {}, {"pooled_values": self.values, "pooled_means": self.means}

    @classmethod
    def from_stored(cls, entry: Any, arrays: Arrays) -> Self:
        table = np.zeros(arrays["q"].shape)
        counts, means = (saved_array(arrays, name, table) for name in ("counts", "pooled_means"))
        return cls(saved_array(arrays, "pooled_values", table[:, 0]), counts, means)


def personal_policy(
    agent: int, log: Log, gamma: float, pessimism: float, shared: LabelledPolicy, pooled: PooledMeans
) -> PersonalPolicy:
    """Return a site's policy. Its value and the shared policy's are cross-fitted on the site's own log."""
    site = SiteLog(log, gamma)
    others = _without_site(pooled, site)
    policy = _personalised(site, ALL_EPISODES, pessimism, shared, others)
    if shared.halves is None or not len(site.part(HALVES[0]).pairs) or not len(site.part(HALVES[1]).pairs):
        return PersonalPolicy(agent, policy, None, None, gamma)
    shared_value = assess_on([log], shared, gamma, taught=True)
    if shared_value.flattered:
        return PersonalPolicy(agent, policy, None, None, gamma)
    if policy is shared:
        return PersonalPolicy(agent, shared, shared_value.value, shared_value.value, gamma)
    halves = []
    for half, of_shared in zip(HALVES, shared.halves, strict=True):
        own = _personalised(site, half, pessimism, shared, others)
        halves.append(of_shared if own is shared else own.decisions)
    policy = replace(policy, halves=np.array(halves, np.int64))
    value = assess_on([log], policy, gamma, taught=True).value
    return PersonalPolicy(agent, policy, value, shared_value.value, gamma)


def _own_rows(site: SiteLog, part: int) -> PooledLog:
    """Return a part of the site's log, in the unit of its rewards."""
    answer = AskCounts(part, 1.0).answer(site)
    totals = {name: np.asarray(sums, np.float64) for name, sums in answer.items()}
    return PooledLog(Notes(site.part(part).shape), part, site.gamma, 1.0, 1, totals)


def _without_site(pooled: PooledMeans, site: SiteLog) -> PooledMeans:
    own = _own_rows(site, ALL_EPISODES)
    own_means = inquire(own.targets(pooled.values), [site]).mean
    counts = (pooled.counts - own.counts).clip(0)
    sums = pooled.counts * pooled.means - own.counts * own_means
    return replace(pooled, counts=counts, means=np.where(counts > 0, sums / counts.clip(1), 0))


def _personalised(
    site: SiteLog, part: int, pessimism: float, shared: LabelledPolicy, others: PooledMeans
) -> LabelledPolicy:
    """Return the policy for a part of the site's log: `shared` itself, unless that part clearly differs."""
    own = _own_rows(site, part)
    targets = inquire(own.targets(others.values, scatter=True), [site])
    noise = steadied_deviation(targets.scatter, (own.counts - 1).clip(0)) ** 2
    noise += _LEAST_NOISE * np.ptp([targets.mean, others.means]) ** 2 + 1e-300
    difference = _Difference.between(own.counts, targets.mean, others, noise)
    if difference is None:
        return shared
    borrowed = others.counts * noise / (noise + others.counts * difference.variance)
    both = _Borrowing(own, others.values, targets.mean, borrowed, others.means + difference.levels[:, None])
    learnt = inquire(learn(both, pessimism), [site])
    feasible = shared.params > -np.inf
    table = np.where(feasible, as_table(learnt, both, feasible).reshape(feasible.shape), -np.inf)
    # In a state that the site has never been in, the shared policy knows best.
    table = np.where(own.logged[:, None], table, shared.params).astype(np.float32)
    counts = np.maximum(shared.counts, own.counts)
    return replace(shared, params=table, counts=counts, acted=shared.acted | own.logged, halves=None)


class _Difference(NamedTuple):
    """How a site differs from the others: its `levels` in the states, and τ²."""

    levels: Numbers
    variance: float

    @classmethod
    def between(cls, counts: Numbers, means: Numbers, others: PooledMeans, noise: Numbers) -> Self | None:
        """Estimate it by the method of moments. Return None if chance, and one level for all, explain it."""
        both = (counts > 0) & (others.counts > 0)
        if not both.any():
            return None
        d = np.where(both, means - others.means, 0)
        chance = noise * (1 / counts.clip(1) + 1 / others.counts.clip(1))
        variance, between_actions = _spread(d, both / chance)

        weights = both / (chance + variance)
        precision = weights.sum(axis=1)
        levels = (weights * d).sum(axis=1) / precision.clip(1e-300)
        level_variance, between_states = _spread(levels[None], precision[None])
        if max(between_actions, between_states) < CLEARLY:
            return None
        trust = precision * level_variance / (1 + precision * level_variance)
        usual = np.average(levels, weights=precision / (1 + precision * level_variance))
        return cls(usual + trust * (levels - usual), variance)


def _spread(values: Numbers, precisions: Numbers) -> tuple[float, float]:
    """Return the real variance of values about their row's mean, and its z (DerSimonian and Laird, 1986)."""
    total = precisions.sum(axis=1, keepdims=True).clip(1e-300)
    shares = precisions / total
    squares = (precisions * (values - (shares * values).sum(axis=1, keepdims=True)) ** 2).sum()
    freedom = (np.count_nonzero(precisions, axis=1) - 1).clip(0).sum()
    information = (precisions * (1 - shares)).sum()
    if freedom == 0 or information <= 0:
        return 0.0, 0.0
    return float(max(squares - freedom, 0) / information), float((squares - freedom) / math.sqrt(2 * freedom))


class _Borrowing(PooledLog):
    """A site's rows, and some `borrowed` ones of each pair, with their mean of y at the shared `values`."""

    rounds_without_moves = math.inf

    def __init__(
        self, own: PooledLog, values: Numbers, own_means: Numbers, borrowed: Numbers, borrowed_means: Numbers
    ) -> None:
        self._own, self._values, self._own_means = own, values, own_means
        self._borrowed, self._borrowed_means = borrowed, borrowed_means
        self.notes, self.part, self.gamma = Notes(own.counts.shape), own.part, own.gamma
        self.unit, self.sites, self.has_luck, self.reward = 1.0, 1, own.has_luck, own.reward
        # Less than half a row, with none of the site's own, is no reason to take an action.
        self.counts = np.where((own.counts > 0) | (borrowed >= 0.5), own.counts + borrowed, 0)
        self.continuing = self.counts * self._like_own(own.mean(own.continuing))
        self.endings = self.counts - self.continuing
        self.state_counts = self.counts.sum(axis=1)
        self.logged = self.state_counts > 0
        self.habit = self.counts / self.state_counts.clip(1e-300)[:, None]
        self.reward_scatter = self._scatter_like_own(own.reward_scatter)

    def targets(self, values: Numbers, scatter: bool = False) -> Inquiry[Targets]:
        own = self._own
        targets = yield from own.targets(values, scatter)
        borrowed_means = self._borrowed_means + self._like_own(targets.mean - self._own_means)
        sums = own.counts * targets.mean + self._borrowed * borrowed_means
        means = np.where(self.counts > 0, sums / self.counts.clip(1e-300), 0)
        return Targets(means, self._scatter_like_own(targets.scatter))

    def _like_own(self, means: Numbers) -> Numbers:
        """Return the site's means, with one more row of their state's, which has one of the whole log's."""
        counts = self._own.counts
        sums = counts * means
        state = (sums.sum(axis=1) + sums.sum() / counts.sum()) / (counts.sum(axis=1) + 1)
        steadied: Numbers = (sums + state[:, None]) / (counts + 1)
        return steadied

    def _scatter_like_own(self, scatter: Numbers) -> Numbers:
        variance = steadied_deviation(scatter, (self._own.counts - 1).clip(0)) ** 2
        scaled: Numbers = variance * (self.counts - 1).clip(0)
        return scaled
