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
_CLEARLY = 4  # standard errors
_ALIKE = 1e-6
_STILL_NEW = 0.02  # of the steps in a walk's second half, in states that the first did not come to


def clearly_pays(rewards: Numbers) -> bool:
    """Return whether their mean lies further above 0 than noise would put it."""
    return bool(rewards.mean() > _CLEARLY * rewards.std() / np.sqrt(len(rewards)))


def is_endless(walk: Walk) -> bool:
    """Return whether a walk has met no end, and no longer finds new states."""
    early, late = np.array_split(walk.state, 2)
    if not len(late) or TERMINATED in walk.next_state:
        return False
    return bool(np.isin(late, early, invert=True).mean() < _STILL_NEW)


def lasting_reward(walk: Walk, states: int) -> float | None:
    """Return what a good policy earns a step while its episode lasts; or None if zeros are the better start.

    Zeros lie above the values of a world of costs, which draws the agents on to what they have not tried.
    They need that unless the walk has seen that there is no end to find, and no state that is worth more.
    """
    lasting = Walk(*(column[walk.next_state != TERMINATED] for column in walk))
    earnings = (1 - _GAMMA) * _best_values(lasting)
    # The median is over the states, and not the steps, which may be spent in a few traps.
    level = float(np.median(earnings))
    if level > 0:
        return level if clearly_pays(lasting.reward) or is_endless(walk) else None
    nothing_found = len(earnings) < states and np.ptp(earnings) <= _ALIKE * -level
    return level if is_endless(walk) and earnings.max() < 0 and not nothing_found else None


def _best_values(walk: Walk) -> Numbers:
    """Return those of the states that a walk without ends acted in, by value iteration on its steps."""
    from scipy.sparse import csr_array

    states, state = np.unique(walk.state, return_inverse=True)
    actions = walk.action.max() + 1
    pairs, pair, counts = np.unique(state * actions + walk.action, return_inverse=True, return_counts=True)
    unknown = len(states)  # the place of one more value, for all other states
    following = np.where(np.isin(walk.next_state, states), states.searchsorted(walk.next_state), unknown)
    chances = csr_array((1 / counts[pair], (pair, following)), shape=(len(counts), unknown + 1))
    rewards = _likely_means(walk.reward, pair, counts)
    first_pairs = np.flatnonzero(np.diff(pairs // actions, prepend=-1))

    values = np.full(unknown + 1, np.median(rewards) / (1 - _GAMMA))
    for _ in range(_SWEEPS):
        values[:unknown] = np.maximum.reduceat(rewards + _GAMMA * (chances @ values), first_pairs)
    return values[:unknown]


def _likely_means(reward: Numbers, pair: NDArray[np.intp], counts: NDArray[np.intp]) -> Numbers:
    """Return each pair's mean, shrunk towards the mean of all, or a max over them would collect noise."""
    means = np.bincount(pair, reward) / counts
    noise = np.square(reward - means[pair]).sum() / max(len(reward) - len(counts), 1)
    if not noise:
        return means
    signal = max(reward.var() - noise, 0)
    return np.asarray(reward.mean() + (means - reward.mean()) * signal / (signal + noise / counts))
