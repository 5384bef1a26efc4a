"""Every variant of the vector code that this processor runs gives the same bits."""

import os
import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from runs import COMPRESSORS, PROBLEMS, assert_same_bits, open_grid, trace

import cfrl
from cfrl.problems.mdp.kernel_model import kernel_model
from cython_ext import variants
from cython_ext.batches import first_not_finite
from cython_ext.compression import Compression
from cython_ext.estimates import trimmed_mean
from cython_ext.learning import bellman_max, sample
from cython_ext.messages import Sending
from cython_ext.streams import normal_quantiles


def on_each_variant(work):
    usual, results = variants.current(), []
    try:
        for name in variants.available():
            variants.use(name)
            assert variants.current() == name
            results.append(work())
    finally:
        variants.use(usual)
    return results


@pytest.mark.parametrize("compression", COMPRESSORS.values(), ids=COMPRESSORS)
@pytest.mark.parametrize("mdp", [*PROBLEMS.values(), open_grid(40)], ids=[*PROBLEMS, "large"])
def test_runs(mdp, compression):
    keywords = {"agents": 9, "rounds": 6, "local_epochs": 2, "seed": 0, "q_star": cfrl.solve(mdp)}
    first, *others = on_each_variant(lambda: cfrl.run(mdp, **keywords, **compression))
    for other in others:
        assert_same_bits(other, first)


@pytest.mark.parametrize("compression", COMPRESSORS.values(), ids=COMPRESSORS)
@pytest.mark.parametrize("others", [{}, {"dropout": 0.3, "aggregator": "median"}], ids=["plain", "robust"])
@pytest.mark.parametrize("side", [11, 20])
def test_runs_of_single_epochs_on_a_map_that_all_share(side, others, compression):
    keywords = {"agents": 13, "rounds": 12, "local_epochs": 1, "learning_rate": 0.01, "seed": 0}
    mdp = open_grid(side)
    first, *rest = on_each_variant(lambda: cfrl.run(mdp, **keywords, **compression, **others))
    for other in rest:
        assert_same_bits(other, first)


@pytest.mark.parametrize("problem", PROBLEMS)
def test_samples(problem):
    model = kernel_model(PROBLEMS[problem])
    assert (
        len(set(on_each_variant(lambda: b"".join(map(np.ndarray.tobytes, sample(model, (1, 2), 50)))))) == 1
    )


@pytest.mark.parametrize("clip", [0.3, 0.7, 2, np.inf])
def test_noise_out_to_the_tails(clip):
    draws = np.r_[-(2**31) : 2**31 : 20_011, 2**31 - 999 : 2**31, -(2**31) : 999 - 2**31].astype(np.int32)
    assert len(set(on_each_variant(lambda: normal_quantiles(draws, 0.7, clip).tobytes()))) == 1


@pytest.mark.parametrize("shape", [(5,), (1, 1), (7, 2), (33, 3), (16, 4), (121, 4), (3, 67, 4), (2, 5, 19)])
def test_the_batched_bellman_max_is_numpys(shape):
    q = np.random.default_rng(0).normal(-3, 1, shape).astype(np.float32)
    for values in on_each_variant(lambda: bellman_max(q)):
        np.testing.assert_array_equal(values, q.max(axis=-1), strict=True)


def restless_updates(agents, size):
    """Yield rounds whose cuts stay put for a while, and then jump, tie, crowd together or vanish."""
    rng = np.random.default_rng(0)
    for scale in (1, 1e30, 1e-30, 1e-42, 0, 1):
        for shape in (lambda x: x, np.round, lambda x: np.sign(x) + 1e-6 * x, lambda x: x * (x > 2)):
            for _ in range(6):
                yield (scale * shape(rng.standard_normal((agents, size)))).astype(np.float32)


@pytest.mark.parametrize(
    ("size", "k"), [(1, 1), (64, 64), (100, 1), (484, 50), (2048, 1500), (2049, 9), (17000, 99)]
)
def test_top_k_of_many_agents_is_a_stable_sort_whatever_came_before(size, k):
    agents = np.arange(11 if size < 3000 else 1)

    def check():
        sending = Sending(Compression("topk", size, 1, k), len(agents), True)
        for updates, kept in zip(rounds, largest, strict=True):
            sending.memory[:], sent = 0, np.zeros_like(updates)
            np.put_along_axis(sent, kept, np.take_along_axis(updates, kept, 1), 1)
            if sending.is_listed:
                assert (sending.lists(updates, agents)[0] == np.sort(kept)).all()
            else:
                assert (sending.tables(updates).dense == sent).all()
            assert (sending.memory == updates - sent).all()

    rounds = list(restless_updates(len(agents), size))
    largest = [np.argsort(-np.abs(updates), kind="stable")[:, :k] for updates in rounds]
    on_each_variant(check)


@pytest.mark.parametrize("wrong", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("place", [0, 31, 63, 68])
def test_a_number_that_is_not_finite_is_found_anywhere(wrong, place):
    rows = np.full((3, 70), np.finfo(np.float32).max)
    rows[0, 69] = rows[2, place] = wrong
    assert set(on_each_variant(lambda: first_not_finite(rows[:, :69]))) == {2}


def times_trimmed(estimates, cut):
    """Return how many of each row's entries are among the `cut` outermost. Equal values share places."""
    places = np.arange(len(estimates))
    is_outer = (places < cut) | (places >= len(estimates) - cut)
    trimmed = np.zeros(len(estimates))
    for column in estimates.T[np.ptp(estimates, axis=0) > 0]:
        equal = column[:, None] == np.sort(column)
        trimmed += (equal & is_outer).sum(axis=1) / equal.sum(axis=1)
    return trimmed


@pytest.mark.parametrize("rows", [*range(1, 20), 31, 32, 33, 50, 300])
def test_the_trimmed_mean_and_its_tally_are_those_of_a_sort(rows):
    estimates = np.random.default_rng(rows).normal(0, rows, (rows, 150)).round().astype(np.float32)[:, :149]
    estimates[:, 7] = 3
    disputed = np.count_nonzero(np.ptp(estimates, axis=0))
    for cut, tallied in [(rows // 5, rows // 5), ((rows - 1) // 2, rows // 5)]:
        middle = np.sort(estimates, axis=0)[cut : rows - cut].mean(axis=0, dtype=np.float64)
        for mean, tally in on_each_variant(partial(trimmed_mean, estimates, cut, tallied)):
            np.testing.assert_array_equal(mean, middle.astype(np.float32), strict=True)
            np.testing.assert_allclose(tally[:, 0], times_trimmed(estimates, tallied), atol=1e-4)
            np.testing.assert_allclose(tally[:, 1], disputed * 2 * tallied / rows)
            assert (tally[:, 2] == (disputed if tallied else 0)).all()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "compression", [{"compressor": "rounding"}, {"compressor": "topk", "k": 50}], ids=str
)
@pytest.mark.parametrize("noise", [0.5, 1e-6, 0])
@pytest.mark.parametrize("shape", [(1, 3), (11, 4), (11, 3), (22, 4)])
def test_agents_that_search_together_find_what_each_would_alone(shape, noise, compression):
    """The rates make the median and the cut jump, and without noise the entries tie."""
    side, actions = shape
    rewards = np.random.default_rng(0).integers(-2, 3, (side * side, actions))
    mdp = cfrl.MDP.from_arrays(np.tile(np.eye(side * side)[:, None], (1, actions, 1)), rewards)
    mdp = replace(mdp, noisy=np.ones(side * side, bool), noise_std=noise, noise_clip=noise)
    rates = np.repeat([0.01, 1e-20, 0.5, 1e-4], 8)
    keywords = {"agents": 11, "rounds": len(rates), "learning_rate": rates, "local_epochs": 1, "seed": 0}
    keywords |= compression | ({"k": 2} if side == 1 and "k" in compression else {})
    alone = trace("local", mdp, every=10**9, gamma=0.8, **keywords).result
    for together in on_each_variant(lambda: cfrl.run(mdp, gamma=0.8, **keywords)):
        assert_same_bits(together, alone)


def test_code_for_any_processor_is_always_there():
    assert variants.available()[-1] == "baseline"


def test_the_widest_variant_is_chosen_unless_the_environment_names_another():
    def chosen(name):
        command = [sys.executable, "-c", "from cython_ext import variants; print(variants.current())"]
        return subprocess.run(
            command, env=os.environ | {"CFRL_KERNELS": name}, capture_output=True, text=True
        )

    assert chosen("").stdout.strip() == variants.available()[0]
    assert chosen("baseline").stdout.strip() == "baseline"
    assert "CFRL_KERNELS must be one of" in chosen("avx1024").stderr
