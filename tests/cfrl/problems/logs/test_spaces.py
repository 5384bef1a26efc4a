"""Labels stay as they are written, quantities are told from them, and sites' columns match by name."""

import json

import numpy as np
import pandas as pd
import pytest
from site_logs import steps

import cfrl
from cfrl.problems.logs.labels import Labels, agree
from cfrl.problems.logs.log import in_one_numbering
from cfrl.problems.logs.options import ReadingOptions


def decisions(columns, **keywords):
    frame = pd.DataFrame(columns).assign(action=0, reward=0)
    return cfrl.read_log(frame, {"state": list(columns)}, ends="every", **keywords)


def with_states(*states):
    return " / ".join(["state,action,reward,terminated", *(f"{state},0,0,1" for state in states)])


def test_codes_stay_as_written(read):
    codes = ["250.1", "250.10", "V70", "250.0", "250"]
    log = read(with_states(*codes))
    assert [str(step[0]) for step in steps(log)] == codes
    assert log._state_labels.numbers(["250.100", 250.1]).tolist() == [-1, log.state[0]]
    assert read(with_states(*codes[:2]), states=codes).state.tolist() == [0, 1]
    assert read(with_states(*codes[:2]), states=codes[:2]).state.tolist() == [0, 1]
    text = "state,action,reward,next_state,terminated / 250.1,0,0,250.10,0 / 250.10,0,0,V70,0"
    assert read(text).states == 3


@pytest.mark.parametrize("stray", ["\"(0, {'prob': 1})\"", "[0]", "tensor(0)", "np.int64(0)"])
def test_a_printed_object_among_numbers(read, stray):
    with pytest.raises(ValueError, match="line 3, column 'state'"):
        read(with_states(1, stray, 2))


def test_rare_text_among_numbers_is_refused_unless_it_is_listed(read):
    text = with_states(*[1, 2] * 40, "l2")
    with pytest.raises(ValueError, match=r"line 82, column 'state': 'l2' .* states="):
        read(text)
    assert read(text, states=[1, 2, "l2"]).states == 3
    assert read(with_states(*[10115] * 80, "01067")).states == 2


def test_numbers_that_are_no_ids(read):
    log = read("state,action,reward,terminated / 10115,250,0,1 / 20095,500,0,1")
    assert (log.states, log.actions) == (2, 2)
    log = read("state,action,reward,terminated / -1,−1,0,1 / 0,0.5,0,1 / 1,0.50,0,1 / 1,1.0,0,1")
    assert (log._state_labels.values, log._action_labels.values) == ((-1, 0, 1), (-1, 0.5, 1))
    assert read("state,action,reward,terminated / 0,0.50,0,1", actions=["1", "0.5"]).action.tolist() == [1]


def test_sites_columns_match_by_name():
    north = decisions({"ward": [1, 2], "risk": [2, 1], "x": [0.5, 1.5], "y": [2.5, 3.5]})
    south = decisions({"Y": [4.5], "Risk": [2], "x": [5.5], "Ward": [1]})
    for logs in (in_one_numbering([north, south]), in_one_numbering([south, north])[::-1]):
        assert logs[0].state[0] == logs[1].state[0]
        row = logs[1].to_frame().rename(columns=str.lower).iloc[0]
        assert row[["ward", "risk", "x", "y"]].tolist() == [1, 2, 5.5, 4.5]
    with pytest.raises(ValueError, match="give them the same names"):
        in_one_numbering([decisions({"a": [1], "b": [2]}), decisions({"c": [2], "d": [1]})])
    logs = in_one_numbering([decisions({"a": [1], "b": [2]}), decisions({"c": [2], "a": [1]})])
    assert logs[0].states == 1


def test_a_column_with_fractions_at_one_site_is_a_measurement_at_all():
    north, south = decisions({"dose": [0.5], "ward": ["a"]}), decisions({"dose": [8, 4], "ward": ["b", "a"]})
    for logs in (in_one_numbering([north, south]), in_one_numbering([south, north])[::-1]):
        assert (logs[1].measurements.tolist(), logs[1].state.tolist()) == ([[8], [4]], [1, 0])
    proposals = [json.loads(json.dumps(log._state_labels.to_json(seen=True))) for log in (north, south)]
    joint = agree("states", [Labels.from_json("states", plain) for plain in proposals])
    assert (joint.columns, joint.measurements, joint.values) == (("ward",), ("dose",), ("a", "b"))
    with pytest.raises(ValueError, match="measurements in one log, and the label 'high'"):
        in_one_numbering([north, decisions({"dose": ["high"], "ward": ["a"]})])


def test_measurements_beside_labels(read):
    text = "kg;ward;age;action;reward;terminated / 70,5;a;31;0;0;0 / NA;b;;0;0;0 / 71;b;33;0;1;1"
    with pytest.raises(ValueError, match=r"line 3, column 'age': it is blank; .* measurements="):
        read(text, columns={"state": ["kg", "ward", "age"]})
    log = read(text, columns={"state": ["kg", "ward", "age"]}, measurements=["Age"])
    assert (log._state_labels.measurements, log.state.tolist()) == (("kg", "age"), [0, 1, 1])
    np.testing.assert_array_equal(log.measurements, [[70.5, 31], [np.nan, np.nan], [71, 33]])
    np.testing.assert_array_equal(log.next_measurements[:2], log.measurements[1:])
    again = cfrl.read_log(log.to_frame(), {"state": ["kg", "ward", "age"]}, measurements=["age"])
    assert steps(again) == steps(log)


def test_a_column_of_vectors():
    log = decisions({"obs": [np.array([1.0, 2]), np.array([3.0, 4])]}, measurements=["obs"])
    assert (log._state_labels.measurements, log.measurements.tolist()) == (
        ("obs_0", "obs_1"),
        [[1, 2], [3, 4]],
    )
    with pytest.raises(ValueError, match="row 0, column 'obs'"):
        decisions({"obs": [(0, {"prob": 1}, 0), (1, 2), (3, 4)]})


def test_whole_numbers_that_are_plainly_quantities():
    rng = np.random.default_rng(0)
    miles = {"miles": rng.integers(300_000, size=300)}
    for columns in (miles, {"grams": rng.integers(2000, 4000, 20_000)}):
        with pytest.raises(ValueError, match=rf"measurements=\['{next(iter(columns))}'\]"):
            decisions(columns)
    assert decisions(miles, measurements=["miles"]).measurements.shape == (300, 1)
    assert decisions(miles, measurements=[]).measurements is None
    assert decisions({"state": rng.integers(5000, size=8000)}).measurements is None
    sites = [
        pd.DataFrame(rng.integers(40, size=(700, 4)), columns=["a", "b", "action", "reward"]) for _ in "abc"
    ]
    with pytest.raises(ValueError, match=r"measurements=\['a', 'b'\]"):
        cfrl.problems.as_problem(sites, {"columns": {"state": ["a", "b"]}, "ends": "every"})


def test_the_options_travel_as_json():
    hub = ReadingOptions.of(
        {"columns": {"state": ("a", "b"), "step": None}, "states": [(1, "x")], "ends": "last"}
    )
    assert ReadingOptions.of(json.loads(json.dumps(hub.to_json()))) == hub
    merged = hub.overridden_by(ReadingOptions.of({"columns": {"step": "t"}, "measurements": []}))
    assert merged.to_json() == hub.to_json() | {
        "columns": {"state": ["a", "b"], "step": ["t"]},
        "measurements": [],
    }


def test_a_stored_numbering_keeps_its_ids():
    assert Labels.from_json("actions", {"seen": [250, 500], "columns": ["dose"]}).values == range(501)
    labels = Labels.inferred([250, 500], ("dose",), "actions")
    assert Labels.from_json("actions", labels.to_json(seen=True)).values == (250, 500)


@pytest.mark.parametrize("cell", ["about 70.5", "<0.5", "pending", "７０．５"])
def test_text_among_fractions_does_not_make_them_labels(read, cell):
    with pytest.raises(ValueError, match="line 3, column 'state'"):
        read(with_states(1.5, cell, 2.5))


def test_an_action_whose_comma_may_mark_thousands(read):
    with pytest.raises(ValueError, match="line 3, column 'action': '1,500' is ambiguous"):
        read('state,action,reward,terminated / 0,500,0,1 / 0,"1,500",0,1')
