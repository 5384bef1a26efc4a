"""What one party can see and do."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from cfrl.arguments import check_integer
from cfrl.arrays import Flags, Floats

MAX_ACTIONS = MAX_STATES = 10_000
# A Box often spells "unbounded" as the largest float.
_LARGEST_BOUND = 1e6
_MOST_STRETCH = 20  # as a good policy may go far beyond where random play did
_LARGEST_SIZE = 3


@dataclass(frozen=True, eq=False)
class Role:
    """A party's spaces.

    `scale` has the shape of an observation, and at first brings bounded entries into [-1, 1]. A Discrete
    observation becomes one-hot, and `first_state` is then its lowest value.
    """

    name: str
    scale: Tensor
    actions: int
    first_action: int
    myopic: bool
    first_state: int | None = None

    @classmethod
    def of(
        cls, name: str, seen: spaces.Space[Any], done: spaces.Space[Any] | None, myopic: bool = False
    ) -> "Role":
        """Return the role with the observation space `seen` and the action space `done`."""
        if isinstance(seen, spaces.Dict) and set(seen.keys()) == {"observation", "action_mask"}:
            seen = seen["observation"]
        first_state = None
        if isinstance(seen, spaces.Discrete):
            states = check_integer(f"the number of observations of {name!r}", seen.n, 1, MAX_STATES)
            first_state, seen = int(seen.start), spaces.Box(0, 1, (states,))
        if not isinstance(seen, spaces.Box) or 0 in seen.shape:
            raise TypeError(
                f"the observation space of {name!r} must be a Box or Discrete, got {seen}; "
                "gymnasium.spaces.flatten_space and flatten make a Box"
            )
        done = spaces.Discrete(1) if done is None else done
        if not isinstance(done, spaces.Discrete):
            raise TypeError(f"the action space of {name!r} must be Discrete, got {done}")
        check_integer(f"the number of actions of {name!r}", done.n, 1, MAX_ACTIONS)
        bound = np.maximum(np.abs(seen.low.astype(float)), np.abs(seen.high.astype(float)))
        scale = 1 / np.where((bound > 1) & (bound < _LARGEST_BOUND), bound, 1)
        scaling = torch.tensor(scale, dtype=torch.float32)
        return cls(name, scaling, int(done.n), int(done.start), myopic, first_state)

    @property
    def acts(self) -> bool:
        """Whether there is a choice to make."""
        return self.actions > 1

    @property
    def size(self) -> int:
        """Numbers in an observation."""
        return self.scale.numel()

    def __deepcopy__(self, memo: object) -> "Role":
        # A target network must see what `rescale` does.
        return self

    def rescale(self, observations: Floats) -> None:
        """Change `scale`, so that each number of these observations has a size from 1 to 3."""
        scaled = torch.from_numpy(observations) * self.scale
        size = torch.maximum(scaled.square().mean(0).sqrt(), scaled.abs().amax(0) / 3)
        factor = (size.clamp(1, _LARGEST_SIZE) / size).clamp(max=_MOST_STRETCH)
        self.scale.mul_(torch.where(size > 0, factor, 1))

    def flat(self, observations: Tensor) -> Tensor:
        """Return observations as the default networks take them: scaled, in one row each."""
        return (observations * self.scale).reshape(-1, self.size)

    def check_observations(self, observations: ArrayLike) -> Floats:
        """Return a batch of observations as a new float32 array."""
        if self.first_state is not None and np.ndim(observations) == 1:
            return self._one_hot(np.asarray(observations), self.first_state)
        rows = np.array(observations, dtype=np.float32, ndmin=1)
        if rows.shape[1:] != self.scale.shape or not len(rows):
            raise ValueError(
                f"each observation of {self.name!r} must have shape {tuple(self.scale.shape)}, "
                f"got a batch of shape {rows.shape}"
            )
        if not np.isfinite(rows).all():
            raise ValueError(f"an observation of {self.name!r} is not finite")
        return rows

    def copy_view(self, seen: Any, info: Mapping[str, Any]) -> tuple[Floats, ArrayLike]:
        """Return copies of an observation and its mask, as an environment may write into them again.

        A party whose observation is None has left, or not yet come. It sees zeros and has no choice.
        """
        if seen is None:
            return np.zeros(self.scale.shape, np.float32), np.zeros(self.actions, bool)
        mask = info.get("action_mask")
        if isinstance(seen, dict):
            seen, mask = seen["observation"], seen["action_mask"]
        if self.first_state is not None:
            seen = self._one_hot(np.asarray(seen), self.first_state)
        allowed = np.ones(self.actions, bool) if mask is None else np.array(mask, bool)
        return np.array(seen, np.float32), allowed

    def batch_of_one(self, observation: Any, mask: ArrayLike | None) -> tuple[Floats, Flags]:
        """Return one observation of a user's and its mask, checked, as batches."""
        seen, allowed = self.copy_view(observation, {"action_mask": mask})
        return self.check_observations(seen[None]), self.check_masks(np.asarray(allowed)[None], 1)

    def check_masks(self, masks: ArrayLike | None, rows: int) -> Flags:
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

    def _one_hot(self, states: NDArray[Any], first: int) -> Floats:
        rows = states[..., None] == np.arange(first, first + self.size)
        if not states.size or not rows.any(-1).all():
            raise ValueError(
                f"each observation of {self.name!r} must be an integer from {first} to "
                f"{first + self.size - 1}, got {states!s:.60}"
            )
        return np.asarray(rows, np.float32)
