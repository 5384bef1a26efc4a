"""The verdict with which a run on logs opens."""

import numpy as np
import pandas as pd
import pytest
from site_logs import LAKES, bandit, learn, log_of

import cfrl
from cfrl.problems.logs.gain import in_first_half


def first_line(result):
    return str(result).splitlines()[1]


def test_the_three_verdicts_open_the_summary_and_are_saved(tmp_path):
    cases = {
        "better than practice: a gain of +0.2": bandit({"old": (300, 1000), "new": (700, 1000)}),
        "not shown to be better than practice": bandit({"old": (50, 100), "new": (53, 100)}),
        "cannot be judged: it takes at least 10 episodes": bandit({"old": (1, 3), "new": (2, 3)}),
    }
    for words, log in cases.items():
        result = learn(log)
        result.save(tmp_path / "run.npz")
        assert first_line(result).startswith(f"  verdict {words[:-1]}")
        assert cfrl.load(tmp_path / "run.npz").verdict == result.verdict
        assert (result.gain is None) == words.startswith("cannot")


def test_no_episode_judges_a_policy_that_it_taught():
    """No action is better than another, so a policy that judged itself would show a gain."""
    rng, gains = np.random.default_rng(0), []
    for _ in range(20):
        rows = {"state": rng.integers(30, size=900), "action": rng.integers(3, size=900)}
        log = cfrl.read_log(pd.DataFrame(rows | {"reward": rng.normal(size=900), "terminated": True}))
        gains.append(learn(log, pessimism=0).gain)
    assert abs(np.mean([gain.value for gain in gains])) < 0.04  # on its own rows it would be about 0.27
    assert sum(gain.interval[0] > 0 for gain in gains) <= 1


def test_the_halves_part_whole_episodes_evenly():
    log = LAKES[0]
    halves = pd.Series(in_first_half(log)).groupby(log.to_frame()["episode"])
    assert (halves.nunique() == 1).all()
    assert halves.first().sum() == 200


def test_sites_that_share_no_action_cannot_be_judged():
    result = learn([bandit({"old": (400, 1000)}), bandit({"new": (800, 1000)})])
    assert result.gain is None
    assert "share no action" in first_line(result)


@pytest.mark.parametrize(("gamma", "judged"), [(0.9, True), (0.95, False)])
def test_no_gain_is_claimed_beyond_the_episodes_horizon(gamma, judged):
    model = cfrl.MDP.from_arrays(np.ones((1, 2, 1)), [[0, 1]])
    result = learn(cfrl.collect(model, episodes=100, seed=0, max_steps=10), gamma)  # 0.95¹⁰ is 0.6
    assert result.act(0) == 1
    assert result.verdict.better == judged
    assert ("lower gamma to about 0.933" in str(result)) != judged


def test_no_gain_is_claimed_where_the_state_hides_what_matters():
    """A dose costs 0.1, and moves a measurement within its bin, which pays 1 at the second visit."""
    rng, rows = np.random.default_rng(0), []
    for patient, (first, second) in enumerate(rng.choice(["none", "dose"], (2000, 2)).tolist()):
        rows.append(("visit 1", first, -0.1 * (first == "dose"), "visit 2", False, patient))
        rows.append(("visit 2", second, (first == "dose") - 0.1 * (second == "dose"), None, True, patient))
    result = learn(log_of(rows), 0.99)
    assert result.gain is None
    assert "the state does not hold all that matters" in first_line(result)


def test_an_action_gets_no_credit_for_being_taken_early():
    """Every study ends after 12 weeks. Raising the dose does nothing, and is usual only early on."""
    rng, week = np.random.default_rng(0), np.tile(np.arange(12), 400)
    raised = rng.random(len(week)) < np.where(week < 3, 0.3, 0.02)
    rows = pd.DataFrame({"episode": np.arange(400).repeat(12), "step": week, "terminated": week == 11})
    rows = rows.assign(action=np.where(raised, "raise", "keep"), reward=rng.integers(2, size=len(week)))
    without, with_time = (learn(cfrl.read_log(rows.assign(state=state))) for state in (0, week))
    assert "add the time to the state" in without.verdict.reason
    assert with_time.gain.interval[0] < 0 < with_time.gain.interval[1]


def test_no_policy_outlasts_the_end_of_the_study():
    """The dose cannot be raised in an episode's last week, so raising it seems to keep the episode going."""
    rng, lengths = np.random.default_rng(0), np.random.default_rng(1).geometric(0.03, 300).clip(max=24)
    rows = pd.DataFrame({"episode": np.arange(300).repeat(lengths), "state": 0, "reward": 1.0})
    rows["terminated"] = rows["episode"].diff(-1) != 0
    rows["action"] = np.where((rng.random(len(rows)) < 0.1) & ~rows["terminated"], "raise", "keep")
    log = cfrl.read_log(rows)
    assert "add the time to the state" in cfrl.evaluate(log, {0: "raise"}, 0.9).verdict.reason


def test_rows_in_no_known_order_teach_a_policy_but_show_no_gain():
    rows = [(state, 0, float(state == 3), state + 1, state == 3) for state in range(4)] * 200
    log = log_of([rows[row] for row in np.random.default_rng(0).permutation(800)])
    result = learn(log, 0.9)
    assert result.q[0, 0] == pytest.approx(0.9**3)
    assert "do not say where their episodes start" in result.verdict.reason
    with pytest.raises(ValueError, match="where their episodes start"):
        cfrl.evaluate(log, result)


def test_a_private_run_has_no_gain():
    result = learn(LAKES, epsilon=5, value_range=(0, 1))
    assert result.gain is None
    assert "with epsilon" in first_line(result)


def test_a_run_that_ends_early_keeps_its_policy_and_says_so():
    whole, short = learn(LAKES), learn(LAKES, rounds=12)
    np.testing.assert_array_equal(short.q, whole.q)
    assert short.coverage.converged
    assert "ended before the gain was estimated" in first_line(short)
    assert "NOT converged" in str(learn(LAKES, rounds=3))
    nothing = str(learn(LAKES, rounds=1))
    assert "ended before anything was learnt" in nothing
    assert "nobody acted" not in nothing


def test_each_site_gets_the_gain_on_its_own_rows(tmp_path):
    logs = [bandit({"old": (300, 1000), "new": (better, 1000)}) for better in (900, 500)]
    sent = learn(logs)._for_members()
    own = [sent._judged_by(log) for log in logs]
    assert [result.own_gain.value for result in own] == pytest.approx([0.3, 0.1], abs=0.01)
    assert sent.own_gain is None
    own[0].save(tmp_path / "own.npz")
    assert "on this site's rows alone, better than practice" in str(cfrl.load(tmp_path / "own.npz"))


def test_a_harm_that_the_logs_have_missed_lies_within_the_interval():
    """Each half has too few rows to dare the new action, and all rows together do. Its harm is 2%."""
    result = learn(bandit({"old": (1881, 1900), "new": (100, 100)}))
    assert result.act("case") == "new"
    assert result.gain.interval[0] < 0.98 - 0.99
