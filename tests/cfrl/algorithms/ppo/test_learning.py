"""Federated PPO, as a user meets it."""

import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from boxes import Corridor, Keyed, Slider, Treadmill
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TransformObservation, TransformReward
from hubs import Network
from run_cases import stop_at

import cfrl
from cfrl.algorithms.ppo.moments import Moments, samples_for_scale, scores_report, survey_report

SHORT = {
    "agents": 3,
    "seed": 0,
    "rounds": 20,
    "copies": 4,
    "local_steps": 16,
    "hidden_units": 16,
    "gamma": 0.5,
}


def run(env, **keywords):
    return cfrl.run(env, "ppo", **SHORT | keywords)


def assert_same(first, second):
    assert first.to_frame().equals(second.to_frame())
    np.testing.assert_array_equal(first.q, second.q)


def test_a_short_training_balances_the_pole_on_few_bits():
    result = cfrl.run("CartPole-v1", "ppo", agents=4, rounds=20, seed=0)
    assert result.returns[1] < 30
    assert result.score.value > 300
    assert result.total_saving > 20


def test_box_actions_are_learnt_by_default_and_a_file_acts_in_their_unit(tmp_path):
    result = cfrl.run(Slider(), **SHORT | {"rounds": 40})
    assert result.config.algorithm == "ppo"
    result.save(tmp_path / "run.npz")
    for one in (result, cfrl.load(tmp_path / "run.npz"), pickle.loads(pickle.dumps(result))):
        actions = [one.act([target]) for target in (14, 20, 26)]
        assert all(map(Slider.action_space.contains, actions))
        np.testing.assert_allclose(np.ravel(actions), [14, 20, 26], atol=1)
        assert cfrl.evaluate(Slider(), one, 1, episodes=20, seed=0).value > -3
        assert str(one) == str(result)


@pytest.mark.parametrize("algorithm", ["ppo", "linear"])
def test_composite_spaces_run_as_they_are_and_their_mask_is_honoured(tmp_path, algorithm):
    short = {name: value for name, value in SHORT.items() if name != "hidden_units"}
    result = cfrl.run(Keyed(), algorithm, **short)  # which fails on a masked action
    assert result.score.value == 2
    result.save(tmp_path / "run.npz")
    observation = {"observation": (1, np.float32([0])), "action_mask": np.int8([0, 1, 1, 1, 0])}
    assert cfrl.load(tmp_path / "run.npz").act(observation).tolist() in ([1, -1], [1, 0])


def test_the_units_of_observations_and_rewards_do_not_matter():
    space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    scaled = TransformReward(TransformObservation(Slider(), lambda x: x / 4096, space), lambda r: 1024 * r)
    keywords = {"compressor": "none", "downlink": "none", "rounds": 30}
    plain, other = run(Slider(), **keywords), run(scaled, **keywords)
    assert plain.score.value > -3
    assert other.score.value / 1024 > -3


@pytest.mark.parametrize("mode", AutoresetMode)
def test_truncation_does_not_end_the_future(mode):
    env = SyncVectorEnv([Treadmill] * 4, autoreset_mode=mode)
    policy = run(env, rounds=60, learning_rate=0.02, compressor="none", downlink="none")._policy
    value = policy.layout.networks(policy.params[None]).value(np.zeros((1, 1, 1), np.float32))
    assert value.item() * policy.reward_unit == pytest.approx(1 / (1 - 0.5), rel=0.03)


def test_the_scale_is_that_of_all_agents_samples_and_outliers_do_not_set_it():
    rng = np.random.default_rng(0)
    observations = rng.normal([[[[[5.0]]], [[[9.0]]]]], 2, (6, 2, 100, 4, 1)).astype(np.float32)
    returns, spoilt = rng.normal(0, 30, (6, 2, 100, 4)), observations.copy()
    spoilt[:, :, ::50, 0] = 1e9
    for seen, tolerance in [(observations, 1e-5), (spoilt, 0.03)]:
        moments = Moments.from_survey(survey_report(samples_for_scale(seen[0], returns[0])))
        for round in range(1, 6):
            report = scores_report(samples_for_scale(seen[round], returns[round]), moments.scale)
            moments = moments.updated(report.mean(axis=0))
        expected = [[observations.mean(), returns.mean()], [observations.std(), returns.std()]]
        np.testing.assert_allclose(moments.scale.array, expected, rtol=tolerance)


@pytest.mark.parametrize(
    "keywords",
    [
        {"participation": 0.6, "dropout": 0.2},
        {"compressor": "topk", "k": 60, "downlink": "sign"},
        {"secure": True},
        {"secure": True, "dropout": 0.2},
        {"aggregator": "median", "attack": "huge", "attackers": 1},
    ],
    ids=str,
)
def test_the_other_parts_of_a_round_combine(keywords):
    result = run(Corridor(spread=1), agents=4, gamma=0.9, **keywords)
    assert [result.act([cell]) for cell in range(4)] == [1] * 4
    assert result.score.value == -4


@pytest.mark.parametrize("env", [Slider(), "CartPole-v1"], ids=["box", "finite"])
def test_a_resumed_run_is_the_unbroken_one(tmp_path, env):
    keywords = {"participation": 0.6, "rounds": 6}
    run(env, checkpoint=tmp_path / "run.ckpt", callback=stop_at(3), **keywords)
    assert_same(cfrl.run(env, checkpoint=tmp_path / "run.ckpt"), run(env, **keywords))


def test_agents_apart_learn_what_they_learn_together():
    keywords = SHORT | {"participation": 0.6, "dropout": 0.2, "rounds": 6}
    server = cfrl.Server(Slider(), "ppo", **keywords)
    agents = [cfrl.Agent(Slider(), index, "ppo", **keywords) for index in range(3)]
    for round in range(server.rounds):
        asked = server.participants(round)
        server.collect(round, {i: agents[i].respond(round, server.broadcast(round, i)) for i in asked})
    result = cfrl.run(Slider(), "ppo", **keywords)
    np.testing.assert_array_equal(server.q, result.q)
    assert server.act([15]) == result.act([15])


def test_a_hub_masks_it_and_its_result_acts(tmp_path):
    keywords = {name: value for name, value in SHORT.items() if name != "agents"} | {
        "rounds": 4,
        "secure": True,
    }
    with Network(tmp_path) as network:
        network.init(Slider(), algorithm="ppo", **keywords)
        result = network.run(Slider())
    assert (result.rounds, result.score.episodes, result.score.by_agent) == (4, 20, None)
    assert Slider.action_space.contains(result.act([20]))


@pytest.mark.parametrize(
    ("env", "keywords", "message"),
    [
        ("FrozenLake-v1", {}, "FlattenObservation"),
        (gymnasium.wrappers.NormalizeObservation(Slider()), {}, "NormalizeObservation"),
        (
            [Slider(), gymnasium.wrappers.RescaleAction(Slider(), np.float32(0), np.float32(1))],
            {},
            "same spaces",
        ),
        (Slider(), {"minibatches": 65}, "minibatches must be between 1 and 64"),
        (Slider(), {"copies": 2**16, "local_steps": 10**6}, "GB of memory.*lower copies"),
    ],
)
def test_what_is_refused(env, keywords, message):
    with pytest.raises(ValueError, match=message):
        run(env, **{"agents": 2} | keywords)


def test_it_needs_no_pytorch():
    call = "cfrl.run('Pendulum-v1', agents=1, rounds=2, final_episodes=2)"
    script = f"import sys, cfrl; {call}; print('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"
