"""Learning a table from the pooled logs: policy improvement that departs from practice only on evidence.

With y = r + γV(s′), ȳ a pair's mean of it, n its count, and B(s) the mean of y over all the rows of its
state,

    Q = (n·ȳ + k·B(s)) / (n + k)                      k more rows, of practice
        − Z · σ_r / √n                                noise in the reward, which a loop could collect for ever
        − Z · σ_y · (1/√(n + 1) − 1/√(n_max(s) + 1))  luck in what follows; 0 for the usual action

Z is 5·√pessimism, and k is Z / 2.5. Each pair's variances borrow from its state's. A state in which nobody
acted is worth as much as the worst of the others.

A first pass finds values that are good enough for the penalties and for the sites' levels. Both are then held
fixed, so the second pass is a contraction.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from cfrl.arrays import Numbers
from cfrl.compressors.base import Vector
from cfrl.io.archive import Arrays
from cfrl.problems.logs.inquiry import Inquiry, Notes
from cfrl.problems.logs.tabular import levels
from cfrl.problems.logs.tabular.iteration import iterate
from cfrl.problems.logs.tabular.pooled import PooledLog
from cfrl.problems.logs.tabular.values import exact_values

USUAL_CAUTION = 2.5  # Z at the default pessimism
BORROWED_ROWS = 8
# How near a state's value must be to its next one, as a share of how much the outcomes there differ.
ROUGH, FINE, TIE = 3e-2, 1e-4, 1e-6
ROUNDING = 1e-9  # of the range of the values
MOST_ROUGH_ROUNDS, MOST_ROUNDS = 200, 20_000
PLAIN_STEPS = 40  # without luck, plain value iteration is often exact by then
MOST_ROUGH_POLICIES, MOST_POLICIES = 20, 1000
_FLOAT32 = np.finfo(np.float32)


def learn(
    pooled: PooledLog, pessimism: float, show: Callable[[Arrays], None] | None = None
) -> Inquiry[Arrays]:
    """Return what the logs teach, in the survey's unit. `show` is given each "q" and "actions" on the way.

    Returns
    -------
    actions : (S,) ints
        The chosen action, in the states in which somebody acted.
    q : (S, A)
        The cautious values, in the pairs that have rows.
    point : (S,)
        The cautious value of every state.
    mean, deviation, information : (S, A)
        Each pair's mean of y without the sites' levels, y's standard deviation, and how many rows the mean is
        worth within sites.
    """
    improver = _Improver(pooled, 5 * math.sqrt(pessimism), show)
    return pooled.notes.stage("learnt", improver.learn)


class _Improver:
    def __init__(self, pooled: PooledLog, caution: float, show: Callable[[Arrays], None] | None) -> None:
        self._pooled, self._caution, self._show = pooled, caution, show
        counts = pooled.counts
        prior = caution / USUAL_CAUTION if pooled.has_luck else 0.0
        if pooled.gamma == 1:  # practice ends every episode, so with some of it the values stay finite
            prior = max(prior, 1e-3)
        self._trust = counts / (counts + prior).clip(1e-9)  # n / (n + k)
        freedom = (pooled.continuing - 1).clip(0) + (pooled.endings - 1).clip(0)
        self._reward_noise = steadied_deviation(pooled.reward_scatter, freedom) / np.sqrt(counts.clip(1))
        self._departure = (counts + 1) ** -0.5 - (counts.max(axis=1, keepdims=True) + 1) ** -0.5

    def learn(self, notes: Notes) -> Inquiry[Arrays]:
        pooled = self._pooled
        rows = pooled.counts.sum()
        average = (pooled.counts * pooled.reward).sum() / (rows - pooled.gamma * pooled.continuing.sum())
        start, none = np.full(len(pooled.counts), average), np.zeros_like(pooled.counts)
        rough = yield from notes.stage("rough", partial(self._solve, start, none, None))

        values, mean, scatter = rough["point"], rough["mean"], rough["scatter"]
        ratio = yield from levels.variance_ratio(pooled, values, mean, scatter)
        no_uses = np.zeros((0, *mean.shape))
        within = yield from notes.stage(
            "levels",
            lambda notes: levels.within_sites(notes, pooled, ratio, values[None], mean[None], no_uses),
        )
        deviation = steadied_deviation(scatter, (pooled.counts - 1).clip(0))
        fine = yield from notes.stage("fine", partial(self._solve, values, within["q"][0] - mean, deviation))
        return {name: fine[name] for name in ("actions", "q", "point", "mean")} | {
            "deviation": deviation,
            "information": within["information"],
        }

    def _solve(
        self, start: Numbers, offset: Numbers, deviation: Numbers | None, notes: Notes
    ) -> Inquiry[Arrays]:
        """Return `_step` at the fixed point. Without a `deviation` of y, this is the rough pass."""
        pooled, step, rough = self._pooled, partial(self._step, offset, deviation), deviation is None
        if pooled.moves is None and pooled.rounds_without_moves > 0:
            most = min(pooled.rounds_without_moves, MOST_ROUGH_ROUNDS if rough else MOST_ROUNDS)
            plain = 2 if pooled.has_luck else PLAIN_STEPS
            found = yield from notes.stage("iterated", lambda notes: iterate(notes, step, start, most, plain))
            if found["converged"] or most < pooled.rounds_without_moves:
                return found
        moves = yield from pooled.ask_moves()
        values = self._follow(moves, pooled.habit, pooled.under_practice(offset)) if rough else start
        states = np.arange(len(values))
        for _ in range(MOST_ROUGH_POLICIES if rough else MOST_POLICIES):
            found = (yield from step(values)) | {"point": values}
            trust = self._trust[states, found["actions"]]
            chances = (1 - trust)[:, None] * pooled.habit
            chances[states, found["actions"]] += trust
            bonus = (chances * offset).sum(axis=1) - found["penalty"][states, found["actions"]]
            values = self._follow(moves, chances, bonus)
            if (np.abs(values - found["point"]) <= found["tolerance"] * TIE / FINE).all():
                break
        return found

    def _step(self, offset: Numbers, deviation: Numbers | None, values: Numbers) -> Inquiry[Arrays]:
        """Return one step of value iteration, with all that went into it."""
        pooled, rough = self._pooled, deviation is None
        mean, scatter = yield from pooled.targets(values, scatter=rough)
        if deviation is None:
            deviation = steadied_deviation(scatter, (pooled.counts - 1).clip(0))
        mean = mean + offset
        practice = pooled.under_practice(mean)[:, None]
        penalty = self._caution * (self._reward_noise + self._departure * deviation)
        q = practice + self._trust * (mean - practice) - penalty

        rounding = ROUNDING * np.ptp(values) + 1e-13 * np.abs(values)
        spread = np.sqrt(pooled.under_practice((mean - practice) ** 2 + deviation**2))
        actions = best_actions(q, pooled.counts, TIE * spread + rounding)
        image = q[np.arange(len(q)), actions]
        image[~pooled.logged] = image[pooled.logged].min()
        tolerance = (
            (ROUGH if rough else FINE) * spread
            + rounding
            + 1e-6 * np.abs(pooled.under_practice(pooled.reward))
        )
        tolerance[~pooled.logged] = np.inf
        found = {"actions": actions, "q": q, "mean": mean, "scatter": scatter, "penalty": penalty}
        if self._show:
            self._show(found | {"point": image})
        return found | {"image": image, "tolerance": tolerance.clip(max=1e300)}

    def _follow(self, moves: Numbers, chances: Numbers, bonus: Numbers) -> Numbers:
        """Return the exact values of a policy whose reward in each state has a bonus."""
        pooled = self._pooled
        chain = pooled.gamma * np.einsum("sa,sat->st", pooled.mean(chances), moves)
        return exact_values(chain, (chances * pooled.reward).sum(axis=1) + bonus, pooled.logged)


def as_table(learnt: Arrays, whole: PooledLog, feasible: NDArray[np.bool_]) -> Vector:
    """Return a flat table in the logs' unit, whose greedy actions are the chosen ones.

    A pair without rows is worth as much as the worst, and a state without rows takes the most common action.
    """
    seen, states = whole.counts > 0, np.arange(len(feasible))
    most_common = np.where(feasible, whole.counts.sum(axis=0), -1).argmax(axis=1)
    chosen = np.where(whole.logged, learnt["actions"], most_common)
    best = np.where(whole.logged, learnt["q"][states, chosen], learnt["point"])
    q = np.where(seen, learnt["q"], min(learnt["q"][seen].min(), best.min()))
    q, best = ((whole.unit * x).clip(_FLOAT32.min / 2, _FLOAT32.max).astype(np.float32) for x in (q, best))
    just_below = np.minimum(np.nextafter(best, _FLOAT32.min), best - _FLOAT32.tiny)
    table: Vector = np.minimum(q, just_below[:, None])
    table[states, chosen] = best
    return table.ravel()


def best_actions(q: Numbers, counts: Numbers, tie: Numbers) -> NDArray[np.intp]:
    """Return each state's best action of those that have rows. Of those within `tie`, the most usual wins."""
    q = np.where(counts > 0, q, -np.inf)
    actions: NDArray[np.intp] = np.where(q >= (q.max(axis=1) - tie)[:, None], counts, -1).argmax(axis=1)
    return actions


def steadied_deviation(scatter: Numbers, freedom: Numbers) -> Numbers:
    """Return each pair's standard deviation, steadied by its state's, which is steadied by a typical state's.

    That is the median, so one wild reward makes no other state look noisy.
    """
    state_scatter, state_freedom = scatter.sum(axis=1), freedom.sum(axis=1)
    typical = 0.0
    if (told := state_freedom > 0).any():
        variances = state_scatter[told] / state_freedom[told]
        order = variances.argsort()
        weights = state_freedom[told][order].cumsum()
        typical = variances[order[weights.searchsorted(weights[-1] / 2)]]
    state = (state_scatter + typical) / (state_freedom + 1)
    deviation: Numbers = np.sqrt((scatter + BORROWED_ROWS * state[:, None]) / (freedom + BORROWED_ROWS))
    return deviation
