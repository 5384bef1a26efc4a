"""Environments that can only be played are copied whole, and what cannot be honoured is said."""

import gc
import multiprocessing
import pickle
import random
import threading

import gymnasium
import numpy as np
import papers
import pytest
from gymnasium.spaces import Discrete
from gymnasium.utils import EzPickle

import cfrl
from cfrl.problems.cloning import pickled

ONE_ROUND = {"algorithm": "fedasynq", "agents": 1, "rounds": 1, "learning_rate": 1, "server_rate": 1}


class Paying(gymnasium.Env, EzPickle):
    observation_space = action_space = Discrete(1)

    def __init__(self, info=None):
        EzPickle.__init__(self, info)
        self.pay, self.info, self.lock = lambda: 1, info or {}, threading.Lock()

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        with self.lock:
            return 0, self.pay(), True, False, self.info


def paying(pay):
    env = Paying()
    env.pay = pay
    return env


def test_what_was_set_after_the_constructor_reaches_agents_sweeps_and_workers():
    env = gymnasium.wrappers.TimeLimit(paying(lambda: 5), 10)
    assert papers.run(env, **ONE_ROUND).q.item() == 5
    assert cfrl.sweep(env, {}, seeds=1, threads=1, **ONE_ROUND).results[0].q.item() == 5
    assert pickle.loads(pickled(env)).unwrapped.step(0)[1] == 5


@pytest.mark.parametrize("draw", [lambda: np.random.rand(), lambda: random.random()])  # noqa: NPY002
def test_draws_from_a_global_generator_are_warned_of(draw):
    with pytest.warns(RuntimeWarning, match="Paying uses the global generator.* self.np_random"):
        papers.run(paying(draw), **ONE_ROUND)

    class Sampled(Paying):
        def sample_all(self, rng):
            return [[0]], [[draw()]], [[True]]

    with pytest.warns(RuntimeWarning, match="Sampled uses the global generator.* sample_all"):
        papers.run(Sampled(), agents=1, rounds=1)


def test_a_reset_that_seeds_the_global_generator_is_warned_of_in_every_run():
    class Seeding(Paying):
        def reset(self, *, seed=None, options=None):
            random.seed(0)
            return 0, {}

    env = Seeding()
    env.pay = lambda: random.random()
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match="global generator"):
            papers.run(env, **ONE_ROUND)


def test_a_mask_that_allows_nothing_is_refused_while_the_episode_goes_on():
    env = Paying({"action_mask": np.zeros(1)})
    cfrl.run(env, **ONE_ROUND, gamma=0.5)
    env.step = lambda action: (0, 0, False, False, env.info)
    with pytest.raises(ValueError, match=r"action_mask .* allows no action"):
        cfrl.run(env, **ONE_ROUND, gamma=0.5)


def test_an_environment_with_a_pipe_is_played_itself_and_keeps_it():
    near, far = multiprocessing.Pipe()
    env = gymnasium.Wrapper(Paying())
    env.pipe = near
    with pytest.raises(ValueError, match=r"cannot be copied .*pipe"):
        papers.run(env, **ONE_ROUND | {"agents": 2})
    papers.run(env, **ONE_ROUND)
    gc.collect()
    near.send_bytes(b"open")
    assert far.recv_bytes() == b"open"
