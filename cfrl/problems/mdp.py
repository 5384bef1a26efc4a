"""A finite Markov decision process, stored as the outcomes of each state-action pair."""

import hashlib
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

# Unclipped noise has no bound; one draw in 1e10 lies beyond this many deviations.
NOISE_DEVIATIONS = 6.5


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MDP:
    """An immutable finite MDP. Build one with `from_env`, `from_arrays` or `from_pairs`.

    Attributes
    ----------
    states, actions : int
        S and A.
    feasible : (S, A) bool array
        Which actions each state allows.
    start : (S,) float array
        The distribution of an episode's first state.
    max_steps : int or None
        Where an episode is cut short. The limit does not enter Q*.
    """

    # Pair j = s·A + a owns outcomes offsets[j]:offsets[j + 1]; an infeasible pair owns none.
    # The kernels trust these arrays, so they come from `cfrl.problems.outcomes`, which checks them.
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
    name: str = "MDP"

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    def __repr__(self) -> str:
        return f"<MDP {self.name!r}: {self.states:,} states, {self.actions:,} actions>"

    @staticmethod
    def from_env(env: Any) -> "MDP":
        """Return the model of a NoisyGrid, or of anything with a toy-text `P`.

        `env` is whatever `cfrl.solve` takes. A wrapper or subclass that changes the dynamics is
        refused by name.
        """
        from cfrl.problems.problem import as_problem

        return as_problem(env).require_model()

    @staticmethod
    def from_arrays(P: Any, R: Any, action_first: bool = False, terminal: ArrayLike | None = None) -> "MDP":
        """Build an MDP from transition probabilities and rewards, dense or SciPy sparse.

        Parameters
        ----------
        P : array, sparse matrix, or list of matrices
            Shape (S, A, S), or (A, S, S) with `action_first`. One 2-D matrix has the first two
            axes merged: (S·A, S), or (A·S, S).
        R : array, sparse matrix, or list of matrices
            Rewards by state (S,), by pair (always (S, A)), or by transition (3-D, like `P`).
            `-inf` marks an infeasible action.
        action_first : bool
            Whether the action is the first axis, as in pymdptoolbox.
        terminal : (S,) bool array or list of states, optional
            Entering one of these states ends the episode. Their own rows are ignored; their Q is 0.
        """
        from cfrl.problems.arrays import from_arrays

        return from_arrays(P, R, action_first, terminal)

    @staticmethod
    def from_pairs(
        states: ArrayLike, actions: ArrayLike, P: Any, R: Any, terminal: ArrayLike | None = None
    ) -> "MDP":
        """Build an MDP from a row for each feasible pair, in any order: QuantEcon's sparse form.

        Parameters
        ----------
        states, actions : (L,) int arrays
            The pair that each row describes. Pairs not listed are infeasible.
        P : (L, S) array or sparse matrix
        R : (L,) array, or (L, S) array or sparse matrix
        terminal : as in `from_arrays`
        """
        from cfrl.problems.arrays import from_pairs

        return from_pairs(states, actions, P, R, terminal)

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
        """A hash of everything that affects learning, which the name and the layout do not."""
        scalars = (self.states, self.actions, self.noise_std, self.noise_clip, self.max_steps)
        digest = hashlib.sha256(repr(scalars).encode())
        outcomes = (self.offsets, self.probability, self.next_state, self.reward, self.terminated)
        for array in (*outcomes, self.start, self.noisy):
            digest.update(array.data)
        return digest.hexdigest()
