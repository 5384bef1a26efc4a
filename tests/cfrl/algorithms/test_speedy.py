"""Speedy: its rule, its error beside the floor, its bits and its warnings."""

import dataclasses
import warnings

import gymnasium
import numpy as np
import papers
import pytest
from random_mdps import random_mdp
from run_cases import CASES, Ring, assert_same, stop_at
from toy_text import CLIFF, TAXI

import cfrl
from cfrl.runs.planning import make_plan

GRID = cfrl.MDP.from_env("NoisyGrid-11x11-v0")
LAKE = cfrl.MDP.from_env("FrozenLake8x8-v1")
WHOLE = {"compressor": "none", "downlink": "none"}


class Recorded(Ring):
    """Keeps what it has drawn, in a list that its copies share."""

    def __init__(self, draws):
        super().__init__()
        self.keep = lambda draw: draws.append(draw)

    def sample_all(self, rng):
        self.keep(draw := super().sample_all(rng))
        return draw


def test_a_run_follows_the_rule_on_a_simulators_own_draws():
    draws, settings = ([], []), {"agents": 2, "gamma": 0.5, "samples": 60, "rounds": 12, "seed": 0, **WHOLE}
    server = cfrl.Server((6, 2), algorithm="speedy", **settings)
    agents = [cfrl.Agent(Recorded(draws[i]), i, algorithm="speedy", **settings) for i in range(2)]

    def bellman(batch, q):
        return np.mean([reward + 0.5 * ~ends * q.max(axis=1)[to] for to, reward, ends in batch], axis=0)

    estimates, drawn = np.zeros((2, 6, 2)), 0
    table = before = np.zeros((6, 2))
    for round in range(12):
        for own in draws:
            own.clear()
        server.collect(round, {i: agents[i].respond(round, server.broadcast(round, i)) for i in range(2)})
        drawn += len(draws[0])
        a = len(draws[0]) / drawn
        for m, batch in zip(estimates, draws, strict=True):
            m[:] = (1 - a) * (m + bellman(batch, table) - bellman(batch, before)) + a * bellman(batch, table)
        before, table = table, estimates.mean(axis=0)
        np.testing.assert_allclose(server.q, table, atol=1e-5)
    assert drawn == 60


@pytest.mark.parametrize(("samples", "rounds"), [(49, 49), (50, 49), (10_000, 49), (10**12, 1001)])
def test_every_round_draws_and_the_batches_add_up(samples, rounds):
    speedy = make_plan(GRID, "speedy", gamma=0.8, samples=samples, rounds=rounds).method
    batches = [speedy.batch(round) for round in range(rounds)]
    assert min(batches) >= 1
    assert sum(batches) == samples


@pytest.fixture(scope="module")
def floor():
    return np.mean([cfrl.run(GRID, seed=seed, algorithm="pooled").rmse[-1] for seed in range(3)])


@pytest.mark.parametrize(
    ("keywords", "most_bits", "share_drawn"),
    [({}, 1e5, 1), ({"participation": 0.5}, 2e5, 0.5), ({"dropout": 0.3}, 2e5, 1)],
)
def test_it_ends_near_the_floor_in_few_bits(keywords, most_bits, share_drawn, floor):
    runs = [papers.run(GRID, "speedy", seed=seed, **keywords) for seed in range(3)]
    assert np.mean([run.rmse[-1] for run in runs]) < 1.3 * floor / np.sqrt(share_drawn)
    for run in runs:
        assert run.total_bits[-1] < most_bits
        assert run.samples[-1] == pytest.approx(10_000 * 484 * share_drawn)


def test_a_table_that_never_ends_and_moves_as_a_whole_reaches_its_floor():
    world, keywords = random_mdp(np.random.default_rng(0), 60, 5), {"gamma": 0.9, "agents": 10}
    errors = [papers.run(world, "speedy", seed=seed, **keywords).rmse[-1] for seed in range(4)]
    assert np.mean(errors) < 1.5 * np.mean(
        [papers.run(world, seed=seed, **keywords, algorithm="pooled").rmse[-1] for seed in range(4)]
    )


def test_agents_that_differ_reach_their_average_world():
    worlds = [gymnasium.make("NoisyGrid-5x5-v0", slip=slip) for slip in (0, 0.1, 0.4, 0.7)]
    result = papers.run(worlds, "speedy", seed=0)
    mean_of_tables = np.mean([cfrl.solve(world) for world in worlds], axis=0)
    assert result.rmse[-1] < 0.007 < np.sqrt(np.mean((mean_of_tables - result.q_star) ** 2)) / 2


@pytest.mark.parametrize("env", [TAXI, CLIFF])
def test_rounding_does_not_build_up_along_cycles_at_a_long_horizon(env):
    result = papers.run(env, "speedy", gamma=0.99, agents=2, samples=1300, seed=0)
    assert result.max_error[-1] < 1e-3
    assert result.value == pytest.approx(result.optimal_value)


def test_small_steps_fade_and_the_table_does_not_drift_past_its_value():
    result = papers.run(cfrl.MDP.from_arrays([[[1.0]]], [[1.0]]), "speedy", gamma=0.99, agents=1, seed=0)
    assert result.q.item() == pytest.approx(100, abs=0.002)


def test_infeasible_pairs_do_not_hide_a_table_that_moves_as_a_whole():
    world = random_mdp(np.random.default_rng(0), 30, 6, infeasible=True)
    world = dataclasses.replace(world, reward=world.reward + 100)
    rounded, whole = (
        papers.run(world, "speedy", gamma=0.9, agents=5, seed=0, **links) for links in ({}, WHOLE)
    )
    assert np.abs(rounded.q[world.feasible] - whole.q[world.feasible]).max() < 0.003


def test_the_rounds_follow_gamma_absence_and_samples():
    def rounds(**keywords):
        return make_plan(GRID, **papers.settings("speedy", **keywords)).config.rounds

    assert rounds(gamma=0) <= rounds() < rounds(gamma=0.9) < rounds(gamma=0.99) / 10
    assert rounds(participation=0.5) == pytest.approx(2 * rounds(), abs=1)
    assert rounds(participation=0.1, agents=1) == rounds(agents=1)
    assert rounds(samples=30) == 30 < rounds() < rounds(samples=10**8)


@pytest.mark.parametrize(
    ("keywords", "advice"),
    [
        ({"rounds": 20}, "rounds=20 is too few for gamma=0.8.* about 49$"),
        ({"rounds": 40, "participation": 0.5}, "about 98$"),
        ({"gamma": 0.99, "samples": 100}, "rounds=100 is too few .* at least as many samples"),
    ],
)
def test_too_few_rounds_are_told_before_the_run(keywords, advice):
    with pytest.warns(RuntimeWarning, match=advice):
        make_plan(GRID, **papers.settings("speedy", **keywords))


@pytest.mark.parametrize(
    "links",
    [
        {"compressor": "sign", "downlink": "sign"},
        {"compressor": "topk", "k": 5, "downlink": "none"},
        {"downlink": "topk", "downlink_k": 5},
    ],
)
def test_too_few_rounds_for_a_coarse_compressor_are_told_and_the_default_allows_for_it(links):
    keywords = {"gamma": 0.9, "agents": 10, "seed": 0, **links}
    with pytest.warns(RuntimeWarning, match="not settled.*too coarse"):
        coarse = papers.run(LAKE, "speedy", rounds=117, **keywords)
    assert "too coarse" in str(coarse)
    assert papers.run(LAKE, "speedy", **keywords).rmse[-1] < coarse.rmse[-1] / 3


@pytest.mark.parametrize("keywords", [{"agents": 1}, {"agents": 2, "secure": True}], ids=str)
def test_it_is_told_without_claims_to_compare_too(keywords):
    with pytest.warns(RuntimeWarning, match="not settled"):
        papers.run(GRID, "speedy", downlink="topk", downlink_k=2, seed=0, **keywords)


def test_rounds_without_a_quorum_are_made_up_for():
    keywords = {"agents": 4, "dropout": 0.3, "quorum": 4, "seed": 0}
    result = papers.run("NoisyGrid-5x5-v0", "speedy", **keywords)
    assert result.rounds == pytest.approx(49 / 0.7**4, rel=0.01)
    assert result.rmse[-1] < 0.006
    assert "dropout=0.3, quorum=4" in str(result)
    with pytest.warns(RuntimeWarning, match="rounds=70 is too few"):
        make_plan(GRID, "speedy", rounds=70, **keywords)


@pytest.mark.parametrize(
    "keywords",
    [{"agents": 1}, {"agents": 2}, {"samples": 49}, {"gamma": 0}, {"aggregator": "median"}, {"secure": True}],
)
def test_a_sound_run_gives_no_warning(keywords):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = papers.run("NoisyGrid-5x5-v0", "speedy", **{"agents": 5, "seed": 0, **keywords})
    assert not caught
    assert result.rmse[-1] < 4 / np.sqrt(result.config.samples * result.config.agents)


def test_the_summary_blames_too_few_rounds_for_a_poor_policy():
    with pytest.warns(RuntimeWarning, match="rounds=4 is too few"):
        result = papers.run(GRID, "speedy", agents=2, rounds=4, seed=0)
    assert "take about 49" in str(result)
    assert "had not settled" in str(result)


def test_it_can_start_from_a_table():
    q_star = cfrl.solve(GRID, 0.8)
    warm, cold = (papers.run(GRID, "speedy", agents=5, seed=0, q0=q0) for q0 in (q_star, None))
    assert warm.rmse[5] < cold.rmse[5] / 2


def test_threads_change_no_bit():
    assert_same(*(papers.run(GRID, "speedy", seed=0, threads=threads) for threads in (1, 2)))


def test_a_checkpoint_cannot_change_its_rounds(tmp_path):
    case = CASES["speedy"] | {"checkpoint": tmp_path / "run"}
    papers.run(**case, callback=stop_at(4))
    with pytest.raises(ValueError, match="rounds was 20, not 30"):
        papers.run(**case | {"rounds": 30})


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"learning_rate": 0.1}, (TypeError, ValueError), "learning_rate"),
        ({"samples": 0}, ValueError, "samples"),
        ({"samples": 50, "rounds": 51}, ValueError, "rounds must be between 1 and 50"),
        ({"error_feedback": False}, ValueError, "error_feedback cannot be False"),
    ],
)
def test_bad_settings_are_refused(keywords, error, message):
    with pytest.raises(error, match=message):
        papers.run(GRID, "speedy", **keywords)
