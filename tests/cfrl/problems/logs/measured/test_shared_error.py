"""Finding where the models of practice's chances and of the returns are wrong together."""

import numpy as np
import pytest

from cfrl.problems.logs.measured.shared_error import Errors, shared_error

EPISODES = 2000


def found(measurement, of_chance, of_value, rows_in_an_episode=1):
    """Return the mean product, and its standard errors, for episodes whose rows are all alike."""
    measurement, of_chance, of_value = np.repeat(
        [measurement, of_chance, of_value], rows_in_an_episode, axis=1
    )
    rows = len(measurement)
    begins = np.arange(rows) % rows_in_an_episode == 0
    errors = Errors(begins, measurement[:, None], np.ones(rows), np.zeros(rows, int), of_chance, of_value)
    total, variance = shared_error([errors], actions=1)
    return total / rows, total / np.sqrt(variance)


@pytest.mark.parametrize("rows_in_an_episode", [1, 10])
def test_a_step_that_both_models_miss_is_found_through_the_noise(rows_in_an_episode):
    measurement, *noise = np.random.default_rng(0).normal(size=(3, EPISODES))
    step = 0.5 * np.sign(measurement)
    product, standard_errors = found(measurement, step + noise[0], step + noise[1], rows_in_an_episode)
    assert product == pytest.approx(0.25, abs=0.05)
    assert standard_errors > 5


def test_a_step_that_only_one_model_misses_is_no_bias():
    measurement, *noise = np.random.default_rng(0).normal(size=(3, EPISODES))
    assert abs(found(measurement, 3 * np.sign(measurement) + noise[0], noise[1])[1]) < 3


def test_luck_that_the_rows_of_an_episode_share_is_no_bias():
    measurement, luck = np.random.default_rng(0).normal(size=(2, EPISODES))
    product, _ = found(measurement, luck, luck, rows_in_an_episode=10)
    assert abs(product) < 0.015  # an episode's own products would add 48 / EPISODES
