"""FedAsynQ from end to end, beside a plain statement of it."""

import random
import threading
from typing import ClassVar

import gymnasium
import numpy as np
import papers
import pytest
from gymnasium import spaces, wrappers
from runs import assert_same_bits
from scipy.special import softmax

import cfrl
from cython_ext import integers
from gym_noisygrid import NoisyGridEnv

LAYOUT = ["S..", ".#.", "H.G"]


def top(v, k):
    kept = np.argsort(-np.abs(v), axis=None, kind="stable")[:k]
    return np.where(np.isin(np.arange(v.size), kept).reshape(v.shape), v, 0)


def plain_fedasynq(steps_of, participants, shape, agents, rates, averaging, k=None, gamma=0.8, beta=0.8):
    """`steps_of(agent)` gives an agent's next round of (state, action, reward, next state, terminated)."""
    q_bar, memory = np.zeros(shape), np.zeros((agents, *shape))
    for round, rate in enumerate(rates):
        active = list(participants(round))
        q, visits = np.array([q_bar] * len(active)), np.zeros((len(active), *shape))
        for i, agent in enumerate(active):
            for s, a, reward, to, terminated in steps_of(agent):
                q[i, s, a] += rate * (reward + (0 if terminated else gamma * q[i, to].max()) - q[i, s, a])
                visits[i, s, a] += 1
        weights = softmax(-visits * np.log1p(-rate) * (averaging == "importance"), axis=0)
        sent = updates = len(active) * weights * (q - q_bar)
        if k:
            sent = np.array([top(v, k) for v in memory[active] + updates])
            memory[active] += updates - sent
        q_bar = q_bar + beta * sent.mean(axis=0)
    return q_bar


class Recorded(gymnasium.Wrapper):
    """Every copy writes its steps into one list."""

    steps: ClassVar = []

    def reset(self, **keywords):
        self.state, info = self.env.reset(**keywords)
        return self.state, info

    def step(self, action):
        state, reward, terminated, *_ = moved = self.env.step(action)
        self.steps.append((self.state, action, reward, state, terminated))
        self.state = state
        return moved


def played(env):
    return wrappers.TransformReward(env, lambda reward: reward)


@pytest.mark.parametrize("averaging", ["importance", "equal"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"behaviour": 0.3},
        {"compressor": "topk", "k": 4},
        {"compressor": "topk", "k": 4, "participation": 0.5},
    ],
    ids=str,
)
def test_a_live_environment_follows_the_plain_statement(settings, averaging):
    env, rates = Recorded(NoisyGridEnv(LAYOUT, slip=0.2, max_steps=7)), np.linspace(0.3, 0.1, 12)
    keywords = {"agents": 5, "rounds": 12, "local_steps": 40, "learning_rate": rates, "seed": 0, **settings}
    Recorded.steps.clear()
    result = papers.run(env, "fedasynq", averaging=averaging, **keywords)
    assert 5 * result.samples[-1] == pytest.approx(len(Recorded.steps))
    log, roster = iter(Recorded.steps), cfrl.Server(env, "fedasynq", averaging="equal", **keywords)
    expected = plain_fedasynq(
        lambda _: [next(log) for _ in range(40)],
        roster.participants,
        (9, 4),
        5,
        rates,
        averaging,
        settings.get("k"),
    )
    np.testing.assert_allclose(result.q, expected, rtol=0, atol=1e-5)
    assert result.rmse is None


@pytest.mark.parametrize("averaging", ["importance", "equal"])
@pytest.mark.parametrize(("steps", "rate"), [(11, 0.2), (4000, 0.9)])
def test_the_kernel_follows_the_plain_statement(steps, rate, averaging):
    """Nothing is left to chance. With the second pair of settings, (1 − η)^(−visits) overflows float64."""
    policies = np.array([[3, 3, 1, 0, 0, 1, 0, 0, 0], [1] * 9, [3, 2, 0, 0, 0, 0, 0, 0, 0], [3, 3, 0] * 3])
    envs = [NoisyGridEnv(LAYOUT, noise_std=0, max_steps=5) for _ in policies]
    states = [env.reset()[0] for env in envs]

    def steps_of(agent):
        for _ in range(steps):
            state, action = states[agent], policies[agent, states[agent]]
            to, reward, terminated, truncated, _ = envs[agent].step(action)
            yield state, action, reward, to, terminated
            states[agent] = envs[agent].reset()[0] if terminated or truncated else to

    keywords = {"local_steps": steps, "learning_rate": rate, "averaging": averaging, "rounds": 4}
    result = papers.run(envs, "fedasynq", behaviour=np.eye(4)[policies], **keywords)
    expected = plain_fedasynq(steps_of, lambda _: range(4), (9, 4), 4, [rate] * 4, averaging)
    np.testing.assert_allclose(result.q, expected, rtol=0, atol=1e-5)


class Treadmill(gymnasium.Env):
    """Every step pays 1 and ends the episode, in one of the two ways."""

    observation_space = action_space = spaces.Discrete(1)

    def __init__(self, terminates):
        self.P = {0: {0: [(1.0, 0, 1.0, terminates)]}}

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 1.0, self.P[0][0][0][3], False, {}


@pytest.mark.parametrize("hide", [lambda env: env, played], ids=["kernel", "live"])
@pytest.mark.parametrize(("terminates", "value"), [(False, 5), (True, 1)])
def test_truncation_bootstraps_and_termination_does_not(terminates, value, hide):
    env = hide(wrappers.TimeLimit(Treadmill(terminates), 1))
    result = papers.run(env, "fedasynq", agents=2, rounds=15, local_steps=50, learning_rate=0.5)
    assert result.q.item() == pytest.approx(value, rel=1e-5)


@pytest.mark.parametrize("averaging", ["importance", "equal"])
@pytest.mark.parametrize("participation", [1, 0.5])
def test_every_bit_that_travels_is_counted(participation, averaging):
    keywords = {"agents": 4, "rounds": 3, "local_steps": 60, "compressor": "topk", "k": 5, "seed": 0}
    keywords |= {"averaging": averaging, "participation": participation, "gamma": 0.8}
    env = NoisyGridEnv(LAYOUT)
    server = cfrl.Server((9, 4), "fedasynq", **keywords)
    agents = [cfrl.Agent(env, index, "fedasynq", **keywords) for index in range(4)]
    up, down = [], []
    for exchange in range(server.rounds):
        broadcast = server.broadcast(exchange)
        answers = {i: agents[i].respond(exchange, broadcast) for i in server.participants(exchange)}
        server.collect(exchange, answers)
        up.append(list(answers.values()))
        down.append([broadcast] * len(answers))

    result = cfrl.run(env, "fedasynq", **keywords)
    np.testing.assert_array_equal(result.q, server.q)
    for counted, exchanges in ((result.uplink_bits, up), (result.downlink_bits, down)):
        assert all(len(data) == -(-bits // 8) for payloads in exchanges for data, bits in payloads)
        bits = np.reshape([[bits for _, bits in payloads] for payloads in exchanges], (3, -1))
        np.testing.assert_array_equal(np.diff(counted), bits.sum(axis=1) / 4)
    assert (up[-1][0].bits, down[0][0].bits) == (5 * (6 + 32), 32 * 36)
    assert len(up) == (6 if averaging == "importance" else 3)
    if averaging == "importance":
        counts = np.array([integers.decode(*payload, 36)[0] for payload in up[0]])
        assert (counts.sum(axis=1) == 60).all()
        np.testing.assert_array_equal(integers.decode(*down[1][0], 36, 36)[0], counts.max(axis=0))


def test_error_feedback_loses_nothing_of_the_weighted_update():
    keywords = {"agents": 3, "rounds": 1, "local_steps": 200, "learning_rate": 0.1, "gamma": 0.8, "seed": 0}
    env, compression = NoisyGridEnv(LAYOUT), {"compressor": "topk", "k": 2}
    server = cfrl.Server(env, "fedasynq", **keywords, **compression)
    agents = [cfrl.Agent(env, index, "fedasynq", **keywords, **compression) for index in range(3)]
    for exchange in range(2):
        broadcast = server.broadcast(exchange)
        server.collect(exchange, {i: agent.respond(exchange, broadcast) for i, agent in enumerate(agents)})
    held_back = 0.8 * np.mean([agent.state()["memory"] for agent in agents], axis=0).reshape(9, 4)
    assert np.abs(held_back).max() > 0.1
    np.testing.assert_allclose(server.q + held_back, cfrl.run(env, "fedasynq", **keywords).q, atol=1e-6)


def test_importance_averaging_learns_a_map_that_no_agent_covers():
    starts = [(row, column) for row in (0, 3, 6, 9) for column in (0, 3, 6, 9)]
    envs = [gymnasium.make("NoisyGrid-11x11-v0", start=start, max_steps=4, noise_std=0.1) for start in starts]
    for env in envs:
        alone = papers.run(env, "fedasynq", agents=1, rounds=1, local_steps=100_000)
        assert alone.q.any(axis=1).sum() <= 25  # of 120 cells
    keywords = {"gamma": 0.9, "rounds": 40, "local_steps": 30_000, "seed": 0}
    importance = papers.run(envs, "fedasynq", **keywords)
    equal = papers.run(envs, "fedasynq", averaging="equal", **keywords)
    assert importance.rmse[-1] < 0.2 * equal.rmse[-1]
    assert cfrl.evaluate(envs[0], importance).value == pytest.approx(0.9**19)  # a shortest way across


@pytest.mark.parametrize("hide", [lambda env: env, played], ids=["kernel", "live"])
def test_it_converges_to_q_star(hide):
    env, rates = NoisyGridEnv(["S.", ".G"], slip=0.2), np.geomspace(0.2, 0.01, 30)
    keywords = {"agents": 3, "rounds": 30, "local_steps": 300, "learning_rate": rates, "seed": 0}
    result = papers.run(hide(env), "fedasynq", q_star=cfrl.solve(env), **keywords)
    assert result.rmse[-1] < 0.06
    assert_same_bits(result, papers.run(hide(env), "fedasynq", q_star=cfrl.solve(env), **keywords))


def test_each_agent_plays_its_own_copy_with_its_own_seed():
    env = Recorded(NoisyGridEnv(LAYOUT))
    Recorded.steps.clear()
    papers.run(env, "fedasynq", agents=4, rounds=1, local_steps=1, behaviour=np.eye(4)[[0] * 9], seed=0)
    papers.run(env, "fedasynq", agents=16, rounds=1, local_steps=1, behaviour=np.eye(4)[[0] * 9], seed=1)
    assert len({reward for _, _, reward, _, _ in Recorded.steps}) > 5
    assert "state" not in vars(env)


@pytest.mark.parametrize("generator", [np.random.default_rng, np.random.RandomState, random.Random])
def test_agents_draw_apart_from_a_generator_that_reset_does_not_seed(generator):
    class Lottery(Treadmill):
        def step(self, action):
            return 0, self.rng.random(), True, False, {}

    env = Lottery(True)
    env.rng = generator(0)
    Recorded.steps.clear()
    for _ in range(2):
        papers.run(Recorded(env), "fedasynq", agents=5, rounds=1, local_steps=1, seed=0)
    assert len(set(Recorded.steps)) == 5
    assert Recorded.steps[:5] == Recorded.steps[5:]
    assert env.rng.random() == generator(0).random()


def test_an_environment_that_cannot_be_copied_needs_one_for_each_agent():
    envs = [played(Treadmill(True)) for _ in range(2)]
    for env in envs:
        env.lock = threading.Lock()
    with pytest.raises(ValueError, match=r"cannot be copied.*a separate one for each agent"):
        papers.run(envs[0], "fedasynq", agents=2)
    assert papers.run(envs, "fedasynq", rounds=1, local_steps=1, learning_rate=1).q.item() == pytest.approx(
        0.8
    )


def test_threads_change_nothing():
    keywords = {"agents": 5, "rounds": 2, "local_steps": 70_000, "seed": 0}
    one, two = (papers.run("FrozenLake-v1", "fedasynq", threads=threads, **keywords) for threads in (1, 2))
    assert_same_bits(one, two)


def test_a_checkpoint_keeps_each_agents_place_in_its_episode(tmp_path):
    env = NoisyGridEnv(max_steps=9)
    keywords = {"agents": 3, "rounds": 8, "local_steps": 13, "compressor": "topk", "k": 3, "seed": 0}
    path = tmp_path / "run.ckpt"
    assert papers.run(env, "fedasynq", checkpoint=path, callback=lambda t, _: t == 3, **keywords).rounds == 3
    assert_same_bits(
        papers.run(env, "fedasynq", checkpoint=path, **keywords), papers.run(env, "fedasynq", **keywords)
    )


def test_a_live_environment_refuses_a_checkpoint_before_any_step(tmp_path):
    Recorded.steps.clear()
    with pytest.raises(ValueError, match="without a checkpoint"):
        papers.run(Recorded(NoisyGridEnv()), "fedasynq", agents=1, rounds=2, checkpoint=tmp_path / "run.ckpt")
    assert not Recorded.steps


def test_counts_that_are_not_a_rounds_steps_are_refused():
    server = cfrl.Server((2, 2), "fedasynq", agents=1, local_steps=5, seed=0)
    for payload in (
        integers.encode(np.array([1.0, 1, 1, 1])),
        integers.encode(np.array([6.0, -1, 0, 0])),
        (b"x", 8),
    ):
        with pytest.raises(ValueError, match="the counts of agent 0 in round 0 are refused"):
            server.collect(0, {0: payload})
    server.collect(0, {0: integers.encode(np.array([5.0, 0, 0, 0]))})


def test_overflow_is_a_divergence():
    mdp = cfrl.MDP.from_arrays(np.ones((1, 2, 1)), [[3e38, -3e38]])
    with pytest.raises(cfrl.DivergenceError, match="scale the rewards down"):
        papers.run(mdp, "fedasynq", agents=2, learning_rate=1, behaviour=0.5)


@pytest.mark.parametrize(
    ("moved", "message"),
    [
        ((0, 1.0, False, {}), r"step must return \(observation, reward, terminated, truncated, info\)"),
        ((0, "1", False, False, {}), "a number and two bools"),
        ((0, 1.0, None, False, {}), "a number and two bools"),
        ((0, np.nan, False, False, {}), "reward from Treadmill.step must be finite"),
        ((1, 0.0, False, False, {}), "must be an integer between 0 and 0, got 1"),
        ((0.0, 0.0, False, False, {}), "must be an integer between 0 and 0, got 0.0"),
    ],
)
def test_what_step_returns_is_checked(moved, message):
    env = Treadmill(True)
    env.step = lambda action: moved
    with pytest.raises((TypeError, ValueError), match=message):
        papers.run(env, "fedasynq", agents=1)


def test_numpy_scalars_and_arrays_of_one_number_are_taken():
    env = Treadmill(True)
    env.step = lambda action: (np.array([0]), np.array([2], np.float32), np.True_, 0, {})
    assert papers.run(env, "fedasynq", agents=1, rounds=1, learning_rate=1, server_rate=1).q.item() == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"local_steps": 0}, "local_steps must be between 1 and"),
        ({"local_epochs": 3}, "belongs to 'compfedrl'"),
        ({"averaging": "importence"}, "did you mean 'importance'"),
        ({"behaviour": "greedy"}, "behaviour must be 'uniform', a number"),
        ({"behaviour": lambda state: 0}, "behaviour must be 'uniform', a number"),
        ({"behaviour": 1.5}, r"behaviour must be in \[0, 1\]"),
        ({"behaviour": np.ones((4, 1, 2))}, r"of shape \(1, 2\) or \(3, 1, 2\)"),
        ({"behaviour": [[0.5, 0]]}, r"behaviour\[0\] must sum to 1, got 0.5"),
        ({"behaviour": [[np.nan, 0]]}, r"behaviour\[0, 0\] must be a probability"),
        ({"behaviour": [[0.5, 0.5]]}, r"behaviour\[0, 1\] must be 0, since that action is infeasible"),
    ],
)
def test_wrong_settings_are_named(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        papers.run(cfrl.MDP.from_arrays(np.ones((1, 2, 1)), [[0, -np.inf]]), "fedasynq", agents=3, **settings)
