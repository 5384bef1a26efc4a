"""Random mazes."""

import numpy as np
from numpy.typing import NDArray

from gym_noisygrid.arguments import check_integer
from gym_noisygrid.graphs import spanning_forest
from gym_noisygrid.layouts import FLOOR, GOAL, START, WALL, Layout
from gym_noisygrid.map_text import MAX_CELLS


def generate_maze(rows: int, columns: int, seed: int | None = None) -> tuple[str, ...]:
    """Return a random maze, for ``layout=``, in which every free cell leads to the goal.

    Parameters
    ----------
    rows, columns
        The size in cells, walls included. The start is top left and the goal bottom right.
    seed
        The same seed gives the same maze. By default each call gives a new one.
    """
    rows, columns = check_integer("rows", rows), check_integer("columns", columns)
    if not 2 <= rows * columns <= MAX_CELLS:
        raise ValueError(f"rows x columns must be between 2 and {MAX_CELLS:,} cells, got {rows} x {columns}")
    rng = np.random.default_rng(None if seed is None else check_integer("seed", seed, low=0))

    # Rooms lie at even rows and columns, with a door between neighbours. Opening the doors of a random
    # spanning tree leaves exactly one path between any two rooms.
    shape = ((rows + 1) // 2, (columns + 1) // 2)
    rooms = np.arange(shape[0] * shape[1], dtype=np.int32).reshape(shape)
    tails = np.concatenate([rooms[:, :-1].ravel(), rooms[:-1].ravel()])
    heads = np.concatenate([rooms[:, 1:].ravel(), rooms[1:].ravel()])
    order = rng.permutation(len(tails))
    tails, heads = tails[order], heads[order]
    _, opened = spanning_forest(rooms.size, tails, heads)
    tail_row, tail_column = np.divmod(tails[opened], shape[1])
    head_row, head_column = np.divmod(heads[opened], shape[1])

    cells = np.full((2 * shape[0] - 1, 2 * shape[1] - 1), WALL, dtype=np.uint8)
    cells[::2, ::2] = FLOOR
    cells[tail_row + head_row, tail_column + head_column] = FLOOR
    cells = cells[np.ix_(_stretch(rows, rng), _stretch(columns, rng))]
    cells[0, 0], cells[-1, -1] = START, GOAL
    return Layout(cells).rows


def _stretch(length: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """Return `length` indices into a side of odd length. An even side repeats one line of doors."""
    lines = np.arange(length)
    if length % 2 == 0:
        repeated = 2 * int(rng.integers(length // 2 - 1)) + 1 if length > 2 else 0
        lines[repeated + 1 :] -= 1
    return lines
