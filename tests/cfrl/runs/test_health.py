"""Runs that went wrong say so, and healthy ones stay quiet."""

from dataclasses import replace

import gymnasium
import numpy as np
import papers
import pytest
from toy_text import TAXI

import cfrl
from cfrl.runs.health import final_warnings
from cfrl.runs.planning import make_plan

GRID = "NoisyGrid-11x11-v0"
ONE = cfrl.MDP.from_arrays([[[1.0]]], [[1.0]])
TAXI_SETTINGS = {"compressor": "topk", "k": 50, "agents": 1, "seed": 0}


def warnings_without_q_star(env, result, **keywords):
    return final_warnings(
        make_plan(env, **papers.settings(**keywords)), replace(result, q_star=None, rmse=None, max_error=None)
    )


def test_a_run_that_ends_worse_than_it_began_warns_with_q_star_or_without(tmp_path):
    with pytest.warns(
        RuntimeWarning, match=r"diverging.*ends at \d\d\.\d, and it began at 7\.03; lower"
    ) as caught:
        result = cfrl.run(TAXI, **papers.settings(**TAXI_SETTINGS))
    assert [warning.filename for warning in caught] == [__file__]
    result.save(tmp_path / "run.npz")
    assert f"warning {caught[0].message}" in str(cfrl.load(tmp_path / "run.npz"))
    assert "its updates have grown" in warnings_without_q_star(TAXI, result, **TAXI_SETTINGS)[0]


def test_a_run_that_ends_far_worse_than_its_best_warns():
    rates = np.r_[np.full(200, 0.02), np.full(20, 0.1)]
    with pytest.warns(RuntimeWarning, match=r"ends at 0\.[12]\d+, and it was 0\.0\d+ in round"):
        papers.run(GRID, agents=10, rounds=220, learning_rate=rates, seed=0)


def test_a_decaying_rate_that_is_too_bold_for_gamma_warns():
    bold = {"learning_rate": 8 / (8 + np.arange(10_000)), "server_rate": 1, "local_epochs": 1}
    with pytest.warns(RuntimeWarning, match="it began at 0.862"):
        papers.run(GRID, compressor="topk", k=5, rounds=10_000, gamma=0.99, seed=0, **bold)


@pytest.mark.parametrize(("gamma", "rounds", "away"), [(0.999, 9_000, "3.07"), (0.9999, 36_100, "495")])
def test_a_stall_below_the_resolution_warns_and_a_higher_rate_cures_it(gamma, rounds, away):
    settings = {"gamma": gamma, "agents": 1, "local_epochs": 100, "rounds": rounds, "seed": 0}
    with pytest.warns(RuntimeWarning, match=f"stalled {away} from Q\\*.*float32"):
        result = papers.run(ONE, **settings)
    assert "stalled up to" in warnings_without_q_star(ONE, result, **settings)[0]
    assert papers.run(ONE, learning_rate=1, **settings).q.item() == pytest.approx(1 / (1 - gamma), rel=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_fewer_samples_than_the_horizon_warn(seed):
    env = gymnasium.make("NoisyGrid-5x5-v0", slip=0.2, noise_std=0)
    with pytest.warns(
        RuntimeWarning, match=r"too few samples for gamma=0\.999.* drew 1 .* 1,000; raise samples"
    ):
        papers.run(env, "fewshot", gamma=0.999, samples=1, seed=seed)


def test_few_samples_are_enough_where_the_table_is_right_or_the_user_stops_the_run():
    exact = gymnasium.make("NoisyGrid-5x5-v0", noise_std=0)
    assert not papers.run(exact, "fewshot", gamma=0.999, samples=1, seed=0).warnings
    assert not papers.run(GRID, gamma=0.999, callback=lambda round, q: True).warnings
    with pytest.warns(RuntimeWarning, match="drew 10 .* raise rounds"):
        papers.run(GRID, gamma=0.999, rounds=1)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (GRID, {"compressor": "topk", "k": 50}),
        (GRID, {"q0": cfrl.solve(GRID, 0.8), "rounds": 100}),
        (TAXI, {"agents": 1}),
        ("FrozenLake8x8-v1", {"algorithm": "fedasynq", "gamma": 0.99, "rounds": 100, "agents": 10}),
    ],
    ids=["twice its best", "begun at Q*", "at rest", "a rare reward spreads"],
)
def test_healthy_runs_are_quiet_with_q_star_or_without(env, settings):
    result = papers.run(env, seed=0, **settings)
    assert result.warnings == warnings_without_q_star(env, result, **settings) == ()


def test_rewards_that_overflow_the_sum_are_named_as_the_cause():
    huge = cfrl.MDP.from_arrays([[[1.0]]], [[1e37]])
    with pytest.raises(cfrl.DivergenceError, match=r"scale the rewards down$"):
        papers.run(huge, gamma=0, agents=50, rounds=1, local_epochs=1, learning_rate=1)


def test_a_sweep_counts_the_runs_that_warned():
    sweep = cfrl.sweep(GRID, {"gamma": [0.5, 0.999]}, seeds=2, rounds=2, local_epochs=10, threads=1)
    assert str(sweep).count("2 warned: the run has far too few samples") == 1
