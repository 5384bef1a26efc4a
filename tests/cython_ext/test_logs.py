"""The tally of a log gives the sums over its rows, and refuses indices that it could not follow."""

import numpy as np
import pytest

from cython_ext.logs import Tally, add_sums, reward_ranges


def rows(count=5000):
    rng = np.random.default_rng(0)
    state, action, following = (rng.integers(size, size=count, dtype=np.int32) for size in (30, 3, 40))
    return [state, action, rng.normal(size=count), following, (rng.random(count) < 0.2).view(np.uint8)]


def test_sums_are_those_over_the_rows():
    state, action, reward, following, ended = columns = rows()
    tally, values = Tally(40, 4, *columns), np.linspace(-3, 5, 40)
    pair, error = state * 4 + action, reward + 0.9 * values[following] * (1 - ended) - values[state]
    expected = [np.bincount(pair, error**power)[np.unique(pair)] for power in range(3)]
    np.testing.assert_array_equal(tally.pairs, np.unique(pair))
    np.testing.assert_allclose([tally.counts, *tally.sums(values, 0.9)], expected)
    assert len(tally.visits) == len(set(zip(pair, np.where(ended, -1, following), strict=True)))


@pytest.mark.parametrize(("column", "value"), [(0, 40), (0, -1), (1, 4), (3, 40), (3, -1)])
def test_an_index_out_of_range_is_refused(column, value):
    columns = rows(50)
    columns[column][:] = value
    with pytest.raises(ValueError, match="out of range"):
        Tally(40, 4, *columns)


def test_the_rewards_ranges_are_apart_for_terminal_steps():
    _, _, reward, _, ended = rows()
    expected = tuple((reward[ended == last].min(), reward[ended == last].max()) for last in range(2))
    assert reward_ranges(reward, ended) == expected
    assert reward_ranges(reward, 0 * ended)[1] == (np.inf, -np.inf)


def test_a_sites_sums_are_added_at_its_pairs():
    total, sums = np.ones((2, 4)), np.array([[1, 2], [3, 4]], np.float32)
    add_sums(total, np.array([0, 3]), sums)
    assert total.tolist() == [[2, 1, 1, 3], [4, 1, 1, 5]]
    for pairs in ([0, 4], [-1, 0], [0]):
        with pytest.raises(ValueError, match="pair"):
            add_sums(total, np.array(pairs), sums)
