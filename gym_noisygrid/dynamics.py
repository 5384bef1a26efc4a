"""What a move does. `step`, `sample_all`, `P` and the vector environment all come from here."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_noisygrid.arguments import check_number
from gym_noisygrid.layouts import FLOOR, GOAL, HOLE, START, WALL, Layout

UP, DOWN, LEFT, RIGHT = range(4)
ACTIONS = 4
# The (row, column) step of each action.
STEPS = ((-1, 0), (1, 0), (0, -1), (0, 1))
# For each action: the direction meant, then the two that a slip takes.
_DIRECTIONS = np.array([[UP, LEFT, RIGHT], [DOWN, LEFT, RIGHT], [LEFT, UP, DOWN], [RIGHT, UP, DOWN]])

# A move is one of five events. Each says whether the agent moves, the mean reward, and whether it ends.
_WALK, _BUMP, _WIN, _FALL, _REST = range(5)
_MOVES = np.array([1, 0, 1, 1, 0], dtype=np.int32)
_REWARD = np.array([0.0, -1.0, 1.0, 0.0, 0.0])
_TERMINATED = np.array([False, False, True, True, True])
_EVENT_ON_ENTERING = np.zeros(256, dtype=np.uint8)
_EVENT_ON_ENTERING[[START, FLOOR, WALL, GOAL, HOLE]] = _WALK, _WALK, _BUMP, _WIN, _FALL

Indices = int | NDArray[np.integer[Any]]
Transitions = dict[int, list[tuple[float, int, float, bool]]]


class Sample(NamedTuple):
    """Draws of a transition: three numbers, or three arrays of one shape."""

    next_state: Any
    reward: Any
    terminated: Any


class Outcomes(NamedTuple):
    """The whole model, in arrays of shape (S, 4, M), where M is 3 with slip and 1 without.

    An outcome may have probability 0. `reward` is the mean. `noisy`, of shape (S,), says which states'
    rewards get noise.
    """

    probability: NDArray[np.float64]
    next_state: NDArray[np.int32]
    reward: NDArray[np.float64]
    terminated: NDArray[np.bool_]
    noisy: NDArray[np.bool_]


class Dynamics:
    """The transitions and rewards on a layout, held as one byte for each state and direction."""

    def __init__(self, layout: Layout, noise_std: float, noise_clip: float | None, slip: float) -> None:
        self.layout = layout
        self.noise_std = check_number("noise_std", noise_std, 0, ends="[)")
        clip = math.inf if noise_clip is None else check_number("noise_clip", noise_clip, 0, ends="[]")
        self.noise_clip = None if clip == math.inf else clip
        self.slip = check_number("slip", slip, 0, 1, "[]")
        self.states = layout.cells.size
        self.starts = layout.states(START)

        rows, columns = layout.shape
        entering = _EVENT_ON_ENTERING[layout.cells]
        bordered = np.pad(entering, 1, constant_values=_BUMP)
        events = np.stack([bordered[1 + down :, 1 + right :][:rows, :columns] for down, right in STEPS], -1)
        self._noisy = (entering == _WALK).ravel()
        self._events = events.reshape(-1, ACTIONS)
        self._events[~self._noisy] = _REST
        self._offsets = np.array([down * columns + right for down, right in STEPS], dtype=np.int32)
        self._chances = np.array([1 - self.slip, self.slip / 2, self.slip / 2] if self.slip else [1.0])
        self._thresholds = np.cumsum(self._chances[:-1])

    def sample_starts(self, rng: np.random.Generator, size: int | None = None) -> Any:
        """Draw first states."""
        return self.starts[rng.integers(len(self.starts), size=size)]

    def sample(
        self, state: Indices, action: Indices, rng: np.random.Generator, shape: tuple[int, ...] | None = None
    ) -> Sample:
        """Draw transitions from valid states and actions, which are scalars or broadcast to `shape`."""
        direction = action
        if self.slip:
            direction = _DIRECTIONS[action, self._thresholds.searchsorted(rng.random(shape), side="right")]
        next_state, reward, terminated = self._move(state, direction)
        if self.noise_std:
            noise = rng.normal(0, self.noise_std, shape)
            if self.noise_clip is not None:
                noise = np.minimum(np.maximum(noise, -self.noise_clip), self.noise_clip)
            reward = reward + noise * self._noisy[state]
        if shape is None:
            return Sample(int(next_state), float(reward), bool(terminated))
        return Sample(
            _filled(next_state, shape, np.int64),
            _filled(reward, shape, np.float64),
            _filled(terminated, shape, np.bool_),
        )

    def outcomes(self, states: NDArray[np.int32] | None = None) -> Outcomes:
        """List everything that can follow each action in `states`, by default in all of them."""
        if states is None:
            states = np.arange(self.states, dtype=np.int32)
        moves = self._move(states[:, None, None], _DIRECTIONS[:, : len(self._chances)])
        return Outcomes(np.broadcast_to(self._chances, moves.reward.shape), *moves, self._noisy[states])

    def _move(self, state: Indices, direction: Indices) -> Sample:
        event = self._events[state, direction]
        return Sample(state + _MOVES[event] * self._offsets[direction], _REWARD[event], _TERMINATED[event])


def _filled(values: Any, shape: tuple[int, ...], dtype: type) -> NDArray[Any]:
    """Return `values` as a writable array of `shape`."""
    array: NDArray[Any] = np.asarray(values, dtype=dtype)
    return array if array.shape == shape else np.broadcast_to(array, shape).copy()


class TransitionTable(Mapping[int, Transitions]):
    """Gymnasium's toy-text `P`. A state's entry is built when first read, so a large map's costs nothing."""

    def __init__(self, dynamics: Dynamics) -> None:
        self._dynamics = dynamics
        self._entries: dict[int, Transitions] = {}

    def __len__(self) -> int:
        return self._dynamics.states

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __getitem__(self, state: int) -> Transitions:
        if state not in self._entries:
            if not (isinstance(state, int | np.integer) and 0 <= state < len(self)):
                raise KeyError(state)
            fields = self._dynamics.outcomes(np.array([state], dtype=np.int32))[:4]
            actions = zip(*(field[0].tolist() for field in fields), strict=True)
            self._entries[state] = {action: _distinct(*lists) for action, lists in enumerate(actions)}
        return self._entries[state]

    def __repr__(self) -> str:
        return f"<P[state][action] for {len(self)} states: [(probability, next state, reward, terminated)]>"


def _distinct(probabilities: list[float], *results: list[Any]) -> list[tuple[float, int, float, bool]]:
    """Return the outcomes that can happen, with identical ones added up."""
    total: dict[tuple[int, float, bool], float] = {}
    for probability, result in zip(probabilities, zip(*results, strict=True), strict=True):
        total[result] = total.get(result, 0.0) + probability
    return [(probability, *result) for result, probability in total.items() if probability]


def check_indices(name: str, value: object, count: int) -> NDArray[np.int64]:
    """Return states or actions as an array of integers in ``0..count-1``."""
    try:
        indices = np.asarray(value)
    except ValueError:
        raise ValueError(f"{name} must be an integer or a rectangular array of integers") from None
    if indices.size and indices.dtype.kind not in "iu" and type(value) is not int:
        found = f"an array of {indices.dtype}" if indices.ndim else repr(value)
        raise TypeError(f"{name} must be an integer or an array of integers, got {found}")
    outside = np.asarray((indices < 0) | (indices >= count))
    if outside.any():
        raise ValueError(f"{name} must be between 0 and {count - 1}, got {indices[outside][0]}")
    return indices.astype(np.int64, copy=False)
