"""Several agents' copies as one batch, so that one pass of a policy serves them all.

Everything that an environment returns is checked here, on the whole batch at once.
"""

import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from cfrl.arrays import Flags, Floats
from cfrl.policies.base import Chooser, greedy
from cfrl.problems.envs.copies import Copies


class Lockstep:
    """Arrays are (agents, copies, ...). `over` marks the copies whose next step is idle."""

    def __init__(self, group: Sequence[Copies], over: Flags | None = None) -> None:
        self.group, self._world = group, group[0].world
        self.shape = len(group), group[0].count
        self.over = np.zeros(self.shape, np.bool_) if over is None else over
        self.idles = np.array([[copies.idles] for copies in group])
        self._anything = np.ones((*self.shape, self._world.actions), np.bool_)
        self._all_boxes = all(_observes_box(copies) for copies in group)

    def observe(self) -> tuple[Floats, Flags]:
        """Return the flat observations and the actions that are allowed."""
        if self._all_boxes:
            given = [copies.observations for copies in self.group]
            observations = self._stack("observation", given, self._world.shape).reshape(*self.shape, -1)
        else:
            observations = np.array([copies.flat_observations() for copies in self.group])
        if all(copies.masks is None for copies in self.group):
            return observations, self._anything

        masks = np.array([_allowed_in_each(copies) for copies in self.group])
        stuck = ~masks.any(axis=2)
        if (stuck & ~self.over).any():
            agent, index = np.argwhere(stuck & ~self.over)[0]
            raise ValueError(
                f"the action_mask from {self.group[agent].world.name} allows no action at the observation "
                f"{observations[agent, index]}, although the episode goes on"
            )
        masks[stuck] = True
        return observations, masks

    def step(self, actions: NDArray[Any]) -> tuple[Floats, Flags, Flags]:
        """Return the rewards, and which episodes were terminated and truncated. An idle step has none."""
        outcomes = [copies.step(taken) for copies, taken in zip(self.group, actions, strict=True)]
        rewards, terminated, truncated = zip(*outcomes, strict=True)
        paid = self._stack("reward", rewards, ())
        paid[self.over] = 0
        ends = np.array([terminated, truncated], np.bool_).reshape(2, *self.shape)
        self.over = (ends[0] | ends[1]) & self.idles
        return paid, ends[0], ends[1]

    def last(self, agent: int, index: int) -> tuple[Floats, Flags]:
        """Return the flat observation with which a copy's episode has just ended, and the actions allowed."""
        copies = self.group[agent]
        observation, mask = copies.last(index)
        if _observes_box(copies):
            vector = _checked(copies, "observation", observation, copies.world.shape).ravel()
        else:
            vector = copies.world.spaces.observations.flatten(observation)
        allowed = _allowed(copies, mask)
        return vector, allowed if allowed.any() else self._anything[0, 0]

    def random_actions(self, masks: Flags, rng: np.random.Generator) -> NDArray[Any]:
        """Return an allowed action for each copy, drawn uniformly."""
        draws = rng.random(masks.shape, np.float32)
        return 2 * draws - 1 if self._world.spaces.continuous else greedy(draws, masks)

    def _stack(self, what: str, parts: Sequence[Any], shape: tuple[int, ...]) -> Floats:
        stacked = _finite(parts, (*self.shape, *shape))
        if stacked is not None:
            return stacked
        # One is wrong, or they are not written alike: some rewards are arrays of one number, say.
        pairs = zip(self.group, parts, strict=True)
        return np.array([[_checked(copies, what, item, shape) for item in part] for copies, part in pairs])


def _observes_box(copies: Copies) -> bool:
    return isinstance(copies.world.spaces.observation_space, spaces.Box)


def _allowed_in_each(copies: Copies) -> Flags:
    """Return the actions that each copy's mask allows, (copies, actions)."""
    masks = copies.masks or [None] * copies.count
    if isinstance(copies.world.spaces.action_space, spaces.Discrete):  # the usual case, all at once
        flags = _finite(masks, (copies.count, copies.world.actions))
        if flags is not None:
            return flags.astype(np.bool_)
    return np.array([_allowed(copies, mask) for mask in masks])


def _allowed(copies: Copies, mask: Any) -> Flags:
    try:
        return copies.world.spaces.allowed(mask)
    except ValueError as error:
        raise ValueError(f"the action_mask from {copies.world.name} does not fit: {error}") from None


def _checked(copies: Copies, what: str, value: Any, shape: tuple[int, ...]) -> Floats:
    array = _finite(value, shape)
    if array is None:
        wanted = f"finite numbers of shape {shape}" if shape else "a finite number"
        raise ValueError(f"the {what} from {copies.world.name} must be {wanted}, got {reprlib.repr(value)}")
    return array


def _finite(value: Any, shape: tuple[int, ...]) -> Floats | None:
    """Return `value` as a new float32 array of this shape, up to axes of length 1; None if it is not one."""
    try:
        array = np.array(value)
        if array.dtype.kind not in "biuf":
            return None
        if array.dtype != np.float32:
            with np.errstate(over="ignore"):
                array = array.astype(np.float32)
    except (TypeError, ValueError):
        return None
    if array.shape != shape and array.squeeze().shape != tuple(length for length in shape if length != 1):
        return None
    return array.reshape(shape) if np.isfinite(array).all() else None


def play_episodes(
    group: Sequence[Copies], seeds: Sequence[int], choose: Chooser, gamma: float, limits: Sequence[int]
) -> tuple[NDArray[np.float64], NDArray[np.int64], Flags]:
    """Play one episode in every copy. Return each one's return and length, and whether it was cut short.

    Each agent has its own seed, and its own limit to the steps.
    """
    for copies, seed in zip(group, seeds, strict=True):
        copies.reset(seed, once=True)
    batch = Lockstep(group)
    returns, lengths = np.zeros(batch.shape), np.zeros(batch.shape, np.int64)
    playing, unfinished = np.ones((2, *batch.shape), np.bool_)
    allowed = np.array(limits)[:, None]
    for step in range(max(limits)):
        rewards, terminated, truncated = batch.step(choose(*batch.observe()))
        returns += gamma**step * (rewards * playing).astype(np.float64)
        lengths += playing
        unfinished &= ~(playing & (terminated | truncated))
        playing = unfinished & (lengths < allowed)
        batch.over |= ~playing
        if not playing.any():
            break
    return returns, lengths, unfinished
