"""Problems without a model: those that can be sampled, and those that can only be played."""

import numbers
import random
import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from numpy.typing import NDArray

from cfrl.arguments import as_numbers
from cfrl.errors import warn_caller
from cfrl.problems.discount import stated_by
from cfrl.problems.mdp.outcomes import MAX_REWARD, check_size
from cfrl.problems.resetting import reset
from cfrl.spaces import Encoding, OwnSpaces, Space

Allowed = NDArray[np.bool_] | None  # a flag for each action; None if the environment gave no mask


class _Environment:
    """What follows from a world's `env`."""

    env: Any
    name: str

    @property
    def discount(self) -> float | None:
        """The γ that the environment states."""
        return stated_by(self.env, self.name)

    @cached_property
    def encodings(self) -> tuple[Encoding, Encoding]:
        """Those of the observations and of the actions."""
        return encodings_of(self.env, self.name)

    @property
    def own_spaces(self) -> OwnSpaces | None:
        """The environment's spaces, unless both are numbered from 0."""
        observations, actions = self.encodings
        return None if observations.is_plain and actions.is_plain else (observations.space, actions.space)


def encodings_of(env: Any, name: str) -> tuple[Encoding, Encoding]:
    """Return those of an environment's observations and actions."""
    return (
        Encoding(space_of(env, name, "observation_space"), f"the observation from {name}"),
        Encoding(space_of(env, name, "action_space"), f"an action of {name}"),
    )


def space_of(env: Any, name: str, attribute: str) -> Space:
    """Return one of an environment's spaces. Anything with an `n`, such as Gym's, serves as a Discrete."""
    space = getattr(env, f"single_{attribute}" if isinstance(env, VectorEnv) else attribute, None)
    if space is None:
        raise TypeError(
            "env must be an environment, an id, an MDP (see MDP.from_arrays), a map or .npz file, "
            f"a simulator, or a list of these, but {name} has no {attribute}"
        )
    if isinstance(space, spaces.Space):
        return space
    if not isinstance(getattr(space, "n", None), numbers.Integral):
        raise ValueError(f"the {attribute} of {name} must be a Gymnasium space, got {reprlib.repr(space)}")
    check_size(int(space.n), 1)
    return spaces.Discrete(int(space.n), start=getattr(space, "start", 0))


@dataclass(frozen=True, eq=False)
class Episodic(_Environment):
    """An environment known only through `reset` and `step`. `reason` says why, and what would work.

    Its methods take and give the numbers of states and actions, whatever the environment's own spaces are.
    """

    env: Any
    name: str
    states: int
    actions: int
    reason: str

    def reset(self, seed: int | None = None) -> tuple[int, Allowed]:
        """Begin an episode. Return its first state, checked, and the actions that are allowed there."""
        began = reset(self.env, seed)
        if not isinstance(began, tuple | list) or len(began) != 2:
            raise TypeError(f"{self.name}.reset must return (observation, info), got {reprlib.repr(began)}")
        observation, info = began
        return self.encodings[0].number(observation), self._allowed(observation, info, over=False)

    def step(self, action: int) -> tuple[int, float, bool, bool, Allowed]:
        """Return (next state, reward, terminated, truncated, the actions allowed next), checked."""
        observations, actions = self.encodings
        moved = self.env.step(actions.element(action))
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
        allowed = None if terminated else self._allowed(observation, info, over=truncated)
        return observations.number(observation), number, bool(terminated), bool(truncated), allowed

    def _allowed(self, observation: Any, info: Any, over: bool) -> Allowed:
        observations, actions = self.encodings
        mask = observations.mask(observation, info)
        if mask is None:
            return None
        allowed = actions.allowed(mask)
        if np.count_nonzero(allowed):
            return allowed
        if over:
            return None
        raise ValueError(
            f"the action_mask from {self.name} allows no action at the observation "
            f"{reprlib.repr(observation)}, although the episode goes on"
        )


@dataclass(frozen=True, eq=False)
class Simulator(_Environment):
    """A user's object that draws an outcome for every pair.

    `source` has the `sample_all`; `env` is the same object, inside whatever wrappers it came in. `feasible`
    holds its action masks, (S, A), if they bar anything.
    """

    env: Any
    source: Any
    name: str
    states: int
    actions: int
    feasible: NDArray[np.bool_] | None = None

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
