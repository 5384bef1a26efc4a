"""The noise is what the guarantee needs, the guarantee is what the noise gives, and a site keeps count."""

import json

import numpy as np
import pytest
from scipy import integrate, stats

from cfrl.privacy.accounting import Privacy, epsilon_of
from cfrl.privacy.ledger import Ledger
from cfrl.privacy.noise import Noise

CASES = [(0.1, 1e-5, 2), (1, 1e-6, 12), (3, 1e-6, 24), (8, 1e-9, 100)]


@pytest.mark.parametrize(("epsilon", "delta", "releases"), CASES)
def test_the_guarantee_is_tight_by_its_definition(epsilon, delta, releases):
    privacy = Privacy.calibrated(epsilon, delta, releases)
    shift = np.sqrt(releases) / privacy.noise_multiplier  # the releases are one Gaussian vector, this far off
    x = np.linspace(-20, 20, 200_001)
    excess = (stats.norm.pdf(x - shift) - np.exp(epsilon) * stats.norm.pdf(x)).clip(0)
    assert integrate.trapezoid(excess, x) == pytest.approx(delta, rel=1e-4)
    assert epsilon_of(privacy.mu, delta) == pytest.approx(epsilon, rel=1e-9)


@pytest.mark.parametrize(
    ("multiplier", "releases", "delta", "epsilon"),
    [(43.4865, 2, 1e-5, 0.1), (14.6347, 12, 1e-6, 1), (5.34809, 12, 1e-6, 3), (7.92237, 100, 1e-9, 8)],
)
def test_the_noise_is_that_for_which_dp_accounting_finds_epsilon(multiplier, releases, delta, epsilon):
    """The cases are lines of `benchmarks/differential_privacy.py accounting`."""
    assert Privacy.calibrated(epsilon, delta, releases).noise_multiplier == pytest.approx(
        multiplier, rel=1e-5
    )


def test_the_noise_is_normal_with_the_stated_deviation_and_no_seed_repeats_it():
    zeros, noise = np.zeros(100_000), Noise(0.1 * 2, 2)
    first, second, other = (
        noise.add(0, b"", zeros),
        noise.add(1, b"", zeros),
        Noise(0.2, 2).add(0, b"", zeros),
    )
    assert first.std() == pytest.approx(0.2, rel=0.015)
    # The values lie on a grid, whose steps the test would take for a misfit. So spread each over its step.
    spread = np.diff(np.unique(first)).min() * np.random.default_rng(0).uniform(-0.5, 0.5, first.shape)
    assert stats.kstest((first + spread) / 0.2, "norm").pvalue > 1e-9
    assert np.abs(np.corrcoef([first, second, other]) - np.eye(3)).max() < 0.02


def test_a_release_is_sent_again_with_the_same_noise_and_never_for_another_question():
    noise, later, vector = Noise(1, 2), Noise(1, 2), np.arange(5.0)
    sent = noise.add(0, b"values", vector)
    later.restore(noise.state())
    np.testing.assert_array_equal(later.add(0, b"values", vector), sent)
    with pytest.raises(ValueError, match="already sent for other values"):
        later.add(0, b"others", vector)
    with pytest.raises(ValueError, match="covers 2 releases"):
        later.add(2, b"values", vector)


def test_a_ledger_adds_runs_up_across_restarts_and_refuses_the_one_too_many():
    run, ledger = Privacy.calibrated(3, 1e-6, 12), Ledger(5)
    for _ in range(2):
        ledger.charge("first", run)
        assert ledger.spent == pytest.approx(3)
    ledger = Ledger.from_json(json.loads(json.dumps(ledger.to_json())))
    ledger.charge("second", run)
    both = epsilon_of(24**0.5 / run.noise_multiplier, 1e-6)
    assert 4 < ledger.spent == pytest.approx(both)
    with pytest.raises(ValueError, match="at most epsilon=5"):
        ledger.charge("third", run)
    assert ledger.spent == pytest.approx(both)


def test_a_limit_holds_against_a_large_delta_and_against_no_privacy():
    Ledger(3).charge("exactly", Privacy.calibrated(3, 1e-6, 12))
    Ledger().charge("no limit", None)
    for run in (Privacy.calibrated(3, 0.1, 12), None):
        with pytest.raises(ValueError, match="at most epsilon=3"):
            Ledger(3).charge("run", run)
