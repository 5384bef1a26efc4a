"""A finite Markov decision process, stored as the outcomes of each state-action pair."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cfrl.problems.frozen import FrozenArrays
from cfrl.spaces import OwnSpaces

# Unclipped noise has no bound; one draw in 1e10 lies beyond this many deviations.
NOISE_DEVIATIONS = 6.5


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FiniteMDP(FrozenArrays):
    """The outcomes of every pair. `cfrl.MDP` adds the constructors, and describes the attributes."""

    # Pair j = s·A + a owns outcomes offsets[j]:offsets[j + 1]; an infeasible pair owns none.
    # The kernels trust these arrays, so they come from `cfrl.problems.mdp.outcomes`, which checks them.
    states: int
    actions: int
    offsets: NDArray[np.int64]
    probability: NDArray[np.float64]
    next_state: NDArray[np.int32]
    reward: NDArray[np.float64]
    terminated: NDArray[np.bool_]
    start: NDArray[np.float64]
    noisy: NDArray[np.bool_]
    noise_std: float = 0.0
    noise_clip: float | None = None
    max_steps: int | None = None
    layout: tuple[str, ...] | None = None
    discount: float | None = None
    own_spaces: OwnSpaces | None = None  # the environment's, unless both are numbered from 0
    name: str = "MDP"

    def __repr__(self) -> str:
        return f"<MDP {self.name!r}: {self.states:,} states, {self.actions:,} actions>"

    @cached_property
    def feasible(self) -> NDArray[np.bool_]:
        """Which actions each state allows, (S, A)."""
        feasible = (self.offsets[1:] > self.offsets[:-1]).reshape(self.states, self.actions)
        feasible.flags.writeable = False
        return feasible

    @cached_property
    def reward_bound(self) -> float:
        """r_max: the largest magnitude of a reward, noise included."""
        bound = max(float(self.reward.max()), -float(self.reward.min()))
        if self.noise_std == 0 or not self.noisy.any():
            return bound
        return bound + (NOISE_DEVIATIONS * self.noise_std if self.noise_clip is None else self.noise_clip)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of everything that affects learning, which names and a stated discount do not."""
        scalars = (self.states, self.actions, self.noise_std, self.noise_clip, self.max_steps)
        digest = hashlib.sha256(repr(scalars).encode())
        outcomes = (self.offsets, self.probability, self.next_state, self.reward, self.terminated)
        for array in (*outcomes, self.start, self.noisy):
            digest.update(array.data)
        return digest.hexdigest()
