import itertools

import numpy as np
import pytest
from scipy import ndimage

from gym_noisygrid import NoisyGridEnv, generate_maze


def free_cells(maze):
    return np.array([list(row) for row in maze]) != "#"


def test_every_size_is_connected_from_corner_to_corner():
    for seed, shape in enumerate([*itertools.product(range(1, 9), repeat=2), (40, 61)][1:]):
        maze = generate_maze(*shape, seed=seed)
        assert NoisyGridEnv(maze).layout == maze
        assert free_cells(maze).shape == shape
        assert (maze[0][0], maze[-1][-1]) == ("S", "G")
        assert ndimage.label(free_cells(maze))[1] == 1


@pytest.mark.parametrize("shape", [(21, 31), (20, 30), (3, 4)])
def test_there_are_no_loops(shape):
    free = free_cells(generate_maze(*shape, seed=0))
    assert (free[1:] & free[:-1]).sum() + (free[:, 1:] & free[:, :-1]).sum() == free.sum() - 1


def test_the_seed_decides_the_maze():
    assert generate_maze(21, 21, seed=1) == generate_maze(21, 21, seed=1) != generate_maze(21, 21, seed=2)
    assert generate_maze(21, 21) != generate_maze(21, 21)


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ((1, 1), "rows"),
        ((0, 5), "rows"),
        ((5, 2.5), "columns"),
        ((10**6, 10**6), "rows"),
        ((5, 5, -1), "seed"),
    ],
)
def test_bad_arguments(arguments, name):
    with pytest.raises((TypeError, ValueError), match=name):
        generate_maze(*arguments)
