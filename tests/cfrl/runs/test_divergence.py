"""A run that blows up says so, and keeps what it had."""

import pickle

import numpy as np
import papers
import pytest
from runs import COMPRESSORS, ENGINES, assert_same_bits, grid, trace

import cfrl

WILD = {"compressor": "randk", "k": 1, "agents": 2, "learning_rate": 1, "server_rate": 1, "seed": 0}


def divergence(engine, env=None, **keywords):
    with pytest.raises(cfrl.DivergenceError) as caught:
        trace(engine, env or grid(["SG"]), every=10**9, **WILD | {"rounds": 10_000} | keywords)
    return caught.value


def test_the_error_gives_the_round_the_remedy_and_the_run_so_far():
    with pytest.raises(cfrl.DivergenceError, match=r"non-finite in round \d+; lower learning_rate") as caught:
        papers.run(grid(["SG"]), rounds=10_000, **WILD)
    error = caught.value
    assert f"round {error.round};" in str(error)
    assert np.isfinite(error.result.to_frame()).all(axis=None)
    with pytest.warns(RuntimeWarning, match="diverging"):
        assert_same_bits(error.result, papers.run(grid(["SG"]), rounds=error.round - 1, **WILD))


@pytest.mark.parametrize(
    "compression",
    [{}, {"error_feedback": True}, {"compressor": "sparsified", "probabilities": "uniform"}],
    ids=str,
)
def test_both_engines_stop_in_the_same_round(compression):
    fused, local = (divergence(engine, **compression) for engine in ENGINES)
    assert fused.round == local.round > 10
    assert_same_bits(fused.result, local.result)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", COMPRESSORS)
@pytest.mark.parametrize("epochs", [1, 3])
def test_no_compressor_hides_an_update_that_is_not_finite(engine, name, epochs):
    """One pair of 200 overflows, and most compressors would leave it out."""
    rewards, q0 = np.zeros((2, 1, 200))
    rewards[0, 150], q0[0, 150] = 3e38, -3e38
    mdp = cfrl.MDP.from_arrays(np.ones((1, 200, 1)), rewards)
    error = divergence(engine, mdp, gamma=0, q0=q0, local_epochs=epochs, **{"k": None} | COMPRESSORS[name])
    assert (error.round, error.result.rounds) == (1, 0)
    np.testing.assert_array_equal(error.result.q, q0.astype(np.float32))


@pytest.mark.parametrize("engine", ENGINES)
def test_finite_updates_whose_sum_overflows_are_caught(engine):
    mdp = cfrl.MDP.from_arrays(np.ones((1, 1, 1)), [[3e38]])
    assert divergence(engine, mdp, gamma=0, compressor="none", k=None).round == 1


def test_the_error_survives_pickling_and_its_result_saving(tmp_path):
    error = divergence("fused")
    copy = pickle.loads(pickle.dumps(error))
    assert (str(copy), copy.round) == (str(error), error.round)
    error.result.save(tmp_path / "run.npz")
    assert_same_bits(cfrl.load(tmp_path / "run.npz"), copy.result)


def test_a_run_that_ends_far_outside_the_bound_warns_at_the_callers_line():
    with pytest.warns(RuntimeWarning, match=r"far outside r_max/\(1-gamma\) = 7.5; lower") as caught:
        cfrl.run(grid(["SG"]), **papers.settings(rounds=60, **WILD))
    assert [warning.filename for warning in caught] == [__file__]


def test_a_large_starting_table_is_not_taken_for_divergence():
    assert papers.run(grid(), rounds=2, q0=np.full((15, 4), 1000)).q.max() > 900
