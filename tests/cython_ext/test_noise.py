"""The kernels' draws have the stated distributions. A right sampler fails a test once in a million seeds."""

import numpy as np
import pytest
from runs import PROBLEMS, grid
from scipy import special, stats

import cfrl
from cfrl.problems.mdp.kernel_model import kernel_model
from cython_ext.learning import sample
from cython_ext.streams import normal_quantiles

KEY, UNLIKELY = (12, 34), 1e-6


def noise(std, clip, epochs):
    """Return the noise of about 1,000 pairs in each epoch."""
    mdp = grid(["S" + "." * 254 + "G"], noise_std=std, noise_clip=clip)
    _, rewards = sample(kernel_model(mdp), KEY, epochs)
    noisy = np.repeat(mdp.noisy, 4)
    return (rewards - mdp.reward)[:, noisy].ravel()


def resolution(std, clip):
    """Return how far a sample may lie from its quantile, as the manual states it."""
    return std * (1e-4 if clip <= std else 1e-5)


def assert_frequencies(counts, probabilities):
    assert stats.chisquare(counts, counts.sum() * np.asarray(probabilities)).pvalue > UNLIKELY


@pytest.mark.parametrize(
    ("std", "clip"), [(1, np.inf), (0.5, 0.5), (3, 0.1), (0.5, 0.5001), (0.01, 0.03), (1e6, np.inf)]
)
def test_each_draw_stands_for_its_quantile_of_the_normal_out_to_the_last(std, clip):
    ends = np.unique(np.geomspace(1, 2**31, 5000).astype(np.int64))
    draws = np.concatenate([np.arange(-(2**31), 2**31, 40_009), 2**31 - ends, ends - 1 - 2**31])
    expected = np.clip(std * special.ndtri((draws + 2**31 + 0.5) / 2**32), -clip, clip)
    found = normal_quantiles(draws.astype(np.int32), std, clip)
    np.testing.assert_allclose(found, expected, rtol=0, atol=resolution(std, clip))
    assert np.abs(found).max() <= clip * (1 + 2e-7)  # as far as float32 can tell


@pytest.mark.parametrize("clip", [1, 0.999, 0.5, 0.01])
def test_noise_from_16_bits_has_no_bias_and_the_right_variance(clip):
    found = normal_quantiles(np.arange(-(2**31), 2**31, 2**16, dtype=np.int32), 1, clip).astype(float)
    variance = 1 - 2 * clip * stats.norm.pdf(clip) + 2 * (clip**2 - 1) * stats.norm.sf(clip)
    assert abs(found.mean()) < 2e-5 * (clip < 1) + 1e-8
    assert found.var() == pytest.approx(variance, rel=1e-4)


def test_unclipped_noise_is_normal_in_its_body_and_both_tails():
    z = noise(2, None, 8000) / 2
    tail = special.ndtri([1e-5, 1e-4, 1e-3])
    edges = np.concatenate([[-np.inf], tail, special.ndtri(np.arange(1, 100) / 100), -tail[::-1], [np.inf]])
    assert_frequencies(np.histogram(z, edges)[0], np.diff(special.ndtr(edges)))
    beyond = stats.poisson(z.size * special.ndtr(-4))
    for count in ((z < -4).sum(), (z > 4).sum()):
        assert beyond.ppf(UNLIKELY) <= count <= beyond.isf(UNLIKELY)
    assert abs(z.mean()) < 5 / np.sqrt(z.size)
    assert abs(z.var() - 1) < 5 * np.sqrt(2 / z.size)
    assert 4.6 < np.abs(z).max() < 6.5


@pytest.mark.parametrize(("std", "clip"), [(0.5, 0.5), (2, 0.25), (0.5, 1.5)])
def test_clipped_noise_is_normal_inside_and_has_the_tails_mass_on_its_limits(std, clip):
    drawn = noise(std, clip, 2000)
    limit = clip - resolution(std, clip)
    assert -clip <= drawn.min() < -limit
    assert limit < drawn.max() <= clip
    edges = np.linspace(-clip, clip, 41)
    inside = np.histogram(drawn[np.abs(drawn) < limit], edges)[0]
    counts = np.array([(drawn <= -limit).sum(), *inside, (drawn >= limit).sum()])
    assert_frequencies(counts, np.diff([0, *special.ndtr(edges / std), 1]))


@pytest.mark.parametrize("silence", [{"noise_std": 0}, {"noise_clip": 0}])
def test_noise_can_be_turned_off(silence):
    mdp = grid(**silence)
    assert (sample(kernel_model(mdp), KEY, 20)[1] == mdp.reward).all()


def test_only_goals_holes_and_walls_get_no_noise():
    mdp = grid()
    rewards = sample(kernel_model(mdp), KEY, 50)[1].reshape(50, -1, 4)
    free = np.array([cell in "S." for cell in "".join(mdp.layout)])
    assert not rewards[:, ~free].any()
    assert (rewards[:, free].std(axis=0) > 0.1).all()


def chain(probabilities):
    """Return an MDP whose pairs have these outcomes, told apart by their rewards 0, 1, 2, ..."""
    count = len(probabilities)
    moves = np.broadcast_to(probabilities, (count, 3, count))
    return cfrl.MDP.from_arrays(moves, np.broadcast_to(np.arange(count), moves.shape))


@pytest.mark.parametrize("count", [2, 3, 4, 8, 9, 33])
def test_outcomes_come_with_their_probabilities_and_their_own_rewards(count):
    probabilities = np.random.default_rng(count).dirichlet(np.full(count, 2.0))
    next_state, reward = sample(kernel_model(chain(probabilities)), KEY, 200_000 // count)
    np.testing.assert_array_equal(next_state, reward)
    assert_frequencies(np.bincount(next_state.ravel(), minlength=count), probabilities)


@pytest.mark.parametrize("others", [2, 12])
@pytest.mark.parametrize("place", [0, 1, -1])
def test_a_rare_outcome_is_neither_lost_nor_inflated(others, place):
    probabilities = np.full(others + 1, (1 - 1e-4) / others)
    probabilities[place] = 1e-4
    next_state, _ = sample(kernel_model(chain(probabilities)), KEY, 400_000 // (others + 1))
    expected = stats.poisson(1e-4 * next_state.size)
    assert expected.ppf(UNLIKELY) <= (next_state == place % (others + 1)).sum() <= expected.isf(UNLIKELY)


@pytest.mark.parametrize("problem", ["slip", "infeasible", "many outcomes", "scattered"])
def test_each_pair_leads_where_its_model_says(problem):
    mdp, epochs = PROBLEMS[problem], 4000
    size, feasible = mdp.feasible.size, mdp.feasible.ravel()
    expected, counts = np.zeros((2, size, mdp.states + 1))
    pair = np.repeat(np.arange(size), np.diff(mdp.offsets))
    np.add.at(expected, (pair, np.where(mdp.terminated, mdp.states, mdp.next_state)), mdp.probability)
    np.add.at(counts, (np.arange(size), sample(kernel_model(mdp), KEY, epochs)[0]), 1)
    assert not counts[feasible][expected[feasible] == 0].any()
    low, high = stats.binom.interval(1 - UNLIKELY / pair.size, epochs, np.minimum(expected[expected > 0], 1))
    assert ((low <= counts[expected > 0]) & (counts[expected > 0] <= high)).all()


def test_outcomes_that_share_a_next_state_are_both_drawn():
    class Cliff:
        P = {0: {0: [(0.75, 0, -1, False), (0.25, 0, -100, False)]}}  # noqa: RUF012

    _, rewards = sample(kernel_model(cfrl.MDP.from_env(Cliff())), KEY, 10_000)
    assert_frequencies(np.array([(rewards == -1).sum(), (rewards == -100).sum()]), [0.75, 0.25])
