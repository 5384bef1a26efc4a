"""The NoisyGrid environment."""

import math
import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Discrete
from numpy.typing import ArrayLike, NDArray

from gym_noisygrid.arguments import check_choice, check_integer
from gym_noisygrid.discount import discount_of
from gym_noisygrid.dynamics import ACTIONS, Dynamics, Outcomes, Sample, TransitionTable, check_indices
from gym_noisygrid.layouts import MAPS, Layout
from gym_noisygrid.rendering import FRAMES_PER_SECOND, Window, draw_frame, draw_text

MAX_DRAWS = 2**30


class NoisyGridEnv(gymnasium.Env[Any, Any]):
    """A gridworld with noisy rewards that can be sampled at any state and action.

    Spaces
    ------
    Every cell is a state, ``row * columns + column``, walls included. The actions are 0 up, 1 down,
    2 left and 3 right. An episode begins on one of the starts, each equally likely.

    Rewards
    -------
    Entering a goal pays +1. A move into a wall or the border pays -1, and the agent stays. Other moves
    pay 0. Each of these gets fresh noise. Goals, holes and walls loop to themselves and pay exactly 0.

    Episode end
    -----------
    Entering a goal or a hole terminates. Otherwise the episode is truncated after `max_steps`.

    Discount
    --------
    ``metadata["discount"]`` is 0.8 if a goal is within 12 steps of every start, and else about 1 − 1/steps.

    Parameters
    ----------
    layout
        Rows of ``S`` start, ``G`` goal, ``.`` or ``F`` floor, ``#`` wall and ``H`` hole, or of 0 floor and
        1 wall. By default, the open 5x5 map.
    map_file
        In place of `layout`, a text file with such rows, or a MovingAI map.
    start, goal
        A (row, column), or a list of them. They replace any that the map marks.
    legend
        More symbols, such as ``{"X": "wall", "*": "hole", " ": "floor"}``; also "start" and "goal".
    noise_std, noise_clip
        The noise is ``clip(N(0, noise_std²), ±noise_clip)``. With ``noise_clip=None`` it is unclipped.
    slip
        The probability that a move goes sideways, half of it to each side.
    max_steps
        The time limit: by default four times the number of states, and None for no limit.
    render_mode
        "rgb_array", "ansi", "human" or None.
    """

    metadata = {"render_modes": ["human", "rgb_array", "ansi"], "render_fps": FRAMES_PER_SECOND}  # noqa: RUF012

    def __init__(
        self,
        layout: str | Iterable[Any] | None = None,
        *,
        map_file: str | os.PathLike[str] | None = None,
        start: ArrayLike | None = None,
        goal: ArrayLike | None = None,
        legend: Mapping[Any, str] | None = None,
        noise_std: float = 0.5,
        noise_clip: float | None = 0.5,
        slip: float = 0.0,
        max_steps: int | Literal["auto"] | None = "auto",
        render_mode: str | None = None,
    ) -> None:
        if render_mode is not None:
            self.render_mode = check_choice("render_mode", render_mode, self.metadata["render_modes"])
        if map_file is None:
            grid = Layout.parse(MAPS["5x5"] if layout is None else layout, start, goal, legend)
        elif layout is None:
            grid = Layout.read(map_file, start, goal, legend)
        else:
            raise ValueError("give layout or map_file, not both; the id for your own map is 'NoisyGrid-v0'")
        self.dynamics = Dynamics(grid, noise_std, noise_clip, slip)
        if isinstance(max_steps, str) and max_steps == "auto":
            max_steps = 4 * self.dynamics.states
        self._max_steps = None if max_steps is None else check_integer("max_steps", max_steps)
        self.observation_space = Discrete(self.dynamics.states)
        self.action_space = Discrete(ACTIONS)
        self.metadata = {**self.metadata, "discount": discount_of(grid)}

        self._rows = grid.rows
        self._table = TransitionTable(self.dynamics)
        self._window = Window()
        self._sampling_rng = np.random.default_rng()
        self._state: int | None = None
        self._steps = 0

    @property
    def layout(self) -> tuple[str, ...]:
        """The map's rows, in the symbols ``S G . # H``."""
        return self._rows

    @property
    def noise_std(self) -> float:
        """The standard deviation of the reward noise, before clipping."""
        return self.dynamics.noise_std

    @property
    def noise_clip(self) -> float | None:
        """The largest magnitude of the reward noise, or None if it is unclipped."""
        return self.dynamics.noise_clip

    @property
    def slip(self) -> float:
        """The probability that a move goes sideways."""
        return self.dynamics.slip

    @property
    def max_steps(self) -> int | None:
        """The step at which an episode is truncated, or None."""
        return self._max_steps

    @property
    def P(self) -> TransitionTable:
        """``P[state][action]`` lists each ``(probability, next state, mean reward, terminated)``."""
        return self._table

    @property
    def initial_state_distrib(self) -> NDArray[np.float64]:
        """For each state, the probability that an episode begins there."""
        distribution = np.zeros(self.dynamics.states)
        distribution[self.dynamics.starts] = 1 / len(self.dynamics.starts)
        distribution.flags.writeable = False
        return distribution

    def outcomes(self) -> Outcomes:
        """Return what `P` holds, as arrays. This is internal."""
        return self.dynamics.outcomes()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        """Begin an episode. `seed` fixes both the episodes and the draws of `sample_all` that follow."""
        if seed is not None:
            seed = check_integer("seed", seed, low=0)
            self._sampling_rng = np.random.default_rng(np.random.SeedSequence(seed).spawn(1)[0])
        super().reset(seed=seed)
        self._state = state = int(self.dynamics.sample_starts(self.np_random))
        self._steps = 0
        if self.render_mode == "human":
            self.render()
        return state, {}

    def step(
        self, action: int | np.integer[Any] | NDArray[np.integer[Any]]
    ) -> tuple[int, float, bool, bool, dict[str, Any]]:
        """Take one action."""
        if self._state is None:
            raise ResetNeeded("call reset() before step()")
        # Like Discrete, take an array without dimensions for the number in it.
        number = action[()] if isinstance(action, np.ndarray) else action
        chosen = check_integer("action", number, 0, ACTIONS - 1)
        state, reward, terminated = self.dynamics.sample(self._state, chosen, self.np_random)
        self._state = state
        self._steps += 1
        truncated = not terminated and self._max_steps is not None and self._steps >= self._max_steps
        if self.render_mode == "human":
            self.render()
        return state, reward, terminated, truncated, {}

    def sample_all(
        self,
        state: ArrayLike | None = None,
        action: ArrayLike | None = None,
        *,
        size: int | None = None,
        rng: np.random.Generator | None = None,
    ) -> Sample:
        """Draw independent transitions as `step` would, without disturbing the episode.

        Parameters
        ----------
        state, action
            Integers, or arrays of them that broadcast. Leave both out for every pair, in shape (S, 4).
        size
            The number of draws for each pair, along a new first axis.
        rng
            The generator to draw from. By default, a stream of its own that ``reset(seed=)`` seeds.

        Returns
        -------
        The named tuple ``(next_state, reward, terminated)``: numbers for a single draw, or else arrays.
        """
        if state is None and action is None:
            state, action = np.arange(self.dynamics.states)[:, None], np.arange(ACTIONS)
        elif state is None or action is None:
            raise TypeError("give both state and action, or neither to sample every pair")
        states = check_indices("state", state, self.dynamics.states)
        actions = check_indices("action", action, ACTIONS)
        try:
            shape = np.broadcast_shapes(states.shape, actions.shape)
        except ValueError:
            raise ValueError(
                f"state and action must broadcast together, got shapes {states.shape} and {actions.shape}"
            ) from None
        if size is not None:
            shape = (check_integer("size", size), *shape)
        if math.prod(shape) > MAX_DRAWS:
            raise ValueError(
                f"size x pairs must be at most {MAX_DRAWS:,} draws a call, got the shape {shape}"
            )
        if rng is None:
            rng = self._sampling_rng
        elif not isinstance(rng, np.random.Generator):
            raise TypeError(f"rng must be a Generator, as from numpy.random.default_rng(seed), got {rng!r}")
        return self.dynamics.sample(states, actions, rng, shape or None)

    def render(self) -> Any:
        """Return an image or a string of the map and the agent, or show the image, as `render_mode` says."""
        if self.render_mode is None:
            gymnasium.logger.warn("render() does nothing unless the environment is made with a render_mode")
            return None
        if self._state is None:
            raise ResetNeeded("call reset() before render()")
        if self.render_mode == "ansi":
            return draw_text(self.dynamics.layout, self._state)
        frame = draw_frame(self.dynamics.layout, self._state)
        if self.render_mode == "rgb_array":
            return frame
        self._window.show(frame)
        return None

    def close(self) -> None:
        """Close the window, if there is one."""
        self._window.close()
