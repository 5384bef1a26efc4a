"""With nothing but the problem, a run gives a good policy and no alarm. benchmarks/defaults.py has more."""

import dataclasses
import re

import gymnasium
import numpy as np
import pytest
from random_mdps import random_mdp
from run_cases import Corridor
from runs import open_grid
from toy_text import CLIFF, TAXI

import cfrl
from cfrl.algorithms.fedasynq.survey import survey_rewards
from cfrl.problems import Problem
from cfrl.problems.spec import Spec
from cfrl.runs.planning import make_plan, make_side_plan

GRID = "NoisyGrid-11x11-v0"
TOP_50 = {"compressor": "topk", "k": 50}


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("NoisyGrid-17x17w-v0", {}),
        (GRID, {"compressor": "sparsified", "k": 50}),
        (GRID, {"compressor": "sign", "downlink": "sign"}),
        (CLIFF, {"compressor": "topk", "k": 5, "agents": 4}),
        (TAXI, TOP_50),
        ("NoisyGrid-17x17w-v0", {"algorithm": "speedy"}),
    ],
    ids=str,
)
def test_the_policy_is_the_best_one(env, settings):
    result = cfrl.run(env, seed=0, **settings)
    assert result.value == pytest.approx(result.optimal_value)


def test_frozen_lake_is_learnt_at_a_discount_that_succeeds_and_the_summary_names_it():
    result = cfrl.run("FrozenLake-v1", seed=0)
    assert cfrl.evaluate("FrozenLake-v1", result, gamma=1).value == pytest.approx(14 / 17)
    assert str(result).startswith("FrozenLake-v1: compfedrl, no compression\n  run     gamma 0.99,")


def test_the_error_of_the_demo_falls_to_the_end():
    rmse = cfrl.run(GRID, "speedy", seed=0).rmse
    assert (rmse < 1.25 * np.minimum.accumulate(rmse)).all()
    assert rmse[-1] < 1.1 * rmse.min()


def test_cheap_samples_go_to_near_ties():
    result = cfrl.run(gymnasium.make("NoisyGrid-17x17w-v0", slip=0.2), seed=1, threads=1, **TOP_50)
    assert result.value == pytest.approx(result.optimal_value, rel=0.02)


def stepped(env, scale=1.0):
    return gymnasium.wrappers.TransformReward(env, lambda reward: scale * reward)


def test_trajectories_reach_a_far_goal_behind_noisy_rewards():
    result = cfrl.run(GRID, "fedasynq", agents=8, seed=0)
    assert result.value == pytest.approx(result.optimal_value)


def endless(offset, states=60):
    """Return a random world without ends, whose rewards lie within 1 of `offset`."""
    mdp = random_mdp(np.random.default_rng(0), states, 4)
    return dataclasses.replace(mdp, reward=mdp.reward + offset, max_steps=200)


@pytest.mark.parametrize("offset", [-100, 0, 5])
def test_an_offset_of_all_rewards_changes_nothing_in_a_world_without_ends(offset):
    result = cfrl.run(endless(offset), "fedasynq", agents=8, seed=0)
    assert result.optimal_value - result.value < 0.5  # a random policy loses 50
    assert result.config.q0 == pytest.approx(result.optimal_value, abs=15)


def test_speedy_starts_at_the_level_of_an_offset():
    world, settings = endless(-100, states=25), {"agents": 4, "seed": 0, "compressor": "topk", "k": 5}
    result = cfrl.run(world, "speedy", **settings)
    assert result.optimal_value - result.value < 0.5
    assert result.config.q0 == pytest.approx(-10_000, abs=10)
    assert make_plan(world, "speedy", rounds=result.rounds, samples=result.config.samples).config.q0 is None
    assert make_plan(endless(1), "speedy").config.q0 is None


def test_a_downlink_that_picks_at_random_does_not_overshoot():
    result = cfrl.run(endless(0, states=25), agents=8, seed=0, downlink="randk", downlink_k=10)
    assert result.optimal_value - result.value < 0.5


def test_noise_does_not_raise_the_level_of_the_first_table():
    noisy = dataclasses.replace(
        endless(0), reward=0 * endless(0).reward, noise_std=1, noisy=np.ones(60, bool)
    )
    assert abs(make_plan(noisy, "fedasynq").config.q0) < 10  # a plain max over the walk's means gives 19


def ring(rewards, traps=()):
    """Return a world without ends, in which an agent steps left or right, unless it is in a trap."""
    states = np.arange(len(rewards))
    following = np.where(
        np.isin(states, traps)[:, None], states[:, None], (states[:, None] + [-1, 1]) % len(states)
    )
    return cfrl.MDP.from_arrays(np.eye(len(states))[following], np.array(rewards, float), start=0)


def first_value(world):
    return make_plan(dataclasses.replace(world, max_steps=100), "fedasynq").config.q0


def test_the_level_is_not_that_of_the_traps_in_which_a_walk_spends_its_steps():
    assert first_value(ring([1, 1, 1, 1, -9, 1, 1, 1], traps=[4])) == pytest.approx(100)


def test_zeros_stay_while_the_walk_has_found_only_one_cost_and_not_every_state():
    assert first_value(ring([-1, -1, -1, -1, 0, -1, -1, -1], traps=[2, 6])) is None
    assert first_value(ring([-1, -1, -2, -1, 0, -1, -1, -1], traps=[2, 6])) == pytest.approx(-100)


def test_an_episode_that_never_leaves_a_trap_is_refused_before_the_run():
    world = ring([1, 1, 0, 1], traps=[2])
    with pytest.raises(ValueError, match="came to state 2 and did not leave it"):
        make_plan(world, "fedasynq")
    assert make_plan(world, "fedasynq", learning_rate=0.1).config.learning_rate == 0.1
    assert first_value(world) == pytest.approx(100)  # with a time limit


def test_rewards_that_drown_in_noise_get_a_low_rate_in_a_world_without_ends_too():
    bandit = cfrl.MDP.from_arrays(np.ones((1, 3, 1)), [[0.1, 0.2, 0.25]])
    noisy = dataclasses.replace(bandit, noise_std=1, noisy=np.ones(1, bool))
    assert make_plan(noisy, "fedasynq", agents=8).config.learning_rate < 0.1


def test_worlds_whose_values_lie_far_apart_get_short_rounds():
    steps = [make_plan([endless(2), endless(other)], "fedasynq").config.local_steps for other in (2.01, 5)]
    assert steps[0] > steps[1] == 100


def test_a_far_goal_in_a_world_of_costs_is_sought_from_zeros_and_for_longer():
    grid = cfrl.MDP.from_env(open_grid(24, noise_std=0))
    costs = dataclasses.replace(grid, reward=np.where(grid.terminated, 0.0, -1.0), max_steps=200)
    result = cfrl.run(costs, "fedasynq", agents=8, gamma=0.99, local_steps=1000, seed=0)
    assert (result.config.q0, result.value) == (None, pytest.approx(result.optimal_value))


@pytest.mark.parametrize(
    "links",
    [
        {"downlink": "topk", "downlink_k": 10},
        {"downlink": "randk", "downlink_k": 20},
        {"compressor": "randk", "k": 10},
        {"compressor": "lq", "norm": 1.2},
    ],
)
def test_trajectories_stay_stable_behind_coarse_links(links):
    result = cfrl.run(endless(0, states=25), "fedasynq", agents=8, seed=0, **links)
    assert result.optimal_value - result.value < 0.5
    assert result.rmse[-1] < 2
    assert make_plan(endless(0), "fedasynq", learning_rate=0.1, **links).config.server_rate == 0.8


@pytest.mark.parametrize("algorithm", ["compfedrl", "speedy", "fedasynq"])
def test_one_number_fills_the_first_table(algorithm, tmp_path):
    world = random_mdp(np.random.default_rng(0), 6, 3, infeasible=True)
    settings = {"agents": 2, "rounds": 40, "seed": 0, "gamma": 0.5}
    result = cfrl.run(world, algorithm, q0=7, **settings)
    assert result.q.tolist() == cfrl.run(world, algorithm, q0=np.full((6, 3), 7), **settings).q.tolist()
    result.save(tmp_path / "result.npz")
    assert cfrl.load(tmp_path / "result.npz").config.q0 == 7
    with pytest.raises(ValueError, match="q0 must be"):
        cfrl.run(world, algorithm, q0=np.inf)


def test_trajectories_in_worlds_that_differ_do_not_follow_one_agent():
    result = cfrl.run("WindyCliff", "fedasynq", seed=0)
    assert result.value > 0.95 * result.optimal_value


class RiverSwim(gymnasium.Env):
    """Strehl and Littman (2008). Drifting down pays a little at once, and swimming up much more at last."""

    observation_space, action_space = gymnasium.spaces.Discrete(6), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return 0, {}

    def step(self, swims):
        luck, before = self.np_random.random(), self.place
        move = int(luck < 0.3) - int(luck > 0.9) if swims else -1
        self.place = min(max(before + move, 0), 5)
        return self.place, {(0, 0): 5, (5, 1): 3000}.get((before, swims), 0), False, False, {}


def test_a_small_reward_nearby_does_not_hide_a_large_one_in_a_small_live_world():
    assert cfrl.run(gymnasium.wrappers.TimeLimit(RiverSwim(), 200), seed=0).policy.tolist() == [1] * 6


def test_a_small_world_with_no_such_reward_is_explored_greedily_enough_for_a_far_goal():
    costly = gymnasium.wrappers.TransformReward(RiverSwim(), lambda reward: -1.0)
    assert [make_plan(env, seed=0).config["behaviour"] for env in (RiverSwim(), costly)] == [0.9, 0.5]


def test_noise_is_no_pay_for_staying_put():
    assert not survey_rewards(make_plan(Corridor()).problem).pays_to_stay


def test_a_live_environment_gets_more_steps_for_noise_whatever_its_unit():
    def steps(scale, **noise):
        method = make_plan(stepped(gymnasium.make(GRID, **noise), scale)).method
        return method.rounds * method.local_steps

    assert steps(1e-6) == steps(1e6) > 10 * steps(1, noise_std=0)


def test_noise_that_a_live_run_cannot_average_out_is_told_with_settings_that_are_not_cut():
    env = stepped(gymnasium.make("NoisyGrid-17x17w-v0"))
    with pytest.warns(RuntimeWarning, match="would do") as caught:
        make_plan(env)
    advice = {name: int(value) for name, value in re.findall(r"(\w+)=(\d+) ", str(caught[0].message))}
    method = make_plan(env, **advice).method
    assert method.decay_rounds == pytest.approx(method.rounds, rel=0.05)


def test_an_agent_takes_the_steps_of_a_server_that_sees_no_noise():
    settings = {"algorithm": "fedasynq", "agents": 2, "seed": 0}
    agent, server = (
        make_side_plan(GRID, settings).method,
        make_side_plan(Problem.unseen("", Spec.of_shape(121, 4)), settings).method,
    )
    assert (agent.rounds, agent.local_steps) == (server.rounds, server.local_steps)


def test_errors_of_trajectories_count_the_states_that_can_be_reached(tmp_path):
    result = cfrl.run(TAXI, "fedasynq", agents=8, seed=0)
    assert result.value > 0.98 * result.optimal_value
    assert result.rmse[-1] < 0.5
    _, _, passenger, destination = np.unravel_index(np.arange(500), (5, 5, 5, 4))
    error = (result.q - result.q_star)[passenger != destination]
    assert (result.rmse[-1], result.max_error[-1]) == pytest.approx(
        (np.sqrt(np.mean(error**2)), abs(error).max())
    )
    result.save(tmp_path / "run.npz")
    text = str(cfrl.load(tmp_path / "run.npz"))
    assert "over the 400 states" in text
    assert " of 400)" in text


def test_a_table_from_live_environments_is_scored_on_fresh_episodes(tmp_path):
    def paying(amount):
        return gymnasium.wrappers.TransformReward(
            gymnasium.make("FrozenLake-v1"), lambda reward: reward + amount
        )

    worlds = [paying(0), paying(0.1)]
    result = cfrl.run(worlds, rounds=15, seed=0)
    truth = cfrl.evaluate(worlds, result, gamma=1, episodes=100, seed=1)
    assert result.score.by_agent == pytest.approx(truth.by_agent, abs=0.2)
    assert result.score.value == pytest.approx(truth.by_agent.mean(), abs=0.2)
    result.save(tmp_path / "run.npz")
    assert f"return  {result.score}" in str(cfrl.load(tmp_path / "run.npz"))
    assert "the worst is agent 0's" in str(result)


def test_a_time_limit_bounds_what_can_be_reached():
    envs = [gymnasium.make("NoisyGrid-v0", layout=["S.......G"], start=(0, at), max_steps=2) for at in (0, 5)]
    assert "over the 5 states" in str(cfrl.run(envs, "fedasynq", rounds=1, seed=0))


def test_few_shot_learning_corrects_for_worlds_that_differ():
    usual, enough = (cfrl.run("Garnet", "fewshot", seed=0, corrections=count) for count in (None, 3))
    assert usual.rmse[-1] < 1.1 * enough.rmse[-1]


def test_speedy_allows_for_a_coarse_compressor():
    links = {"compressor": "lq", "dropout": 0.3, "quorum": 4}
    assert cfrl.run("NoisyGrid-5x5-v0", "speedy", agents=7, seed=3, **links).rmse[-1] < 0.01


def test_the_old_keywords_give_a_constant_rate():
    old = {"gamma": 0.8, "agents": 50, "rounds": 1000, "learning_rate": 0.01, "local_epochs": 10}
    assert set(make_plan(GRID, **old).method.rates(0, 1000)) == {np.float32(0.01)}


def test_a_default_schedule_does_not_depend_on_the_rounds(tmp_path):
    cfrl.run("NoisyGrid-5x5-v0", seed=0, rounds=100, checkpoint=tmp_path / "run")
    extended = cfrl.run("NoisyGrid-5x5-v0", rounds=500, checkpoint=tmp_path / "run")
    assert np.array_equal(extended.q, cfrl.run("NoisyGrid-5x5-v0", seed=0, rounds=500).q)


@pytest.mark.parametrize("algorithm", ["compfedrl", "fedasynq", "speedy", "fewshot"])
def test_a_budget_that_cannot_be_enough_is_told_before_the_run_with_what_would_do(algorithm):
    with pytest.warns(RuntimeWarning, match=r"the policy may be poor.*(rounds|samples)=\d+ would do"):
        make_plan("NoisyGrid-17x17w-v0", algorithm, gamma=0.9999)


def test_the_result_keeps_that_warning():
    with pytest.warns(RuntimeWarning, match="would do") as caught:
        result = cfrl.run(GRID, gamma=0.9999, callback=lambda round, q: True)
    assert result.warnings == (str(caught[0].message),)
