"""Means and their intervals, in words."""

import math

import pytest

from cfrl.confidence import with_interval


@pytest.mark.parametrize(
    ("value", "interval", "text"),
    [
        (12.3456, (10, 14.6912), "12.35 (95% interval 10 to 14.69, why)"),
        (-3824.07, (-3824.31, -3823.83), "-3824.1 (95% interval -3824.3 to -3823.8, why)"),
        (0, (0, 0), "0 (95% interval 0 to 0, why)"),
        (5, (-math.inf, math.inf), "5 (95% interval -inf to inf, why)"),
    ],
)
def test_the_ends_of_a_narrow_interval_can_be_told_apart(value, interval, text):
    assert with_interval(value, interval, "why") == text
