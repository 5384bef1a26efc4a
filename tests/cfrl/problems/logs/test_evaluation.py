"""A policy's value from logs: by hand, against the model, and how often its interval is right."""

import numpy as np
import pytest
from site_logs import log_of, simpsons_sites

import cfrl
from cfrl.problems import as_problem

LAKE = as_problem("FrozenLake-v1").model
BEST = cfrl.solve(LAKE, 0.95).argmax(axis=1)


def test_by_hand_with_an_action_that_nobody_took():
    log = log_of([(0, 0, 1, 1, False), (1, 0, 4, None, True)] * 50)
    known = cfrl.evaluate(log, [0, 0], 0.5)
    assert (known.value, known.coverage, known.episodes) == pytest.approx((3, 1, 50))
    assert 2.8 < known.interval[0] < 3 < known.interval[1] < 3.2
    with pytest.warns(RuntimeWarning, match="too thin.*50.0% of its episodes"):
        guess = cfrl.evaluate(log, [0, 1, 0], 0.5)
    assert guess.interval[0] < 2.6
    assert "cover 66.6% of the policy's steps" in str(guess)
    with pytest.warns(RuntimeWarning, match="seen fewer than 10 times"):
        cfrl.evaluate(log_of([(0, 0, 1, 0, True)] * 5), [0], 0.5)


def test_the_interval_of_a_mean():
    estimate = cfrl.evaluate(log_of([(0, 0, 1, 0, True), (0, 0, -1, 0, True)] * 200), [0], 0.9)
    assert estimate.interval == pytest.approx((-1.966 / 399**0.5, 1.966 / 399**0.5), rel=1e-2)


def test_a_long_corridor():
    log = log_of([(s, 0, 1, s + 1, s == 599) for s in range(600)] * 30)
    assert cfrl.evaluate(log, np.zeros(601), 0.999).value == pytest.approx((1 - 0.999**600) / 0.001)


def test_sites_that_are_alike_give_about_what_their_pooled_rows_give():
    frame = cfrl.collect(LAKE, episodes=3000, seed=0).to_frame()
    sites = [cfrl.read_log(part) for _, part in frame.groupby(frame.episode.clip(0, 40) // 20)]
    apart, pooled = (cfrl.evaluate(logs, BEST, 0.95) for logs in (sites, cfrl.read_log(frame)))
    assert (apart.value, *apart.interval) == pytest.approx((pooled.value, *pooled.interval), abs=0.01)


def test_the_interval_holds_the_true_value_as_often_as_it_says():
    truth, behaviour = cfrl.evaluate(LAKE, BEST, 0.95).value, 0.1 + 0.6 * np.eye(4)[BEST]
    found = [cfrl.evaluate(cfrl.collect(LAKE, behaviour, 500, seed), BEST, 0.95) for seed in range(150)]
    assert 0.9 <= np.mean([one.interval[0] <= truth <= one.interval[1] for one in found]) < 1
    margin = np.mean([one.interval[1] - one.value for one in found])
    assert margin == pytest.approx(1.96 * np.std([one.value for one in found]), rel=0.2)


def test_a_loop_that_was_seen_once_costs_only_the_episodes_that_reach_it():
    ends = [(0, 0, reward, None, True) for reward in (0, 1)] * 500
    with_loop = log_of([*ends, (0, 0, 0, 1, False), (1, 0, 0, 1, False)])
    plain, estimate = (cfrl.evaluate(log, [0, 0], 0.999) for log in (log_of(ends, states=2), with_loop))
    # One episode in 1,001 goes there, and may be worth anything from 0 to 1.
    assert estimate.interval == pytest.approx(
        (plain.interval[0] - 0.0005, plain.interval[1] + 0.0005), abs=1e-3
    )


def test_the_interval_stays_within_the_range_of_values():
    log = log_of([(0, 0, 1, None, True)] + [(0, 0, 0, None, True)] * 39)
    # The exact interval for 1 in 40 ends at 0.13.
    assert cfrl.evaluate(log, [0], 0.9).interval == pytest.approx((0, 0.13), abs=0.02)


def test_a_sites_level_is_not_credited_to_the_action_that_it_prefers():
    old, new = (cfrl.evaluate(simpsons_sites(), {"case": action}, 0.9) for action in ("old", "new"))
    assert (old.value, new.value, new.gain.practice) == pytest.approx((0.65, 0.55, 0.6), abs=0.005)
    assert old.verdict.better
    assert new.gain.interval[1] < 0


def test_an_outcome_that_was_never_seen_still_has_a_chance():
    rows = [("case", "old", -float(row < 20), None, True) for row in range(2000)]
    found = cfrl.evaluate(log_of(rows + [("case", "new", 0, None, True)] * 40), {"case": "new"}, 0.9)
    assert found.interval == pytest.approx((-0.075, 0), abs=0.01)
    assert not found.verdict.better
