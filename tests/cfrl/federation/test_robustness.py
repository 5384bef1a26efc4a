"""Robust rules, simulated attacks and suspects."""

import dataclasses
import json

import numpy as np
import pytest
from own_algorithms import TwoMomenta
from run_cases import assert_same

import cfrl
from cfrl.cli import main
from cfrl.compressors import Identity

GRID, SMALL = (cfrl.MDP.from_env(f"NoisyGrid-{size}-v0") for size in ("11x11", "5x5"))
WHOLE = {"algorithm": "speedy", "compressor": "none", "downlink": "none", "seed": 0}
BOTH = {"compressor": "topk", "k": 20, "downlink": "topk", "downlink_k": 20}


def collect(server, round, estimates):
    server.collect(round, {i: Identity().encode([estimate]) for i, estimate in estimates.items()})
    return server.q.item()


def aggregate(estimates, **keywords):
    return collect(
        cfrl.Server((1, 1), agents=len(estimates), **WHOLE, **keywords), 0, dict(enumerate(estimates))
    )


@pytest.mark.parametrize(
    ("estimates", "keywords", "expected"),
    [
        ([1, 2, 3, 4, 1000], {"aggregator": "trimmed"}, 3),
        ([1, 2, 6, 7, 1000], {"aggregator": "trimmed"}, 5),
        ([1, 2, 6, 7, 1000], {"aggregator": "trimmed", "trim": 0}, 203.2),
        ([7, 1000, 6, 1, 2], {"aggregator": "median"}, 6),
        ([1, 2, 6, 1000], {"aggregator": "median"}, 4),
        ([0] * 71 + [1000] * 29, {"aggregator": "trimmed", "trim": 0.29}, 0),
        ([1, 9, 4], {"aggregator": lambda estimates: estimates.max(axis=0)}, 9),
        # The honest estimates have the mean 3 and the deviation 1.
        ([99, 2, 4], {"attack": "flip", "attackers": 1}, (6 - 3) / 3),
        ([99, 2, 4], {"attack": "alie", "attackers": 1}, (6 + 4.5) / 3),
        ([99, 2, 4], {"attack": "ipm", "attackers": 1}, (6 - 6) / 3),
        ([99, 2, 4], {"attack": "huge", "attackers": 1}, (6 + 1e6) / 3),
        ([99, 2, 4], {"attack": "none", "attackers": 1}, 35),
        ([99, 99, 4], {"attack": lambda honest: [2 * honest[0], 3 * honest[0]], "attackers": 2}, 8),
    ],
)
def test_rules_and_attacks_by_hand(estimates, keywords, expected):
    assert aggregate(estimates, **keywords) == pytest.approx(expected, rel=1e-6)


def test_attackers_who_answer_first_are_no_majority_and_those_who_have_left_stop_counting():
    server = cfrl.Server((1, 1), agents=5, quorum=2, aggregator="median", **WHOLE)
    assert collect(server, 0, {0: 1000, 1: 1000}) == 0
    assert collect(server, 1, {2: 1, 3: 2, 4: 3}) == 3
    tables = [collect(server, round, {2: 1, 3: 2, 4: 3}) for round in range(2, 25)]
    assert tables[:19] == [3] * 19
    assert tables[19:] == [2] * 4


@pytest.mark.parametrize("attack", ["flip", "alie", "ipm", "huge"])
def test_speedy_withstands_a_fifth_of_attackers_and_names_them(attack):
    result = cfrl.run(GRID, "speedy", gamma=0.8, aggregator="trimmed", attack=attack, attackers=10, seed=0)
    assert result.rmse[-1] <= 0.01
    assert list(result.suspects) == list(range(10))


def test_speedy_withstands_poisoned_rewards():
    worlds = [GRID] * 40 + [dataclasses.replace(GRID, reward=GRID.reward + 1)] * 10
    keywords = {"q_star": cfrl.solve(GRID, 0.8), "gamma": 0.8, "seed": 0}
    mean, trimmed = (cfrl.run(worlds, "speedy", aggregator=rule, **keywords) for rule in ("mean", "trimmed"))
    assert trimmed.rmse[-1] <= 0.01 < 0.3 < mean.rmse[-1]
    assert list(trimmed.suspects) == list(range(40, 50))


def test_with_nobody_lying_trimming_costs_little_and_names_nobody():
    mean, trimmed = (
        [cfrl.run(GRID, "speedy", aggregator=rule, samples=1000, seed=seed) for seed in range(4)]
        for rule in ("mean", "trimmed")
    )
    assert sum(run.rmse[-1] for run in trimmed) < 1.3 * sum(run.rmse[-1] for run in mean)
    assert not any(run.suspects for run in mean + trimmed)
    assert "suspect" not in str(trimmed[0])


@pytest.mark.parametrize("rule", ["trimmed", "median"])
@pytest.mark.parametrize(("algorithm", "most"), [("speedy", 0.01), ("compfedrl", 0.1), (TwoMomenta(), 0.3)])
def test_a_rule_works_with_compression_both_ways_and_absent_agents(algorithm, most, rule):
    """The noisier the estimates, the further attackers shift them. The mean would end above 1e5."""
    links = {**BOTH, "participation": 0.8, "dropout": 0.1, "agents": 15, "rounds": 400, "seed": 0}
    result = cfrl.run(SMALL, algorithm, aggregator=rule, attack="huge", attackers=2, **links)
    assert result.rmse[-1] < most
    assert list(result.suspects) == [0, 1]


def test_compfedrl_sends_running_means_among_which_attackers_cannot_hide():
    keywords = {"agents": 15, "rounds": 400, "seed": 0, "attack": "huge", "attackers": 3}
    assert cfrl.run(SMALL, aggregator="trimmed", **keywords).rmse[-1] < 0.12  # 0.2 from single updates


def test_without_attackers_an_attack_changes_no_bit():
    keywords = {"agents": 5, "rounds": 10, "seed": 0, **BOTH}
    assert_same(cfrl.run(SMALL, attack="flip", attackers=0, **keywords), cfrl.run(SMALL, **keywords))


def test_suspects_are_in_the_summary_the_file_and_the_commands_json(tmp_path, capsys):
    flags = "--algorithm speedy --agents 10 --seed 0 --aggregator trimmed --attack flip --attackers 2"
    main(["run", "NoisyGrid-5x5-v0", *flags.split(), "--json", "--out", str(tmp_path / "run.npz")])
    assert json.loads(capsys.readouterr().out)["suspects"] == [0, 1]
    loaded = cfrl.load(tmp_path / "run.npz")
    assert min(loaded.suspects.values()) > 0.9
    assert "agents 0, 1 are trimmed far more often than chance" in str(loaded)


def test_attacks_can_be_swept_against_defences():
    grid = {"aggregator": ["mean", "trimmed"], "attack": ["none", "ipm"]}
    sweep = cfrl.sweep(SMALL, grid, seeds=1, algorithm="speedy", agents=10, attackers=2, threads=1)
    error = sweep.to_frame().set_index(list(grid)).rmse
    assert error["mean", "none"] < error["trimmed", "ipm"] < error["mean", "ipm"] / 10


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"aggregator": "trimmed", "trim": 0.5}, "trim must be"),
        ({"aggregator": "trimmed", "agents": 4}, "cuts none of agents=4"),
        ({"aggregator": "median", "agents": 2}, "is the mean of agents=2"),
        ({"aggregator": "trimmed", "quorum": 4}, "raise quorum to 5"),
        ({"aggregator": "median", "trim": 0.1}, "trim goes with aggregator='trimmed'"),
        ({"aggregator": "krum"}, "aggregator must be"),
        ({"aggregator": 3}, "aggregator must be"),
        ({"aggregator": "median", "secure": True}, "needs each agent's own estimate"),
        ({"aggregator": "median", "compressor": "sign", "error_feedback": False}, "whole estimate"),
        ({"aggregator": "median", "algorithm": "fedasynq"}, "honest updates differ as much as attacks do"),
        ({"aggregator": "median", "algorithm": "fewshot"}, "no estimates to compare"),
        ({"aggregator": lambda estimates: estimates}, r"must return one of shape \(100,\)"),
        ({"attack": "flip"}, "attack needs attackers"),
        ({"attackers": 1}, "attackers needs attack"),
        ({"attack": "flip", "attackers": 10}, "one must be honest"),
        ({"attack": lambda honest: None, "attackers": 1}, "attack gets an array of shape"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        cfrl.run(SMALL, **{"agents": 10, **keywords})


def test_a_rule_that_returns_nan_ends_the_run_and_is_named():
    with pytest.raises(cfrl.DivergenceError, match="the function given as aggregator"):
        cfrl.run(SMALL, agents=3, aggregator=lambda estimates: np.nan * estimates[0])


@pytest.mark.parametrize(
    ("rule", "attackers", "cause", "cure"),
    [
        ("mean", 1, "the mean follows the attackers", 'aggregator="median"'),
        ("trimmed", 3, "the rule withstands 2 of the 3 attackers", 'aggregator="median"'),
        ("median", 5, "the rule withstands 4 of the 5 attackers", "fewer attackers"),
    ],
)
def test_more_attackers_than_a_rule_withstands_are_named_as_the_cause(rule, attackers, cause, cure):
    attackers = {"attack": "huge", "attackers": attackers}
    with pytest.warns(RuntimeWarning, match=f"diverging.*; {cause}$"):
        result = cfrl.run("NoisyGrid-5x5-v0", "speedy", agents=10, aggregator=rule, seed=0, **attackers)
    assert f"cause   {cause}\n  try     {cure}" in str(result)
