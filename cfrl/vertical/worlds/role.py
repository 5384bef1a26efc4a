"""What one party can see and do."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from cfrl.arguments import check_integer

Floats = NDArray[np.float32]
Masks = NDArray[np.bool_]
Actions = NDArray[np.int64]

MAX_ACTIONS = 10_000
# A Box often spells "unbounded" as the largest float.
_LARGEST_BOUND = 1e6


@dataclass(frozen=True, eq=False)
class Role:
    """A party's spaces. `scale` has the shape of an observation, and brings bounded entries into [-1, 1]."""

    name: str
    scale: Tensor
    actions: int
    first_action: int
    myopic: bool

    @classmethod
    def of(
        cls, name: str, seen: spaces.Space[Any], done: spaces.Space[Any] | None, myopic: bool = False
    ) -> "Role":
        """Return the role with the observation space `seen` and the action space `done`."""
        if isinstance(seen, spaces.Dict) and set(seen.keys()) == {"observation", "action_mask"}:
            seen = seen["observation"]
        if not isinstance(seen, spaces.Box) or 0 in seen.shape:
            raise TypeError(f"the observation space of {name!r} must be a Box, got {seen}")
        done = spaces.Discrete(1) if done is None else done
        if not isinstance(done, spaces.Discrete):
            raise TypeError(f"the action space of {name!r} must be Discrete, got {done}")
        check_integer(f"the number of actions of {name!r}", done.n, 1, MAX_ACTIONS)
        bound = np.maximum(np.abs(seen.low.astype(float)), np.abs(seen.high.astype(float)))
        scale = 1 / np.where((bound > 1) & (bound < _LARGEST_BOUND), bound, 1)
        return cls(name, torch.tensor(scale, dtype=torch.float32), int(done.n), int(done.start), myopic)

    @property
    def acts(self) -> bool:
        """Whether there is a choice to make."""
        return self.actions > 1

    @property
    def size(self) -> int:
        """Numbers in an observation."""
        return self.scale.numel()

    def flat(self, observations: Tensor) -> Tensor:
        """Return observations as the default networks take them: scaled, in one row each."""
        return (observations * self.scale).reshape(-1, self.size)

    def check_observations(self, observations: ArrayLike) -> Floats:
        """Return a batch of observations as a new float32 array."""
        rows = np.array(observations, dtype=np.float32, ndmin=1)
        if rows.shape[1:] != self.scale.shape or not len(rows):
            raise ValueError(
                f"each observation of {self.name!r} must have shape {tuple(self.scale.shape)}, "
                f"got a batch of shape {rows.shape}"
            )
        if not np.isfinite(rows).all():
            raise ValueError(f"an observation of {self.name!r} is not finite")
        return rows

    def check_masks(self, masks: ArrayLike | None, rows: int) -> Masks:
        """Return which actions each row allows. A row that allows none, as out of turn, gets the first."""
        if masks is None:
            return np.ones((rows, self.actions), dtype=bool)
        allowed = np.array(masks, dtype=bool)
        if allowed.shape != (rows, self.actions):
            raise ValueError(
                f"the masks of {self.name!r} must have shape {(rows, self.actions)}, got {allowed.shape}"
            )
        allowed[:, 0] |= ~allowed.any(1)
        return allowed
