"""Neither the low bits of a release nor the end of its noise's tail give an episode away."""

import math
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import cfrl
from cfrl.privacy.noise import Noise, grid_step, normals
from cfrl.privacy.ring import Layout


@pytest.mark.parametrize("value", [0, 1e-9, 1 / 3, -7.7, 1e9 + 0.1])
@pytest.mark.parametrize("deviation", [0.003, 0.53, 4000])
def test_releases_fill_one_grid_whatever_the_value(value, deviation):
    released = Noise(deviation, 1).add(0, b"", np.full(20_000, value))
    steps = released / grid_step(deviation)
    assert 16 <= deviation / grid_step(deviation) < 32
    assert (steps == np.rint(steps)).all()
    assert (steps % 2).mean() == pytest.approx(0.5, abs=0.025)
    assert released.mean() == pytest.approx(value, abs=0.05 * deviation, rel=0)
    assert not np.signbit(released[released == 0]).any()


def log_with(episodes):
    """Return a log with so many one-step episodes in each state."""
    state = np.arange(len(episodes)).repeat(episodes)
    rows = {"episode": np.arange(len(state)), "state": state, "action": 0, "reward": 1.0, "terminated": True}
    return cfrl.read_log(pd.DataFrame(rows), states=len(episodes), actions=1)


def test_the_lowest_set_bit_of_a_secure_sum_says_nothing_of_an_episode():
    """The last site has one episode in the first half of the states, and none in the second."""
    sites, half, sums, decode = 30, 400, [], Layout.decode

    def listen(self, total):
        sums.append(decode(self, total))
        return sums[-1]

    logs = [log_with([20] * 2 * half) for _ in range(sites - 1)] + [log_with([1] * half + [0] * half)]
    with mock.patch.object(Layout, "decode", listen):
        cfrl.run(logs, "offline", epsilon=3, rounds=2, value_range=(0, 1), secure=True, seed=0)
    (counts,) = (vector for vector in sums[0] if vector.size == 2 * half)
    integers = (counts * 2.0**50).astype(np.int64)
    lowest_bit = np.log2(integers & -integers).reshape(2, half)
    assert stats.mannwhitneyu(*lowest_bit).pvalue > 1e-9


def normal_from(*words):
    return normals(lambda depth: np.array([words[depth]], np.uint64))[0]


def test_the_bits_of_a_normal_number_are_the_digits_of_its_tail():
    assert normal_from(2**63, 0) == pytest.approx(stats.norm.isf(0.25), rel=1e-14)
    assert normal_from(2**63 + 1, 0) == pytest.approx(-stats.norm.isf(0.25), rel=1e-14)
    assert normal_from(2, 2**63) == pytest.approx(stats.norm.isf(1.5 * 2.0**-64), rel=1e-14)


@pytest.mark.parametrize("zeros", [1, 2, 40])
def test_the_tail_has_no_end(zeros):
    """With one word alone it would end at 9.155 deviations, and no delta below 4e-19 would hold."""
    drawn = normal_from(*[0] * zeros, 3, 2**63)
    assert drawn > 12
    assert stats.norm.logsf(drawn) == pytest.approx(math.log(3.5) - 64 * (zeros + 1) * math.log(2), rel=1e-12)
