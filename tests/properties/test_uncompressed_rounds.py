"""What holds for a run without compression. Norms are ℓ∞ over the feasible pairs."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_mdps import mdps
from runs import ENGINES, trace

import cfrl

each_engine, few = pytest.mark.parametrize("engine", ENGINES), settings(max_examples=30)
rates = st.floats(0.01, 1)
runs = st.fixed_dictionaries(
    {
        "agents": st.integers(1, 10),
        "local_epochs": st.integers(1, 5),
        "learning_rate": rates,
        "server_rate": rates,
        "gamma": st.floats(0, 0.95),
        "seed": st.integers(0, 2**32),
    }
)


def contraction(learning_rate, server_rate, gamma, local_epochs, **_):
    return 1 - server_rate + server_rate * (1 - learning_rate * (1 - gamma)) ** local_epochs


def any_table(mdp, seed):
    return np.random.default_rng(seed).uniform(-1, 1, mdp.feasible.shape)


@each_engine
@few
@given(mdp=mdps(deterministic=True, noise=False), keywords=runs)
def test_without_randomness_a_round_contracts_the_error(engine, mdp, keywords):
    errors = trace(
        engine, mdp, rounds=5, q0=9 * any_table(mdp, keywords["seed"]), **keywords
    ).result.max_error
    assert (errors[1:] <= contraction(**keywords) * errors[:-1] + 2e-5).all()


@each_engine
@few
@given(mdp=mdps(deterministic=True, noise=False, terminating=False), keywords=runs, shift=st.floats(-9, 9))
def test_the_contraction_is_exact_for_a_shifted_q_star_when_nothing_terminates(engine, mdp, keywords, shift):
    q0 = cfrl.solve(mdp, keywords["gamma"]) + shift
    result = trace(engine, mdp, rounds=5, q0=q0, **keywords).result
    expected = abs(shift) * contraction(**keywords) ** np.arange(6)
    np.testing.assert_allclose([result.max_error, result.rmse], [expected, expected], atol=5e-5)


@each_engine
@few
@given(mdp=mdps(), keywords=runs)
def test_with_one_local_epoch_the_two_rates_can_be_swapped(engine, mdp, keywords):
    swapped = {"learning_rate": keywords["server_rate"], "server_rate": keywords["learning_rate"]}
    one, other = (
        trace(engine, mdp, rounds=6, **keywords | {"local_epochs": 1} | last) for last in ({}, swapped)
    )
    np.testing.assert_allclose(one.tables, other.tables, atol=1e-5)


@each_engine
@few
@given(mdp=mdps(), keywords=runs, extreme=st.booleans())
def test_the_table_stays_within_r_max_over_one_minus_gamma(engine, mdp, keywords, extreme):
    r_max = np.abs(mdp.reward).max() + (mdp.noise_clip if mdp.noisy.any() else 0)
    bound, start = r_max / (1 - keywords["gamma"]), any_table(mdp, keywords["seed"])
    run = trace(engine, mdp, rounds=8, q0=bound * (np.sign(start) if extreme else start), **keywords)
    assert np.abs(run.tables).max() <= bound * (1 + 1e-5)


def test_with_compression_the_table_can_leave_that_bound():
    """One entry of ten is sent, ten times as large: 10, where r_max/(1 − γ) is 2."""
    mdp = cfrl.MDP.from_arrays(np.ones((1, 10, 1)), np.ones((1, 10)))
    keywords = {"agents": 1, "rounds": 1, "local_epochs": 1, "learning_rate": 1, "server_rate": 1}
    with pytest.warns(RuntimeWarning, match="far outside"):
        assert cfrl.run(mdp, gamma=0.5, compressor="randk", k=1, **keywords).q.max() == 10
