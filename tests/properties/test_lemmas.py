"""The paper's two lemmas, on the updates that agents really make."""

import numpy as np
from algorithm_one import local_update, probabilities
from hypothesis import given, settings
from hypothesis import strategies as st
from random_mdps import mdps
from scipy import stats

from cfrl.compressors import Sparsified, TopK
from cfrl.streams import COMPRESSION, Streams


@st.composite
def updates(draw):
    """Draw an agent's first update, sometimes rounded so that it has ties, and a budget k."""
    mdp = draw(mdps(max_states=20))
    v = local_update(mdp, 0, (draw(st.integers(0, 2**32)), 0), 0.9, 0.5, 2).ravel()
    return v.round(draw(st.sampled_from([1, 9]))).astype(np.float32), draw(st.integers(1, v.size))


@given(updates())
def test_the_error_of_topk_is_the_next_largest_magnitude(update):
    v, k = update
    sent = TopK(k)(v)
    assert np.abs(sent - v).max() == [*np.sort(np.abs(v))[::-1], 0][k]
    assert np.count_nonzero(sent) == min(k, np.count_nonzero(v))


@settings(max_examples=25)
@given(updates(), st.sampled_from(["proportional", "uniform"]), st.integers(0, 2**32))
def test_sparsified_is_unbiased_with_the_stated_variance_and_largest_error(update, kind, seed):
    """An entry is v/p with probability p, and else 0: so its mean is v and its variance (1/p − 1)·v²."""
    (v, k), trials, streams = update, 1000, Streams(seed)
    kernel = Sparsified(k, kind)._kernel(v.size)
    sent = np.array([kernel.apply(v, streams.key(COMPRESSION, 0, t))[0] for t in range(trials)])
    assert not sent[:, v == 0].any()
    p, sent, v = probabilities(v, k, kind)[v != 0], sent[:, v != 0], v[v != 0]

    np.testing.assert_allclose(sent, (sent != 0) * (v / p), rtol=1e-5)
    counts = np.count_nonzero(sent, axis=0)
    tails = np.minimum(stats.binom.cdf(counts, trials, p), stats.binom.sf(counts - 1, trials, p))
    assert (tails > 1e-9).all()
    assert abs(counts.sum() - trials * p.sum()) <= 6 * np.sqrt(trials * (p * (1 - p)).sum()) + 3
    assert (np.abs(sent - v) <= np.maximum(1 / p - 1, 1) * np.abs(v) * (1 + 1e-5)).all()
