"""One party's memory of what it saw, did and was paid."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cfrl.arrays import Flags, Floats
from cfrl.io.archive import Arrays
from cfrl.machine import check_memory
from cfrl.policies.base import Actions
from cfrl.vertical.settings import Settings
from cfrl.vertical.worlds.role import Role

ENOUGH_ROWS = 1536  # to measure the sizes of rewards and observations
# Of so many steps in training, all parties play the last by their fallback heads, which learn from those.
# From the others they would learn to read their neighbours' actions, which then no longer mean the same.
_FALLBACK_PERIOD = 16


def played_alone(numbers: NDArray[np.int64]) -> Flags:
    """Return which steps the fallback heads play, given their numbers in the order of recording."""
    alone: Flags = numbers % _FALLBACK_PERIOD == _FALLBACK_PERIOD - 1
    return alone


class PartySteps(NamedTuple):
    """One party's side of some steps, a row for each. Actions count from 0."""

    observations: Floats
    masks: Flags
    actions: Actions
    rewards: Floats
    next_observations: Floats
    next_masks: Flags
    terminated: Flags

    def checked(self, role: Role) -> "PartySteps":
        """Return the steps of the party with `role`, which so far are as an environment gave them."""
        seen = role.check_observations(self.observations)
        steps = PartySteps(
            seen,
            role.check_masks(self.masks, len(seen)),
            np.asarray(self.actions, np.int64) - role.first_action,
            np.asarray(self.rewards, np.float32),
            role.check_observations(self.next_observations),
            role.check_masks(self.next_masks, len(seen)),
            np.asarray(self.terminated, bool),
        )
        shapes = {steps.actions.shape, steps.rewards.shape, steps.terminated.shape}
        if shapes != {(len(seen),)} or len(steps.next_observations) != len(seen):
            raise ValueError(f"{role.name!r} must record one of everything for each of {len(seen)} rows")
        if not np.isfinite(steps.rewards).all():
            raise ValueError(f"a reward of {role.name!r} is not finite")
        is_whole = not (np.asarray(self.actions) % 1).any()
        if steps.actions.min() < 0 or steps.actions.max() >= role.actions or not is_whole:
            raise ValueError(f"an action of {role.name!r} is outside its action space")
        return steps


class ReplayBatch(NamedTuple):
    """Rows of a `PartySteps`, as tensors, and the indices of those that were `played_alone`."""

    observations: Tensor
    masks: Tensor
    actions: Tensor
    rewards: Tensor
    next_observations: Tensor
    next_masks: Tensor
    terminated: Tensor
    alone: Tensor = torch.zeros(0, dtype=torch.int64)


class Replay:
    """A ring of the last `replay_size` steps. Row j is the same moment in every party's ring."""

    def __init__(self, settings: Settings) -> None:
        self.recorded = 0
        self._size, self._settings = settings.replay_size, settings
        self._columns: list[NDArray[Any]] = []

    def add(self, experience: PartySteps) -> None:
        """Remember the rows of `experience`."""
        self._settings._check_twins("the number of rows", len(experience.rewards))
        if not self._columns:
            row = sum(part[0].nbytes for part in experience)
            check_memory({"a party's replay buffer; lower replay_size": row * self._size})
            self._columns = [np.zeros((self._size, *part.shape[1:]), part.dtype) for part in experience]
        rows = (self.recorded + np.arange(len(experience.rewards))) % self._size
        for column, part in zip(self._columns, experience, strict=True):
            column[rows] = np.asarray(part)
        self.recorded += len(rows)

    def sample(self, rng: np.random.Generator, reward_scale: float = 1) -> ReplayBatch:
        """Return a batch, with twins side by side. Equal streams pick equal moments."""
        if not self.recorded:
            raise ValueError("there is nothing to learn from: record some steps first")
        twins = self._settings.twins
        groups = rng.integers(
            min(self.recorded, self._size) // twins, size=self._settings.batch_size // twins
        )
        rows = (twins * groups[:, None] + np.arange(twins)).ravel()
        batch = ReplayBatch(*(torch.from_numpy(column.take(rows, 0)) for column in self._columns))
        alone = torch.from_numpy(np.flatnonzero(played_alone(rows)))
        return batch._replace(rewards=reward_scale * batch.rewards, alone=alone)

    def steps(self) -> PartySteps:
        """Return the rows that are in use, if there are any."""
        return PartySteps(*(column[: self.recorded] for column in self._columns))

    def reward_size(self) -> float:
        """Return by how much these rewards set twins apart, or 0 while there are too few to tell.

        The end of an episode counts as the loss of all later rewards, at their mean. The size is at least
        half that mean, which bounds the scaled Q-values.
        """
        if self.recorded < min(ENOUGH_ROWS, self._size):
            return 0.0
        steps, gamma, twins = self.steps(), self._settings.gamma, self._settings.twins
        rewards = steps.rewards.astype(float)
        later_rewards = gamma * rewards.mean() / max(1 - gamma, 0.01) * ~steps.terminated
        groups = (rewards + later_rewards).reshape(-1, twins if twins > 1 else len(rewards))
        return float(max(np.sqrt(groups.var(1).mean()), abs(rewards.mean()) / 2))

    def state(self) -> Arrays:
        """Return the rows that are in use, and the count of all that were ever recorded."""
        columns = self.steps()._asdict() if self.recorded else {}
        return columns | {"recorded": np.array(self.recorded)}

    def restore(self, arrays: Arrays, role: Role) -> None:
        """Undo `state`, in a ring that is empty."""
        if recorded := int(arrays["recorded"]):
            steps = PartySteps(*(arrays[name] for name in PartySteps._fields))
            self.add(steps._replace(actions=steps.actions + role.first_action).checked(role))
            if self.recorded != min(recorded, self._size):
                raise ValueError(f"its replay buffer has {self.recorded} of {recorded} rows")
            self.recorded = recorded
