"""Several agents' copies as one batch, so that one pass of a Q-function serves them all.

Everything that an environment returns is checked here, on the whole batch at once.
"""

import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.policies.base import Actions, Chooser, Flags, Floats
from cfrl.problems.envs.copies import Copies


class Lockstep:
    """Arrays are (agents, copies, ...). `over` marks the copies whose next step is idle."""

    def __init__(self, group: Sequence[Copies], over: Flags | None = None) -> None:
        self.group, self._world = group, group[0].world
        self.shape = len(group), group[0].count
        self.over = np.zeros(self.shape, np.bool_) if over is None else over
        self.idles = np.array([[copies.idles] for copies in group])
        self._anything = np.ones((*self.shape, self._world.actions), np.bool_)

    def observe(self) -> tuple[Floats, Flags]:
        """Return the flat observations and the actions that are allowed."""
        seen = self._stack("observation", [copies.observations for copies in self.group], self._world.shape)
        seen = seen.reshape(*self.shape, -1)
        if all(copies.masks is None for copies in self.group):
            return seen, self._anything
        given = [self._anything[0] if copies.masks is None else copies.masks for copies in self.group]
        masks = self._stack("action_mask", given, (self._world.actions,)) != 0
        stuck = ~masks.any(axis=2)
        if (stuck & ~self.over).any():
            agent, index = np.argwhere(stuck & ~self.over)[0]
            raise ValueError(
                f"the action_mask from {self.group[agent].world.name} allows no action at the observation "
                f"{seen[agent, index]}, although the episode goes on"
            )
        masks[stuck] = True
        return seen, masks

    def step(self, actions: Actions) -> tuple[Floats, Flags, Flags]:
        """Return the rewards, and which episodes were terminated and truncated. An idle step has none."""
        outcomes = [copies.step(taken) for copies, taken in zip(self.group, actions.copy(), strict=True)]
        rewards, terminated, truncated = zip(*outcomes, strict=True)
        paid = self._stack("reward", rewards, ())
        paid[self.over] = 0
        ends = np.array([terminated, truncated], np.bool_).reshape(2, *self.shape)
        self.over = (ends[0] | ends[1]) & self.idles
        return paid, ends[0], ends[1]

    def last(self, agent: int, index: int) -> tuple[Floats, Flags]:
        """Return the flat observation with which a copy's episode has just ended, and the actions allowed."""
        copies, world = self.group[agent], self._world
        seen, given = copies.last(index)
        anything = self._anything[0, 0]
        mask = anything if given is None else _checked(copies, "action_mask", given, (world.actions,)) != 0
        return _checked(copies, "observation", seen, world.shape).ravel(), mask if mask.any() else anything

    def _stack(self, what: str, parts: Sequence[Any], shape: tuple[int, ...]) -> Floats:
        stacked = _finite(parts, (*self.shape, *shape))
        if stacked is not None:
            return stacked
        # One is wrong, or they are not written alike: some rewards are arrays of one number, say.
        pairs = zip(self.group, parts, strict=True)
        return np.array([[_checked(copies, what, item, shape) for item in part] for copies, part in pairs])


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
