"""Runs on a chosen engine, with their error memory, and problems that reach each of the kernels' paths."""

from typing import NamedTuple

import numpy as np
import papers
from random_mdps import random_mdp

import cfrl
from cfrl.engines.fused import FusedEngine
from cfrl.engines.local import LocalEngine
from cfrl.federation.series import SERIES
from cfrl.runs.driver import Callbacks, drive
from cfrl.runs.planning import make_plan
from cfrl.runs.running import make_reference
from gym_noisygrid import NoisyGridEnv

ENGINES = {"fused": FusedEngine, "local": LocalEngine}

COMPRESSORS = {
    "none": {"compressor": "none"},
    "topk": {"compressor": "topk", "k": 5},
    "proportional": {"compressor": "sparsified", "k": 9},
    "uniform": {"compressor": "sparsified", "k": 9, "probabilities": "uniform"},
    "randk": {"compressor": "randk", "k": 9},
    "qsgd": {"compressor": "qsgd", "levels": 4},
    "terngrad": {"compressor": "terngrad"},
    "lq": {"compressor": "lq", "norm": 3},
    "sign": {"compressor": "sign"},
    "rounding": {"compressor": "rounding"},
    "elias": {"compressor": "qsgd", "levels": 4, "coding": "elias"},
}


def grid(layout=("S..#.", ".#...", "..H.G"), **keywords):
    return cfrl.MDP.from_env(NoisyGridEnv(list(layout), **keywords))


def open_grid(side, **keywords):
    return grid(["S" + "." * (side - 1), *["." * side] * (side - 2), "." * (side - 1) + "G"], **keywords)


def dense_mdp(states, actions):
    """Return an MDP in which every pair can lead to every state."""
    rng = np.random.default_rng(0)
    moves = rng.dirichlet(np.ones(states), (states, actions))
    return cfrl.MDP.from_arrays(moves, rng.uniform(-1, 1, moves.shape))


def _random(states, actions, **options):
    return random_mdp(np.random.default_rng(0), states, actions, noise=True, **options)


PROBLEMS = {
    "grid": grid(),
    "slip": grid(slip=0.3),
    "unclipped": grid(noise_clip=None),
    "no noise": grid(noise_std=0),
    "many outcomes": dense_mdp(23, 3),
    "infeasible": _random(9, 5, infeasible=True, terminating=True),
    "two actions": _random(37, 2, terminating=True),
    "scattered": _random(300, 4, deterministic=True),  # next states too far apart for windows
}


class Trace(NamedTuple):
    result: cfrl.Result
    tables: np.ndarray  # after each round, from round 0, with 0 where infeasible
    memory: np.ndarray  # (agents, d) at the end; empty without feedback


def trace(engine, env, threads=None, every=1, **keywords):
    """Run on the engine of this name, and keep the table of every `every`th round."""
    plan = make_plan(env, **papers.settings(**keywords))
    reference, q_star = make_reference(plan, None)
    running = ENGINES[engine](plan, reference, threads)
    tables = [running.params.reshape(q_star.shape).copy()]
    callbacks = Callbacks(False, lambda _, q: tables.append(np.where(plan.setup.feasible, q, 0)), every)
    result = drive(plan, running, reference, q_star, callbacks)
    memory = [state["memory"] for _, state in running.agent_states() if "memory" in state]
    return Trace(result, np.array(tables, np.float64), np.array(memory))


def assert_same_bits(one, other):
    """Check that two results hold the same table and the same history."""
    for name in ("q", *SERIES):
        ours, theirs = getattr(one, name), getattr(other, name)
        np.testing.assert_array_equal(ours, theirs, err_msg=name, strict=True)
        assert ours is None or ours.tobytes() == theirs.tobytes(), f"{name} differs in the sign of a zero"


class Simulated:
    """A grid that shows only its samples, so that Q* is unknown."""

    def __init__(self, layout=("S.", ".G")):
        self._grid = NoisyGridEnv(list(layout))
        self.observation_space, self.action_space = self._grid.observation_space, self._grid.action_space

    def sample_all(self, rng):
        return self._grid.sample_all(rng=rng)
