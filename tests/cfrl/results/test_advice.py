"""A result says what its policy is worth. If that is little, following its advice gives a good one."""

import json
import re
from ast import literal_eval
from pathlib import Path

import gymnasium
import numpy as np
import papers
import pytest

import cfrl
from cfrl.cli import main

GRID = "NoisyGrid-11x11-v0"
OPEN = gymnasium.make("NoisyGrid-v0", layout=["S" + "." * 15, *["." * 16] * 14, "." * 15 + "G"])
SLIPPERY = gymnasium.make("NoisyGrid-5x5-v0", slip=0.2, noise_std=0)
WALKS = {"algorithm": "fedasynq", "agents": 20}
LIARS = {"attack": "ipm", "attackers": 7, "agents": 20}


def advice(result):
    (line,) = (line for line in str(result).splitlines() if line.startswith("  try"))
    return {name: literal_eval(value) for name, value in re.findall(r"(\w+)=([\d.e-]+|\"\w+\")", line)}


@pytest.mark.parametrize(
    ("env", "settings", "cause"),
    [
        ("NoisyGrid-17x17w-v0", {}, "the end is 32 steps away"),
        (OPEN, {}, "the end is 30 steps away"),
        (GRID, {"compressor": "sparsified", "k": 50}, "the end is 20 steps away"),
        ("Taxi-v4", {"compressor": "topk", "k": 50, "agents": 2}, "the table is diverging"),
        (GRID, {"rounds": 10, "gamma": 0.95}, "the run stopped while its error was still falling"),
        (GRID, {"learning_rate": 0.3, "gamma": 0.95, "agents": 10, "rounds": 100}, "the noise"),
        ("FrozenLake8x8-v1", {**WALKS, "gamma": 0.99, "rounds": 200}, "pairs that the agents seldom visit"),
        (GRID, {**LIARS, "gamma": 0.95}, "the mean follows the attackers"),
        (SLIPPERY, {"algorithm": "fewshot", "gamma": 0.999, "samples": 1}, "the table's error"),
    ],
    ids=["17x17w", "open", "sparsified", "taxi", "short", "noisy", "seldom visited", "liars", "few samples"],
)
@pytest.mark.filterwarnings("ignore:the run has far too few samples")
def test_following_the_advice_gives_a_good_policy(env, settings, cause):
    poor = papers.run(env, seed=0, **settings)
    assert re.search(rf"value .* the policy loses .*\n(.*\n)*  cause   {cause}", str(poor))
    better = papers.run(env, seed=0, **settings | advice(poor))
    assert better.value >= better.optimal_value - 0.2 * abs(better.optimal_value)
    assert "  try" not in str(better)
    assert not better.warnings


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


@pytest.mark.parametrize("gamma", [0.95, 0.99])
@pytest.mark.parametrize("page", ["choosing.md", "algorithm.md"])
def test_the_manuals_schedules_hold_at_other_discounts(page, gamma):
    text = (Path(__file__).parents[3] / "docs" / page).read_text("utf-8")
    (recipe,) = re.findall(r"^gamma = 0\.8.*?\n(rates = .*?)^assert", text, re.MULTILINE | re.DOTALL)
    names = {"np": np, "cfrl": cfrl, "gamma": gamma}
    exec(recipe, names)
    (result,) = (value for value in names.values() if isinstance(value, cfrl.Result))
    assert result.rmse[-1] < 0.04 * result.rmse[0]
    assert result.value > 0.99 * result.optimal_value or (page, gamma) == ("choosing.md", 0.99)


def test_a_sweep_prints_the_value_beside_the_best_one():
    assert "value 0 (optimal 0.01441)" in str(cfrl.sweep(GRID, {}, seeds=1, gamma=0.8, rounds=1, threads=1))
