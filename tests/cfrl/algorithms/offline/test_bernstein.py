"""Value iteration with the Bernstein penalty."""

import dataclasses
import json
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from commands import mistake, output
from matplotlib import pyplot
from site_logs import LAKES, lakes, log_of, ward
from toy_text import TAXI

import cfrl

SAMPLES = Path(__file__).parents[3] / "samples"


def learn(logs, gamma=0.95, **settings):
    return cfrl.run(logs, "offline", gamma=gamma, **{"seed": 0, "penalty": "bernstein"} | settings)


def by_the_formula(frame, shape, gamma, c, low, high):
    """Iterate on the rows, in float64."""
    pair, values = frame.state * shape[1] + frame.action, np.full(shape[0], low)
    n = np.bincount(pair, minlength=shape[0] * shape[1])
    m, reward, going, following = (
        n.clip(1),
        frame.reward.values,
        ~frame.terminated.values,
        frame.next_state.values,
    )
    for _ in range(400):
        y = reward + gamma * going * values[following]
        mean, square = (np.bincount(pair, y**power, n.size) / m for power in (1, 2))
        penalty = np.maximum(np.sqrt(c * (square - mean**2).clip(0) / m), 2 * c * (high - low) / m)
        q = np.where(n > 0, mean - penalty, low).clip(low, high).reshape(shape)
        values = q.max(axis=1)
    return q


@pytest.mark.parametrize(
    "settings", [{}, {"pessimism": 0}, {"secure": True}, {"participation": 0.5, "dropout": 0.3}], ids=str
)
def test_uneven_sites_learn_what_the_formula_gives_on_their_pooled_rows(settings):
    frame = cfrl.collect("FrozenLake-v1", episodes=1500, seed=1).to_frame()
    site = np.select([frame.index == 0, frame.state == 14, frame.action == 2], [0, 1, 2], 3)
    result = learn([cfrl.read_log(rows) for _, rows in frame.groupby(site)], **settings)
    expected = by_the_formula(frame, (16, 4), 0.95, settings.get("pessimism", 0.25), 0.0, 1.0)
    assert expected.max() > 0.3
    np.testing.assert_allclose(result.q, expected, atol=3e-6)
    assert result.coverage.converged
    assert result.rounds < (result.config.rounds if "dropout" in settings else 60)
    assert result.counts.tolist() == [
        ((frame.state == s) & (frame.action == a)).sum() for s, a in enumerate(result.policy)
    ]


@pytest.mark.parametrize(("gamma", "value_range"), [(0.9, None), (0.9, (0, 20)), (0.999, (0, 2000))])
def test_the_end_of_a_log_is_no_terminal_state(gamma, value_range):
    rows = pd.DataFrame(
        {"state": 0, "action": 0, "reward": 1, "terminated": False, "truncated": np.arange(10) == 9}
    )
    result = learn(cfrl.read_log(rows.assign(next_state=0)), gamma, pessimism=0, value_range=value_range)
    assert result.q.item() == pytest.approx(1 / (1 - gamma), rel=1e-4)
    assert result.rounds < 50


@pytest.mark.parametrize("reward", [-1, 0, 1e-20, 1e30])
@pytest.mark.parametrize("actions", [[0, 2, 3], [3, 2]])
def test_an_action_that_nobody_took_is_never_chosen(reward, actions):
    result = learn(log_of([(0, action, reward, None, True) for action in actions], states=2))
    assert result.q.shape == (2, 4)
    assert set(result.policy) <= set(actions)
    np.testing.assert_allclose(result.q, reward, rtol=1e-6, atol=1e-15)


def test_infeasible_actions_stay_so():
    model = cfrl.MDP.from_arrays(np.ones((1, 2, 1)), [[-np.inf, -1]])
    assert learn(cfrl.collect(model, episodes=1), 0.5).q.tolist() == [[-np.inf, -2]]


@pytest.mark.parametrize(
    ("env", "episodes"),
    [("FrozenLake-v1", 2000), (TAXI, 1000), (gymnasium.make("NoisyGrid-5x5-v0", slip=0.1), 500)],
)
def test_the_defaults_are_sound_at_any_scale_of_the_rewards(env, episodes):
    logs = [cfrl.collect(env, episodes=episodes, seed=site) for site in range(3)]
    result, best = learn(logs, 0.99), cfrl.evaluate(env, cfrl.solve(env, 0.99).argmax(axis=1), 0.99).value
    assert cfrl.evaluate(env, result).value > 0.9 * best > 0
    scaled = learn([dataclasses.replace(log, reward=1000 * log.reward) for log in logs], 0.99)
    np.testing.assert_array_equal(scaled.policy, result.policy)


def test_messages_are_sparse_and_counted_and_the_two_sides_give_the_same():
    logs = [log_of([(s, 1, 1, s + 1, s == 1)], states=1000, actions=5) for s in range(2)]
    shared = {"agents": 2, "seed": 0, "gamma": 0.5, "pessimism": 0, "value_range": (0, 2)}
    shared["penalty"] = "bernstein"
    result, server = learn(logs, **shared), cfrl.Server((1000, 5), "offline", **shared)
    agents, sent = [cfrl.Agent(log, index, "offline", **shared) for index, log in enumerate(logs)], []
    for round in range(result.rounds):
        answers = {index: agent.respond(round, server.broadcast(round)) for index, agent in enumerate(agents)}
        for wrong in (b"", answers[0].data[:-1], answers[0].data[:-2] + bytes([255, 255]), bytes([1] * 30)):
            with pytest.raises(ValueError, match="agent 0"):
                server.collect(round, answers | {0: (wrong, 8 * len(wrong))})
        server.collect(round, answers)
        sent.append(np.mean([8 * len(answer.data) for answer in answers.values()]))
    assert result.q[:2, 1].tolist() == server.q[:2, 1].tolist() == [1.5, 1]
    assert np.diff(result.uplink_bits).tolist() == sent
    assert sent[0] < 200
    assert sent[1:] == [8 + 2 * 32] * 2
    assert result.downlink_bits[-1] == 3 * 32 * 1000


@pytest.mark.parametrize("settings", [{}, {"dropout": 0.3}, {"secure": True}], ids=str)
def test_a_checkpoint_gives_the_unbroken_run(tmp_path, settings):
    whole, path = learn(LAKES, **settings), tmp_path / "run.ckpt"
    for stop in (1, 26, None, None):
        resumed = learn(
            LAKES, checkpoint=path, callback=lambda round, q, stop=stop: round == stop, **settings
        )
        assert resumed.coverage.converged == (stop is None) == ("NOT converged" not in str(resumed))
    np.testing.assert_array_equal(resumed.q, whole.q)
    # After a restart a secure sum has new keys to hand out.
    assert np.array_equal(resumed.total_bits, whole.total_bits) != ("secure" in settings)
    with pytest.raises(ValueError, match=r"run\.ckpt"):
        learn(LAKES[::-1], checkpoint=path, **settings)


def test_a_sweep_reuses_its_runs_until_a_log_changes(tmp_path):
    def sweep(logs):
        cfrl.sweep(
            logs,
            {"pessimism": [0, 1]},
            algorithm="offline",
            value_range=(0, 1),
            seeds=1,
            out=tmp_path,
            threads=1,
        )
        return len(list((tmp_path / "runs").glob("*.npz")))

    assert [sweep(logs) for logs in (LAKES, lakes(), lakes(episodes=401))] == [2, 2, 4]


def test_the_summary_the_plot_and_the_table_name_the_guesses(tmp_path):
    rows = (
        [("a$", "x", 1, None, True)] * 40
        + [("rare", "y", 1, "$lost$", False)]
        + [("bad", "x", 0, None, True)] * 10
    )
    learn(log_of(rows)).save(tmp_path / "run.npz")
    result = cfrl.load(tmp_path / "run.npz")
    table = result.policy_table().set_index("state")
    assert table[["action", "count", "guess"]].fillna("").T.to_dict("list") == {
        "$lost$": ["", 0, True],
        "a$": ["x", 40, False],
        "bad": ["x", 10, True],
        "rare": ["y", 1, True],
    }
    for words in (
        "51 steps cover 3 of 8 pairs",
        "the action: 'rare'",
        "value_range: 'bad'",
        "acted: '$lost$'",
    ):
        assert words in str(result)
    figure = result.plot()
    assert [bar.get_height() for bar in figure.axes[-1].patches] == [1, 1, 2, 0, 0]
    assert r"'\$lost\$'" in figure.axes[-1].get_title()
    pyplot.close(figure)


def test_from_csv_files_to_a_policy_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("north", "south"):
        ward(name).to_frame().rename(columns={"action": "Care"}).to_csv(f"{name}.csv")
    line = "run north.csv south.csv --algorithm offline --gamma 0.9 --pessimism 0 --column action=care"
    figures = json.loads(output(f"{line} --value-range=-1,1 --policy policy.csv --json"))
    assert (figures["converged"], figures["pairs_seen"], figures["guesses"]) == (True, 5, 0)
    table = pd.read_csv("policy.csv")
    assert table[["state", "Care"]].values.tolist() == [["high", "treat"], ["low", "wait"], ["ward", "wait"]]
    assert table["value"].tolist() == pytest.approx([1, 0.9, 0.81])
    output(f"{line} --gamma 0.1 --states ward,low,high --policy policy.csv")
    assert pd.read_csv("policy.csv")["Care"].tolist() == ["wait", "'=treat", "treat"]
    assert "would overwrite" in mistake(f"{line} --policy north.csv")
    assert ": offline" in output("run north.csv --column action=care")


@pytest.mark.parametrize(("states", "actions"), [(["low", "high"], ["wait", "treat"]), ([1, 0], [50, 5])])
def test_a_result_acts_by_its_labels(states, actions):
    rows = [(s, a, float(i == j), None, True) for i, s in enumerate(states) for j, a in enumerate(actions)]
    result = learn(log_of(rows, states=states, actions=actions), pessimism=0)
    assert [result.act(state) for state in states] == actions
    assert result.act(states[0], action_mask=[0, 1]) == actions[1]
    assert result.act(2) is None


def test_a_result_is_evaluated_by_its_labels():
    result = learn([ward("north"), ward("south")], 0.9, pessimism=0)
    held_out = log_of([("low", "wait", 0, "high", False), ("high", "treat", 2, None, True)] * 30)
    assert cfrl.evaluate(held_out, result).value == pytest.approx(1.8)


def test_the_stored_samples_still_open(tmp_path):
    result = cfrl.load(SAMPLES / "result-1-offline.npz")
    assert result.policy_table()["action"].tolist() == ["treat", "wait", "wait"]
    (path := tmp_path / "run.ckpt").write_bytes((SAMPLES / "checkpoint-1-offline.npz").read_bytes())
    resumed = cfrl.run([ward("north"), ward("south")], "offline", checkpoint=path)
    np.testing.assert_allclose(resumed.q, result.q)
    assert (resumed.config.penalty, resumed.gain, result.gain) == ("bernstein", None, None)


@pytest.mark.parametrize(
    ("env", "keywords", "message"),
    [
        ("FrozenLake-v1", {}, "cfrl.collect makes one"),
        (LAKES, {"penalty": "bernstein", "gamma": 1}, "gamma must be below 1"),
        (LAKES, {"penalty": "relative", "epsilon": 1}, "penalty must be 'bernstein'"),
        ("FrozenLake-v1", {"value_range": (0, 1)}, "learns from logs"),
        (LAKES[0], {"agents": 2, "value_range": (0, 1)}, "one log is one site"),
        (LAKES, {"compressor": "topk"}, "no setting 'compressor'"),
        (LAKES, {"value_range": (1, 0)}, "high end of value_range"),
        (LAKES, {"value_range": 1}, "value_range must be two numbers"),
        (LAKES, {"pessimism": -1}, "pessimism"),
        (log_of([(0, 0, 1e38, 0, False)]), {}, "the logs' range of values"),
        *((LAKES, {"algorithm": name}, "is a log") for name in ("compfedrl", "fedasynq", "fewshot")),
    ],
)
def test_refusals(env, keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cfrl.run(env, **{"algorithm": "offline"} | keywords)


def test_a_range_that_holds_one_reward_and_not_the_return_is_warned_of():
    log = log_of([(0, 0, 1, 0, False)] * 100)
    with pytest.warns(RuntimeWarning, match="value_range cuts off the values of 1 of the states at 1,"):
        learn(log, 0.9, value_range=(0, 1))
    for pessimism in (0, 1e-12, 0.25):
        learn(log, 0.9, value_range=(0, 10), pessimism=pessimism)


def test_threads_change_nothing(monkeypatch):
    monkeypatch.setattr("cfrl.algorithms.offline.bernstein.learners._WORTH_A_THREAD", 0)
    logs = lakes(3, 50)
    np.testing.assert_array_equal(*(learn(logs, threads=count).q for count in (1, 2)))
