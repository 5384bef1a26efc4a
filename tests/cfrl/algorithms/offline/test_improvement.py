"""The policy that logs give by default."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from site_logs import LAKES, bandit, learn, log_of, simpsons_sites

import cfrl
from cfrl.results.summary import summary


def machine_cycles():
    """Running costs the age, and replacing 20. One cycle in ten replaces at 5, and the rest at 9."""
    rows = []
    for cycle in range(210):
        last = 5 if cycle % 10 == 0 else 9
        rows += [(age, "run", -age, age + 1, False) for age in range(last)]
        rows.append((last, "replace", -20, 0, False))
    return log_of(rows)


def buses():
    """Return engines that wear out, and a practice that replaces them too late."""
    age = np.arange(40)
    keep = 0.4 * np.eye(40) + 0.6 * np.eye(40)[(age + 1).clip(0, 39)]
    costs = np.column_stack([0.02 * age, np.full(40, 5.0)])
    hazard = 0.01 + 0.05 * age / 40
    model = cfrl.MDP.from_arrays(np.stack([keep, keep[0 * age]], axis=1), -costs, start=0)
    return model, np.column_stack([1 - hazard, hazard])


def test_a_rare_and_better_habit_is_taken_up():
    result = learn(machine_cycles(), 0.99)
    assert [result.act(age) for age in range(6)] == ["run"] * 5 + ["replace"]
    assert result.q[0].max() == pytest.approx(-491, abs=1)


@pytest.mark.parametrize("gamma", [0.99, 0.999, 0.9999])
def test_fleets_do_nearly_as_well_as_is_possible_in_few_rounds_at_any_horizon(gamma):
    model, habit = buses()
    result = learn([cfrl.collect(model, habit, 25, site, max_steps=100) for site in range(4)], gamma)
    best = cfrl.evaluate(model, cfrl.solve(model, gamma).argmax(axis=1), gamma).value
    assert cfrl.evaluate(model, result).value > 1.05 * best
    assert summary(result)["learning_rounds"] <= 30


@pytest.mark.parametrize("settings", [{}, {"secure": True}], ids=str)
def test_a_sites_level_is_not_credited_to_the_action_that_it_prefers(settings):
    result = learn(simpsons_sites(), **settings)
    assert result.act("case") == "old"
    assert result.policy_table()["value"].item() == pytest.approx(0.65, abs=0.05)
    assert result.gain.interval[0] < 0.05 < result.gain.interval[1]


def test_one_wild_reward_changes_only_what_leads_to_it():
    rng = np.random.default_rng(0)
    chances = rng.uniform(0.2, 0.8, (24, 3))
    state, action = rng.integers(24, size=5555), rng.integers(3, size=5555)
    rows = pd.DataFrame({"state": state, "action": action, "terminated": True})
    rows["reward"] = (rng.random(5555) < chances[state, action]).astype(float)
    wild = rows.assign(reward=rows["reward"].mask(rows.index == 7, 999))
    before, after = (learn(cfrl.read_log(frame)) for frame in (rows, wild))
    assert set(np.flatnonzero(before.policy != after.policy)) <= {state[7]}
    assert not after.policy_table()["guess"].any()
    assert after.coverage.counts.sum() == 5555


@pytest.mark.parametrize("factor", [1e-12, 1000, 15e6 / 7])
@pytest.mark.parametrize("settings", [{}, {"secure": True}], ids=str)
def test_scaling_the_rewards_changes_no_action(factor, settings):
    plain = learn(LAKES)
    scaled = learn([dataclasses.replace(log, reward=factor * log.reward) for log in LAKES], **settings)
    np.testing.assert_array_equal(scaled.policy, plain.policy)
    assert scaled.gain.value == pytest.approx(factor * plain.gain.value, rel=1e-3)


def test_a_lucky_action_that_was_seldom_taken_is_not_trusted():
    log = bandit({"usual": (700, 1000), "lucky": (3, 3)})
    assert learn(log).act("case") == "usual"
    assert learn(log, pessimism=0).act("case") == "lucky"


def test_sums_for_each_pair_give_what_the_table_of_moves_gives(monkeypatch):
    by_moves = learn(LAKES)
    monkeypatch.setattr("cfrl.problems.logs.tabular.pooled.MOST_MOVES", 0)
    by_sums = learn(LAKES)
    assert by_sums.rounds > 2 * by_moves.rounds
    np.testing.assert_array_equal(by_sums.policy, by_moves.policy)
    np.testing.assert_allclose(by_sums.q, by_moves.q, atol=0.01)
    assert by_sums.gain.interval == pytest.approx(by_moves.gain.interval, abs=0.01)


def test_episodes_that_all_end_need_no_discount():
    ending = [cfrl.collect(cfrl.MDP.from_env("FrozenLake-v1"), None, 1500, site) for site in range(2)]
    result = learn(ending, 1)
    assert cfrl.evaluate("FrozenLake-v1", result).value > 0.6
    assert result.verdict.better
    cut = cfrl.collect("FrozenLake-v1", episodes=50, seed=0, max_steps=3)
    with pytest.raises(ValueError, match="gamma=1 needs episodes that all end"):
        learn([*ending, cut], 1)
    with pytest.raises(ValueError, match="gamma must be"):
        cfrl.run("FrozenLake-v1", "compfedrl", gamma=1)


@pytest.mark.parametrize("reward", [-1, 0, 1e-20, 1e30])
@pytest.mark.parametrize("actions", [[0, 2, 3], [3, 2]])
def test_an_action_that_nobody_took_is_never_chosen(reward, actions):
    result = learn(log_of([(0, action, reward, None, True) for action in actions], states=2))
    assert set(result.policy) <= set(actions)
    np.testing.assert_allclose(result.q, reward, rtol=1e-6, atol=1e-30)


def test_infeasible_actions_stay_so():
    model = cfrl.MDP.from_arrays(np.ones((1, 2, 1)), [[-np.inf, -1]])
    assert learn(cfrl.collect(model, episodes=1), 0.5).q.tolist() == [[-np.inf, -2]]


def test_steps_that_cannot_be_used_are_counted_in_the_result():
    rows = pd.DataFrame({"episode": [0, 0, 1, 1], "state": 0, "action": 0, "reward": 1, "terminated": False})
    with pytest.warns(RuntimeWarning, match="dropped"):
        result = learn([cfrl.read_log(rows), cfrl.read_log(rows[:2])])
    assert (result.coverage.counts.sum(), result.coverage.dropped) == (3, 3)
    assert "3 more steps" in str(result)
