"""Judging a policy on logs with measurements."""

import numpy as np
import pandas as pd
import pytest
from measured_logs import BEST_GAIN, clinic, decisions, learn, two_visits

import cfrl
from cfrl.problems.logs.measured.site import Half
from cfrl.problems.logs.measured.weighing import _returns


def best(kg):
    return "treat" if kg > 80 else "wait"


def covers(evaluation, truth, width):
    low, high = evaluation.gain.interval
    return low < truth < high < low + width


def test_each_form_of_policy():
    logs = [two_visits(seed) for seed in range(2)]
    for policy, truth in (
        (lambda state: "dose" if state["visit"] == 1 and state[0] > 140 else None, 0.445),
        ({1: "none"}, -0.445),
        ({1: {"dose": 0.75, "none": 0.25}}, 0.2225),
    ):
        assert covers(cfrl.evaluate(logs, policy, 0.99), truth, 0.15)
    with pytest.raises(ValueError, match="'dosse'"):
        cfrl.evaluate(logs, lambda state: "dosse", 0.99)
    with pytest.raises(TypeError, match="states are measurements"):
        cfrl.evaluate(decisions(clinic(0)), np.zeros(3, int), 0.99)


def test_a_result_on_other_logs_and_on_its_own(tmp_path):
    def with_wards(seed, wards):
        frame = clinic(seed, 1200).assign(ward=np.resize(wards, 1200), age=np.linspace(20.5, 80, 1200))
        return frame.assign(reward=frame.reward + (frame.ward == "b"))

    own = decisions(with_wards(0, ["a", "b", "c"]))
    result = learn(own)
    result.save(tmp_path / "result.npz")
    # Here the columns, the labels and the actions are all in another order, and a third of the rows are new.
    frame = with_wards(1, ["c", "0", "b"]).iloc[:, ::-1]
    other = decisions(frame, actions=["wait", "refer", "treat"])
    evaluation = cfrl.evaluate(other, tmp_path / "result.npz")
    assert covers(evaluation, 2 / 3 * 0.19, 0.1)
    as_function = cfrl.evaluate(
        other, lambda state: result.act(dict(zip(("age", "ward", "kg"), state, strict=True))), 0.99
    )
    assert evaluation.gain.value == pytest.approx(as_function.gain.value, abs=1e-3)

    with pytest.warns(RuntimeWarning, match="cross-fitted"):
        assert cfrl.evaluate(own, result).gain.value == pytest.approx(result.gain.value, abs=1e-3)
    with pytest.warns(RuntimeWarning, match="flatter"):
        assert not cfrl.evaluate(
            decisions(pd.concat([with_wards(0, ["a", "b", "c"]), frame])), result
        ).verdict.better
    with pytest.raises(ValueError, match="label columns"):
        cfrl.evaluate(decisions(frame.drop(columns="ward")), result)


def test_practice_that_goes_by_the_state_is_weighed_out():
    frame = clinic(0, 6000, lambda kg: np.where(kg > 80, 0.2, 0.8))
    assert covers(
        cfrl.evaluate(decisions(frame.assign(reward=frame.reward + frame.kg / 10)), best, 0.99), 0.32, 0.12
    )


def by_a_rule(seed, rule, columns=1, rows=8000):
    """Practice follows a rule that is right, but tosses a coin in a fifth of the rows."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, columns)), columns=list("xyz"[:columns]))
    ill = rule(*frame.to_numpy().T)
    treated = np.where(rng.random(rows) < 0.2, rng.random(rows) < 0.5, ill)
    reward = ill + 0.5 * (treated == ill) + rng.normal(0, 0.3, rows)
    return decisions(frame.assign(action=treated.astype(int), reward=reward))


def test_the_threshold_of_practices_rule_does_not_flatter_a_policy():
    """Moving the threshold wins 0.05 from the coin, and loses 0.5 on the 7.9% of the rows in between."""
    logs = [by_a_rule(seed, lambda x: x > 0) for seed in range(2)]
    assert covers(cfrl.evaluate(logs, lambda x: int(x > 0.2), 0.99), 0.05 - 0.5 * 0.0793, 0.05)


def test_a_rule_with_corners_leaves_room():
    def rule(x, y, z):
        return (x > 0) & (y > -0.3) | (z > 1)

    def near(state):
        return int(rule(*np.subtract(state, 0.15)))

    points = np.random.default_rng(9).normal(size=(3, 400_000))
    truth = 0.05 - 0.5 * np.mean(rule(*points) != rule(*(points - 0.15)))
    assert covers(cfrl.evaluate([by_a_rule(seed, rule, 3) for seed in range(3)], near, 0.99), truth, 0.2)


def test_a_column_of_propensities_removes_what_the_state_does_not_show():
    """Practice treats the patients that it knows to be strong. Treating does nothing."""
    rng = np.random.default_rng(0)
    strong = rng.random(5000) < 0.5
    chance = np.where(strong, 0.8, 0.2)
    treated = rng.random(5000) < chance
    frame = clinic(0, 5000).assign(action=np.where(treated, "treat", "wait"), reward=1.0 * strong)
    always = {"treat": 1.0}
    assert cfrl.evaluate(decisions(frame), always, 0.99).gain.value > 0.25
    known = decisions(frame.assign(propensity=np.where(treated, chance, 1 - chance)))
    assert covers(cfrl.evaluate(known, always, 0.99), 0, 0.1)
    wrong = cfrl.evaluate(decisions(frame.assign(propensity=0.25)), always, 0.99)
    assert wrong.gain is None
    assert "do not fit" in wrong.verdict.reason


def test_a_harm_that_was_never_seen_leaves_room():
    frame = clinic(0, 2040).assign(action=np.where(np.arange(2040) % 51, "old", "new"))
    frame["reward"] = -1.0 * (np.arange(2040) % 102 == 1)
    low, high = cfrl.evaluate(decisions(frame), {"new": 1.0}, 0.99).interval
    assert -0.5 < low < -0.05
    assert high == 0


def test_the_fitted_function_cannot_vouch_for_what_practice_never_tried():
    frame = clinic(0, 4000, lambda kg: 0.5 * (kg < 75))
    frame["reward"] = (frame.action == "treat") * frame.kg / 80
    with pytest.warns(RuntimeWarning, match="too thin"):
        evaluation = cfrl.evaluate(decisions(frame), lambda kg: "treat" if kg > 70 else "wait", 0.99)
    assert evaluation.coverage < 0.6
    assert not evaluation.verdict.better


def test_the_intervals_hold():
    intervals = np.array(
        [cfrl.evaluate(decisions(clinic(seed, 200)), best, 0.99).gain.interval for seed in range(20)]
    )
    assert np.count_nonzero((intervals[:, 0] < BEST_GAIN) & (intervals[:, 1] > BEST_GAIN)) >= 18
    assert np.count_nonzero(intervals[:, 0] > 0) >= 14


def test_returns_stay_within_their_episodes():
    log = cfrl.collect("CartPole-v1", episodes=30, seed=0, max_steps=20)
    half, rng = Half(log, np.arange(len(log)), 0.9), np.random.default_rng(0)
    reward, tails = rng.normal(size=(2, len(log)))
    expected, later = np.empty(len(log)), 0
    for row in reversed(range(len(log))):
        if row + 1 == len(log) or log._first[row + 1]:
            later = 0 if log.terminated[row] else tails[row]
        expected[row] = later = reward[row] + 0.9 * later
    assert _returns(half, reward, tails, 0.9) == pytest.approx(expected)
    going = ~log.terminated
    assert (half.states.measurements[half.following][going] == log.next_measurements[going]).all()
