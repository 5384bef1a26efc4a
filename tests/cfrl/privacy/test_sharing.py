"""Any `threshold` holders recover a secret, and one fewer learn nothing."""

import itertools

import numpy as np
import pytest

from cfrl.privacy.sharing import ELEMENTS, PRIME, deal, recover


def pads_of(holders, columns=ELEMENTS):
    return np.random.default_rng(holders).integers(PRIME, size=(holders, columns))


@pytest.mark.parametrize(("holders", "threshold"), [(2, 2), (3, 2), (6, 4), (7, 7)])
def test_any_holders_that_reach_the_threshold_recover_the_secret(holders, threshold):
    pads = pads_of(holders)
    secret, offsets = deal(pads, threshold)
    assert offsets.shape == (holders - threshold, ELEMENTS)
    for some in map(list, itertools.combinations(range(holders), threshold)):
        np.testing.assert_array_equal(recover(some, pads[some], offsets), secret)


def test_the_products_are_exact_with_the_most_agents_and_the_largest_elements():
    pads, last = np.full((1000, ELEMENTS), PRIME - 1), list(range(499, 1000))
    secret, offsets = deal(pads, 501)
    assert (secret == PRIME - 1).all()  # equal values make a constant polynomial
    assert not offsets.any()
    pads = pads_of(1000)
    secret, offsets = deal(pads, 501)
    np.testing.assert_array_equal(recover(last, pads[last], offsets), secret)


@pytest.mark.parametrize("unknown", [0, 2, 4])
def test_with_one_share_too_few_every_secret_is_possible(unknown):
    pads = pads_of(5, 1)
    _, offsets = deal(pads, 3)
    holders = sorted([1, 3, unknown])
    guesses = np.tile(pads, PRIME)
    guesses[unknown] = np.arange(PRIME)
    assert len(set(recover(holders, guesses[holders], np.tile(offsets, PRIME)).tolist())) == PRIME
