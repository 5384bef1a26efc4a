import numpy as np
import pytest

from cfrl import theory
from cfrl.compressors import Sparsified, TopK


@pytest.mark.parametrize(("p", "constants"), [(0.05, (19, 19)), ([0.8, 1], (0.25, 1)), (1, (0, 1))])
def test_lemma_1(p, constants):
    assert theory.sparsified_constants(p) == pytest.approx(constants)


def test_sparsified_attains_lemma_1():
    q2, q_inf = theory.sparsified_constants(1 / 5)
    errors = Sparsified(20_000, "uniform")(np.ones(100_000), rng=0) - 1
    assert np.mean(errors**2) == pytest.approx(q2, rel=0.03)
    assert np.abs(errors).max() == pytest.approx(q_inf)


@pytest.mark.parametrize(
    ("v", "k", "alpha"),
    [([-5, 1, 2], 1, 0.6), ([-5, 1, 2], 2, 0.8), ([-5, 1, 2], 3, 1), ([1, -1, 1], 2, 0), ([0, 0], 1, 1)],
)
def test_lemma_2(v, k, alpha):
    assert theory.topk_alpha(v, k) == pytest.approx(alpha)
    assert np.abs(TopK(k)(v) - v).max() == pytest.approx((1 - alpha) * np.abs(v).max())


@pytest.mark.parametrize("p", [0, 1.5, [0.5, np.nan], [], [0.5, 2], "half"])
def test_bad_probabilities_are_named(p):
    with pytest.raises((TypeError, ValueError), match=r"^p must"):
        theory.sparsified_constants(p)


@pytest.mark.parametrize(("v", "k", "name"), [([], 1, "v"), ([np.inf], 1, "v"), ([1, 2], 3, "k")])
def test_bad_vectors_are_named(v, k, name):
    with pytest.raises(ValueError, match=f"^{name} must"):
        theory.topk_alpha(v, k)
