"""A list of environments, and rounds in which only some agents take part."""

import cProfile

import numpy as np
import papers
import pytest
from runs import Simulated, assert_same_bits, trace

import cfrl
from gym_noisygrid import NoisyGridEnv

ONE_DRAW = {"gamma": 0, "local_epochs": 1, "learning_rate": 1, "server_rate": 1}


def random_arrays(seed):
    rng = np.random.default_rng(seed)
    P = rng.dirichlet(np.ones(6), (6, 3)) * (rng.random((6, 3, 6)) < 0.5) + 0.1 * np.eye(6)[:, None]
    return P / P.sum(axis=2, keepdims=True), rng.normal(size=(6, 3))


def paying(*rewards):
    """Return a problem with one state, and an action for each reward."""
    return cfrl.MDP.from_arrays(np.ones((1, len(rewards), 1)), [rewards])


def test_a_list_is_solved_as_the_mdp_of_its_mean_arrays():
    arrays = [random_arrays(seed) for seed in range(3)]
    models = [cfrl.MDP.from_arrays(*pair) for pair in arrays]
    mean = [np.average(column, axis=0, weights=[2, 1, 1]) for column in zip(*arrays, strict=True)]
    truth = cfrl.solve(cfrl.MDP.from_arrays(*mean))
    np.testing.assert_allclose(cfrl.solve([*models, models[0]]), truth, atol=1e-10)


def test_slips_average_to_the_mean_slip():
    envs = [NoisyGridEnv(slip=slip) for slip in (0, 0.2, 0.3, 0.3)]
    np.testing.assert_allclose(cfrl.solve(envs), cfrl.solve(NoisyGridEnv(slip=0.2)), atol=1e-11)


def test_the_fused_kernel_learns_the_averaged_mdp_and_no_agents_own():
    models = [cfrl.MDP.from_arrays(*random_arrays(seed)) for seed in range(4)]
    result = papers.run(
        models, rounds=10_000, local_epochs=1, learning_rate=np.geomspace(0.2, 1e-3, 10_000), seed=0
    )
    assert (result.engine, result.config.agents) == ("fused", 4)
    np.testing.assert_array_equal(result.q_star, cfrl.solve(models, 0.8))
    assert result.rmse[-1] < 0.02
    assert min(np.abs(result.q - cfrl.solve(model, 0.8)).mean() for model in models) > 0.3


@pytest.mark.parametrize("participation", [1, 0.4])
def test_both_engines_give_each_agent_its_own_world(participation):
    envs = [NoisyGridEnv(slip=agent / 20, noise_std=agent / 10) for agent in range(11)]
    settings = {"rounds": 8, "compressor": "topk", "k": 7, "participation": participation, "seed": 0}
    fused, local = (trace(engine, envs, **settings) for engine in ("fused", "local"))
    assert_same_bits(fused.result, local.result)
    np.testing.assert_array_equal(fused.memory, local.memory)


@pytest.mark.parametrize("engine", ["fused", "local"])
@pytest.mark.parametrize(("share", "count"), [(0.01, 1), (0.3, 3), (0.31, 4), (0.7, 7)])
def test_the_server_averages_a_random_share_rounded_up(engine, share, count):
    """Agent i alone is paid for action i, so each table shows who took part."""
    rounds = 200
    run = trace(
        engine, [paying(*row) for row in np.eye(10)], rounds=rounds, participation=share, seed=0, **ONE_DRAW
    )
    took_part = run.tables[1:, 0] > 0.01
    np.testing.assert_allclose(run.tables[1:, 0], took_part / count, atol=1e-5)
    assert (took_part.sum(axis=1) == count).all()
    chance = count / 10
    assert np.abs(took_part.mean(axis=0) - chance).max() < 4.5 * np.sqrt(chance * (1 - chance) / rounds)
    assert run.result.uplink_bits[-1] == run.result.downlink_bits[-1] == 32 * 10 * rounds * count / 10


@pytest.mark.parametrize("engine", ["fused", "local"])
def test_an_agent_that_sits_out_keeps_its_error_memory(engine):
    rewards = np.random.default_rng(0).normal(size=(5, 6))
    envs = [paying(*row) for row in rewards]
    settings = {"rounds": 30, "compressor": "topk", "k": 1, "participation": 0.4, "seed": 0, **ONE_DRAW}
    run, server = trace(engine, envs, **settings), cfrl.Server(envs, **settings)
    q, memory = np.zeros(6), np.zeros((5, 6))
    for round in range(30):
        sent = np.zeros(6)
        for agent in server.participants(round):
            memory[agent] += rewards[agent] - q
            largest = np.abs(memory[agent]).argmax()
            sent[largest] += memory[agent, largest]
            memory[agent, largest] = 0
        q += sent / 2
    np.testing.assert_allclose(run.result.q[0], q, rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(run.memory, memory, rtol=1e-3, atol=1e-3)


def test_a_list_may_mix_models_and_simulators():
    result = papers.run([NoisyGridEnv(["S.", ".G"]), Simulated()], rounds=100, learning_rate=0.02, seed=0)
    assert result.rmse is None
    np.testing.assert_allclose(result.q, cfrl.solve(NoisyGridEnv(["S.", ".G"])), atol=0.2)


@pytest.mark.parametrize(
    ("envs", "settings", "message"),
    [
        ([paying(1, 2), paying(1)], {}, r"env\[0\] has \(1, 2\) and env\[1\] has \(1, 1\)"),
        ([paying(1, 2), paying(1, -np.inf)], {}, r"same feasible actions.*\(s, a\) = \(0, 1\)"),
        ([NoisyGridEnv(["S.G"]), NoisyGridEnv(["S", ".", "G"])], {}, r"same \(rows, columns\).*\(3, 1\)"),
        ([paying(1), "CartPole-v1"], {}, r"env\[1\]: .* is continuous"),
        ([paying(1), paying(2)], {"agents": 3}, "agents must be 2, the length of the list"),
        ([paying(1), paying(2)], {"participation": 0}, r"participation must be in \(0, 1\]"),
    ],
)
def test_agents_that_cannot_be_averaged_are_refused(envs, settings, message):
    with pytest.raises(ValueError, match=message):
        papers.run(envs, **settings)


def test_the_work_of_averaging_grows_with_the_number_of_worlds_and_no_faster():
    def calls(count):
        worlds = [paying(reward) for reward in range(count)]
        with cProfile.Profile() as profile:
            assert cfrl.solve(worlds, 0.8).item() == pytest.approx(5 * (count - 1) / 2)
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(400) < 4.5 * calls(100)
