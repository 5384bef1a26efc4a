"""Copies of an environment that take their steps together: a vector environment, or a loop over single ones.

A live environment cannot be saved without pickle. What is saved is its seed and the actions taken since,
which bring a new one to the same place.
"""

import reprlib
from abc import ABC, abstractmethod
from array import array
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from cfrl.io.archive import Arrays
from cfrl.problems.envs.continuous import Continuous

Outcome = tuple[Any, Any, Any]  # each copy's reward, terminated and truncated, unchecked
MASK = "action_mask"


class Copies(ABC):
    """`observations` and `masks` are as the environment gave them; `masks` is None while all is allowed.

    After an episode's last step comes an idle one, which only begins the next episode. Where `idles` is
    False there is none, and only `last` shows the episode's last observation.
    """

    observations: Any
    masks: Any = None
    idles = True

    def __init__(self, world: Continuous, count: int) -> None:
        self.world, self.count = world, count

    @abstractmethod
    def reset(self, seed: int, *, once: bool = False) -> None:
        """Begin an episode in every copy. With `once`, what follows that episode is of no interest."""

    @abstractmethod
    def step(self, actions: NDArray[np.int64]) -> Outcome:
        """Take one action in each copy. The environment may write into `actions`."""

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

    def _saved_actions(self, history: Arrays) -> NDArray[np.int64]:
        actions = history["actions"]
        if actions.ndim != 1 or actions.dtype.kind != "u" or actions.max(initial=0) >= self.world.actions:
            raise ValueError(f"actions must be a list of integers between 0 and {self.world.actions - 1}")
        return actions.astype(np.int64)


_BEGAN, _MOVED = ("observation", "info"), ("observation", "reward", "terminated", "truncated", "info")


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
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self.idles = self._mode == AutoresetMode.NEXT_STEP
        self._taken, self._once = array("H"), False
        self._last: tuple[Any, Any] = None, None  # all the copies' observations and masks, before a reset

    def reset(self, seed: int, *, once: bool = False) -> None:
        self.observations, info = self._unpack("reset", self._env.reset(seed=seed), _BEGAN)
        self.masks, self._taken, self._once = self._masks(info), array("H"), once

    def step(self, actions: NDArray[np.int64]) -> Outcome:
        if not self._once:
            self._taken.fromlist(actions.tolist())
        moved = self._env.step(actions)
        if type(moved) is not tuple or len(moved) != len(_MOVED):
            self._unpack("step", moved, _MOVED)
        self.observations, rewards, terminated, truncated, info = moved
        self.masks = self._masks(info) if info else None
        if self._mode is AutoresetMode.SAME_STEP:
            self._last = info.get("final_obs"), self._masks(info.get("final_info", {}))
        elif self._mode is AutoresetMode.DISABLED and (ended := np.logical_or(terminated, truncated)).any():
            # A reset may write into the arrays that the step returned.
            rewards, terminated, truncated = np.array(rewards), np.array(terminated), np.array(truncated)
            self._last = np.array(self.observations), self.masks
            self.observations, info = self._env.reset(options={"reset_mask": ended})
            before, after = (True if masks is None else masks for masks in (self.masks, self._masks(info)))
            if before is not True or after is not True:
                self.masks = np.where(ended[:, None], after, before)
        return rewards, terminated, truncated

    def last(self, index: int) -> tuple[Any, Any]:
        if self.idles:
            return super().last(index)
        observations, masks = self._last
        if observations is None:
            raise ValueError(
                f"{self.world.name} has the autoreset mode SAME_STEP, so a step that truncates must give the "
                'last observations as info["final_obs"]'
            )
        return observations[index], None if masks is None else masks[index]

    def history(self) -> Arrays:
        return {"actions": np.array(self._taken, np.uint16)}

    def replay(self, seed: int, history: Arrays) -> None:
        taken = self._saved_actions(history).reshape(-1, self.count)
        self.reset(seed)
        for actions in taken:
            self.step(actions)

    def _masks(self, info: Any) -> Any:
        if MASK not in info:
            return None
        given = np.asarray(info.get(f"_{MASK}", np.ones(self.count, np.bool_)))
        anything = np.ones(self.world.actions, np.bool_)
        return [mask if has else anything for mask, has in zip(info[MASK], given, strict=True)]


class SingleCopies(Copies):
    """Single environments. Each episode has its own seed, so only the current one needs replaying."""

    def __init__(self, world: Continuous, envs: Sequence[Any]) -> None:
        super().__init__(world, len(envs))
        self._envs = envs
        self._anything = np.ones(world.actions, np.bool_)

    def reset(self, seed: int, *, once: bool = False) -> None:
        self._start(seed, [0] * self.count)
        self._once = once

    def step(self, actions: NDArray[np.int64]) -> Outcome:
        return self._move(enumerate(actions.tolist()))

    def history(self) -> Arrays:
        return {
            "episodes": np.array([self._episodes, [len(taken) for taken in self._taken]], np.uint64),
            "actions": np.array([action for taken in self._taken for action in taken], np.uint16),
        }

    def replay(self, seed: int, history: Arrays) -> None:
        actions, counts = self._saved_actions(history), history["episodes"]
        if counts.shape != (2, self.count) or counts.dtype.kind != "u" or counts[1].sum() != len(actions):
            raise ValueError(f"episodes must hold the number and the length of {self.count} episodes")
        self._start(seed, counts[0].tolist())
        for index, taken in enumerate(np.split(actions, counts[1].cumsum()[:-1].tolist())):
            for action in taken.tolist():
                if not self._over[index]:
                    self._move([(index, action)])

    def _start(self, seed: int, episodes: list[int]) -> None:
        self._seed, self._episodes, self._once = seed, episodes, False
        self._over = [False] * self.count
        self._taken: list[list[int]] = [[] for _ in self._envs]
        self.observations, self.masks = [None] * self.count, None
        for index in range(self.count):
            self._begin(index)

    def _begin(self, index: int) -> None:
        seed = (self._seed + self._episodes[index] * self.count + index) % 2**32
        self.observations[index], info = self._unpack("reset", self._envs[index].reset(seed=seed), _BEGAN)
        self._over[index], self._taken[index] = False, []
        self._note_mask(index, info)

    def _move(self, actions: Iterable[tuple[int, int]]) -> Outcome:
        """Take these copies' actions. The loop is one piece, as a call for each step would show in a run."""
        rewards, ends, cuts = [0.0] * self.count, [False] * self.count, [False] * self.count
        envs, over, taken, seen = self._envs, self._over, self._taken, self.observations
        for index, action in actions:
            if over[index]:
                if not self._once:
                    self._episodes[index] += 1
                    self._begin(index)
                continue
            moved = envs[index].step(action)
            try:
                seen[index], rewards[index], terminated, truncated, info = moved
            except (TypeError, ValueError):
                self._unpack("step", moved, _MOVED)
                raise
            taken[index].append(action)
            if terminated or truncated:
                over[index], ends[index], cuts[index] = True, bool(terminated), bool(truncated)
            if info or self.masks:
                self._note_mask(index, info)
        return rewards, ends, cuts

    def _note_mask(self, index: int, info: Any) -> None:
        mask = info.get(MASK) if info else None
        if mask is not None and self.masks is None:
            self.masks = [self._anything] * self.count
        if self.masks is not None:
            self.masks[index] = self._anything if mask is None else mask
