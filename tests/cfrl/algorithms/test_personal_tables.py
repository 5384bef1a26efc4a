"""`personal=True` where agents can sample any pair."""

import gymnasium
import numpy as np
import pytest
from runs import PROBLEMS, Simulated, assert_same_bits

import cfrl
from cfrl.algorithms.personal_tables import noise_shares


def worlds(least, most, agents=6):
    return [gymnasium.make("NoisyGrid-5x5w-v0", slip=slip) for slip in np.linspace(least, most, agents)]


def mean_values(envs, samples, seeds=4):
    """Return those of the personal policies, the shared one, and the agents alone."""
    keywords = {"algorithm": "pooled", "gamma": 0.9, "samples": samples, "rounds": 70}
    own = [
        each
        for seed in range(seeds)
        for each in cfrl.run(envs, seed=seed, personal=True, **keywords).personal
    ]
    alone = [cfrl.run(env, agents=1, seed=seed, **keywords).value for seed, env in enumerate(envs * seeds)]
    return np.mean([each.value for each in own]), np.mean([each.shared_value for each in own]), np.mean(alone)


def test_among_alike_worlds_the_personal_policy_is_the_shared_one():
    personal, shared, alone = mean_values(worlds(0.1, 0.1), 30)
    assert personal > shared - (shared - alone) / 10 > alone + 0.05


def test_among_worlds_that_differ_it_is_as_good_as_learning_alone():
    personal, shared, alone = mean_values(worlds(0, 0.8), 300)
    assert personal > alone - (alone - shared) / 10 > shared + 0.3


def test_the_fitted_prior_tells_noise_from_differences():
    noise = np.random.default_rng(0).standard_normal(2000)
    assert noise_shares(noise**2).mean() > 0.9
    assert noise_shares((30 * noise) ** 2).mean() < 0.05
    some = noise_shares(np.append(noise, [20] * 50) ** 2)
    assert (some[:2000].mean() > 0.85, some[2000:].max() < 0.05) == (True, True)


@pytest.mark.parametrize(
    "keywords",
    [
        {"rounds": 60, "learning_rate": 0.1, "local_epochs": 5, "compressor": "topk", "k": 50},
        {"algorithm": "speedy", "samples": 300, "secure": True},
        {"algorithm": "fewshot", "samples": 300, "corrections": 3},
    ],
)
def test_it_costs_no_bits_and_leaves_the_shared_run_as_it_is(keywords, tmp_path):
    envs, keywords = worlds(0, 0.8, 3), keywords | {"gamma": 0.9, "seed": 1}
    result = cfrl.run(envs, personal=True, **keywords)
    assert_same_bits(result, plain := cfrl.run(envs, **keywords))
    assert plain.personal is None

    result.save(tmp_path / "run.npz")
    loaded = cfrl.load(tmp_path / "run.npz")
    assert str(loaded) == str(result)
    for env, own in zip(envs, loaded.personal, strict=True):
        assert own.value == pytest.approx(cfrl.evaluate(env, own).value)
        assert own.shared_value == pytest.approx(cfrl.evaluate(env, result).value)
        assert [own.act(state) for state in range(25)] == own.policy.tolist()
        assert f"agent {own.agent} {own.value:.4g} with its own policy, {own.shared_value:.4g}" in str(loaded)
    assert sum(own.value - own.shared_value for own in loaded.personal) > 1


def test_a_finished_checkpoint_gives_personal_policies_afterwards(tmp_path):
    keywords = {"algorithm": "speedy", "samples": 100, "gamma": 0.8, "seed": 0}
    cfrl.run(worlds(0, 0.8, 2), checkpoint=tmp_path / "run", **keywords)
    later = cfrl.run(worlds(0, 0.8, 2), checkpoint=tmp_path / "run", personal=True)
    at_once = cfrl.run(worlds(0, 0.8, 2), personal=True, threads=1, **keywords)
    np.testing.assert_array_equal(later.personal[1].q, at_once.personal[1].q)


def test_infeasible_actions_stay_so_and_a_simulator_has_no_value():
    keywords = {"agents": 2, "samples": 100, "gamma": 0.8, "personal": True, "seed": 0}
    own = cfrl.run(PROBLEMS["infeasible"], "speedy", **keywords).personal[0]
    np.testing.assert_array_equal(np.isfinite(own.q), PROBLEMS["infeasible"].feasible)
    result = cfrl.run(Simulated(), "speedy", **keywords)
    assert (result.personal[1].value, result.personal[1].act(1)) == (None, result.act(1))
