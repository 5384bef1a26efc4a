"""The level of the values in a world whose episodes hardly ever end.

There a table's common error shrinks by only 1 − γ at each update. Pairs that are visited more often lose it
sooner, and so look better or worse than the others, whatever their worth. A table that starts at about the
right level has little of that error.
"""

import numpy as np
from numpy.typing import NDArray

from cfrl.algorithms.fedasynq.walk import TERMINATED, Walk
from cfrl.arrays import Numbers

_GAMMA, _SWEEPS = 0.99, 400
_STILL_NEW = 0.02  # of the steps in a walk's second half, in states that the first did not come to


def is_endless(walk: Walk) -> bool:
    """Return whether a walk has met no end, and no longer finds new states."""
    early, late = np.array_split(walk.state, 2)
    return TERMINATED not in walk.next_state and bool(np.isin(late, early, invert=True).mean() < _STILL_NEW)


def lasting_reward(walk: Walk) -> float | None:
    """Return what a good policy earns at each step; or None where a table of zeros is the better start.

    Zeros lie above the values of a world of costs, which draws the agents on to what they have not tried.
    They need that if there is an end to find, or if the walk has not seen enough to rule one out.
    """
    if not is_endless(walk) and walk.reward[walk.next_state != TERMINATED].mean() <= 0:
        return None
    return (1 - _GAMMA) * _mean_value(walk)


def _mean_value(walk: Walk) -> float:
    """Return the mean best value of the walk's states, by value iteration on its own steps."""
    from scipy.sparse import csr_array

    states, state = np.unique(walk.state, return_inverse=True)
    actions = walk.action.max() + 1
    pairs, pair, counts = np.unique(state * actions + walk.action, return_inverse=True, return_counts=True)
    # One more value is that of an end, and another that of the states in which the walk never acted.
    end, unknown = len(states), len(states) + 1
    following = np.where(np.isin(walk.next_state, states), states.searchsorted(walk.next_state), unknown)
    following[walk.next_state == TERMINATED] = end
    chances = csr_array((1 / counts[pair], (pair, following)), shape=(len(counts), unknown + 1))
    rewards = _likely_means(walk.reward, pair, counts)
    first_pairs = np.flatnonzero(np.diff(pairs // actions, prepend=-1))

    values = np.full(unknown + 1, walk.reward.mean() / (1 - _GAMMA))
    values[end] = 0
    for _ in range(_SWEEPS):
        values[:end] = np.maximum.reduceat(rewards + _GAMMA * (chances @ values), first_pairs)
    return float(values[state].mean())


def _likely_means(reward: Numbers, pair: NDArray[np.intp], counts: NDArray[np.intp]) -> Numbers:
    """Return each pair's mean, shrunk towards the mean of all, or a max over them would collect noise."""
    means = np.bincount(pair, reward) / counts
    noise = np.square(reward - means[pair]).sum() / max(len(reward) - len(counts), 1)
    if not noise:
        return means
    signal = max(reward.var() - noise, 0)
    return np.asarray(reward.mean() + (means - reward.mean()) * signal / (signal + noise / counts))
