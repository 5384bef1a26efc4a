"""Short walks in a copy of a world, before a run. They have a fixed seed, so all runs find the same."""

from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cfrl.algorithms.fedasynq.behaviour import Behaviours
from cfrl.algorithms.fedasynq.samplers import transitions_of
from cfrl.arrays import Flags, Numbers
from cfrl.problems import Episodic, FiniteMDP, Simulator, World
from cfrl.problems.cloning import reseeded_copy
from cfrl.problems.envs.episodes import Trajectory
from cython_ext.trajectories import QLearning

TERMINATED = -1  # in place of the next state
_KEY = (1, 2)


class Walk(NamedTuple):
    """Each step of a walk."""

    state: NDArray[np.intp]
    action: NDArray[np.intp]
    reward: Numbers
    next_state: NDArray[np.intp]


def walk(world: World, feasible: Flags, steps: int, at_random: float) -> Walk:
    """Take this share of the actions at random, and with the others head for what has been tried least.

    The walker learns as if each step cost 1, so that all that it has not tried looks better. In an
    environment that cannot be copied it takes no step.
    """
    q = np.where(feasible, 0, -np.inf).astype(np.float32)
    uniform = Behaviours("uniform", feasible).cumulative(0)
    walker = QLearning(q, uniform, at_random, 1.0, 1.0, _KEY)
    rows = np.zeros((0, 4))
    if isinstance(world, FiniteMDP):
        rows = _in_a_model(world, steps, walker, actor=QLearning(q, uniform, at_random, 1.0, 0.0, _KEY))
    elif isinstance(world, Episodic | Simulator):
        with suppress(Exception):  # the run itself will say what is wrong with it
            rows = _in_a_copy(world, steps, walker)
    state, action, next_state = rows[:, [0, 1, 3]].T.astype(np.intp)
    return Walk(state, action, rows[:, 2], next_state)


def _in_a_model(mdp: FiniteMDP, steps: int, walker: QLearning, actor: QLearning) -> Numbers:
    """The `actor` shares the walker's table, and learns nothing from the real rewards."""
    transitions, position, rows = transitions_of(mdp), (TERMINATED, 0), np.zeros((steps, 4))
    for row in rows:
        position = actor.walk(transitions, *position, 1, row[None])
        state, action, _, next_state = row.tolist()
        walker.learn(int(state), int(action), -1, max(int(next_state), 0), next_state == TERMINATED)
    return rows


def _in_a_copy(world: Episodic | Simulator, steps: int, walker: QLearning) -> Numbers:
    env, seeds = reseeded_copy(world.env, np.random.default_rng(0)), iter([0])
    copy = Episodic(env, world.name, world.states, world.actions, world.reason)
    rows = []
    for step in islice(Trajectory(copy, lambda: next(seeds, None)).steps(walker.act), steps):
        state, action, reward, next_state, terminated, _, next_allowed = step
        walker.learn(state, action, -1, next_state, terminated, next_allowed)
        rows.append((state, action, reward, TERMINATED if terminated else next_state))
    return np.array(rows, np.float64)
