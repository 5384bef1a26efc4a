import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from random_mdps import mdps

import cfrl
from cfrl.problems.mdp.kernel_model import kernel_model
from cython_ext import variants
from cython_ext.experience import Experience, tally


def check_cancelled():
    pass


def draw(mdp, samples, key=(1, 2)):
    return tally(kernel_model(mdp), key, samples, check_cancelled)


def first_pairs(mdp):
    return np.append(0, mdp.feasible.sum(axis=1).cumsum())


def noisy_mdp(outcomes, noise_std, noise_clip):
    """Every pair has so many outcomes, so that each way of storing them gets its turn."""
    rng = np.random.default_rng(outcomes)
    weights = rng.uniform(0.2, 1, (41, 2, 41)) * (rng.random((41, 2, 41)).argsort() < outcomes)
    mdp = cfrl.MDP.from_arrays(weights / weights.sum(axis=2, keepdims=True), rng.normal(size=weights.shape))
    return dataclasses.replace(mdp, noisy=np.arange(41) % 4 > 0, noise_std=noise_std, noise_clip=noise_clip)


KINDS = [(n, *noise) for n in (1, 2, 3, 4, 40) for noise in ((0.0, None), (0.5, 0.5), (2.0, None))]


@pytest.mark.parametrize("kind", KINDS)
def test_a_tally_has_the_worlds_frequencies_rewards_and_noise(kind):
    mdp, samples = noisy_mdp(*kind), 20_001
    offsets, next_state, frequency, reward, scatter = draw(mdp, samples)
    np.testing.assert_array_equal(offsets, mdp.offsets)
    np.testing.assert_array_equal(next_state, mdp.next_state)
    counts = frequency * samples
    np.testing.assert_allclose(counts, counts.round(), atol=1e-9)
    np.testing.assert_allclose(np.add.reduceat(frequency, offsets[:-1]), 1)
    assert (np.abs(frequency - mdp.probability) <= 6 * np.sqrt(mdp.probability / samples)).all()

    variance = kind[1] ** 2 * (0.516 if kind[2] else 1)  # of a normal that is clipped at one deviation
    noisy = np.repeat(mdp.noisy, 2)
    np.testing.assert_allclose(scatter, variance * noisy, rtol=0.07)
    errors, noisy = (reward - mdp.reward) * np.sqrt(counts), np.repeat(noisy, kind[0])
    assert np.abs(errors[~noisy]).max() < 1e-4
    assert np.mean(errors[noisy] ** 2) == pytest.approx(variance, rel=0.7, abs=1e-8)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kernel_variant_gives_the_same_bits(kind):
    mdp, before, tallies = noisy_mdp(*kind), variants.current(), set()
    try:
        for name in variants.available():
            variants.use(name)
            tallies.add(b"".join(array.tobytes() for n in (1, 2, 7, 2051) for array in draw(mdp, n)))
    finally:
        variants.use(before)
    assert len(tallies) == 1


@given(mdps(), st.integers(1, 9))
def test_a_tally_holds_only_what_was_drawn(mdp, samples):
    offsets, next_state, frequency, _, scatter = draw(mdp, samples)
    assert len(offsets) - 1 == len(scatter) == mdp.feasible.sum()
    assert frequency.min() >= 1 / samples
    np.testing.assert_allclose(np.add.reduceat(frequency, offsets[:-1]), 1)
    leads_to = np.where(mdp.terminated, mdp.states, mdp.next_state)
    for place, pair in enumerate(np.flatnonzero(mdp.feasible)):
        possible = leads_to[mdp.offsets[pair] : mdp.offsets[pair + 1]]
        assert np.isin(next_state[offsets[place] : offsets[place + 1]], possible).all()


@pytest.mark.parametrize(("unit", "clip"), [(2.0**-100, 1), (2.0**100, 1), (2.0**-40, 0.5), (2.0**100, 0.5)])
def test_noise_of_any_size_keeps_its_scatter(unit, clip):
    plain, scaled = (draw(noisy_mdp(2, 0.5 * size, clip * size), 100)[4] for size in (1, unit))
    np.testing.assert_allclose(scaled / unit**2, plain, rtol=1e-5)


def test_noise_too_small_for_16_bit_draws_keeps_its_scatter():
    plain, scaled = (draw(noisy_mdp(2, 0.5 * size, 0.5 * size), 100_000)[4] for size in (1, 2.0**-100))
    np.testing.assert_allclose(scaled * 2.0**200, plain, rtol=0.03)


@given(mdps(), st.floats(0, 0.9))
def test_planning_agrees_with_plain_numpy(mdp, gamma):
    offsets, next_state, frequency, reward, scatter = arrays = draw(mdp, 20)
    model, pairs = Experience(first_pairs(mdp), *arrays), len(scatter)
    values = np.append(np.random.default_rng(0).normal(size=mdp.states), 0)

    def mean(of):
        return np.add.reduceat(frequency * of, offsets[:-1])

    targets = reward + gamma * values[next_state]
    variance = scatter + mean((targets - np.repeat(mean(targets), np.diff(offsets))) ** 2)
    for method, expected in (
        (model.targets, mean(targets)),
        (model.futures, mean(targets - reward)),
        (model.deviations, np.sqrt(variance)),
    ):
        np.testing.assert_allclose(
            method(values, gamma, pairs // 2, pairs), expected[pairs // 2 :], atol=1e-12
        )

    solution = model.iterate(mean(reward), gamma, 1e-9, 5000, check_cancelled)
    backed_up = np.maximum.reduceat(mean(reward + gamma * solution[next_state]), first_pairs(mdp)[:-1])
    np.testing.assert_allclose(solution, np.append(backed_up, 0), atol=1e-7)


def test_iterate_gives_up_after_its_sweeps():
    mdp = noisy_mdp(3, 0.0, None)
    assert (
        Experience(first_pairs(mdp), *draw(mdp, 50)).iterate(np.ones(82), 0.999, 1e-9, 10, check_cancelled)
        is None
    )


def test_a_long_tally_can_be_stopped():
    def stop():
        raise TimeoutError

    with pytest.raises(TimeoutError):
        tally(kernel_model(noisy_mdp(1, 0.0, None)), (1, 2), 10**12, stop)


@pytest.mark.parametrize(
    ("place", "damage"),
    [
        (0, lambda first: first[:-1]),
        (0, lambda first: first[:0]),
        (1, lambda offsets: offsets[::-1].copy()),
        (1, lambda offsets: offsets + 1),
        (2, lambda next_state: next_state - 1),
        (2, lambda next_state: next_state + 2),
        *((place, lambda array: array[1:]) for place in (3, 4, 5)),
    ],
)
def test_arrays_that_are_no_tally_are_refused(place, damage):
    mdp = noisy_mdp(40, 0.0, None)
    arrays = [first_pairs(mdp), *draw(mdp, 50)]
    arrays[place] = damage(arrays[place])
    with pytest.raises(ValueError, match="not a tally"):
        Experience(*arrays)


def test_arguments_that_do_not_fit_are_refused():
    mdp = noisy_mdp(1, 0.0, None)
    model = Experience(first_pairs(mdp), *draw(mdp, 1))
    for method in (model.targets, model.futures, model.deviations):
        for states, first, last in ((41, 0, 82), (42, -1, 82), (42, 0, 83), (42, 5, 4)):
            with pytest.raises(ValueError, match="do not fit"):
                method(np.zeros(states), 0.5, first, last)
    with pytest.raises(ValueError, match="gains must have 82"):
        model.iterate(np.zeros(81), 0.5, 1e-6, 10, check_cancelled)
    with pytest.raises(ValueError, match="samples must be positive"):
        draw(mdp, 0)
