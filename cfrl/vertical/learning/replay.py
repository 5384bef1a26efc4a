"""One party's memory of what it saw, did and was paid."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from cfrl.io.archive import Arrays
from cfrl.machine import check_memory
from cfrl.vertical.settings import Settings
from cfrl.vertical.worlds.role import Actions, Floats, Masks, Role


class PartySteps(NamedTuple):
    """One party's side of some steps, a row for each. Actions count from 0."""

    observations: Floats
    masks: Masks
    actions: Actions
    rewards: Floats
    next_observations: Floats
    next_masks: Masks
    terminated: Masks

    @classmethod
    def checked(
        cls,
        role: Role,
        observations: ArrayLike,
        masks: ArrayLike | None,
        actions: ArrayLike,
        rewards: ArrayLike,
        next_observations: ArrayLike,
        next_masks: ArrayLike | None,
        terminated: ArrayLike,
    ) -> "PartySteps":
        """Return the experience of the party with `role`, from what an environment gave."""
        seen = role.check_observations(observations)
        self = cls(
            seen,
            role.check_masks(masks, len(seen)),
            np.asarray(actions, np.int64) - role.first_action,
            np.asarray(rewards, np.float32),
            role.check_observations(next_observations),
            role.check_masks(next_masks, len(seen)),
            np.asarray(terminated, bool),
        )
        shapes = {self.actions.shape, self.rewards.shape, self.terminated.shape}
        if shapes != {(len(seen),)} or len(self.next_observations) != len(seen):
            raise ValueError(f"{role.name!r} must record one of everything for each of {len(seen)} rows")
        if not np.isfinite(self.rewards).all():
            raise ValueError(f"a reward of {role.name!r} is not finite")
        if self.actions.min() < 0 or self.actions.max() >= role.actions or (np.asarray(actions) % 1).any():
            raise ValueError(f"an action of {role.name!r} is outside its action space")
        return self


class ReplayBatch(NamedTuple):
    """Rows of a `PartySteps`, as tensors."""

    observations: Tensor
    masks: Tensor
    actions: Tensor
    rewards: Tensor
    next_observations: Tensor
    next_masks: Tensor
    terminated: Tensor


class Replay:
    """A ring of the last `size` steps. Row j is the same moment in every party's ring."""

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

    def sample(self, rng: np.random.Generator) -> ReplayBatch:
        """Return a batch, with twins side by side. Equal streams pick equal moments."""
        if not self.recorded:
            raise ValueError("there is nothing to learn from: record some steps first")
        twins = self._settings.twins
        groups = rng.integers(
            min(self.recorded, self._size) // twins, size=self._settings.batch_size // twins
        )
        rows = (twins * groups[:, None] + np.arange(twins)).ravel()
        return ReplayBatch(*(torch.from_numpy(column.take(rows, 0)) for column in self._columns))

    def state(self) -> Arrays:
        """Return the rows that are in use, and the count of all that were ever recorded."""
        columns = zip(PartySteps._fields, self._columns, strict=False)
        return {name: column[: self.recorded] for name, column in columns} | {
            "recorded": np.array(self.recorded)
        }

    def restore(self, arrays: Arrays, role: Role) -> None:
        """Undo `state`, in a ring that is empty."""
        if recorded := int(arrays["recorded"]):
            columns = {name: arrays[name] for name in PartySteps._fields}
            self.add(
                PartySteps.checked(role, **columns | {"actions": columns["actions"] + role.first_action})
            )
            if self.recorded != min(recorded, self._size):
                raise ValueError(f"its replay buffer has {self.recorded} of {recorded} rows")
            self.recorded = recorded
