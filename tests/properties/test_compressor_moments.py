"""The bias and the variance, or the contraction, of the quantisers, Rand-K and the scaled sign."""

from collections import Counter
from math import comb

import numpy as np
from families import QUANTISERS, TAME_ENTRY, vectors
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import stats

from cfrl.compressors import QSGD, Lq, RandK, Sign

DRAWS = 1500
UNLIKELY = 1e-9


def results(compressor, v, seed):
    """The kernel's, which test_compressor_formats.py shows to be the decoder's."""
    kernel, keys = compressor._kernel(v.size), np.random.default_rng(seed).integers(2**63, size=(DRAWS, 2))
    return np.array([kernel.apply(v, tuple(key))[0] for key in keys.tolist()], np.float64)


def assert_frequencies(happened, p):
    count, low, high = happened.sum(axis=0), (p - 1e-5).clip(0, 1), (p + 1e-5).clip(0, 1)
    assert (stats.binom.cdf(count, DRAWS, low) > UNLIKELY).all()
    assert (stats.binom.sf(count - 1, DRAWS, high) > UNLIKELY).all()


@settings(max_examples=40)
@given(vectors(TAME_ENTRY, st.integers(1, 40)), QUANTISERS, st.integers(0, 2**32))
def test_a_quantiser_rounds_to_neighbouring_levels_without_bias(v, compressor, seed):
    """So with x = levels·|v_j| / norm and f = x − ⌊x⌋, the variance is f(1 − f)(norm / levels)²."""
    levels = compressor.levels if isinstance(compressor, QSGD) else 1
    q = compressor.norm if isinstance(compressor, Lq) else 2 if isinstance(compressor, QSGD) else np.inf
    assume(v.any() and levels < 50)
    step = np.linalg.norm(v.astype(np.float64), q) / levels
    x, drawn = abs(v) / step, results(compressor, v, seed) * np.where(v < 0, -1, 1) / step
    np.testing.assert_allclose(drawn, drawn.round(), rtol=1e-5)
    floor = np.floor(x + 1e-5)
    assert np.isin(drawn.round() - floor, [0, 1]).all()
    assert_frequencies(drawn.round() > floor, x - floor)


@settings(max_examples=25)
@given(vectors(st.floats(0.25, 4, width=32), st.integers(1, 70)), st.data())
def test_randk_sends_k_entries_scaled_each_with_probability_k_over_d(v, data):
    """So it is unbiased, with the variance (d/k − 1)v_j²."""
    k = data.draw(st.integers(1, v.size))
    drawn = results(RandK(k), v, data.draw(st.integers(0, 2**32)))
    assert (np.count_nonzero(drawn, axis=1) == k).all()
    np.testing.assert_allclose(drawn, (drawn != 0) * v * (v.size / k), rtol=1e-6)
    assert_frequencies(drawn != 0, np.full(v.size, k / v.size))


def test_randk_chooses_every_subset_equally_often():
    subsets = Counter(map(bytes, results(RandK(3), np.ones(6, np.float32), 0) != 0))
    assert len(subsets) == comb(6, 3)
    assert stats.chisquare(list(subsets.values())).pvalue > UNLIKELY


@given(vectors(TAME_ENTRY))
def test_the_scaled_sign_removes_the_share_of_the_energy_that_its_lemma_says(v):
    """‖C(v) − v‖² = ‖v‖² − ‖v‖₁² / d: Lemma 8 of Karimireddy et al. (2019)."""
    exact = v.astype(np.float64)
    error = Sign()(v) - exact
    np.testing.assert_allclose(error @ error, exact @ exact - abs(exact).sum() ** 2 / v.size, atol=1e-3)
