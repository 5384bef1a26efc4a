"""The discount that a map states."""

import numpy as np

from gym_noisygrid.layouts import FLOOR, GOAL, START, Layout

PAPERS_DISCOUNT = 0.8
NEAR = 12  # steps to a goal. Beyond them 0.8 leaves less of its reward than the noise hides
FARTHEST = 10_000


def discount_of(layout: Layout) -> float:
    """Return the paper's 0.8, or about 1 − 1/steps if the goal is too many steps away for that.

    A right first move beats a wasted one by about γ^steps·(1 − γ), which is largest near that γ.
    """
    steps = steps_to_goal(layout)
    return PAPERS_DISCOUNT if steps <= NEAR else round(1 - float(f"{1 / steps:.2g}"), 6)


def steps_to_goal(layout: Layout) -> int:
    """Return the steps, up to `FARTHEST`, from the start that is farthest from any goal that it can reach."""
    cells = np.pad(layout.cells, 1).ravel()
    width = layout.shape[1] + 2
    unseen = (cells == FLOOR) | (cells == START)
    frontier = np.flatnonzero(cells == GOAL)
    starts_left, farthest = np.count_nonzero(cells == START), 0
    for steps in range(1, FARTHEST + 1):
        neighbours = []
        for offset in (-width, width, -1, 1):
            moved = frontier + offset
            neighbours.append(moved[unseen[moved]])
            unseen[moved] = False
        frontier = np.concatenate(neighbours)
        if reached := np.count_nonzero(cells[frontier] == START):
            starts_left, farthest = starts_left - reached, steps
        if not starts_left or not frontier.size:
            return farthest
    return FARTHEST
