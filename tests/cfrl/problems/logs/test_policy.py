"""Acting on records in the logs' own labels."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from site_logs import learn, log_of

import cfrl
from cfrl.algorithms.offline.personal import PooledMeans


@pytest.fixture(scope="module")
def wards():
    """Treating pays where the risk is high. Nobody has acted in the ward C."""
    rows = [
        (ward, risk, care, float((care == "treat") == (risk == 2)), True)
        for ward, count in (("A", 20), ("B", 4))
        for risk in (1, 2)
        for care in ["treat", "wait"] * count + ["wait"]
    ]
    frame = pd.DataFrame(rows, columns=["Ward", "risk", "care", "reward", "terminated"])
    states = [(ward, risk) for ward in "ABC" for risk in (1, 2)]
    return learn(cfrl.read_log(frame, columns={"state": ["Ward", "risk"], "action": "care"}, states=states))


def test_a_record_may_be_a_tuple_a_dict_or_a_row(wards):
    frame = pd.DataFrame({"risk": [2], "note": "x", "Ward": "A"})
    records = [("A", 2), {"ward": "a", "risk": 2.0}, frame.iloc[0], next(frame.itertuples())]
    assert [wards.act(record) for record in records] == ["treat"] * 4
    with pytest.raises(ValueError, match="one column 'risk'"):
        wards.act({"Ward": "A"})


def test_what_lies_outside_the_logs_is_left_to_practice(wards):
    assert [wards.act(record) for record in [("C", 1), ("D", 1), ("A", None)]] == [None] * 3
    assert wards.act(("C", 2), default="as usual") == "as usual"
    assert wards.policy[4:].tolist() == [1, 1]  # "wait" is the most common action


def test_a_dataframe_gives_a_series_with_its_index(wards):
    frame = pd.DataFrame(
        {"risk": [2, 1, np.nan, 2, 1], "Ward": ["A", "B", "A", "C", None]}, index=list("vwxyz")
    )
    expected = pd.Series(["treat", "wait", "-", "-", "-"], frame.index, object, "care")
    for records in (frame, frame.astype("category"), frame.convert_dtypes()):
        pd.testing.assert_series_equal(wards.act(records, default="-"), expected)
    assert wards.act(frame[:0]).empty


def test_a_mask_never_leads_to_an_action_that_nobody_took():
    result = learn(log_of([(0, action, action, None, True) for action in (0, 1)] * 20, actions=3))
    assert [result.act(0, mask) for mask in ([1, 1, 1], [1, 0, 1], [0, 0, 1])] == [1, 0, None]


def test_members_are_sent_the_same_decisions_and_no_small_count(wards, tmp_path):
    wards._for_members().save(tmp_path / "sent.npz")
    sent, table = cfrl.load(tmp_path / "sent.npz"), wards.policy_table()
    assert sent.act(table).tolist() == wards.act(table).tolist()
    assert sent.policy_table()["count"].tolist() == [21, 20, *["under 10"] * 4]
    with np.load(tmp_path / "sent.npz") as file:
        assert set(file["counts"].ravel()) == {0, 20, 21}


@pytest.mark.parametrize("is_a_sites", [False, True])
def test_a_state_that_is_left_to_practice_has_no_action_anywhere(wards, is_a_sites, tmp_path):
    result = wards._for_members() if is_a_sites else wards
    assert result.policy_table()["care"].fillna("").tolist() == ["wait", "treat", "wait", "treat", "", ""]
    assert "2 states left to practice, since nobody acted: ('C', 1), ('C', 2)" in str(result)
    assert "2 states with fewer than 10 steps behind the action: ('B', 1), ('B', 2)" in str(result)

    result.save_policy(tmp_path / "policy.csv")
    later = pd.DataFrame({"Ward": "C", "risk": 1, "care": ["treat", "wait"] * 50, "reward": [1.0, 0.0] * 50})
    log = cfrl.read_log(later, columns={"state": ["Ward", "risk"], "action": "care"}, ends="every")
    assert cfrl.evaluate(log, tmp_path / "policy.csv", 0.9).value == pytest.approx(0.5)


@pytest.mark.parametrize("busy_rows", [1, 30])
def test_members_are_sent_nothing_of_the_reward_of_a_single_row(busy_rows, tmp_path):
    def sent(reward):
        rows = [("busy", "wait", 1, None, True)] * busy_rows + [("rare", "treat", reward, None, True)]
        logs = [log_of(rows), log_of([("busy", "wait", 1, None, True)])]
        learn(logs, personal=True)._for_members().save(tmp_path / "sent.npz")
        return cfrl.load(tmp_path / "sent.npz")

    low, high = sent(-0.5), sent(0.75)
    np.testing.assert_array_equal(low.q, high.q)
    np.testing.assert_array_equal(*(result._section(PooledMeans).values for result in (low, high)))
    assert [low.act(state) for state in ("busy", "rare")] == ["wait", "treat"]
    assert low.policy_table()["value"].isna().tolist() == [busy_rows < 10, True]


def test_members_are_not_sent_a_small_count_of_dropped_steps(wards):
    assert [replace(wards.coverage, dropped=steps).for_members().dropped for steps in (9, 10)] == [0, 10]


def test_an_environment_may_have_states_that_the_logs_lack():
    frame = cfrl.collect("FrozenLake-v1", episodes=3000, seed=0).to_frame()
    frame["next_state"] = frame["next_state"].mask(frame["terminated"]).astype("Int64")
    result = learn(cfrl.read_log(frame), 0.99)
    assert len(result.policy) == 15
    expected = cfrl.evaluate("FrozenLake-v1", [*result.policy, 0], 0.99).value
    assert cfrl.evaluate("FrozenLake-v1", result).value == expected > 0.4
    with pytest.raises(ValueError, match="states that env lacks"):
        cfrl.evaluate(cfrl.MDP.from_arrays(np.ones((2, 4, 2)) / 2, np.zeros((2, 4))), result)


def test_a_value_that_a_site_is_not_shown_is_null_in_json(wards, tmp_path):
    wards._for_members().save_policy(tmp_path / "policy.json")
    rows = json.loads((tmp_path / "policy.json").read_text())["rows"]
    assert [row["value"] for row in rows[2:]] == [None] * 4


def test_numbered_actions_stay_whole_numbers_beside_a_blank(tmp_path):
    result = learn(log_of([(0, action, action, 1, False) for action in (0, 1)] * 20))
    for name in ("policy.csv", "policy.json"):
        result.save_policy(tmp_path / name)
    rows = json.loads((tmp_path / "policy.json").read_text())["rows"]
    assert [row["action"] for row in rows] == [1, None]
    assert pd.read_csv(tmp_path / "policy.csv", dtype=str, na_filter=False).action.tolist() == ["1", ""]


def test_the_picture_of_a_run_on_logs_has_the_verdict_and_the_coverage(wards):
    figure = wards.plot()
    verdict, coverage = figure.axes
    assert verdict.get_title() == wards.verdict.headline
    assert tuple(verdict.lines[0].get_xdata()) == wards.gain.interval
    assert len(coverage.patches) == 5
    pyplot.close(figure)


def test_a_sites_picture_does_not_show_hidden_counts_as_zero(wards):
    axes = wards._for_members().plot(y="coverage").axes[0]
    assert (axes.get_xticklabels()[0].get_text(), axes.patches[0].get_height()) == ("under 10", 4)
    pyplot.close("all")
