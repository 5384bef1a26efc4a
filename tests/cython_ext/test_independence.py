"""No two draws of a run, or of runs with neighbouring seeds, tell anything about each other."""

from dataclasses import replace

import numpy as np
import pytest
from runs import trace
from scipy import special, stats

import cfrl
from cfrl.compressors import Sparsified
from cfrl.problems.mdp.kernel_model import kernel_model
from cfrl.streams import COMPRESSION, DROPOUT, SAMPLING, Streams
from cython_ext.learning import sample

UNLIKELY, SIZE, COUNT = 1e-6, 160, 3000


def pure_noise(outcomes=1):
    """Return an MDP whose SIZE pairs pay standard normal noise, and lead to one of the first states."""
    moves = np.zeros((SIZE // 4, 4, SIZE // 4))
    moves[..., :outcomes] = 1 / outcomes
    mdp = cfrl.MDP.from_arrays(moves, np.zeros((SIZE // 4, 4)))
    return replace(mdp, noisy=np.ones(SIZE // 4, bool), noise_std=1.0)


MDP = pure_noise()
# One round that leaves the mean of the agents' messages, each of them one draw of noise, in the table.
ONE_DRAW = {"gamma": 0, "learning_rate": 1, "server_rate": 1, "local_epochs": 1}


def noise(seed=0, agent=0, round=0, mdp=MDP):
    return sample(kernel_model(mdp), Streams(seed).key(SAMPLING, agent, round), 1)[1][0]


def assert_uncorrelated(x, y=None):
    """Check every column of x against every column of y, or against every other of its own."""
    x, y, own = stats.zscore(x.astype(float)), stats.zscore((x if y is None else y).astype(float)), y is None
    z = x.T @ y / np.sqrt(len(x))
    z = z[np.triu_indices_from(z, 1)] if own else z.ravel()
    assert np.abs(z).max() < stats.norm.isf(UNLIKELY / z.size) + 0.5  # products have heavier tails
    assert abs(z.mean()) < 6 / np.sqrt(z.size)
    assert abs((z**2).mean() - 1) < 6 * np.sqrt(2 / z.size)


def assert_fill_the_square(x, y):
    """Check that pairs of standard normals are jointly uniform, in their leading and their finer digits."""
    for zoom in (1, 256):
        cells = [(special.ndtr(z.ravel().astype(float)) * zoom * 16).astype(int) % 16 for z in (x, y)]
        assert stats.chisquare(np.bincount(16 * cells[0] + cells[1], minlength=256)).pvalue > UNLIKELY


@pytest.mark.parametrize("across", ["agent", "round", "seed", "epoch"])
def test_noise_is_independent_across_entries_and(across):
    if across == "epoch":
        draws = sample(kernel_model(MDP), (1, 2), COUNT)[1]
    else:
        draws = np.array([noise(**{across: number}) for number in range(COUNT)])
    for feature in (draws, np.abs(draws)):
        assert_uncorrelated(feature)
        assert_uncorrelated(feature[1:], feature[:-1])
    assert_fill_the_square(draws[::2], draws[1::2])
    for gap in (1, 8, 16, 32, 64):
        assert_fill_the_square(draws[:, :gap], draws[:, gap : 2 * gap])


@pytest.mark.parametrize("across", ["agent", "round", "seed"])
def test_noise_from_16_bits_is_independent_across_entries_and(across):
    clipped = replace(MDP, noise_clip=1.0)
    draws = np.array([noise(mdp=clipped, **{across: number}) for number in range(COUNT)])
    for feature in (draws, np.abs(draws)):
        assert_uncorrelated(feature)
        assert_uncorrelated(feature[1:], feature[:-1])


def test_no_stream_comes_twice_under_other_numbers():
    numbers = [0, 1, 2, 255, 256, 2**16, 2**32, 2**32 + 1]
    keys = {
        Streams(seed).key(purpose, agent, round)
        for seed in [*numbers, 2**64, 2**127]
        for purpose in (SAMPLING, COMPRESSION)
        for agent in numbers
        for round in numbers
    }
    assert len(keys) == 10 * 2 * 8 * 8


def test_python_and_the_kernels_agree_on_a_streams_key():
    for purpose, agent, round in [(DROPOUT, 0, 0), (COMPRESSION, 3, 2**40), (COMPRESSION, 10**9, 7)]:
        words = Streams(9).generator(purpose, agent, round).bit_generator.random_raw(2)
        assert Streams(9).key(purpose, agent, round) == tuple(words.tolist())


@pytest.mark.parametrize("outcomes", [2, 12])
def test_transitions_are_independent_of_each_other_and_of_the_noise(outcomes):
    next_state, reward = sample(kernel_model(pure_noise(outcomes)), (1, 2), COUNT)
    assert_uncorrelated(next_state)
    assert_uncorrelated(next_state[1:], next_state[:-1])
    assert_uncorrelated(next_state, reward)
    assert_uncorrelated(next_state, np.abs(reward))


@pytest.mark.parametrize("kind", ["uniform", "proportional"])
def test_the_sparsifiers_coins_are_independent_of_each_other_and_of_the_noise(kind):
    kernel, streams = Sparsified(SIZE // 3, kind)._kernel(SIZE), Streams(0)
    coins = np.array([kernel.apply(np.ones(SIZE), streams.key(COMPRESSION, i, 0))[1] for i in range(COUNT)])
    draws = np.array([noise(agent=i) for i in range(COUNT)])
    assert_uncorrelated(coins)
    assert_uncorrelated(coins[1:], coins[:-1])
    assert_uncorrelated(coins, draws)
    assert_uncorrelated(coins, np.abs(draws))


def test_in_the_fused_loop_each_agent_has_noise_of_its_own():
    """Top-1 leaves all but one of an agent's draws in its error memory."""
    memory = trace("fused", MDP, agents=200, rounds=1, compressor="topk", k=1, seed=0, **ONE_DRAW).memory
    expected = np.array([noise(agent=agent) for agent in range(200)])
    expected[np.arange(200), np.abs(expected).argmax(axis=1)] = 0
    np.testing.assert_allclose(memory, expected, atol=1e-6)


@pytest.mark.parametrize("agents", [1, 9, 200])
def test_in_the_fused_loop_the_variance_of_the_mean_falls_as_one_over_the_agents(agents):
    z = trace("fused", MDP, agents=agents, rounds=500, seed=0, **ONE_DRAW).tables[1:] * np.sqrt(agents)
    assert stats.kstest(z.ravel(), "norm").pvalue > UNLIKELY
    assert_fill_the_square(z[::2], z[1::2])


def test_in_the_fused_loop_the_coin_does_not_pick_the_noise():
    """At p = 1/2 and β = 1/2, an entry that is sent takes the value of its draw."""
    keywords = ONE_DRAW | {"server_rate": 0.5, "compressor": "sparsified", "probabilities": "uniform"}
    tables = trace("fused", MDP, agents=1, rounds=1000, k=SIZE // 2, seed=0, **keywords).tables
    sent = tables[1:] != tables[:-1]
    assert stats.binomtest(int(sent.sum()), sent.size).pvalue > UNLIKELY
    assert stats.kstest(tables[1:][sent], "norm").pvalue > UNLIKELY


def test_every_set_of_participants_is_equally_likely():
    chosen = np.array([Streams(0).participants(round, 6, 3) for round in range(4000)])
    assert (np.diff(chosen) > 0).all()
    subsets, counts = np.unique(chosen, axis=0, return_counts=True)
    assert (len(subsets), subsets.min(), subsets.max()) == (20, 0, 5)
    assert stats.chisquare(counts).pvalue > UNLIKELY
