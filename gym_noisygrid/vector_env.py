"""Many episodes on one map, stepped as arrays. `gymnasium.make_vec` builds this."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, NDArray

from gym_noisygrid.arguments import check_integer
from gym_noisygrid.dynamics import ACTIONS, check_indices
from gym_noisygrid.env import NoisyGridEnv
from gym_noisygrid.rendering import Window, draw_frame, draw_text

MAX_ENVS = 2**24


class NoisyGridVectorEnv(VectorEnv[NDArray[np.int64], ArrayLike, NDArray[Any]]):
    """`num_envs` independent episodes, cut after `max_episode_steps`. For the rest, see `NoisyGridEnv`.

    An episode that has ended restarts on the next step, which ignores its action and pays 0.
    """

    metadata = {**NoisyGridEnv.metadata, "autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(self, num_envs: int = 1, max_episode_steps: int | None = None, **kwargs: Any) -> None:
        self._window = Window()  # First, since Gymnasium 1.1 closes even an object whose checks failed.
        self.num_envs = check_integer("num_envs", num_envs, high=MAX_ENVS)
        single = NoisyGridEnv(**kwargs)
        self.render_mode = single.render_mode
        self.single_observation_space = single.observation_space
        self.single_action_space = single.action_space
        self.observation_space = batch_space(single.observation_space, self.num_envs)
        self.action_space = batch_space(single.action_space, self.num_envs)

        self._dynamics = single.dynamics
        self._max_steps = np.inf if single.max_steps is None else single.max_steps
        if max_episode_steps not in (None, -1):  # Gymnasium's two ways to say "no limit".
            self._max_steps = min(self._max_steps, check_integer("max_episode_steps", max_episode_steps))
        self._begun = False
        self._states = np.zeros(self.num_envs, dtype=np.int64)
        self._steps = np.zeros(self.num_envs, dtype=np.int64)
        self._ended = np.zeros(self.num_envs, dtype=np.bool_)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[np.int64], dict[str, Any]]:
        """Begin every episode, or those where the boolean array ``options["reset_mask"]`` is true."""
        mask = np.asarray((options or {}).get("reset_mask", np.ones(self.num_envs, dtype=np.bool_)))
        if mask.dtype != np.bool_ or mask.shape != (self.num_envs,):
            raise ValueError(f"reset_mask must be {self.num_envs} booleans, got {mask.dtype} of {mask.shape}")
        if not (self._begun or mask.all()):
            raise ResetNeeded("the first reset() must begin every episode, so it takes no reset_mask")
        super().reset(seed=None if seed is None else check_integer("seed", seed, low=0))
        self._begun = True
        self._restart(mask)
        self._ended &= ~mask
        if self.render_mode == "human":
            self.render()
        return self._states.copy(), {}

    def step(
        self, actions: ArrayLike
    ) -> tuple[NDArray[np.int64], NDArray[np.float64], NDArray[np.bool_], NDArray[np.bool_], dict[str, Any]]:
        """Take one action in each episode."""
        if not self._begun:
            raise ResetNeeded("call reset() before step()")
        chosen = check_indices("actions", actions, ACTIONS)
        if chosen.shape != (self.num_envs,):
            raise ValueError(f"actions must have the shape ({self.num_envs},), got {chosen.shape}")
        self._states, rewards, terminated = self._dynamics.sample(
            self._states, chosen, self.np_random, chosen.shape
        )
        self._steps += 1
        if self._ended.any():
            self._restart(self._ended)
            rewards[self._ended] = 0
            terminated[self._ended] = False
        truncated = ~terminated & (self._steps >= self._max_steps)
        self._ended = terminated | truncated
        if self.render_mode == "human":
            self.render()
        return self._states.copy(), rewards, terminated, truncated, {}

    def render(self) -> tuple[Any, ...] | None:
        """Return an image or a string for each episode, or show all the agents in one window."""
        if self.render_mode is None:
            gymnasium.logger.warn("render() does nothing unless the environment is made with a render_mode")
            return None
        if not self._begun:
            raise ResetNeeded("call reset() before render()")
        layout = self._dynamics.layout
        if self.render_mode == "human":
            self._window.show(draw_frame(layout, self._states))
            return None
        draw = draw_text if self.render_mode == "ansi" else draw_frame
        return tuple(draw(layout, state) for state in self._states.tolist())

    def close_extras(self, **kwargs: Any) -> None:
        """Close the window, if there is one."""
        self._window.close()

    def _restart(self, mask: NDArray[np.bool_]) -> None:
        self._states[mask] = self._dynamics.sample_starts(self.np_random, int(mask.sum()))
        self._steps[mask] = 0
