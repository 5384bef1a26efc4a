"""Sums in a ring are exact, never wrap around, and travel in as few bits as that allows."""

import math
from fractions import Fraction

import numpy as np
import pytest

from cfrl.privacy.errors import ProtocolError
from cfrl.privacy.masks import sum_of_masks
from cfrl.privacy.ring import Grid, Layout, Ring


def masked_sum(layout, terms):
    """Send each term under a mask, and take the masks off the total."""
    seeds = [bytes([agent]) * 16 for agent in range(len(terms))]
    messages = [
        layout.pack(layout.encode(term) + sum_of_masks([seed], layout.digits))
        for term, seed in zip(terms, seeds, strict=True)
    ]
    assert {len(message) for message in messages} == {layout.packed_bytes}
    return layout.decode(sum(map(layout.unpack, messages)) - sum_of_masks(seeds, layout.digits))


@pytest.mark.parametrize("terms", [2, 5, 50])
@pytest.mark.parametrize("most", [1, 3, 2**14, 2**30, 2**31, 2**57, 2**200])
def test_a_sum_of_extremes_does_not_wrap_and_a_narrower_ring_would(most, terms):
    ring = Ring(3, Grid(0.25, most / 4), terms)
    (total,) = masked_sum(Layout([ring]), [[np.array([most, -most, -1.0]) / 4]] * terms)
    assert total.tolist() == [most * terms / 4, -most * terms / 4, -terms / 4]
    narrower = ring.bits - (1 if ring.bits <= 32 else 8)
    assert 2**narrower < 2 * most * terms + 1 <= 2**ring.bits


def test_numbers_of_any_size_are_summed_exactly():
    rng = np.random.default_rng(0)
    terms = (rng.standard_normal((7, 200)) * 10.0 ** rng.integers(-40, 37, (7, 200))).astype(np.float32)
    terms[1] = -terms[0]  # so that the small ones are all that is left of some sums
    narrow = rng.integers(-3, 4, (7, 13)).astype(float)
    layout = Layout([Ring(13, Grid(1, 3), 7), Ring(200, Grid(2.0**-149, 2.0**128), 7)])
    small, wide = masked_sum(layout, list(zip(narrow, terms, strict=True)))
    assert small.tolist() == narrow.sum(axis=0).tolist()
    exact = [float(sum(map(Fraction, column.tolist()))) for column in terms.T]
    np.testing.assert_allclose(wide, exact, rtol=4e-16)


def test_a_message_shows_the_total_and_not_the_carries_between_digits():
    layout = Layout([Ring(1, Grid(1, 2.0**40), 2)])
    with_carry = layout.encode([np.array([2.0**32 - 1])]) + layout.encode([np.ones(1)])
    assert layout.pack(with_carry) == layout.pack(layout.encode([np.array([2.0**32])]))


@pytest.mark.parametrize("value", [3.6, -4, math.inf, math.nan])
def test_a_term_beyond_the_grid_is_refused(value):
    with pytest.raises(ProtocolError, match="overflow"):
        Ring(1, Grid(1, 3), 5).encode(np.array([value]))


def test_a_mask_that_is_left_in_is_noticed():
    layout = Layout([Ring(4, Grid(1, 3), 5)])
    with pytest.raises(ProtocolError, match="do not cancel"):
        layout.decode(sum_of_masks([bytes(16)], layout.digits))
