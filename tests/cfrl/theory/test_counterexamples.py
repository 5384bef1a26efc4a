"""Runs that meet the assumptions of a theorem and end outside its bound. docs/theory.md quotes them."""

from dataclasses import replace

import numpy as np
import papers
import pytest

import cfrl
from cfrl import theory
from cfrl.compressors import Compressor, Identity

LOOP = cfrl.MDP.from_arrays([[[1]]], [1])  # Q* = 1/(1 − γ)
FULL_STEPS = {"agents": 1, "local_epochs": 1, "learning_rate": 1, "server_rate": 1}


class Scaled(Compressor):
    """C(v) = factor · v, which meets Definition 2 with α = 1 − |factor − 1|."""

    def __init__(self, factor):
        self.factor = factor

    def encode(self, v, rng=None):
        return Identity().encode(self.factor * v)

    def decode(self, data, size, rng=None):
        return Identity().decode(data, size)


class Sometimes(Compressor):
    """Equation (8) with any one probability. In the built-in Sparsified they sum to at least 1."""

    unbiased = True

    def __init__(self, p):
        self.p = p

    def encode(self, v, rng=None):
        return Identity().encode(v / self.p * (rng.random(v.size) < self.p))

    def decode(self, data, size, rng=None):
        return Identity().decode(data, size)


def diverging(env, **keywords):
    with pytest.warns(RuntimeWarning, match="diverging"):
        return papers.run(env, **FULL_STEPS, **keywords)


@pytest.mark.parametrize("seed", range(3))
def test_theorem_5_1_fails_for_rare_large_updates(seed):
    result = diverging(LOOP, compressor=Sometimes(0.05), rounds=1000, seed=seed)
    q2, q_inf = theory.sparsified_constants(0.05)
    bound = theory.unbiased_bound(theory.Setting.from_run(LOOP, result), q2=q2, q_inf=q_inf)
    assert round(bound.total) == 3688
    # Each update that is sent multiplies the error by 1 − (1 − γ)/p = −3. Seven of them pass the bound.
    sent = np.count_nonzero(result.update_size)
    assert result.max_error[-1] == pytest.approx(5 * 3.0**sent, rel=1e-3)
    assert result.max_error[-1] > 1e6 * bound.total


def test_theorem_5_1_fails_with_the_built_in_compressor_too():
    loops = cfrl.MDP.from_arrays(np.eye(20)[:, None], np.ones(20))
    result = diverging(loops, compressor="sparsified", k=1, probabilities="uniform", rounds=300, seed=0)
    bound = theory.unbiased_bound(theory.Setting.from_run(loops, result), q2=19, q_inf=19)
    assert result.max_error[-1] > 100 * bound.total


def test_theorem_5_2_fails_for_a_compressor_that_overshoots():
    result = diverging(LOOP, compressor=Scaled(1.9), rounds=200)
    assert result.config.error_feedback
    bound = theory.biased_bound(theory.Setting.from_run(LOOP, result), alpha=0.1)
    assert round(bound.total) == 428
    assert result.max_error[-1] == pytest.approx(8e7, rel=0.05)


def test_corollary_2_fails_where_theorem_5_2_holds():
    result = papers.run(LOOP, compressor=Scaled(0.5), gamma=0.01, rounds=1, **FULL_STEPS | {"agents": 1000})
    setting = theory.Setting.from_run(LOOP, result)
    figures = theory.biased_corollary(setting).total, result.max_error[-1]
    assert figures == pytest.approx((0.28, 0.51), abs=0.005)
    assert theory.biased_bound(setting, alpha=0.5).total == pytest.approx(4.32, abs=0.005)


def test_compression_takes_the_table_outside_the_range_that_the_proofs_assume():
    loops = cfrl.MDP.from_arrays(np.eye(8)[:, None], np.ones(8))

    def largest(**compression):
        tables = []
        papers.run(loops, rounds=10, callback=lambda _, q: tables.append(q), **FULL_STEPS, **compression)
        return np.abs(tables).max()

    # The last state waits for eight rounds, and then sends eight updates at once.
    assert largest() <= theory.value_bound(1) < 8 <= largest(compressor="topk", k=1)


def test_the_bounds_say_nothing_at_the_papers_settings():
    setting = theory.Setting(pairs=484, reward_bound=1.5)
    for s in (setting, replace(setting, rounds=10_000, local_epochs=1)):
        best = theory.unbiased_bound(s, q2=0, q_inf=0), theory.biased_bound(s, alpha=1)
        assert min(bound.total for bound in best) > 30 * theory.value_bound(1.5)
