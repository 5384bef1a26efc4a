"""What few-shot learning achieves: its error against pooling the same samples, and its bits."""

import dataclasses
import warnings
from functools import cache

import gymnasium
import numpy as np
import papers
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_mdps import mdps, random_mdp

import cfrl
from cfrl.algorithms import tallies
from cfrl.algorithms.fewshot.safeguard import Safeguard
from cfrl.problems import as_problem
from cython_ext import variants


@cache
def model(name, **keywords):
    return cfrl.MDP.from_env(gymnasium.make(name, **keywords))


def maze(slip=0.2):
    return model("NoisyGrid-6x6w-v0", slip=slip)


def paying(mdp, times=1.0, plus=0.0):
    noise = {"noise_std": mdp.noise_std * times, "noise_clip": mdp.noise_clip * times}
    return dataclasses.replace(mdp, reward=mdp.reward * times + plus, **noise)


def against_the_floor(env, seeds=5, **keywords):
    """Return the mean RMSE over that of pooling, and the results."""
    results = [papers.run(env, "fewshot", seed=seed, threads=1, **keywords) for seed in range(seeds)]
    same = {name: value for name, value in keywords.items() if name != "corrections"}
    floor = sum(papers.run(env, algorithm="pooled", seed=seed, **same).rmse[-1] for seed in range(seeds))
    return sum(result.rmse[-1] for result in results) / floor, results


class Sampled:
    """A world of which nothing but samples can be had."""

    def __init__(self, **keywords):
        env = gymnasium.make("NoisyGrid-v0", layout=["S..", "#.G"], **keywords)
        self.observation_space, self.action_space, self.rewards = env.observation_space, env.action_space, []
        self._draw = env.sample_all

    def sample_all(self, rng):
        sample = self._draw(rng=rng)
        self.rewards.append(sample.reward.tobytes())
        return sample


@pytest.mark.parametrize(
    ("name", "keywords", "gamma", "seeds"),
    [
        ("NoisyGrid-11x11-v0", {}, 0.8, 5),
        ("NoisyGrid-11x11-v0", {"slip": 0.2}, 0.8, 5),
        ("FrozenLake8x8-v1", {}, 0.9, 20),  # a few pairs make most of its error, so seeds differ more
    ],
)
def test_two_thousand_bits_come_within_15_percent_of_pooling(name, keywords, gamma, seeds):
    ratio, results = against_the_floor(model(name, **keywords), seeds, gamma=gamma)
    assert 0.9 < ratio < 1.15
    for result in results:
        assert result.rounds == 4
        assert result.uplink_bits[-1] <= 2050
        assert result.downlink_bits[-1] < 32 * result.q.size  # all four broadcasts, against one plain table
        assert result.samples.tolist() == [0] + 4 * [10_000 * result.q.size]


def test_the_floor_is_the_standard_error_of_all_the_samples():
    # At γ = 0, Q is the mean reward. All cells but the goal have noise of variance 0.516 / 4.
    expected = np.sqrt(0.129 * 120 / 121 / (20 * 100))
    floor = cfrl.run("NoisyGrid-11x11-v0", gamma=0, agents=20, samples=100, seed=0, algorithm="pooled").rmse[
        -1
    ]
    assert floor == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("unit", [1e-30, 1e-6, 1e6, 1e30])
def test_the_unit_of_the_rewards_changes_neither_the_error_nor_the_bits(unit):
    ratio, results = against_the_floor(paying(maze(), unit), samples=2000)
    plain = papers.run(maze(), "fewshot", samples=2000, seed=0)
    assert ratio < 1.2
    assert results[0].uplink_bits[-1] == pytest.approx(plain.uplink_bits[-1], rel=0.25)


def test_a_large_constant_reward_does_not_drown_the_rest():
    mdp = random_mdp(np.random.default_rng(0), 30, 4, noise=True)
    assert against_the_floor(paying(mdp, plus=1000), samples=2000)[0] < 1.25


def test_values_beyond_float32_are_a_divergence_that_names_the_cure():
    mdp = cfrl.MDP.from_arrays(np.ones((1, 1, 1)), [[1e38]])
    with pytest.raises(cfrl.DivergenceError, match="scale the rewards down"):
        papers.run(mdp, "fewshot", agents=2, gamma=0.9, samples=5)


def test_infeasible_actions_are_neither_sampled_nor_chosen():
    mdp = random_mdp(np.random.default_rng(0), 40, 5, infeasible=True, noise=True)
    ratio, (result, *_) = against_the_floor(paying(mdp, plus=-5), samples=2000)  # a stray 0 would win a max
    assert ratio < 1.25
    np.testing.assert_array_equal(np.isneginf(result.q), ~mdp.feasible)
    assert result.samples[-1] == 2000 * mdp.feasible.sum()


@pytest.mark.parametrize(
    ("keywords", "most"),
    [
        ({"agents": 1}, 1.2),
        ({"agents": 2}, 1.25),
        ({"agents": 150, "seeds": 2, "samples": 4000}, 1.3),  # more than the 144 pairs
        ({"samples": 100}, 1.25),
        ({"samples": 10, "agents": 20}, 1.25),
        ({"samples": 1, "agents": 10, "seeds": 3}, 1.25),
        ({"samples": 200, "agents": 20, "gamma": 0.99}, 1.5),
        ({"samples": 2000, "agents": 20, "gamma": 0.999}, 1.5),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:the run has far too few samples")
def test_the_error_stays_near_the_floor(keywords, most):
    assert against_the_floor(maze(), **keywords)[0] < most


def test_corrections_make_up_for_transitions_that_differ():
    worlds = [model("NoisyGrid-11x11-v0", slip=slip) for slip in np.linspace(0.1, 0.3, 20)]
    with warnings.catch_warnings(action="ignore"):
        once, _ = against_the_floor(worlds, seeds=2, corrections=1)
    twice, results = against_the_floor(worlds, seeds=2, corrections=2)
    assert twice < 1.5 < once
    assert results[0].rounds == 7


def test_a_correction_that_removes_most_of_the_error_is_kept_though_the_residual_grows():
    # One agent's noise makes a loop look better than the goal, so the first values are off by about 5.
    world = model("NoisyGrid-11x11-v0", slip=0.2)
    errors = np.array([papers.run(world, "fewshot", gamma=0.999, seed=seed).rmse for seed in range(10)])
    assert np.median(errors[:, 7] / errors[:, 4]) < 1 / 4


def test_a_whole_correction_gets_one_second_chance_and_a_part_gets_none():
    judge = Safeguard()
    verdicts = [(judge.improved(r), judge.on_trial, judge.trust) for r in (5, 6, 4, 6, 5, 5, 3, 2, 1, 0, 1)]
    assert verdicts[:3] == [(True, False, 1), (False, True, 1), (True, False, 1)]
    assert verdicts[3:6] == [(False, True, 1), (False, False, 1 / 4), (False, False, 1 / 16)]
    assert [trust for *_, trust in verdicts[6:]] == [1 / 8, 1 / 4, 1 / 2, 1, 1]
    assert Safeguard.restored(judge.state()) == judge


@pytest.mark.parametrize(
    ("slips", "keywords", "advice"),
    [
        ((0, 0.2, 0.4, 0.6), {"corrections": 1}, "not settled; raise corrections"),
        ((0.2,) * 10, {"gamma": 0.999, "samples": 100, "corrections": 1}, "not settled; raise corrections"),
        ((0.2,) * 10, {"gamma": 0.999, "samples": 2}, "stalled; raise samples"),
    ],
)
@pytest.mark.filterwarnings("ignore:the run has far too few samples")
def test_a_table_far_from_the_floor_comes_with_a_warning(slips, keywords, advice):
    worlds = [model("NoisyGrid-11x11-v0", slip=slip) for slip in slips]
    with pytest.warns(RuntimeWarning, match=advice) as caught:
        ratio, (result,) = against_the_floor(worlds, seeds=1, **keywords)
    assert ratio > 2
    assert str(caught[0].message) in result.warnings


def test_corrections_make_up_for_rewards_that_differ():
    worlds = [paying(maze(), plus=plus) for plus in np.linspace(-1, 1, 20)]
    assert against_the_floor(worlds, samples=1000, corrections=3)[0] < 1.5


def test_corrections_converge_even_between_unrelated_worlds():
    worlds = [random_mdp(np.random.default_rng(world), 20, 3, noise=True) for world in range(8)]
    assert against_the_floor(worlds, seeds=12, samples=1000, gamma=0.95, corrections=40)[0] < 1.5


@pytest.mark.filterwarnings("ignore:the few-shot table")
@pytest.mark.parametrize("samples", [1, 6])
@pytest.mark.filterwarnings("ignore:the run has far too few samples")
def test_too_few_samples_for_the_horizon_do_not_blow_the_table_up(samples):
    for seed in range(3):
        result = papers.run("FrozenLake8x8-v1", "fewshot", agents=10, gamma=0.99, samples=samples, seed=seed)
        assert result.rmse[-1] < 0.3  # Q* lies in [0, 1]


@settings(max_examples=30)
@given(
    mdps(deterministic=True, noise=False),
    st.sampled_from([0, 0.5, 0.95]),
    st.integers(1, 12),
    st.integers(1, 3),
    st.integers(1, 2),
)
def test_without_chance_the_table_is_exact(mdp, gamma, agents, samples, corrections):
    keywords = {"agents": agents, "gamma": gamma, "samples": samples, "corrections": corrections}
    assert papers.run(mdp, "fewshot", seed=0, **keywords).max_error[-1] < 1e-5 / (1 - gamma)


def test_an_outcome_that_nobody_drew_is_not_learnt():
    P, R = np.array([[[1 - 1e-9, 1e-9]], [[0, 1]]]), np.array([[[1, 1e12]], [[0, 0]]])
    result = papers.run(cfrl.MDP.from_arrays(P, R), "fewshot", agents=3, samples=100, gamma=0.5, seed=0)
    assert result.q_star[0, 0] > 2000
    assert result.q[0, 0] == pytest.approx(2)


def test_q_star_is_used_only_to_measure():
    keywords = {"agents": 5, "samples": 100, "seed": 0}
    one, other = (papers.run(maze(), "fewshot", q_star=q, **keywords) for q in (None, np.ones((36, 4))))
    np.testing.assert_array_equal(one.q, other.q)


def test_a_simulator_is_called_once_for_each_sample_and_learnt():
    world = Sampled(slip=0.2)
    q_star = cfrl.solve(gymnasium.make("NoisyGrid-v0", layout=["S..", "#.G"], slip=0.2))
    result = papers.run(world, "fewshot", agents=5, samples=400, seed=0, q_star=q_star)
    assert len(world.rewards) == len(set(world.rewards)) == 5 * 400  # and no two agents draw the same
    assert result.rmse[-1] < 0.035  # the floor is about 0.013


def test_a_simulators_tally_does_not_depend_on_its_batches(monkeypatch):
    (world,) = as_problem(Sampled(slip=0.2)).worlds
    whole = tallies.tally_simulator(world, np.random.default_rng(0), 50)
    monkeypatch.setattr(tallies, "_BATCH", 1)
    for one, other in zip(whole, tallies.tally_simulator(world, np.random.default_rng(0), 50), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-12)

    rng = np.random.default_rng(0)
    rewards = np.array([world.sample(rng)[1].ravel() for _ in range(50)], float)
    offsets, _, frequency, reward, scatter = whole
    means, squares = (np.add.reduceat(frequency * reward**power, offsets[:-1]) for power in (1, 2))
    np.testing.assert_allclose(means, rewards.mean(axis=0), atol=1e-12)
    np.testing.assert_allclose(squares + scatter, np.mean(rewards**2, axis=0), atol=1e-12)


def test_a_seed_fixes_every_bit_whatever_the_threads_and_the_kernels():
    before, runs = variants.current(), set()
    try:
        for name in variants.available():
            variants.use(name)
            for threads in (1, 3):
                result = papers.run(maze(), "fewshot", agents=7, samples=4001, seed=5, threads=threads)
                runs.add(result.q.tobytes() + result.uplink_bits.tobytes() + result.downlink_bits.tobytes())
    finally:
        variants.use(before)
    assert len(runs) == 1


@pytest.mark.filterwarnings("ignore:the few-shot table")
@pytest.mark.parametrize("stop", [1, 2, 3, 4, 6])
@pytest.mark.filterwarnings("ignore:the run has far too few samples")
def test_a_run_goes_on_from_a_checkpoint_after_any_exchange(tmp_path, stop):
    keywords = {"agents": 4, "samples": 3, "gamma": 0.95, "corrections": 6, "seed": 0}
    saved = {"checkpoint": tmp_path / "run.npz", **keywords}
    assert papers.run(maze(), "fewshot", callback=lambda round, q: round == stop, **saved).rounds == stop
    resumed, straight = papers.run(maze(), "fewshot", **saved), papers.run(maze(), "fewshot", **keywords)
    np.testing.assert_array_equal(resumed.q, straight.q)
    np.testing.assert_array_equal(resumed.uplink_bits, straight.uplink_bits)


def test_models_that_cannot_fit_in_memory_are_refused(monkeypatch):
    dense = cfrl.MDP.from_arrays(np.full((300, 1, 300), 1 / 300), np.zeros((300, 1)))
    monkeypatch.setattr("cfrl.machine.free_memory", lambda: 10**8)  # 100 models take 180 MB
    with pytest.raises(ValueError, match="the models of agents=100"):
        papers.run(dense, "fewshot", agents=100)


def test_the_summary_counts_exchanges_and_compares_with_one_plain_table():
    result = papers.run(maze(), "fewshot", agents=5, samples=1000, seed=0)
    assert "fewshot, 1,000 samples of each pair" in str(result)
    assert "4 exchanges" in str(result)
    assert f"than one float32 table; {32 * 144 / result.uplink_bits[-1]:.1f} times fewer up" in str(result)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"samples": 0}, ValueError, "samples must be"),
        ({"samples": "many"}, TypeError, "samples must be"),
        ({"corrections": 0}, ValueError, "corrections must be"),
        ({"compressor": "topk"}, TypeError, "no setting 'compressor'"),
        ({"agents": 10**9}, ValueError, "agents=1000000000"),
    ],
)
def test_bad_settings_are_refused_by_name(keywords, error, message):
    with pytest.raises(error, match=message):
        papers.run(maze(), "fewshot", **keywords)
