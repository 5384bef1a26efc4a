"""Problems without a model: those that can be sampled, and those that can only be played."""

import reprlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.problems.outcomes import MAX_REWARD, as_numbers
from gym_noisygrid.arguments import check_integer, check_number


@dataclass(frozen=True, eq=False)
class Episodic:
    """An environment known only through `reset` and `step`. `reason` says why, and what would work."""

    env: Any
    name: str
    states: int
    actions: int
    reason: str

    def reset(self, seed: int | None = None) -> int:
        """Begin an episode, and return its first state, checked."""
        began = self.env.reset(seed=seed)
        if not isinstance(began, tuple) or len(began) != 2:
            raise TypeError(f"{self.name}.reset must return (observation, info), got {reprlib.repr(began)}")
        return self._state("reset", began[0])

    def step(self, action: int) -> tuple[int, float, bool, bool]:
        """Return (next state, reward, terminated, truncated), checked."""
        moved = self.env.step(action)
        if not isinstance(moved, tuple) or len(moved) != 5:
            raise TypeError(
                f"{self.name}.step must return (observation, reward, terminated, truncated, info), "
                f"got {reprlib.repr(moved)}"
            )
        name = f"the reward from {self.name}.step"
        reward = check_number(name, _scalar(moved[1], float), -MAX_REWARD, MAX_REWARD, "[]")
        return self._state("step", moved[0]), reward, bool(moved[2]), bool(moved[3])

    def _state(self, call: str, observation: object) -> int:
        name = f"the observation from {self.name}.{call}"
        return check_integer(name, _scalar(observation, int), 0, self.states - 1)


@dataclass(frozen=True, eq=False)
class Simulator:
    """A user's object that draws an outcome for every pair.

    `source` has the `sample_all`; `env` is the same object, inside whatever wrappers it came in.
    """

    env: Any
    source: Any
    name: str
    states: int
    actions: int

    @property
    def reason(self) -> str:
        """Why there is no model, and what would work."""
        return (
            f"{self.name} has its own sample_all and so no known model; learn it with cfrl.run, "
            "or build its model with MDP.from_arrays"
        )

    def sample(
        self, rng: np.random.Generator
    ) -> tuple[NDArray[np.int32], NDArray[np.float32], NDArray[np.bool_]]:
        """Return (next_state, reward, terminated), checked, each a fresh C-ordered (S, A) array."""
        drawn = self.source.sample_all(rng=rng)
        call = f"{self.name}.sample_all"
        if not isinstance(drawn, tuple | list) or len(drawn) != 3:
            got = f"{len(drawn)} values" if isinstance(drawn, tuple | list) else type(drawn).__name__
            raise TypeError(f"{call} must return (next_state, reward, terminated), got {got}")
        next_state = self._table(f"next_state from {call}", drawn[0])
        reward = self._table(f"reward from {call}", drawn[1])
        terminated = self._table(f"terminated from {call}", drawn[2])
        if next_state.dtype.kind not in "iu":
            raise TypeError(f"next_state from {call} must hold integers, got dtype {next_state.dtype}")
        in_range = (next_state >= 0) & (next_state < self.states)
        _require(in_range, f"next_state from {call} must be between 0 and {self.states - 1}", next_state)
        _require(
            np.abs(reward) <= np.float64(MAX_REWARD), f"reward from {call} must be finite in float32", reward
        )
        if terminated.dtype != np.bool_:
            flags = (terminated == 0) | (terminated == 1)
            _require(flags, f"terminated from {call} must be True or False", terminated)
        return (
            next_state.astype(np.int32, order="C"),
            reward.astype(np.float32, order="C"),
            terminated.astype(np.bool_, order="C"),
        )

    def _table(self, name: str, value: object) -> NDArray[Any]:
        array = as_numbers(name, value)
        if array.shape != (self.states, self.actions):
            raise ValueError(
                f"{name} must have shape {(self.states, self.actions)} (states, actions), got {array.shape}"
            )
        return array


def _require(right: NDArray[np.bool_], rule: str, values: NDArray[Any]) -> None:
    if not right.all():
        pair = divmod(int(right.argmin()), right.shape[1])
        raise ValueError(f"{rule}, got {values[pair]} at (s, a) = {pair}")


def _scalar(value: object, kind: type) -> object:
    """Return the number in an array of one element, and a bool as a number of this kind."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    return kind(value) if isinstance(value, bool | np.bool_) else value
