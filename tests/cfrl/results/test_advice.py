"""A result says what its policy is worth. If that is little, following its advice gives a good one."""

import json
import re
from ast import literal_eval

import gymnasium
import numpy as np
import papers
import pytest
from toy_text import CLIFF, TAXI

import cfrl
from cfrl.cli import main

GRID = "NoisyGrid-11x11-v0"
OPEN = gymnasium.make("NoisyGrid-v0", layout=["S" + "." * 15, *["." * 16] * 14, "." * 15 + "G"])
PAPER = papers.settings()
WALKS = papers.settings("fedasynq", gamma=0.99, rounds=200, agents=20)
LIARS = {"attack": "ipm", "attackers": 7, "agents": 20}


def advice(result):
    """Return the keywords that the summary says to try. None stands for a default."""
    (line,) = (line for line in str(result).splitlines() if line.startswith("  try"))
    defaults = re.search(r"the defaults for ([^;]*)", line)
    given = {name: literal_eval(value) for name, value in re.findall(r'(\w+)=([\d.]+|True|"\w+")', line)}
    return given | dict.fromkeys(re.split(", | and ", defaults[1]) if defaults else ())


@pytest.mark.parametrize(
    ("env", "settings", "cause"),
    [
        ("NoisyGrid-17x17w-v0", PAPER, "the end is 32 steps away"),
        (OPEN, PAPER, "the end is 30 steps away"),
        ("NoisyGrid-17x17w-v0", {"rounds": 100}, "the run stopped before its learning rate had fallen"),
        (TAXI, PAPER | {"compressor": "topk", "k": 50, "agents": 2}, "the table is diverging"),
        (GRID, {"learning_rate": 0.01, "rounds": 10}, "the run stopped while its error was still falling"),
        (
            GRID,
            {"learning_rate": 0.3, "agents": 10, "rounds": 100},
            "the table is diverging, or lost in noise",
        ),
        ("FrozenLake8x8-v1", WALKS, "pairs that the agents seldom visit"),
        (GRID, LIARS, "the mean follows the attackers"),
        (GRID, {"algorithm": "fewshot", "agents": 10, "samples": 20}, "the table"),
    ],
    ids=["17x17w", "open", "cut short", "taxi", "short", "noisy", "seldom visited", "liars", "few samples"],
)
@pytest.mark.filterwarnings("ignore::cfrl.errors.RunWarning")
def test_following_the_advice_gives_a_good_policy(env, settings, cause):
    poor = cfrl.run(env, seed=0, **settings)
    assert re.search(rf"value .* the policy loses .*\n(.*\n)*  cause   {cause}", str(poor))
    better = cfrl.run(env, seed=0, **settings | advice(poor))
    assert better.value >= better.optimal_value - 0.2 * abs(better.optimal_value)
    assert "  try" not in str(better)
    assert not better.warnings


def test_agents_that_differ_get_their_own_values_and_the_advice_to_keep_their_own_policies(tmp_path):
    worlds = [CLIFF, gymnasium.make(CLIFF, is_slippery=True)]
    result = cfrl.run(worlds, seed=0)
    own = [cfrl.evaluate(world, result).value for world in worlds]
    best = [cfrl.solve(world)[36].max() for world in worlds]
    result.save(tmp_path / "run.npz")
    for found in (result, cfrl.load(tmp_path / "run.npz")):
        assert found.by_agent == pytest.approx(own)
        assert (found.value, found.optimal_value) == pytest.approx((np.mean(own), np.mean(best)))
        assert f"worst   {own[0]:.4g} for agent 0, whose best policy has {best[0]:.4g}" in str(found)
        assert advice(found) == {"personal": True}
    assert cfrl.evaluate(worlds, result).value == pytest.approx(result.value)
    better = cfrl.run(worlds, seed=0, personal=True)
    assert [policy.value for policy in better.personal] == pytest.approx(best, rel=0.05)
    assert "  try" not in str(better)


def test_an_algorithm_without_personal_policies_names_one_that_has_them():
    result = cfrl.run([CLIFF, gymnasium.make(CLIFF, is_slippery=True)], "fedasynq", seed=0)
    assert advice(result) == {"algorithm": "speedy", "personal": True}


def test_agents_that_differ_are_not_sent_to_personal_policies_when_the_run_was_too_short():
    worlds = [gymnasium.make(GRID, slip=slip) for slip in (0.1, 0.1, 0.2)]
    assert list(advice(cfrl.run(worlds, rounds=5, seed=0))) == ["rounds"]


def test_agents_in_one_world_have_one_value():
    result = cfrl.run(["NoisyGrid-5x5-v0"] * 3, seed=0)
    assert result.by_agent.tolist() == [result.value] * 3
    assert "worst" not in str(result)


def test_the_value_is_that_of_the_greedy_policy_and_stands_before_the_share():
    result = papers.run("FrozenLake-v1", gamma=0.9, rounds=30, seed=0)
    exact = cfrl.evaluate("FrozenLake-v1", result.policy, 0.9)
    assert result.value == pytest.approx(exact.value)
    assert result.optimal_value == pytest.approx(cfrl.solve("FrozenLake-v1", 0.9)[0].max())
    assert str(result).index("  value") < str(result).index("  policy")


def test_a_q_star_of_the_users_does_not_change_the_best_value():
    best = cfrl.solve(GRID, 0.8)
    assert papers.run(GRID, rounds=5, q_star=2 * best).optimal_value == pytest.approx(best[0].max())


def test_json_files_and_sweeps_hold_the_value(tmp_path, capsys):
    path = tmp_path / "run.npz"
    assert main(["run", "NoisyGrid-5x5-v0", "--seed", "0", "--json", "--out", str(path)]) == 0
    printed, loaded = json.loads(capsys.readouterr().out), cfrl.load(path)
    row = cfrl.sweep("NoisyGrid-5x5-v0", {}, seeds=[0], threads=1).to_frame().iloc[0]
    assert printed["value"] == loaded.value == row["value"] == pytest.approx(0.8**7)
    assert printed["optimal_value"] == loaded.optimal_value == row["optimal_value"]
    assert [loaded.act(state) for state in range(25)] == loaded.policy.tolist()


def test_the_value_is_not_worked_out_until_it_is_asked_for(monkeypatch):
    monkeypatch.setattr("cfrl.results.policy_value._evaluate", lambda *_: 1 / 0)
    result = papers.run(GRID, rounds=1)
    with pytest.raises(ZeroDivisionError):
        str(result)


def test_a_sweep_prints_the_value_beside_the_best_one():
    assert "value 0 (optimal 0.01441)" in str(cfrl.sweep(GRID, {}, seeds=1, gamma=0.8, rounds=1, threads=1))
