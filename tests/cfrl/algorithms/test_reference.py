"""Both engines against a plain statement of Algorithm 1, and against errors measured independently."""

import numpy as np
import papers
import pytest
from algorithm_one import algorithm_one
from random_mdps import random_mdp
from runs import COMPRESSORS, ENGINES, PROBLEMS, trace

SETTINGS = {"seed": 3, "gamma": 0.9, "rounds": 5, "local_epochs": 3, "learning_rate": 0.1, "server_rate": 0.7}
each_engine = pytest.mark.parametrize("engine", ENGINES)


def assert_follows_the_paper(engine, mdps, **keywords):
    keywords = SETTINGS | {"error_feedback": False} | keywords
    expected, (result, tables, _) = algorithm_one(mdps, **keywords), trace(engine, mdps, **keywords)
    np.testing.assert_allclose(tables, expected, atol=2e-5)
    feasible = mdps[0].feasible
    errors, steps = expected[:, feasible] - result.q_star[feasible], np.diff(expected[:, feasible], axis=0)
    np.testing.assert_allclose(result.rmse, np.sqrt((errors**2).mean(axis=1)), atol=2e-5)
    np.testing.assert_allclose(result.max_error, np.abs(errors).max(axis=1), atol=2e-5)
    np.testing.assert_allclose(result.update_size, [0, *np.sqrt((steps**2).mean(axis=1))], atol=2e-5)


@each_engine
@pytest.mark.parametrize("problem", PROBLEMS)
@pytest.mark.parametrize("epochs", [1, 3])
def test_local_epochs_and_averaging(engine, problem, epochs):
    assert_follows_the_paper(engine, [PROBLEMS[problem]] * 10, local_epochs=epochs)


# Random rewards keep Top-K away from near ties, which float32 and float64 could break differently.
@each_engine
@pytest.mark.parametrize("name", COMPRESSORS)
@pytest.mark.parametrize("feedback", [False, True])
def test_compression(engine, name, feedback):
    mdps = [PROBLEMS["infeasible"]] * 3
    assert_follows_the_paper(engine, mdps, error_feedback=feedback, rounds=3, **COMPRESSORS[name])


@each_engine
@pytest.mark.parametrize("name", ["none", "topk", "uniform"])
def test_agents_that_differ_take_turns_from_a_given_table_on_a_schedule(engine, name):
    rng = np.random.default_rng(0)
    assert_follows_the_paper(
        engine,
        [random_mdp(rng, 6, 3, terminating=True, noise=True) for _ in range(19)],
        q0=rng.normal(size=(6, 3)),
        participation=0.5,
        learning_rate=[0.5, 0.4, 0.05, 0.2, 0.1],
        error_feedback=name == "topk",
        **COMPRESSORS[name],
    )


@pytest.mark.parametrize(
    ("compression", "bits", "rmses"),
    [
        ({}, 1.55e8, (0.0068, 0.0130)),
        ({"compressor": "topk", "k": 50}, 2.05e7, (0.0068, 0.0131)),
        ({"compressor": "topk", "k": 5}, 2.05e6, (0.0074, 0.0150)),
        ({"compressor": "sparsified", "k": 50}, 2.05e7, (0.0181, 0.0200)),
        ({"compressor": "sparsified", "k": 50, "probabilities": "uniform"}, 2.05e7, (0.0211, 0.0234)),
        ({"compressor": "sparsified", "k": 5}, 2.05e6, (0.063, 0.061)),
        ({"compressor": "sparsified", "k": 5, "probabilities": "uniform"}, 2.05e6, (0.078, 0.081)),
    ],
    ids=str,
)
@pytest.mark.parametrize("epochs", [1, 10])
def test_errors_at_the_papers_settings_match_a_separate_implementation(compression, bits, rmses, epochs):
    """Its figures are last rounds of two or three seeds, good to about 10%. Ours is a steadier mean."""
    rounds = 10_000 // epochs
    result = papers.run(
        "NoisyGrid-11x11-v0", rounds=rounds, local_epochs=epochs, seed=0, threads=1, **compression
    )
    assert result.rmse[rounds // 2 :].mean() == pytest.approx(rmses[epochs == 10], rel=0.15)
    assert result.uplink_bits[-1] == pytest.approx(bits / epochs, rel=0.01)
