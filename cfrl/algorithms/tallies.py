"""Tallying a user's simulator, whose outcomes are not known beforehand."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.machine import check_memory
from cfrl.problems import Simulator

_BATCH = 2**18  # samples that are sorted in at once, at the least
_BYTES_TO_MERGE = 200  # for each outcome so far, with the batch that joins them


def tally_simulator(simulator: Simulator, rng: np.random.Generator, samples: int) -> tuple[NDArray[Any], ...]:
    """Call the simulator `samples` times, and return the arrays of `cython_ext.experience.tally`."""
    states, feasible = simulator.states, simulator.feasible
    pairs = np.arange(states * simulator.actions) if feasible is None else np.flatnonzero(feasible)
    size = len(pairs)
    # An outcome's key is pair·(S + 1) + next state. Rewards are taken from each pair's first one, so that a
    # large mean does not drown their squares.
    bases = np.arange(size) * (states + 1)
    keys, counts, sums, squares = np.empty(0, np.int64), np.empty(0), np.empty(0), np.zeros(size)
    origin, left = None, samples
    while left:
        check_memory(
            {f"the {len(keys):,} outcomes that an agent has seen so far": _BYTES_TO_MERGE * len(keys)}
        )
        # A batch is as large as the tally, so merging costs no more than sorting the samples once.
        batch = min(left, -(-max(_BATCH, len(keys)) // size))
        drawn, rewards = np.empty((batch, size), np.int64), np.empty((batch, size))
        for row in range(batch):
            next_state, reward, terminated = simulator.sample(rng)
            next_state[terminated] = states
            drawn[row], rewards[row] = next_state.ravel()[pairs], reward.ravel()[pairs]
        origin = rewards[0].copy() if origin is None else origin
        rewards -= origin
        squares += np.square(rewards).sum(axis=0)
        keys, places = np.unique(np.append(keys, (drawn + bases).T), return_inverse=True)
        counts = np.bincount(places, np.append(counts, np.ones(drawn.size))).astype(np.float64)
        sums = np.bincount(places, np.append(sums, rewards.T)).astype(np.float64)
        left -= batch

    assert origin is not None
    pair, next_states = np.divmod(keys, states + 1)
    scatter = np.maximum(squares - np.bincount(pair, sums * sums / counts), 0) / samples
    offsets = np.append(keys.searchsorted(bases), len(keys)).astype(np.int64)
    return offsets, next_states.astype(np.int32), counts / samples, origin[pair] + sums / counts, scatter
