"""The forms of a policy that logs can judge."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from commands import mistake, output
from site_logs import bandit, learn, log_of

import cfrl
from cfrl.algorithms.offline.evidence import Evidence
from cfrl.problems.logs.gain import FLATTERED

PAY = {("low", "wait"): 0.2, ("low", "=treat"): 0.0, ("high", "wait"): 0.0, ("high", "=treat"): 1.0}
BEST = {"low": "wait", "high": "=treat"}


def wards(repeats):
    return log_of([(*pair, reward, None, True) for pair, reward in PAY.items()] * repeats)


def value(policy):
    return cfrl.evaluate(wards(40), policy, 0.9).value


def test_every_form_gives_the_same(tmp_path):
    result = learn(wards(15), 0.9)
    result.save(tmp_path / "run.npz")
    result.save_policy(tmp_path / "policy.csv")
    forms = [result, tmp_path / "run.npz", str(tmp_path / "policy.csv"), result.policy_table()]
    forms += [BEST, pd.Series(BEST), BEST.get, result.act, result.policy]
    assert [value(form) for form in forms] == pytest.approx([0.6] * len(forms))


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ({"low": {"wait": 0.5, "=treat": 0.5}, "high": "=treat"}, 0.55),
        ({"low": [0.5, 0.5], "high": [1, 0]}, 0.55),
        ({"wait": 0.75, "=treat": 0.25}, 0.2),
        ({"high": "=treat"}, 0.55),
        (lambda state: None, 0.3),
    ],
)
def test_probabilities_and_states_that_are_left_to_practice(policy, expected):
    assert value(policy) == pytest.approx(expected)


def test_a_function_gets_a_state_of_several_columns_by_position_or_by_name():
    rows = [(ward, risk, care, care * risk, True) for ward in "AB" for risk in (-1, 1) for care in (0, 1)]
    frame = pd.DataFrame(rows * 10, columns=["ward", "risk", "action", "reward", "terminated"])
    log = cfrl.read_log(frame, columns={"state": ["ward", "risk"]})
    for rule in (lambda state: int(state[1] > 0), lambda state: int(state["risk"] > 0)):
        assert cfrl.evaluate(log, rule, 0.9).value == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\ufeffOur policy\r\n\r\nAction;note;State\r\nWAIT;;low\r\n;;\r\n'=treat;agreed; high\r\n", 0.6),
        ("state,action,value,count,guess\nlow,=treat,0.2,15,False\nhigh,,1,15,False\n", 0.25),
        ("level,care\nlow,wait\nhigh,=treat\n", 0.6),
    ],
)
def test_a_file_that_somebody_has_edited(tmp_path, text, expected):
    (tmp_path / "policy.csv").write_bytes(text.encode())
    assert value(tmp_path / "policy.csv") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("state,action\nlow,wait\nhigh,=traet\n", "line 3.*'=traet'.*'=treat'"),
        ("state,action\nlow,wait\nlow,=treat\n", "line 3 gives the state 'low' a second"),
        ("a,b,c\n1,2,3\n", "must have the logs' columns"),
        ("state,action\n", "the logs have none of them"),
        ("", "is empty"),
    ],
)
def test_a_file_that_is_wrong(tmp_path, text, message):
    (tmp_path / "policy.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        value(tmp_path / "policy.csv")


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"low": "wiat", "high": "=treat"}, "'wiat'"),
        (lambda state: "pray", "'pray'"),
        ({"low": {"wait": 0.5, "=treat": 0.4}}, "sum to 0.9"),
        ({"low": {"wait": "half"}}, "the probability 'half'"),
        ({"lo": "wait"}, "the logs have none of them"),
        ({}, "the logs have none of them"),
        (None, "policy must be a result"),
    ],
)
def test_refusals(policy, message):
    with pytest.raises((TypeError, ValueError), match=message):
        value(policy)


def test_a_state_that_may_be_misspelt_is_named():
    with pytest.warns(RuntimeWarning, match="'hihg'"):
        value({"low": "wait", "hihg": "=treat"})


def test_a_policy_is_known_on_the_logs_that_taught_it(tmp_path):
    logs = [bandit({"old": (wins, 200), "new": (150, 200)}) for wins in (60, 70)]
    result = learn(logs)
    result.save_policy(tmp_path / "policy.csv")
    for own in (logs, logs[1]):
        with pytest.warns(RuntimeWarning, match="cross-fitted"):
            assert cfrl.evaluate(own, result).gain.cross_fitted
    frames = [log.to_frame().drop(columns="episode") for log in logs]
    pooled, grown = (cfrl.read_log(pd.concat(parts)) for parts in (frames[::-1], [frames[0], frames[1][:9]]))
    for own, policy in ((logs, tmp_path / "policy.csv"), (pooled, result), (grown, result)):
        with pytest.warns(RuntimeWarning, match="flatter"):
            verdict = cfrl.evaluate(own, policy, 0.95).verdict
        assert (verdict.headline, verdict.better) == ("cannot be judged", False)
    assert cfrl.evaluate(bandit({"old": (65, 210), "new": (150, 210)}), result).verdict.better


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wards(40).to_frame().to_csv("held_out.csv", index=False)
    (tmp_path / "policy.csv").write_text("state,action\nlow,wait\nhigh,=treat\n")
    line = "evaluate held_out.csv --policy policy.csv --gamma 0.9"
    assert output(line).startswith("better than practice: a gain of +0.3 ")
    figures = json.loads(output(f"{line} --json"))
    assert (figures["value"], figures["gain"]["practice"]) == pytest.approx((0.6, 0.3))
    assert "missing.csv" in mistake("evaluate held_out.csv --policy missing.csv")
    assert "only on logs" in mistake("evaluate FrozenLake-v1 --policy policy.csv")


@pytest.mark.parametrize("form", ["table", "policy.csv", "sorted.csv", "policy.json"])
def test_a_table_is_known_on_part_of_the_logs_that_it_was_learnt_from(form, tmp_path):
    rng = np.random.default_rng(0)

    def noise():
        return log_of([(rng.integers(30), rng.integers(3), rng.normal(), None, True) for _ in range(1500)])

    logs = [noise() for _ in range(3)]
    result = learn(logs, 0.9)
    policy = result.policy_table()
    if form != "table":
        result.save_policy(policy := tmp_path / form)
    if form == "sorted.csv":
        pd.read_csv(policy)[::-1].to_csv(policy, index=False, sep=";")
    with pytest.warns(RuntimeWarning, match="flatter"):
        assert cfrl.evaluate(logs[:2], policy, 0.9).verdict.headline == "cannot be judged"
    assert not cfrl.evaluate(noise(), policy, 0.9).verdict.reason


def test_a_broken_note_of_the_logs_is_refused_with_its_line(tmp_path):
    (path := tmp_path / "policy.csv").write_text("state,action,learnt_from\nlow,wait,\nhigh,wait,logs:A\n")
    with pytest.raises(ValueError, match=r"line 3.*learnt from"):
        value(path)


def test_a_json_file_is_judged_at_its_own_discount(tmp_path):
    def chain(repeats):
        return log_of([(0, 0, 0, 1, False), (1, 0, 1, None, True)] * repeats)

    learn(chain(15), 0.5).save_policy(path := tmp_path / "policy.json")
    assert cfrl.evaluate(chain(40), path).value == pytest.approx(0.5)


def test_a_sites_own_verdict_is_flattered_where_that_of_all_sites_is(tmp_path):
    learnt = learn(wards(40), 0.9)
    evidence = learnt._section(Evidence)
    flattered = replace(evidence, verdict=replace(evidence.verdict, reason=FLATTERED), learning_rounds=0)
    judged = replace(
        learnt,
        _policy=replace(learnt._policy, marks=None, halves=None, counts=0 * learnt._policy.counts),
        _sections=(flattered,),
    )
    assert judged._judged_by(wards(40))._section(Evidence).own.reason == FLATTERED


def test_the_verdict_says_when_a_policy_seems_worse_and_what_better_rests_on():
    worst = {"low": "=treat", "high": "wait"}
    assert str(cfrl.evaluate(wards(40), worst).verdict).endswith("so it seems to be worse")
    assert str(cfrl.evaluate(wards(40), BEST).verdict).endswith("had no part in making the policy")
