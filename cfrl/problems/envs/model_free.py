"""Problems without a model: those that can be sampled, and those that can only be played."""

import operator
import random
import reprlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.arguments import as_numbers
from cfrl.errors import warn_caller
from cfrl.problems.mdp.outcomes import MAX_REWARD
from cfrl.problems.resetting import reset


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
        began = reset(self.env, seed)
        if not isinstance(began, tuple | list) or len(began) != 2:
            raise TypeError(f"{self.name}.reset must return (observation, info), got {reprlib.repr(began)}")
        self._note_mask(began[1])
        return self._state("reset", began[0])

    def step(self, action: int) -> tuple[int, float, bool, bool]:
        """Return (next state, reward, terminated, truncated), checked."""
        moved = self.env.step(action)
        try:
            observation, reward, terminated, truncated, info = moved
            number = float(_scalar(reward) + 0)  # the sum refuses text
            well_formed = terminated in (False, True) and truncated in (False, True)
        except (OverflowError, TypeError, ValueError):
            well_formed = False
        if not well_formed:
            raise TypeError(
                f"{self.name}.step must return (observation, reward, terminated, truncated, info), with a "
                f"number and two bools in the middle, got {reprlib.repr(moved)}"
            )
        if not abs(number) <= MAX_REWARD:
            raise ValueError(f"the reward from {self.name}.step must be finite in float32, got {reward}")
        if info:
            self._note_mask(info)
        return self._state("step", observation), number, bool(terminated), bool(truncated)

    def _note_mask(self, info: object) -> None:
        if (
            "_masked" not in vars(self)
            and isinstance(info, Mapping)
            and not np.all(info.get("action_mask", True))
        ):
            vars(self)["_masked"] = True
            warn_caller(
                f"{self.name} gives an action_mask, which is ignored where a table is learnt from episodes "
                "or played, so masked actions are taken too; give result.act the mask, or the environment a P"
            )

    def _state(self, method: str, observation: object) -> int:
        try:
            state = operator.index(_scalar(observation))
        except TypeError:
            state = -1
        if not 0 <= state < self.states:
            raise ValueError(
                f"the observation from {self.name}.{method} must be an integer between 0 and "
                f"{self.states - 1}, got {reprlib.repr(observation)}"
            )
        return state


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
        if "_watched" in vars(self):
            drawn = self.source.sample_all(rng=rng)
        else:
            vars(self)["_watched"] = True
            with watching_global_generators(self.name, "the rng that sample_all is given"):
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


@contextmanager
def watching_global_generators(
    name: str, own: str = "self.np_random, which reset(seed=) seeds"
) -> Iterator[None]:
    """Warn if the code within draws from, or seeds, NumPy's or Python's global generator."""

    def states() -> tuple[Any, ...]:
        _, key, *rest = np.random.get_state()  # noqa: NPY002
        return np.asarray(key).tobytes(), rest, random.getstate()

    before = states()
    yield
    if states() != before:
        warn_caller(
            f"{name} uses the global generator of np.random or random, so the seed does not fix the result, "
            f"and agents may share their draws; draw from {own}"
        )


def _require(right: NDArray[np.bool_], rule: str, values: NDArray[Any]) -> None:
    if not right.all():
        pair = divmod(int(right.argmin()), right.shape[1])
        raise ValueError(f"{rule}, got {values[pair]} at (s, a) = {pair}")


def _scalar(value: Any) -> Any:
    """Return the number in an array of one element, and anything else as it is."""
    return value.item() if isinstance(value, np.ndarray) and value.size == 1 else value
