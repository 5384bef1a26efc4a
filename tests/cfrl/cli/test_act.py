"""`cfrl act`, and a policy as JSON."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import command, mistake, output
from measured_logs import clinic, decisions
from measured_logs import learn as learn_function

import cfrl
from cfrl.federation.personal import Personal

SAMPLES = Path(__file__).parents[2] / "samples"
# For each state (ward, code), the action that pays.
BEST = {("A", "007"): "=dose", ("A", "250.10"): "wait", ("Bé", "250.1"): "=dose"}


def ward_log():
    rows = [
        (*state, action, float(action == best))
        for state, best in BEST.items()
        for action in ("=dose", "wait")
        for _ in range(30)
    ]
    frame = pd.DataFrame(rows, columns=["ward", "code", "drug", "reward"]).sample(frac=1, random_state=0)
    return cfrl.read_log(frame, columns={"state": ["ward", "code"], "action": "drug"}, ends="every")


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    cfrl.run(ward_log(), "offline", gamma=0.9, seed=0).save(path := tmp_path_factory.mktemp("act") / "t.npz")
    return path


@pytest.fixture(scope="module")
def function(tmp_path_factory):
    learn_function([decisions(clinic(0))]).save(path := tmp_path_factory.mktemp("act") / "f.npz")
    return path


def decided(result, source, flags="", separator=",", encoding="utf-8"):
    out = source.with_name("out.csv")
    printed = output(f"act {result} {source} --out {out} {flags}")
    with out.open(encoding=encoding, newline="") as file:
        return list(csv.reader(file, delimiter=separator)), printed


def test_the_users_cells_stay_as_written_and_unknown_records_are_marked(table, tmp_path):
    (new := tmp_path / "new.csv").write_text(
        "id,Code,ward,change,note\n001,007,A,-1.50,=SUM(A1)\n002,250.10,a,+2,\n003,250.1,A,0,NA\n004,,Bé,1e3,x\n",
        "utf-8",
    )
    rows, printed = decided(table, new)
    assert rows == [
        ["id", "Code", "ward", "change", "note", "drug", "left_to_practice"],
        ["001", "007", "A", "-1.50", "'=SUM(A1)", "'=dose", "False"],
        ["002", "250.10", "a", "+2", "", "wait", "False"],
        ["003", "250.1", "A", "0", "NA", "", "True"],
        ["004", "", "Bé", "1e3", "x", "", "True"],
    ]
    assert "4 records" in printed
    assert "2  left to practice" in printed


def test_a_file_as_excel_saves_it_with_other_names_and_todays_action(table, tmp_path):
    text = "Cases of May\r\n\r\nunit;icd;drug;left to practice\r\nBé;250.1;wait;?\r\n;;;\r\n"
    (new := tmp_path / "new.csv").write_text(text, "cp1252")
    assert "--encoding cp1252" in mistake(f"act {table} {new} --out {tmp_path}/out.csv")
    assert "'ward'" in mistake(f"act {table} {new} --out {tmp_path}/out.csv --encoding cp1252")
    assert decided(table, new, "--encoding cp1252 --column state=unit,icd", ";", "cp1252")[0] == [
        ["unit", "icd", "drug", "left to practice", "policy_drug", "policy_left_to_practice"],
        ["Bé", "250.1", "wait", "?", "'=dose", "False"],
    ]


@pytest.mark.parametrize("suffix", ["csv.gz", "jsonl", "xlsx", "parquet"])
def test_measurements_in_each_format(function, tmp_path, suffix):
    frame, new = (
        pd.DataFrame({"who": list("abcd"), "kg": [95.5, 66, 900, np.nan]}),
        tmp_path / f"new.{suffix}",
    )
    if suffix == "jsonl":
        frame.to_json(new, orient="records", lines=True)
    else:
        writers = {"csv.gz": frame.to_csv, "xlsx": frame.to_excel, "parquet": frame.to_parquet}
        writers[suffix](new, index=False)
    header, *rows = decided(function, new)[0]
    assert header == ["who", "kg", "action", "left_to_practice"]
    assert [(row[0], *row[2:]) for row in rows] == [
        ("a", "treat", "False"),
        ("b", "wait", "False"),
        ("c", "", "True"),
        ("d", "", "True"),
    ]


def test_decimal_commas_and_a_wrong_measurement(function, tmp_path):
    (new := tmp_path / "new.csv").write_text("who;kg\na;95,5\nb;n/a\n")
    assert decided(function, new, separator=";")[0][1:] == [
        ["a", "95,5", "treat", "False"],
        ["b", "n/a", "", "True"],
    ]
    new.write_text("who;kg\na;95,5\nb;heavy\n")
    assert "line 3, column 'kg'" in mistake(f"act {function} {new} --out {tmp_path}/other.csv")
    assert not (tmp_path / "other.csv").exists()


def test_a_file_of_one_column_has_commas_unless_it_shows_a_decimal_comma(function, tmp_path):
    (new := tmp_path / "new.csv").write_text("kg\n95.500\n66\n")
    assert decided(function, new)[0][1:] == [["95.500", "treat", "False"], ["66", "wait", "False"]]
    new.write_text("kg\n95,5\n")
    assert decided(function, new, separator=";")[0][1:] == [["95,5", "treat", "False"]]
    new.write_text('kg\n"95,500"\n')
    assert "may mark thousands" in mistake(f"act {function} {new} --out {tmp_path}/other.csv")


@pytest.mark.filterwarnings("default:the policy decides for none")
def test_a_file_without_records_and_one_in_another_unit(function, tmp_path):
    (new := tmp_path / "new.csv").write_text("who,kg\n")
    assert decided(function, new)[0] == [["who", "kg", "action", "left_to_practice"]]
    new.write_text("who,kg\na,95500\n")
    assert "decides for none" in command(f"act {function} {new} --out {tmp_path}/out.csv").err


def test_what_is_refused(table, tmp_path):
    (new := tmp_path / "new.csv").write_text("ward,code\nA,007\n")
    cfrl.run("NoisyGrid-5x5-v0", agents=2, rounds=2, seed=0).save(grid := tmp_path / "grid.npz")
    for line, words in (
        (f"{table} {new} --out {new}", "would overwrite"),
        (f"{table} {new} --out {tmp_path}/out.xlsx", "written as CSV"),
        (f"{table} {tmp_path}/none.csv --out {tmp_path}/out.csv", "does not exist"),
        (f"{table} {new} --out {tmp_path}/out.csv --column state=ward", "a name for each"),
        (f"{table} {new} --out {tmp_path}/out.csv --column action=x", "only the state"),
        (f"policy.json {new} --out {tmp_path}/out.csv", "cfrl run --out"),
        (f"{grid} {new} --out {tmp_path}/out.csv", "not learnt from logs"),
    ):
        assert words in mistake(f"act {line}")
    assert new.read_text() == "ward,code\nA,007\n"


def test_json_has_the_labels_as_written(table, tmp_path):
    cfrl.load(table).save_policy(path := tmp_path / "policy.JSON")
    document = json.loads(path.read_text())
    assert (document["format"], document["version"]) == ("cfrl policy", 1)
    assert (document["state"], document["action"]) == (["ward", "code"], ["drug"])
    assert {(row["ward"], row["code"]): row["drug"] for row in document["rows"]} == BEST
    for source in (path, SAMPLES / "policy-1.json"):
        with pytest.warns(RuntimeWarning, match="flatter"):
            assert cfrl.evaluate(ward_log(), source, 0.9).value == pytest.approx(1)


def test_json_leaves_a_state_to_practice_and_keeps_long_numbers_whole(tmp_path):
    frame = pd.DataFrame({"state": [2**60 + 1] * 2, "action": 0, "reward": 1, "next_state": [5, 2**60 + 1]})
    log = cfrl.read_log(frame, columns={"terminated": None})
    cfrl.run(log, "offline", gamma=0.5).save_policy(path := tmp_path / "policy.json")
    rows = json.loads(path.read_text())["rows"]
    assert [(row["state"], row["action"]) for row in rows] == [(5, None), (str(2**60 + 1), 0)]


@pytest.mark.filterwarnings("ignore:the run has far too few samples")
def test_json_of_an_environments_table(tmp_path, function):
    path = tmp_path / "policy.json"
    output(f"run Blackjack-v1 --rounds 3 --seed 0 --out {tmp_path}/run.npz --policy {path}")
    rows, result = json.loads(path.read_text())["rows"], cfrl.load(tmp_path / "run.npz")
    assert len(rows) == 32 * 11 * 2
    assert all(result.act(tuple(row["state"])) == row["action"] for row in rows)
    with pytest.raises(ValueError, match="only a table's policy"):
        cfrl.load(function).save_policy(path)


def test_personal_policies_decide_where_they_are_asked_for(tmp_path):
    def site(best, rows):
        actions = np.resize(["a", "b"], rows)
        reward = (actions == best) + np.random.default_rng(0).normal(0, 0.1, rows)
        return cfrl.read_log(pd.DataFrame({"state": "x", "action": actions, "reward": reward}), ends="every")

    def decision(line):
        printed = output(f"act {tmp_path}/{line} {tmp_path}/new.csv --out {tmp_path}/out.csv")
        return pd.read_csv(tmp_path / "out.csv").action[0], printed.splitlines()[0].partition(", by ")[2]

    result = cfrl.run([site("a", 900), site("b", 200)], personal=True)
    result.save(tmp_path / "all.npz")
    replace(result, _sections=(result.coverage, Personal(result.personal[1:]))).save(tmp_path / "site.npz")
    (tmp_path / "new.csv").write_text("state\nx\n")
    assert decision("all.npz") == decision("site.npz --agent shared") == ("a", "the shared policy")
    assert decision("site.npz") == decision("all.npz --agent 1") == ("b", "agent 1's own policy")
    assert result._with_policy_of(result.personal[1]).policy_table().action.tolist() == ["b"]
