"""A maze that no party can solve alone."""

import copy
import os
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from cfrl.arguments import check_integer
from cfrl.vertical.worlds.environment import Infos, Observations, Outcome, SharedWorld
from gym_noisygrid.dynamics import ACTIONS
from gym_noisygrid.env import NoisyGridEnv

MAX_SIDE = 64
LAYOUT = (
    "S..#.....",
    ".#.#.###.",
    ".#...#...",
    ".###.#.#.",
    "...#...#.",
    "##.###.#.",
    ".....#...",
    ".###.#.#.",
    "...#...#G",
)


class Maze(SharedWorld):
    """A NoisyGrid without noise, in which the party "row" sees only the row, and "column" only the column.

    Spaces
    ------
    Each sees its coordinate, one-hot. "row" moves: 0 up, 1 down, 2 left, 3 right. "column" has no action.

    Rewards
    -------
    "row" gets +1 for entering a goal, and -1 for a move into a wall or the border. "column" gets nothing.

    Episode end
    -----------
    An episode begins on any cell from which a goal can be reached, or on
    ``reset(options={"start": (row, column)})``. It terminates in a goal or a hole, and is truncated after
    `max_steps`, twice the longest of the shortest paths.

    Parameters
    ----------
    layout, map_file
        As for NoisyGrid, up to 64 cells a side. By default, a 9x9 maze.

    Attributes
    ----------
    distances
        For each (row, column) on which an episode can begin, the moves on a shortest path to a goal.
    path, solved
        The cells visited in this episode, and whether it has reached a goal.
    """

    metadata = {"name": "maze_v0", "render_modes": []}  # noqa: RUF012

    def __init__(
        self, layout: str | Iterable[Any] | None = None, *, map_file: str | os.PathLike[str] | None = None
    ) -> None:
        grid = NoisyGridEnv(
            LAYOUT if layout is None and map_file is None else layout, map_file=map_file, noise_std=0.0
        )
        self.layout = grid.layout
        self._shape = rows, columns = len(self.layout), len(self.layout[0])
        if max(rows, columns) > MAX_SIDE:
            raise ValueError(f"the maze may have at most {MAX_SIDE} cells a side, got {rows} x {columns}")
        self._moves = moves = grid.sample_all()
        distance = np.where((moves.reward > 0).any(1), 1, np.inf)
        while ((nearer := np.minimum(distance, 1 + distance[moves.next_state].min(1))) < distance).any():
            distance = nearer
        self.distances = {divmod(s, columns): int(d) for s, d in enumerate(distance) if d < np.inf}
        if not self.distances:
            raise ValueError("the goal cannot be reached from any cell of the maze")
        self.max_steps = 2 * max(self.distances.values())
        self.path: list[tuple[int, int]] = []
        self.solved = False
        seen = {"row": spaces.Box(0, 1, (rows,)), "column": spaces.Box(0, 1, (columns,))}
        super().__init__(seen, {"row": spaces.Discrete(ACTIONS)})

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, Infos]:
        start = (options or {}).get("start")
        if start is not None and tuple(start) not in self.distances:
            raise ValueError(f"start must be a (row, column) from which a goal can be reached, got {start}")
        self._begin(seed)
        cells = list(self.distances)
        row, column = cells[self._rng.integers(len(cells))] if start is None else start
        self.path, self.solved = [(row, column)], False
        return self._observe(), {"row": {}, "column": {}}

    def step(self, actions: Mapping[str, Any]) -> Outcome:
        action = check_integer("the action of 'row'", self._action(actions, "row"), 0, ACTIONS - 1)
        row, column = self.path[-1]
        state, reward, terminated = (part[row * self._shape[1] + column, action] for part in self._moves)
        self.path.append(divmod(int(state), self._shape[1]))
        self.solved = bool(reward > 0)
        truncated = not terminated and len(self.path) > self.max_steps
        infos: Infos = {"row": {}, "column": {}}
        return self._outcome(self._observe(), {"row": float(reward)}, bool(terminated), truncated, infos)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # The tables never change, so copies share them.
        memo.update({id(self._moves): self._moves, id(self.distances): self.distances})
        twin = copy.copy(self)
        twin.__dict__ = copy.deepcopy(self.__dict__, memo)
        return twin

    def _observe(self) -> Observations:
        places = zip(self.possible_agents, self._shape, self.path[-1], strict=True)
        return {name: np.eye(1, size, position, np.float32)[0] for name, size, position in places}
