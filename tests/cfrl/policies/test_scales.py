"""How observations are rescaled."""

import numpy as np

from cfrl.policies.scales import Range, Standardiser, usual_range


def test_rare_outliers_do_not_set_the_range_but_a_rare_flag_does():
    observations = np.zeros((1000, 2), np.float32)
    observations[:, 0] = np.linspace(-1, 1, 1000)
    observations[500:510] = 1e30, 1
    observations[510] = -1e6, 0
    assert np.concatenate(usual_range(observations)).tolist() == [[-1, 0], [1, 1]]


def test_the_usual_range_fills_a_third_of_the_unit_interval_and_the_rest_stays_apart():
    scale = Range(np.float32([[-1000, 0, 0], [1000, 4, 4]]), np.float32([[-1, 0, 2], [1, 2, 2]]))
    unit = scale.to_unit(np.float32([[-1000, 0, 0], [-1, 1, 1], [1, 2, 2], [500, 3, 3], [1000, 4, 4]]))
    np.testing.assert_allclose(unit[:, 0], [0, 1 / 3, 2 / 3, 5 / 6, 1], atol=1e-3)
    assert unit[:, 1].tolist() == unit[:, 2].tolist() == [0, 0.25, 0.5, 0.75, 1]


def test_standard_scores_are_cut_off():
    scale = Standardiser(np.float32([1]), np.float32([0.5]))
    assert scale(np.float32([[2], [3e38], [-100]])).tolist() == [[2], [10], [-10]]
