"""A policy's value from logs alone: fitted Q evaluation, which for a table is the logs' own model.

With n(s, a) the sites' joint counts, the policy's chain is P(s, s') = Σₐ π(a|s) n(s, a, s') / n(s, a).
No site hands over its part of P. Each multiplies a vector by it, and the products are added up.

The interval is the delta method's. With d the discounted visits from the start and y = r + γV(s'), the
variance is Σ d(s, a)² Var(y | s, a) / n(s, a), plus that of V's mean over the logs' first states. The logs
say nothing of what follows a pair that they lack, so there the whole range of values is added. So it is for a
pair whose few rows nearly all stay in their state: its d is huge, and its term would exceed that range.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cfrl.confidence import student_factor
from cfrl.problems.logs.log import Log, joint_range
from cython_ext.logs import Tally

FEW = 10  # a pair seen less often gives no normal mean, and hides its rarer outcomes
ACCURACY = 1e-11

Vector = NDArray[np.float64]


class Estimate(NamedTuple):
    """`lost` is the discounted chance of leaving the logs, and `thin` the share of steps seen too seldom."""

    value: float
    interval: tuple[float, float]
    episodes: int
    coverage: float
    lost: float
    thin: float


def estimate(logs: Sequence[Log], policy: Vector, gamma: float) -> Estimate:
    """Estimate the value, from the logs' first states, of a policy's probabilities, (S, A + 1).

    The last column is for any action that the logs do not know.
    """

    policy, foreign = policy[:, :-1].copy(), policy[:, -1]
    states, actions = policy.shape
    tallies = [log._tally for log in logs]
    counts = _total(policy.size, tallies, [tally.counts for tally in tallies])
    share = np.divide(policy.ravel(), counts, out=np.zeros(policy.size), where=counts > 0)
    starts = sum((np.bincount(log.state[log._first], minlength=states) for log in logs), np.zeros(states))
    episodes = int(starts.sum())
    start = starts / episodes

    chains, rewards = zip(*(_site_chain(tally, share, gamma) for tally in tallies), strict=True)
    backwards = [chain.T for chain in chains]
    visits = _fixed_point(partial(_product, backwards), start, 1).clip(0)
    unseen = foreign + np.where(counts > 0, 0, policy.ravel()).reshape(policy.shape).sum(axis=1)
    lost, reward = min(float(visits @ unseen), 1.0), sum(rewards)
    known = float(visits @ reward)
    low, high = joint_range(logs, gamma)
    # An episode that leaves the logs is taken to be worth what the others are.
    fill = float(np.clip(known / (1 - lost), low, high)) if lost < 1 - 1e-6 else (low + high) / 2
    values = _fixed_point(partial(_product, chains), reward + fill * unseen, np.inf)

    sums = [tally.sums(values, gamma) for tally in tallies]
    total, squares = (_total(policy.size, tallies, [site[power] for site in sums]) for power in range(2))
    seen = counts > 0
    n, weight, state = counts[seen], (visits[:, None] * policy).ravel()[seen], np.flatnonzero(seen) // actions
    # A pair is reached at most as often as its state is entered from outside.
    reach = np.minimum(weight, (visits * (1 - sum(chain.diagonal() for chain in chains)))[state])
    scatter = (squares[seen] - total[seen] ** 2 / n).clip(0)
    # Each pair borrows one observation of the usual variance, or one that was seen once would have none.
    usual = reach @ scatter / max(reach @ (n - 1), 1e-300)
    quantile = float(student_factor(max(episodes - 1, 1)))
    deviations = weight / n * np.sqrt(scatter + usual)
    loose = quantile * deviations > reach * (high - low)
    from_starts = start @ (values - start @ values) ** 2 / max(episodes - 1, 1)
    margin = quantile * math.sqrt(np.square(deviations[~loose]).sum() + from_starts)
    bottom, top = (known + lost * end + reach[loose] @ (end - values[state[loose]]) for end in (low, high))
    interval = max(float(bottom) - margin, low), min(float(top) + margin, high)
    # Such a loop's many steps rest on the same few rows, and would flatter the coverage.
    steps = float(visits.sum() - (weight - reach)[loose].sum())
    thin = float(np.where(loose, reach, weight)[n < FEW].sum()) / steps
    value = min(max(known + lost * fill, low), high)
    return Estimate(value, interval, episodes, 1 - lost / steps, lost, thin)


def _total(size: int, tallies: Sequence[Tally], sites: Sequence[NDArray[Any]]) -> Vector:
    total = np.zeros(size)
    for tally, site in zip(tallies, sites, strict=True):
        total[tally.pairs] += site
    return total


def _site_chain(tally: Tally, share: Vector, gamma: float) -> tuple[Any, Vector]:
    """Return a site's part of γP, sparse, and of the mean rewards. `share` is π(a|s) / n(s, a)."""
    from scipy import sparse

    pair = tally.pairs.repeat(np.diff(tally.offsets))
    state, weight = pair // tally.actions, share[pair] * tally.visits
    moves = (weight > 0) & (tally.next_state < tally.states)
    entries = gamma * weight[moves], (state[moves], tally.next_state[moves])
    rewards: Any = np.bincount(state, weight * tally.reward, tally.states)
    return sparse.csr_array(entries, shape=(tally.states, tally.states)), rewards


def _product(chains: Sequence[Any], vector: Vector) -> Vector:
    return sum((chain @ vector for chain in chains), np.zeros_like(vector))


def _fixed_point(step: Callable[[Vector], Vector], source: Vector, norm: float) -> Vector:
    """Solve x = source + step(x), where `step` contracts in `norm`.

    GMRES takes few products whatever γ is, but can stall on a long corridor; plain steps cannot.
    """
    from scipy.sparse.linalg import LinearOperator, gmres

    system: Any = LinearOperator((source.size,) * 2, lambda x: x - step(x), dtype=np.float64)
    x: Vector = np.asarray(gmres(system, source, rtol=ACCURACY, restart=50, maxiter=4)[0], np.float64)
    enough = ACCURACY * np.linalg.norm(source, norm)
    while True:
        before = x
        x = source + step(x)
        if not np.linalg.norm(x - before, norm) > max(enough, 1e-14 * np.linalg.norm(x, norm)):
            return x
