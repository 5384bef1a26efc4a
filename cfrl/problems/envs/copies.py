"""Copies of an environment that take their steps together: a vector environment, or a loop over single ones.

A live environment cannot be saved without pickle. What is saved is its seed and the actions taken since,
which bring a new one to the same place. Actions are given and saved as a policy writes them; see
`VectorSpaces`.
"""

import copy
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space, iterate
from numpy.typing import NDArray

from cfrl.arrays import Floats
from cfrl.io.archive import Arrays
from cfrl.problems.envs.continuous import Continuous, autoreset_mode
from cfrl.spaces import MASK

Outcome = tuple[Any, Any, Any]  # each copy's reward, terminated and truncated, unchecked

_RESET_RETURNS = "observation", "info"
_STEP_RETURNS = "observation", "reward", "terminated", "truncated", "info"


class Copies(ABC):
    """Some copies of one world.

    After an episode's last step comes an idle one, which only begins the next episode. Where `idles` is
    False there is none, and only `last` shows the episode's last observation.

    Attributes
    ----------
    observations
        Those of all the copies, as the environment gave them.
    masks
        Each copy's action mask, unchecked, with None for one that has none. None while no copy has one.
    """

    observations: Any
    masks: list[Any] | None = None
    idles = True

    def __init__(self, world: Continuous, count: int) -> None:
        self.world, self.count = world, count

    @abstractmethod
    def reset(self, seed: int, *, once: bool = False) -> None:
        """Begin an episode in every copy. With `once`, what follows that episode is of no interest."""

    @abstractmethod
    def step(self, actions: NDArray[Any]) -> Outcome:
        """Take one action in each copy."""

    @abstractmethod
    def flat_observations(self) -> Floats:
        """Return the observations as vectors, (copies, inputs)."""

    def last(self, index: int) -> tuple[Any, Any]:
        """Return the observation and the mask with which this copy's episode has just ended."""
        return self.observations[index], None if self.masks is None else self.masks[index]

    @abstractmethod
    def history(self) -> Arrays:
        """Return what has happened since `reset`, as far as `replay` needs it."""

    @abstractmethod
    def replay(self, seed: int, history: Arrays) -> None:
        """Go where the copies were that `reset` gave this seed, and that then had this history."""

    def _unpack(self, method: str, returned: Any, names: Sequence[str]) -> Any:
        if not isinstance(returned, tuple | list) or len(returned) != len(names):
            raise TypeError(
                f"{self.world.name}.{method} must return ({', '.join(names)}), got {reprlib.repr(returned)}"
            )
        return returned

    def _actions_to_save(self, actions: Any) -> NDArray[Any]:
        if self.world.spaces.continuous:
            return np.array(actions, np.float32).reshape(-1, self.world.actions)
        return np.array(actions, np.uint16).reshape(-1)

    def _saved_actions(self, history: Arrays) -> NDArray[Any]:
        actions, outputs = history["actions"], self.world.actions
        if self.world.spaces.continuous:
            if actions.shape[1:] != (outputs,) or actions.dtype.kind != "f" or not np.isfinite(actions).all():
                raise ValueError(f"actions must be rows of {outputs} finite numbers")
            return actions.astype(np.float32)
        if actions.ndim != 1 or actions.dtype.kind != "u" or actions.max(initial=0) >= outputs:
            raise ValueError(f"actions must be a list of integers between 0 and {outputs - 1}")
        return actions.astype(np.int64)


def make_copies(world: Continuous, count: int, rng: np.random.Generator) -> Copies:
    """Return `count` copies, or as many as a user's own vector environment has."""
    vector = world.vectorised(count, rng)
    if vector is None:
        return SingleCopies(world, [world.single(rng) for _ in range(count)])
    return VectorCopies(world, vector)


def as_copies(world: Continuous) -> Copies:
    """Return the user's environment itself."""
    return VectorCopies(world, world.env) if world.copies else SingleCopies(world, [world.env])


class VectorCopies(Copies):
    """A Gymnasium vector environment, in any of its autoreset modes."""

    def __init__(self, world: Continuous, env: Any) -> None:
        super().__init__(world, env.num_envs)
        self._env = env
        self._mode = autoreset_mode(env, world.name)
        self.idles = self._mode == AutoresetMode.NEXT_STEP
        self._batch_space = batch_space(world.spaces.observation_space, self.count)
        self._no_actions = self._actions_to_save([])
        self._taken = bytearray()  # every action since `reset`
        self._once = False
        # Each copy's observation and info after the last step, before the environment reset any.
        self._final_observations: list[Any] | None = None
        self._final_masks: list[Any] | None = None

    def reset(self, seed: int, *, once: bool = False) -> None:
        self.observations, info = self._unpack("reset", self._env.reset(seed=seed), _RESET_RETURNS)
        self.masks = self._masks(info)
        self._taken, self._once = bytearray(), once

    def step(self, actions: NDArray[Any]) -> Outcome:
        if not self._once:
            self._taken += actions.astype(self._no_actions.dtype).tobytes()
        moved = self._env.step(self.world.spaces.batch_of_actions(actions))
        if type(moved) is not tuple or len(moved) != len(_STEP_RETURNS):
            self._unpack("step", moved, _STEP_RETURNS)
        self.observations, rewards, terminated, truncated, info = moved
        self.masks = self._masks(info)

        if self._mode is AutoresetMode.SAME_STEP:
            self._final_observations = self._entries(info, "final_obs")
            self._final_masks = self._entries(self._final_info(info), MASK)
        elif self._mode is AutoresetMode.DISABLED and (ended := np.logical_or(terminated, truncated)).any():
            # A reset may write into the arrays that the step returned.
            rewards, terminated, truncated = np.array(rewards), np.array(terminated), np.array(truncated)
            self._reset_some(ended)
        return rewards, terminated, truncated

    def _reset_some(self, ended: NDArray[np.bool_]) -> None:
        self._final_observations = list(iterate(self._batch_space, copy.deepcopy(self.observations)))
        self._final_masks = copy.deepcopy(self.masks)
        self.observations, info = self._env.reset(options={"reset_mask": ended})
        no_masks = [None] * self.count
        before, after = self._final_masks or no_masks, self._masks(info) or no_masks
        if before is not no_masks or after is not no_masks:
            self.masks = [after[index] if ended[index] else before[index] for index in range(self.count)]

    def flat_observations(self) -> Floats:
        return self.world.spaces.observations.flatten_batch(self.observations, self.count)

    def last(self, index: int) -> tuple[Any, Any]:
        if self._final_observations is None:
            raise ValueError(
                f"{self.world.name} has the autoreset mode SAME_STEP, so a step that truncates must give the "
                'last observations as info["final_obs"]'
            )
        observation = self._final_observations[index]
        in_info = None if self._final_masks is None else self._final_masks[index]
        return observation, self.world.spaces.observations.mask(observation, {MASK: in_info})

    def history(self) -> Arrays:
        return {"actions": self._actions_to_save(np.frombuffer(bytes(self._taken), self._no_actions.dtype))}

    def replay(self, seed: int, history: Arrays) -> None:
        taken = self._saved_actions(history)
        self.reset(seed)
        for actions in taken.reshape(-1, self.count, *taken.shape[1:]):
            self.step(actions)

    def _masks(self, info: Any) -> list[Any] | None:
        """Return the masks in the present observations, or else those in their `info`."""
        if self.world.spaces.observations.has_mask:
            space: Any = self._batch_space
            return list(iterate(space[MASK], self.observations[MASK]))
        return self._entries(info, MASK) if info else None

    def _entries(self, info: Any, key: str) -> list[Any] | None:
        """Return each copy's entry of an info, with None where it has none; or None if no copy has one."""
        if not isinstance(info, Mapping):  # a list of dicts, as under DictInfoToList
            return [own.get(key) for own in info] if any(key in own for own in info) else None
        if key not in info:
            return None
        values = info[key]
        if isinstance(values, Mapping):  # the mask of a Dict of actions
            parts = {name: self._entries(values, name) for name in values if not str(name).startswith("_")}
            values = [{name: part and part[i] for name, part in parts.items()} for i in range(self.count)]
        given = info.get(f"_{key}", [True] * self.count)
        return [value if has else None for value, has in zip(values, given, strict=True)]

    def _final_info(self, info: Any) -> Any:
        if isinstance(info, Mapping):
            return info.get("final_info", {})
        return [own.get("final_info", {}) for own in info]


class SingleCopies(Copies):
    """Single environments. Each episode has its own seed, so only the current one needs replaying."""

    def __init__(self, world: Continuous, envs: Sequence[Any]) -> None:
        super().__init__(world, len(envs))
        self._envs = envs

    def reset(self, seed: int, *, once: bool = False) -> None:
        self._start(seed, [0] * self.count)
        self._once = once

    def step(self, actions: NDArray[Any]) -> Outcome:
        return self._move(range(self.count), actions)

    def flat_observations(self) -> Floats:
        return np.array([self.world.spaces.observations.flatten(one) for one in self.observations])

    def history(self) -> Arrays:
        return {
            "episodes": np.array([self._episodes, [len(taken) for taken in self._taken]], np.uint64),
            "actions": self._actions_to_save([action for taken in self._taken for action in taken]),
        }

    def replay(self, seed: int, history: Arrays) -> None:
        actions, counts = self._saved_actions(history), history["episodes"]
        if counts.shape != (2, self.count) or counts.dtype.kind != "u" or counts[1].sum() != len(actions):
            raise ValueError(f"episodes must hold the number and the length of {self.count} episodes")
        episodes, lengths = counts
        self._start(seed, episodes.tolist())
        for index, taken in enumerate(np.split(actions, lengths.cumsum()[:-1].tolist())):
            for action in taken:
                if not self._over[index]:
                    self._move([index], np.array([action]))

    def _start(self, seed: int, episodes: list[int]) -> None:
        self._seed, self._episodes, self._once = seed, episodes, False
        self._over = [False] * self.count
        self._taken: list[list[Any]] = [[] for _ in self._envs]
        self.observations, self.masks = [None] * self.count, None
        for index in range(self.count):
            self._begin(index)

    def _begin(self, index: int) -> None:
        seed = (self._seed + self._episodes[index] * self.count + index) % 2**32
        began = self._envs[index].reset(seed=seed)
        self.observations[index], info = self._unpack("reset", began, _RESET_RETURNS)
        self._over[index], self._taken[index] = False, []
        self._note_mask(index, info)

    def _move(self, indices: Iterable[int], actions: NDArray[Any]) -> Outcome:
        """Take these copies' actions. The loop is one piece, as a call for each step would show in a run."""
        rewards, ends, cuts = [0.0] * self.count, [False] * self.count, [False] * self.count
        envs, over, taken, observations = self._envs, self._over, self._taken, self.observations
        own_actions = self.world.spaces.list_of_actions(actions)
        for index, action, own_action in zip(indices, actions.tolist(), own_actions, strict=True):
            if over[index]:
                if not self._once:
                    self._episodes[index] += 1
                    self._begin(index)
                continue
            moved = envs[index].step(own_action)
            try:
                observations[index], rewards[index], terminated, truncated, info = moved
            except (TypeError, ValueError):
                self._unpack("step", moved, _STEP_RETURNS)
                raise
            taken[index].append(action)
            if terminated or truncated:
                over[index], ends[index], cuts[index] = True, bool(terminated), bool(truncated)
            if self.masks or (info and MASK in info):
                self._note_mask(index, info)
        return rewards, ends, cuts

    def _note_mask(self, index: int, info: Any) -> None:
        mask = self.world.spaces.observations.mask(self.observations[index], info)
        if mask is not None and self.masks is None:
            self.masks = [None] * self.count
        if self.masks is not None:
            self.masks[index] = mask
