"""`cfrl.run` as a user sees it: defaults, seeds, costs, the callback, Q* and the progress bar."""

import io
import sys

import gymnasium
import numpy as np
import pytest
from runs import COMPRESSORS, PROBLEMS, Simulated, assert_same_bits, grid

import cfrl
from cfrl.io import progress

ENV = "NoisyGrid-5x5-v0"  # d = 100, so an index takes 7 bits


def test_the_defaults_learn_the_optimal_policy():
    result = cfrl.run(ENV, seed=0)
    assert (result.config.algorithm, result.config.agents, result.config.gamma) == ("compfedrl", 50, 0.8)
    np.testing.assert_allclose(result.q_star[np.arange(25), result.policy], result.q_star.max(axis=1))
    assert result.rmse[-1] < result.rmse[0] / 20


@pytest.mark.parametrize("name", COMPRESSORS)
def test_error_feedback_is_on_for_the_biased_compressors(name):
    assert cfrl.run(ENV, rounds=1, **COMPRESSORS[name]).config.error_feedback == (
        name in ("topk", "sign", "rounding")
    )


def test_an_id_an_environment_its_mdp_and_a_list_are_the_same_problem():
    env = gymnasium.make(ENV)
    first, *others = (
        cfrl.run(form, agents=3, rounds=5, seed=1) for form in (ENV, env, cfrl.MDP.from_env(env), [env] * 3)
    )
    for other in others:
        assert_same_bits(other, first)


def test_a_compressors_name_and_its_object_are_the_same():
    named = cfrl.run(ENV, compressor="sparsified", k=4, probabilities="uniform", rounds=5, seed=1)
    built = cfrl.run(ENV, compressor=cfrl.compressors.Sparsified(4, "uniform"), rounds=5, seed=1)
    assert_same_bits(built, named)
    assert built.config == named.config


@pytest.mark.parametrize("name", COMPRESSORS)
def test_a_results_config_repeats_the_run_with_its_fresh_seed(name):
    keywords = {"rounds": 3, "learning_rate": [0.1, 0.2, 0.3], "q0": np.ones((25, 4)), **COMPRESSORS[name]}
    first, second = cfrl.run(ENV, **keywords), cfrl.run(ENV, **keywords)
    assert first.config.seed != second.config.seed
    assert not np.array_equal(first.q, second.q)
    assert_same_bits(cfrl.run(ENV, **first.config), first)


def test_a_run_leaves_the_callers_arrays_and_environment_alone():
    env, twin = gymnasium.make(ENV), gymnasium.make(ENV)
    env.reset(seed=0), twin.reset(seed=0)
    q0, rates = np.ones((25, 4), np.float32), np.full(3, 0.5)
    result = cfrl.run(env, q0=q0, q_star=q0, learning_rate=rates, rounds=3)
    assert (q0 == 1).all()
    assert [env.step(3) for _ in range(3)] == [twin.step(3) for _ in range(3)]
    q0[:], rates[:] = 7, 0.7
    assert (result.config.q0.max(), result.q_star.max(), result.config.learning_rate.max()) == (1, 1, 0.5)


def test_any_layout_or_type_of_array_gives_the_same_run():
    table = np.arange(100).reshape(25, 4) % 3
    frozen = table.astype(float)
    frozen.flags.writeable = False
    forms = [table, frozen, np.asfortranarray(table), table.repeat(2, axis=1)[:, ::2], table.tolist()]
    first, *others = (cfrl.run(ENV, q0=form, q_star=form, rounds=np.int8(2), seed=0) for form in forms)
    for other in others:
        assert_same_bits(other, first)


@pytest.mark.parametrize(
    ("keywords", "bits", "share"),
    [
        ({}, 3200, 1),
        ({"compressor": "topk", "k": 6}, 6 * 39, 1),
        ({"compressor": "sparsified", "k": 100, "probabilities": "uniform"}, 100 * 39, 1),
        ({"compressor": "topk", "k": 6, "participation": 0.14}, 6 * 39, 7 / 50),
        ({"participation": 0.141}, 3200, 8 / 50),
    ],
)
def test_costs_are_cumulative_means_over_the_agents_from_round_zero(keywords, bits, share):
    result, rounds = cfrl.run(ENV, rounds=4, local_epochs=3, **keywords), np.arange(5)
    np.testing.assert_allclose(result.uplink_bits, bits * share * rounds)
    np.testing.assert_allclose(result.downlink_bits, 3200 * share * rounds)
    np.testing.assert_allclose(result.samples, 300 * share * rounds)


def test_infeasible_pairs_are_minus_infinity_never_chosen_and_still_count_in_d():
    moves = np.ones((1, 3, 1))
    mdp, seen = cfrl.MDP.from_arrays(moves, [[-np.inf, -2, -1]]), []
    result = cfrl.run(mdp, gamma=0.5, learning_rate=0.5, rounds=50, callback=lambda _, q: seen.append(q))
    for table in (result.q, result.q_star, seen[-1]):
        np.testing.assert_allclose(table, [[-np.inf, -3, -2]], rtol=1e-5)
    assert result.policy.tolist() == [2]
    assert result.rmse[0] == pytest.approx(np.sqrt((9 + 4) / 2))
    assert (result.uplink_bits[1], result.samples[1]) == (3 * 32, 2 * 10)


def test_a_results_table_with_its_infinities_can_start_another_run():
    first = cfrl.run(PROBLEMS["infeasible"], gamma=0.8, rounds=5)
    second = cfrl.run(PROBLEMS["infeasible"], gamma=0.8, rounds=1, q0=first.q, q_star=first.q_star)
    assert second.rmse[0] == first.rmse[-1]


def test_ten_thousand_agents_are_more_accurate_than_one():
    keywords = {"gamma": 0, "rounds": 1, "local_epochs": 1, "learning_rate": 1, "server_rate": 1, "seed": 0}
    one, many = (cfrl.run("NoisyGrid-11x11-v0", agents=n, **keywords).rmse[-1] for n in (1, 10_000))
    assert one / many == pytest.approx(100, rel=0.2)


@pytest.mark.parametrize("env", [grid(), Simulated()], ids=["fused", "local"])
class TestCallback:
    def test_it_sees_the_table_of_each_round_that_is_due_and_changes_nothing(self, env):
        seen = {}

        def look(round, q):
            seen[round] = q.copy()
            q[:] = np.nan

        watched = cfrl.run(env, agents=2, rounds=7, seed=0, callback=look, callback_every=3)
        assert list(seen) == [3, 6]
        np.testing.assert_array_equal(seen[6], cfrl.run(env, agents=2, rounds=6, seed=0).q)
        assert_same_bits(watched, cfrl.run(env, agents=2, rounds=7, seed=0))

    def test_a_true_result_ends_the_run_there(self, env):
        stopped = cfrl.run(env, agents=2, seed=0, callback=lambda round, _: round == 4)
        assert (stopped.rounds, stopped.config.rounds) == (4, stopped.config.decay_rounds)
        assert_same_bits(stopped, cfrl.run(env, agents=2, rounds=4, seed=0))

    def test_its_exception_reaches_the_caller(self, env):
        with pytest.raises(ZeroDivisionError):
            cfrl.run(env, agents=2, callback=lambda round, _: 1 / (round - 2) > 0)


def test_errors_are_measured_against_a_given_q_star_which_is_then_not_solved_for(monkeypatch):
    usual = cfrl.run(ENV, rounds=5, seed=0)
    np.testing.assert_array_equal(usual.q_star, cfrl.solve(ENV))
    monkeypatch.setattr("cfrl.runs.running.optimal_q", None)
    given = cfrl.run(ENV, rounds=5, seed=0, q_star=np.full((25, 4), 2))
    np.testing.assert_array_equal(given.q, usual.q)
    assert (given.rmse[0], given.max_error[0]) == (2, 2)
    assert given.rmse[-1] == pytest.approx(np.sqrt(np.mean((given.q - 2.0) ** 2)))


def test_a_simulator_has_errors_only_if_q_star_is_given():
    keywords = {"agents": 4, "rounds": 40, "local_epochs": 2, "learning_rate": 0.2, "gamma": 0.8, "seed": 0}
    unknown = cfrl.run(Simulated(), **keywords)
    assert unknown.q_star is unknown.rmse is unknown.max_error is None
    known = cfrl.run(Simulated(), q_star=cfrl.solve(grid(["S.", ".G"])), **keywords)
    assert known.rmse[-1] < known.rmse[0] / 3


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "long", "keyword", "shown"),
    [
        (io.StringIO, False, True, True),
        (io.StringIO, True, None, False),
        (Terminal, True, None, True),
        (Terminal, False, None, False),
        (Terminal, True, False, False),
    ],
)
def test_the_bar_shows_when_asked_for_or_for_long_work_on_a_terminal(
    stream, long, keyword, shown, monkeypatch, capsys
):
    monkeypatch.setattr(progress, "_PATIENCE", 0 if long else 1e6)
    monkeypatch.setattr(sys, "stderr", stream())
    result = cfrl.run(ENV, rounds=30, progress=keyword)
    text = sys.stderr.getvalue()
    assert ("30/30" in text and f"rmse {result.rmse[-1]:.3g}" in text) if shown else text == ""
    assert capsys.readouterr().out == ""


def test_the_bar_moves_during_a_run(monkeypatch):
    seen = []
    monkeypatch.setattr(progress.Progress, "update", lambda _, done, note="": seen.append(done))
    cfrl.run(ENV, rounds=20_000, local_epochs=16, threads=1)
    assert (seen[0], seen[-1]) == (0, 20_000)
    assert len(set(seen)) > 2
