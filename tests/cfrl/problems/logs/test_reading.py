"""A log reads the same from every source and however it was saved; a wrong cell is named."""

import json

import gymnasium
import numpy as np
import pandas as pd
import pytest
from site_logs import steps

import cfrl
from cfrl.problems import as_problem

HEADER = "state,action,reward,next_state,terminated\n"
CLEAN = HEADER + "0,1,0.5,1,0\n1,0,-1.25,2,1\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\N{BOM}" + CLEAN.replace("\n", "\r\n"),
        "Ward 3, state of play\n\nSTATE; Action ;Reward;Next State;Terminated\n"
        "0;1;0,5;1;FALSE\n;;;;\n1;0;-1,25;2;TRUE",
        ",state,action,reward,next-state,terminated,note\n"
        '0,0.0,1.0,.5,1.0,no,"a, b"\n1,1.0,0.0,-125e-2,2.0,yes,\n',
        "terminated\tnextState\treward\taction\tstate\n0.0\t1\t0.5\t1\t0\n1.0\t2\t-1.25\t0\t1\n",
    ],
)
def test_a_file_as_people_save_it(read, text):
    log = read(text)
    assert steps(log) == [(0, 1, 0.5, 1, False), (1, 0, -1.25, 2, True)]
    assert (len(log), log.states, log.actions) == (2, 3, 2)


@pytest.mark.parametrize(
    ("text", "keywords", "message"),
    [
        ("state,action,rewrd\n0,0,0\n", {}, r"log.csv, line 1: there is no column 'reward'.*mean 'rewrd'"),
        (CLEAN + "\n0,0,,1,0\n", {}, "log.csv, line 5, column 'reward': the reward is blank"),
        (CLEAN + "0,0,inf,1,0\n", {}, "line 4, column 'reward': 'inf' is not a finite"),
        (CLEAN + "0,0,NaN,1,0\n", {}, "line 4, column 'reward': 'NaN' is not a finite"),
        (CLEAN + "0,0,1e39,1,0\n", {}, "line 4, column 'reward': .* float32"),
        (CLEAN + "3.5,0,0,1,0\n", {"states": 4}, "line 4, column 'state': '3.5' is not among the states"),
        (CLEAN + "-1,0,0,1,0\n", {}, "line 4, column 'state': -1 is not a whole number from 0"),
        *(
            (CLEAN + f"0,{cell},0,1,0\n", {}, "line 4, column 'action': '.*' is not a whole number")
            for cell in ("n/a", "NA", "?", "#DIV/0!", "1 200", "inf")
        ),
        ("step," + HEADER + "2024-01-31,0,0,0,0,0\n2024-02-30,0,0,0,0,0\n", {}, "line 3, .* not a time"),
        ("step," + HEADER + "soon,0,0,0,0,0\n", {}, "line 2, .* not a time such as 2024-01-31"),
        (CLEAN + "0,0,0,3,0\n", {"states": 3}, "line 4, column 'next_state': 3 is not among .* 0 to 2"),
        (CLEAN, {"actions": ["stop", "go"]}, "line 2, column 'action': 1 is not among the actions"),
        (CLEAN + ",0,0,1,0\n", {}, "line 4, column 'state': it is blank"),
        (CLEAN + "0,,1,1,0\n", {}, "line 4, column 'action': the action is blank"),
        (CLEAN + "0,0,0,,0\n", {}, "line 4, column 'next_state': it is blank, but the step is not terminal"),
        (CLEAN + "0,0,0,1,2\n", {}, "line 4, column 'terminated': 2 is neither"),
        (CLEAN + "0,0,0,1,\n", {}, "line 4, column 'terminated': a blank is neither"),
        (CLEAN + "0,0,0,5,1,0\n", {}, "line 4 has more than 5 cells"),
        *(
            (CLEAN.replace("next_state", name), {}, "no column 'next_state', but there is")
            for name in ("state_next", "state'", "State t+1")
        ),
        (
            "episode,state,action,reward,terminated\n0,a,x,1,1\n1,a,,0,0\n1,b,x,1,1\n",
            {},
            "line 3, column 'action': the action is blank",
        ),
        (CLEAN + "0,0,NA,1,0\n", {}, "line 4, column 'reward': 'NA' is not a finite"),
        (CLEAN.replace("terminated", "done"), {}, "no column 'terminated', but there is 'done'"),
        (
            "episode,step," + HEADER + "a,1,0,0,0,0,0\na,1,0,0,0,0,0\n",
            {},
            "line 3, column 'step': .* already",
        ),
        ("episode," + HEADER + "a,0,0,0,0,0\n,0,0,0,0,0\n", {}, "line 3, column 'episode'"),
        ("state," + CLEAN, {}, "two columns are called 'state'"),
        (CLEAN, {"columns": {"stat": "x"}}, "did you mean 'state'"),
        (CLEAN, {"actions": ["a", "a"]}, "actions must list .* each once"),
        (CLEAN, {"ends": "first"}, "ends must be one of"),
        (CLEAN, {"encoding": "base64"}, "encoding must name"),
        (CLEAN, {"measurements": ["reward"]}, "measurements lists 'reward'"),
        ("propensity," + HEADER + "1,0,0,0,0,0\n0,0,0,0,0,0\n", {}, "line 3, column 'propensity'"),
        (
            "episode,step,state,action,reward,terminated\n1,2024-01-31,a,x,812.5,1\nTotal,,,,812.5,\n",
            {},
            "line 3, .* a total",
        ),
        (HEADER, {}, "no rows"),
        ("", {}, "is empty"),
    ],
)
def test_refusals_name_the_place(read, text, keywords, message):
    with pytest.raises(ValueError, match=message):
        read(text, **keywords)


@pytest.mark.parametrize("nothing", ["", "-1", "end"])
def test_a_terminal_step_needs_no_next_state(read, nothing):
    log = read(HEADER + f"0,0,1,1,0\n1,0,2,{nothing},1\n")
    assert steps(log) == [(0, 0, 1, 1, False), (1, 0, 2, None, True)]
    assert log.states == 2


EPISODES = """episode,step,state,action,reward,terminated,truncated
a,0,0,0,1,0,0
a,1,1,0,2,0,0
a,2,2,0,3,0,0
a,3,3,,,,
b,0,4,1,4,0,0
b,1,5,1,5,0,0
b,2,6,1,6,0,1
c,0,7,0,7,1,0
c,1,8,,,,
d,0,1,0,8,0,0
d,1,9,,,1,
"""


@pytest.mark.parametrize("dropped", [[], ["step"], ["episode"], ["episode", "step"], "interleave"])
def test_the_next_state_is_the_next_row_of_the_same_episode(read, dropped):
    rows = pd.DataFrame(
        [line.split(",") for line in EPISODES.split()[1:]], columns=EPISODES.split()[0].split(",")
    )
    rows = rows.sample(frac=1, random_state=0) if dropped == "interleave" else rows.drop(columns=dropped)
    with pytest.warns(RuntimeWarning, match="dropped the last step of 1 of its episodes"):
        log = read(rows.to_csv(index=False))
    moves = [(0, 0, 1, 1), (1, 0, 2, 2), (2, 0, 3, 3), (4, 1, 4, 5), (5, 1, 5, 6)]
    assert steps(log) == [*((*move, False) for move in moves), (7, 0, 7, 8, True), (1, 0, 8, 9, True)]
    assert log.dropped == 1
    assert log.state[log._first].tolist() == [0, 4, 7, 1]


@pytest.mark.parametrize("word", ["NA", "NULL"])
def test_a_last_state_as_r_and_databases_write_it(read, word):
    clean = "episode,state,action,reward,terminated\n1,NA,0,0.5,FALSE\n1,b,1,2,FALSE\n1,c,,,\n"
    expected = [("NA", 0, 0.5, "b", False), ("b", 1, 2, "c", False)]
    assert steps(read(clean.replace(",,,", f",{word}" * 3))) == steps(read(clean)) == expected


def test_a_word_for_nothing_is_a_label_if_it_is_listed(read):
    log = read(HEADER + "null,go,0,a,0\na,null,0,null,1\n", states=["a", "null"], actions=["null", "go"])
    assert steps(log) == [("null", "go", 0, "a", False), ("a", "null", 0, "null", True)]


def test_episodes_whose_names_are_equal_as_numbers_stay_apart(read):
    text = "episode,state,action,reward,terminated\n1.1,0,0,0,0\n1.10,2,0,0,0\n1.1,1,0,0,1\n1.10,3,0,0,1\n"
    assert read(text).next_state.tolist() == [1, -1, 3, -1]


def test_times_put_an_episode_in_order(read):
    rows = ["a,2024-02-01,2,0,0,1", "a,2024-01-31T09:00Z,1,0,0,0", "a,2024-01-31 10:00+02:00,0,0,0,0"]
    log = read("\n".join(["episode,day,state,action,reward,terminated", *rows]), columns={"step": "day"})
    assert log.state.tolist() == [0, 1, 2]


def test_several_columns_make_up_a_state(read):
    text = "Ward,Risk,dose,reward,terminated\nicu,2,low,0,0\nNA,007,high,0,0\nicu,-1,low,1,1\n"
    log = read(text, columns={"state": ["ward", "risk"], "action": "dose"})
    assert log._state_labels.values == (("NA", "007"), ("icu", -1), ("icu", 2))
    assert (log.state.tolist(), log.next_state.tolist(), log.action.tolist()) == (
        [2, 0, 1],
        [0, 1, -1],
        [1, 0, 1],
    )
    assert steps(cfrl.read_log(log.to_frame(), {"state": ["Ward", "Risk"]})) == steps(log)


def labelled(labels, **keywords):
    return cfrl.read_log(
        pd.DataFrame({"state": labels, "action": 0, "reward": 0, "terminated": True}), **keywords
    )


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize(
    "sites", [[["low", "high"], ["high", "low", "ward"]], [["ward", "high", "low"], ["low"]]]
)
def test_sites_agree_on_one_numbering(sites, given):
    logs = as_problem([labelled(site, states=site if given else None) for site in sites]).logs
    assert [log._state_labels.values for log in logs] == [("high", "low", "ward")] * 2
    assert [log.to_frame()["state"].tolist() for log in logs] == sites


def test_ids_are_kept_unless_they_are_codes_or_mixed_with_text():
    assert as_problem([labelled([0, 2]), labelled([5])]).states == 6
    assert labelled([80331000, 10115000])._state_labels.values == (10115000, 80331000)
    assert as_problem([labelled([7, 2]), labelled(["icu"])]).logs[0].state.tolist() == [1, 0]
    with pytest.raises(ValueError, match="'icu', which is not among the states"):
        as_problem([labelled([0], states=3), labelled(["icu"])])


def test_an_accent_is_one_label_however_it_is_stored():
    assert as_problem([labelled(["caf\u00e9"]), labelled(["cafe\u0301"])]).states == 1


def test_labels_that_differ_in_case_are_refused_unless_they_are_listed():
    for sites in ([["low", "Low"]], [["low", "Low"], ["Low"]]):
        with pytest.raises(ValueError, match=r"'Low' and 'low' may be one label or two.*states="):
            as_problem([labelled(labels) for labels in sites])
    frame = pd.DataFrame({"plan": ["Basic", "basic"], "use": ["high", "low"], "action": 0, "reward": 1})
    with pytest.raises(ValueError, match="'plan', 'Basic' and 'basic'"):
        as_problem(frame, {"columns": {"state": ["plan", "use"]}, "ends": "every"})
    assert labelled(["aa", "Aa"], states=["Aa", "aa"]).state.tolist() == [1, 0]
    assert labelled(["LOW", "high"], states=["low", "high"]).state.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("one", "other"), [(["low"], ["Low"]), (["01", "02"], [1, 2]), ([True, False], [1, 0]), (["yes"], [True])]
)
def test_sites_that_may_spell_one_label_differently_are_refused(one, other):
    with pytest.raises(ValueError, match=r"one log has .* and another .*states="):
        as_problem([labelled(one), labelled(other)])
    assert as_problem([labelled(own, states=one + other) for own in (one, other)]).states == len(one + other)


def test_codes_that_one_site_tells_apart_are_two_at_all():
    assert as_problem([labelled(["01", "1", "x"]), labelled(["01"]), labelled([1])]).states == 3
    assert as_problem([labelled(["250.1", "V70"]), labelled(["250.10", "V70"])]).states == 3


def test_one_column_cannot_be_the_state_and_the_action():
    with pytest.raises(ValueError, match="'action' for both the state and the action"):
        labelled([0], columns={"state": ["state", "action"]})


def test_a_run_that_is_given_options_for_reading_points_to_read_log(tmp_path):
    (path := tmp_path / "log.csv").write_text("bed,action,reward\n1,low,0\n")
    for env, options in (
        (path, {"columns": {"state": "bed", "action": "dose"}}),
        ([path], {"ends": "every"}),
    ):
        with pytest.raises(TypeError, match=r"is an option of cfrl\.read_log"):
            cfrl.run(env, **options)


def test_what_is_not_a_list_of_distinct_logs_is_refused():
    log = labelled([0])
    for env, message in (
        ([log, log], "same log"),
        ([log, 3], "must be a log"),
        (["FrozenLake-v1", log], "is a log"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            as_problem(env)
    with pytest.raises(ValueError, match=r'is a log.*algorithm="offline"'):
        cfrl.solve(log)


def test_the_log_does_not_follow_the_users_frame():
    frame = pd.DataFrame({"state": [0], "action": 0, "reward": 1.0, "terminated": True})
    log = cfrl.read_log(frame)
    frame.loc[0, "reward"] = 5.0
    assert log.reward.tolist() == [1]


def test_files_written_by_pandas_and_pyarrow(tmp_path):
    parquet, arrow_csv = pytest.importorskip("pyarrow.parquet"), pytest.importorskip("pyarrow.csv")
    log = cfrl.collect("FrozenLake-v1", episodes=20, seed=0)
    frame = log.to_frame().assign(action=lambda rows: pd.Categorical.from_codes(rows.action, list("LDRU")))
    frame.to_csv(tmp_path / "a.csv")
    frame.to_csv(tmp_path / "b.csv", sep=";", decimal=",", index=False)
    frame.set_index(["episode", "step"]).to_parquet(tmp_path / "c.parquet")
    table = parquet.read_table(tmp_path / "c.parquet").replace_schema_metadata()
    parquet.write_table(table, tmp_path / "d.parquet")
    arrow_csv.write_csv(table, tmp_path / "e.csv")
    for source in (frame, frame.convert_dtypes(dtype_backend="pyarrow"), *tmp_path.iterdir()):
        (read,) = as_problem(source, {"states": 16, "actions": list("LDRU")}).logs
        pd.testing.assert_frame_equal(read.to_frame(), frame.astype({"action": str}), check_dtype=False)
    (tmp_path / "f.parquet").write_text(CLEAN)
    with pytest.raises(ValueError, match=r"f\.parquet cannot be read as Parquet"):
        cfrl.read_log(tmp_path / "f.parquet")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["FrozenLake-v1", "Blackjack-v1", "CartPole-v1"])
def test_a_dataset_written_by_minari(tmp_path, monkeypatch, name):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, played, buffers = gymnasium.make(name, max_episode_steps=4), [], []
    for seed in range(6):
        seen, moves = [env.reset(seed=seed)[0]], []
        while not (moves and any(moves[-1][2:])):
            following, *outcome, _ = env.step(seed % 2)
            played.append((*np.ravel(seen[-1]), seed % 2, outcome[0], *np.ravel(following), outcome[1]))
            seen.append(following)
            moves.append((seed % 2, *outcome))
        observations = tuple(map(list, zip(*seen, strict=True))) if name == "Blackjack-v1" else seen
        columns = dict(
            zip(
                ("actions", "rewards", "terminations", "truncations"),
                map(list, zip(*moves, strict=True)),
                strict=True,
            )
        )
        buffers.append(minari.data_collector.EpisodeBuffer(observations=observations, **columns))
    dataset = minari.create_dataset_from_buffers("site-v0", buffers, env=env)
    for source in (dataset, tmp_path / "site-v0"):
        log = cfrl.read_log(source)
        assert steps(log) == played
        assert (log.states, log._first.sum()) == ({"F": 16, "B": 32 * 11 * 2, "C": 1}[name[0]], 6)

    file = tmp_path / "site-v0" / "data" / "main_data.hdf5"
    if name == "FrozenLake-v1":
        with pytest.importorskip("h5py").File(file, "r+") as episodes:
            cut = next(group for group in episodes.values() if not group["terminations"][-1])
            cut["observations"] = cut.pop("observations")[:-1]
        with pytest.warns(RuntimeWarning, match="dropped the last step of 1 of"):
            assert len(cfrl.read_log(tmp_path / "site-v0")) == len(played) - 1
    file.write_bytes(file.read_bytes()[:3000])
    with pytest.raises(ValueError, match="site-v0 cannot be read"):
        cfrl.read_log(tmp_path / "site-v0")

    metadata = json.loads((path := tmp_path / "site-v0" / "data" / "metadata.json").read_text())
    del metadata["action_space"]
    path.write_text(json.dumps(metadata))
    with pytest.raises(ValueError, match="does not state its spaces"):
        cfrl.read_log(tmp_path / "site-v0")


def test_a_table_with_its_own_names_is_not_taken_for_a_map(tmp_path):
    (path := tmp_path / "north.csv").write_text("Customer;Tier;Offer;Profit\nC1;gold;call;6,5\n")
    with pytest.raises(ValueError, match=r"line 1: there is no column 'state' among .*'Tier'"):
        cfrl.run(path, "offline")
    path.write_text("Depot,north,ground\nS,.,G\n")
    with pytest.raises(ValueError, match="unknown symbol"):
        cfrl.run(path)
