"""Section 4: without compression and with β = 1, Algorithm 1 is FedSynQ; with one agent, Q-learning.

Each is stated here in plain NumPy, and fed the draws that the run used.
"""

import numpy as np
import papers
import pytest
from gymnasium.spaces import Discrete
from random_mdps import bellman, random_mdp

import cfrl
from cfrl.problems.mdp.kernel_model import kernel_model
from cfrl.streams import SAMPLING, Streams
from cython_ext.learning import sample
from gym_noisygrid import NoisyGridEnv

GAMMA, RATE, SHAPE = 0.9, 0.3, (6, 4)


class Recorder:
    """A simulator that keeps its draws."""

    observation_space, action_space = map(Discrete, SHAPE)

    def __init__(self):
        self.grid, self.draws = NoisyGridEnv(["S..", "#.G"], slip=0.3), []

    def sample_all(self, rng):
        self.draws.append(self.grid.sample_all(rng=rng))
        return self.draws[-1]


def run_on_simulators(agents, rounds, epochs):
    envs = [Recorder() for _ in range(agents)]
    return run(envs, rounds, epochs).q, [iter(env.draws) for env in envs]


def run_on_the_fused_kernel(agents, rounds, epochs):
    mdp = cfrl.MDP.from_env(Recorder().grid)
    result = run([mdp] * agents, rounds, epochs)
    assert result.engine == "fused"

    def draws(agent):
        for round in range(rounds):
            key = Streams(result.config.seed).key(SAMPLING, agent, round)
            for next_state, reward in zip(*sample(kernel_model(mdp), key, epochs), strict=True):
                ended = next_state == mdp.states
                yield [array.reshape(SHAPE) for array in (np.where(ended, 0, next_state), reward, ended)]

    return result.q, [draws(agent) for agent in range(agents)]


def run(envs, rounds, epochs):
    return papers.run(
        envs, gamma=GAMMA, learning_rate=RATE, server_rate=1, rounds=rounds, local_epochs=epochs, seed=0
    )


def q_learning_step(q, draw):
    """Equations (4) and (5)."""
    next_state, reward, terminated = draw
    return (1 - RATE) * q + RATE * (reward + GAMMA * ~terminated * q.max(axis=1)[next_state])


@pytest.mark.parametrize("run_on", [run_on_simulators, run_on_the_fused_kernel])
def test_fedsynq_averages_the_agents_tables_every_few_steps(run_on):
    found, draws = run_on(agents=3, rounds=5, epochs=4)
    tables = np.zeros((3, *SHAPE))
    for step in range(1, 21):
        tables[:] = [q_learning_step(q, next(own)) for q, own in zip(tables, draws, strict=True)]
        if step % 4 == 0:
            tables[:] = tables.mean(axis=0)
    np.testing.assert_allclose(found, tables[0], atol=1e-5)


@pytest.mark.parametrize("run_on", [run_on_simulators, run_on_the_fused_kernel])
@pytest.mark.parametrize(("rounds", "epochs"), [(12, 1), (4, 3), (1, 12)])
def test_one_agent_is_centralised_q_learning_however_the_steps_are_grouped(run_on, rounds, epochs):
    found, [draws] = run_on(1, rounds, epochs)
    q = np.zeros(SHAPE)
    for _ in range(12):
        q = q_learning_step(q, next(draws))
    np.testing.assert_allclose(found, q, atol=1e-5)


def test_full_steps_without_randomness_are_value_iteration():
    mdp = random_mdp(np.random.default_rng(0), *SHAPE, deterministic=True, terminating=True, infeasible=True)
    q = np.zeros(SHAPE)
    for _ in range(6):
        q = bellman(mdp, q, GAMMA)
    result = papers.run(mdp, gamma=GAMMA, learning_rate=1, server_rate=1, rounds=2, local_epochs=3)
    np.testing.assert_allclose(result.q, q, atol=1e-5)
