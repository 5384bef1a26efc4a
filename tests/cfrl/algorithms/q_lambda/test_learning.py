"""Learning from Box observations, as a user meets it."""

import contextlib
import pickle
import random
import subprocess
import sys
from importlib.util import find_spec

import gymnasium
import numpy as np
import pytest
from boxes import Corridor, Spoilt, Treadmill, vector
from gymnasium.vector import AutoresetMode

import cfrl

needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs the extra deep")
BOTH = ["linear", pytest.param("deep", marks=needs_torch)]
SHORT = {"agents": 2, "gamma": 0.9, "seed": 0, "rounds": 12, "copies": 3, "local_steps": 12}


def run(env, algorithm="linear", **keywords):
    return cfrl.run(env, algorithm, **SHORT | keywords)


def one_hot(observation):
    return np.arange(5) == observation[0]


@pytest.mark.parametrize(
    ("algorithm", "keywords", "least"),
    [
        ("linear", {"rounds": 30}, 200),
        ("linear", {"rounds": 30, "features": "fourier"}, 200),
        pytest.param("deep", {"rounds": 40, "evaluate_every": 13}, 100, marks=needs_torch),
    ],
)
def test_a_short_training_balances_the_pole_and_so_does_its_file(tmp_path, algorithm, keywords, least):
    result = cfrl.run("CartPole-v1", algorithm, agents=2, gamma=0.99, seed=0, **keywords)
    assert result.returns[1] < 30
    assert cfrl.evaluate("CartPole-v1", result, 1, episodes=20, seed=0).value > least
    assert result.total_saving > 10
    result.save(tmp_path / "run.npz")
    points = np.random.default_rng(0).normal(0, 0.1, (50, 4))
    actions = [result.act(point) for point in points]
    assert set(actions) == {0, 1}
    for other in (cfrl.load(tmp_path / "run.npz"), pickle.loads(pickle.dumps(result))):
        assert [other.act(point) for point in points] == actions


def test_one_hot_features_learn_the_table():
    result = run(Corridor(spread=4), features=one_hot, rounds=150, trace_decay=0, exploration=1)
    right = -(1 - 0.9 ** np.arange(4, 0, -1)) / 0.1
    expected = [-1 + 0.9 * right[[0, 0, 1, 2]], right]
    np.testing.assert_allclose(result.q.reshape(2, 5)[:, :4], expected, atol=0.01)


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_truncation_does_not_end_the_future(mode):
    env = (
        Treadmill() if mode is None else gymnasium.vector.SyncVectorEnv([Treadmill] * 3, autoreset_mode=mode)
    )
    result = run(env, features=lambda _: [1], gamma=0.75, exploration=1, rounds=24)
    np.testing.assert_allclose(result.q, 4, rtol=1e-3)
    assert result.returns[1:].tolist() == [3] * 24


class Payday(Treadmill):
    """One truncated step from 0 to 1, which pays 1 more than the action. At 1 only action 0 is allowed."""

    def step(self, action):
        return np.ones(1, np.float32), 1.0 + action, False, True, {"action_mask": np.array([1, 0])}


@pytest.mark.parametrize("algorithm", BOTH)
@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_truncated_step_is_learnt_from_with_its_last_observation_and_mask(mode, algorithm):
    env = gymnasium.vector.SyncVectorEnv([Payday] * 3, autoreset_mode=mode)
    keywords = {"rounds": 50, "local_steps": 8, "exploration": 1, "bounds": (-1, 1), "agents": 1}
    if algorithm == "linear":
        # The one feature is 1 at the start and 0.5 at the end, so Q(0, a) = a + 1 + γ Q(0, 0) / 2.
        result = run(env, features=lambda seen: 1 - seen / 2, **keywords)
        np.testing.assert_allclose(result.q, np.array([0, 1]) + 1 / (1 - 0.9 / 2), atol=0.01)
    else:
        assert cfrl.evaluate(Payday(), run(env, algorithm, **keywords), 1, episodes=2).value == 2


@needs_torch
@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_network_bootstraps_in_the_unit_of_its_scaled_rewards(mode):
    from torch import nn

    env = gymnasium.vector.SyncVectorEnv([Treadmill] * 3, autoreset_mode=mode)
    result = run(env, "deep", network=lambda: nn.Linear(1, 2), gamma=0.5, learning_rate=0.1, rounds=40)
    assert result.q[2:].max() == pytest.approx(0.1 / (1 - 0.5), abs=0.01)


def test_a_vector_environment_that_hides_its_last_observations():
    class Hiding(gymnasium.vector.SyncVectorEnv):
        def step(self, actions):
            return *super().step(actions)[:4], {}

    with pytest.raises(ValueError, match=r'SAME_STEP.*info\["final_obs"\]'):
        run(Hiding([Treadmill] * 3, autoreset_mode=AutoresetMode.SAME_STEP))


def test_a_random_action_is_held_for_exploration_steps():
    taken = []

    class Noting(Treadmill):
        def step(self, action):
            taken.append(action)
            return np.zeros(1, np.float32), 0.0, False, False, {}

    run(Noting(), agents=1, copies=1, rounds=1, exploration_steps=3)
    assert len(taken) == 128
    assert np.gcd.reduce(np.flatnonzero(np.diff(taken)) + 1) == 3


def test_features_that_fail_where_they_are_counted():
    with pytest.raises(ValueError, match=r"features is first called with zeros.*ZeroDivisionError"):
        run(Corridor(), features=lambda seen: [1 / float(seen[0])])


@pytest.mark.parametrize("algorithm", BOTH)
def test_masked_actions_are_never_taken(algorithm):
    env = Corridor(masked=True, spread=1)  # which fails on one, and it is the one that keeps its first value
    result = run(env, algorithm, rounds=20)
    assert cfrl.evaluate(env, result, 1, episodes=3).value == -4
    assert cfrl.evaluate(env, result, episodes=3).value == pytest.approx(-3.439)
    assert [result.act([1], mask) for mask in ([1, 1, 0], [True, False, False])] == [1, 0]


def test_worlds_that_differ_agree_on_a_range_and_have_their_own_values():
    worlds = [Corridor(length, bounded=False, spread=1) for length in (2, 4)]
    result = run(worlds)
    assert result._policy.range.bounds.tolist() == [[0], [4]]
    assert cfrl.evaluate(worlds, result, 1, episodes=6, seed=0).by_agent.tolist() == [-2, -4]
    assert result.evaluations[11] == -3


def test_given_bounds_are_kept_and_the_first_round_learns():
    given, agreed = (run(Corridor(bounded=False), bounds=bounds, rounds=2) for bounds in ((-1, 7), None))
    assert given._policy.range.bounds.tolist() == [[-1], [7]]
    assert given.update_size[1] > 0 == agreed.update_size[1]


def test_every_byte_and_step_is_counted():
    plain = {"compressor": "none", "downlink": "none", "features": lambda _: [1], "evaluation_episodes": 2}
    plain |= {"stretch": False, "final_episodes": 0}
    result = run(Treadmill(), rounds=3, **plain)
    assert np.diff(result.uplink_bits).tolist() == [64 + 64, 64 + 64, 64 + 32 + 64]
    assert np.diff(result.downlink_bits).tolist() == [8 + 64, 8 + 64 + 64, 8 + 64]
    assert np.diff(result.samples).tolist() == [3 * 96, 3 * 9, 3 * 9 + 2 * 3]
    assert result.total_saving < 1


class Souring(Corridor):
    """Each copy pays for going right until it has taken 60 steps, and then for going left."""

    steps = 0

    def step(self, action):
        self.steps += 1
        seen, _, *rest = super().step(action)
        return seen, float(action == (self.steps < 60)), *rest


def test_the_result_is_the_best_policy_and_not_the_last():
    # The copies that evaluate take so few steps that, for them, right stays right.
    seen, keywords = {}, {"features": lambda _: [1], "downlink": "none", "bounds": (0, 1), "gamma": 0}
    result = run(
        Souring(limit=3, spread=1), evaluate_every=2, exploration=1, callback=seen.__setitem__, **keywords
    )
    best = int(np.flatnonzero(result.evaluations == 3)[-1])
    assert (result.evaluations[11], result.act([0])) == (0, 1)
    assert result.q.tolist() == seen[best].tolist() != seen[12].tolist()
    assert f"round {best}, which did best in 6 evaluations" in str(result)
    assert result.score.value == 3


@pytest.mark.parametrize("keywords", [{"quorum": 1}, {"secure": True}], ids=str)
def test_the_score_is_of_the_best_policy_however_the_agents_come_by_it(keywords):
    keywords = keywords | {"features": lambda _: [1], "bounds": (0, 1), "gamma": 0}
    result = run(Souring(limit=3, spread=1), evaluate_every=2, exploration=1, **keywords)
    assert (result.evaluations[11], result.score.value) == (0, 3)


class Sign(gymnasium.Env):
    """One step, which pays 1 if the action is the sign of x. That is uniform on ±1, but for `outliers`."""

    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, bound, outliers=0.0):
        self.observation_space, self.outliers = gymnasium.spaces.Box(-bound, bound, (1,)), outliers

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1) * (1e6 if self.np_random.random() < self.outliers else 1)
        return np.float32([self.x]), {}

    def step(self, action):
        return np.float32([self.x]), float(action == (self.x > 0)), True, False, {}


@pytest.mark.parametrize("algorithm", [*BOTH, "ppo"])
@pytest.mark.parametrize("env", [Sign(1000), Sign(np.inf, outliers=0.02)], ids=["wide", "outliers"])
def test_the_scale_comes_from_what_is_seen(tmp_path, algorithm, env):
    run(env, algorithm, rounds=20, local_steps=24).save(tmp_path / "run.npz")
    result = cfrl.load(tmp_path / "run.npz")
    assert [result.act([x]) for x in (-0.9, -0.5, -0.2, 0.2, 0.5, 0.9)] == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize("algorithm", [*BOTH, "ppo"])
def test_a_mask_is_honoured_under_a_list_of_infos(algorithm):
    env = gymnasium.wrappers.vector.DictInfoToList(vector(AutoresetMode.NEXT_STEP, masked=True, spread=1))
    assert run(env, algorithm, rounds=20).score.value == -4  # the corridor fails on a masked action


@pytest.mark.parametrize("algorithm", [*BOTH, "ppo"])
def test_actions_may_start_anywhere(algorithm):
    space = gymnasium.spaces.Discrete(2, start=-1)
    result = run(gymnasium.wrappers.TransformAction(Corridor(), lambda action: action + 1, space), algorithm)
    assert result.act([3]) == 0


@needs_torch
def test_what_the_caller_has_set_in_pytorch_changes_nothing():
    import torch

    @contextlib.contextmanager
    def float64():
        torch.set_default_dtype(torch.float64)
        try:
            yield
            assert torch.get_default_dtype() == torch.float64
        finally:
            torch.set_default_dtype(torch.float32)

    plain = run(Corridor(), "deep", rounds=3)
    for context in (float64(), torch.inference_mode(), torch.autocast("cpu")):
        with context:
            result = run(Corridor(), "deep", rounds=3)
            assert result.act([2]) == plain.act([2])
        assert result.q.tolist() == plain.q.tolist()


@needs_torch
@pytest.mark.parametrize("shared", ["layer", "weight"])
def test_a_network_may_use_a_layer_twice(shared):
    import torch
    from torch import nn

    from cfrl.policies.networks import Network

    def network(inputs, actions):
        first, second = nn.Linear(8, 8), nn.Linear(8, 8)
        second.weight = first.weight
        second = first if shared == "layer" else second
        return nn.Sequential(nn.Linear(inputs, 8), first, nn.Tanh(), second, nn.Linear(8, actions))

    function = Network(network, 1, 2, "cpu", 0)
    params, observations = np.random.default_rng(0).random(function.size, np.float32), np.float32([[0.3]])
    in_training = function.each(torch.tensor(params[None]), function.inputs(observations[None]))
    np.testing.assert_allclose(in_training[0], function.bind(params)(observations), rtol=1e-5)
    assert run(Corridor(), "deep", network=network, rounds=4).update_size[2:].all()


@pytest.mark.parametrize(
    "keywords",
    [
        {"participation": 0.5},
        {"dropout": 0.6, "quorum": 2},
        {"compressor": "topk", "k": 100, "downlink": "sign", "rounds": 30},
        {"aggregator": "trimmed", "trim": 0.25, "dropout": 0.2},
        {"secure": True},
        {"secure": True, "dropout": 0.2},
    ],
    ids=str,
)
def test_the_other_parts_of_a_round_combine(keywords):
    if "secure" in keywords:
        pytest.importorskip("cryptography")
    result = run(Corridor(bounded=False, spread=1), agents=4, evaluate_every=2, **keywords)
    assert np.nanmax(result.evaluations) == pytest.approx(-4)
    assert result._policy.range.bounds.tolist() == [[0], [4]]


def test_a_secure_sum_gives_the_plain_returns():
    pytest.importorskip("cryptography")
    plain, secure = (run(Corridor(), compressor="none", rounds=3, secure=secure) for secure in (False, True))
    np.testing.assert_allclose(secure.returns, plain.returns, rtol=1e-6)
    np.testing.assert_allclose(secure.q, plain.q, atol=1e-5)


@needs_torch
def test_a_users_network_is_seeded_and_left_alone():
    import torch

    def network(inputs, actions):
        frozen = torch.nn.Linear(inputs, 16).requires_grad_(False)
        return torch.nn.Sequential(frozen, torch.nn.Tanh(), torch.nn.Dropout(), torch.nn.Linear(16, actions))

    before, threads = torch.random.get_rng_state(), torch.get_num_threads()
    first, again = (run(Corridor(), "deep", network=network, rounds=4, device="cpu") for _ in range(2))
    assert first.q.shape == (34,)
    assert first.q.tolist() == again.q.tolist()
    assert first.update_size[2:].all()
    assert torch.equal(before, torch.random.get_rng_state())
    assert torch.get_num_threads() == threads
    module = torch.nn.Linear(1, 2)
    weight = module.weight.clone()
    with torch.no_grad():
        assert run(Corridor(), "deep", network=lambda: module, rounds=3).q.shape == (4,)
    assert torch.equal(module.weight, weight)


@needs_torch
def test_the_units_of_the_rewards_do_not_matter():
    envs = Corridor(), gymnasium.wrappers.TransformReward(Corridor(), lambda reward: 1024 * reward)
    small, large = (run(env, "deep", rounds=4) for env in envs)
    np.testing.assert_allclose(large.q, small.q, atol=1e-5)
    np.testing.assert_allclose(large.returns, 1024 * small.returns)


@pytest.mark.parametrize(
    ("env", "keywords", "message"),
    [
        *(
            ("CartPole-v1", {"algorithm": name}, 'is continuous.*algorithm="linear", "deep"')
            for name in ("compfedrl", "fedasynq", "fewshot")
        ),
        ("FrozenLake-v1", {}, "FrozenLake-v1 are discrete.*fedasynq"),
        ("Pendulum-v1", {}, "action_space of Pendulum-v1 is continuous"),
        ("Blackjack-v1", {}, "are discrete.*FlattenObservation"),
        (
            ["CartPole-v1", "Acrobot-v1"],
            {},
            r"env\[0\] has \(\(4,\), 2, 1\) and env\[1\] has \(\(6,\), 3, 1\)",
        ),
        ([Corridor(), vector(AutoresetMode.NEXT_STEP)], {}, "copies in a vector"),
        (vector(AutoresetMode.NEXT_STEP), {"copies": 2}, "copies must be left out"),
        (Spoilt(lambda seen, *rest: (seen * np.nan, *rest)), {}, "observation from Corridor must be finite"),
        ("CartPole-v1", {"bounds": (0, [1, 2])}, "each a number or 4 numbers"),
        ("CartPole-v1", {"bounds": 3}, r"bounds must be \(low, high\)"),
        ("CartPole-v1", {"bounds": (0, [1, 1, 0, 1])}, "low < high, got 0.0 and 0.0 for number 2"),
        ("CartPole-v1", {"bounds": (0, np.inf)}, "bounds must be finite"),
        ("CartPole-v1", {"features": "tile"}, "did you mean 'tiles'"),
        ("CartPole-v1", {"features": 3}, "features must be 'tiles', 'fourier' or a function"),
        ("CartPole-v1", {"features": lambda _: 1}, "features must map an observation to a vector"),
        ("CartPole-v1", {"features": lambda x: np.where(x, np.inf, 0)}, "vector of 4 finite numbers"),
        ("CartPole-v1", {"q_star": np.zeros((4, 2))}, "q_star is a table"),
        ("CartPole-v1", {"network": "perceptron"}, "it belongs to 'deep'"),
        ("CartPole-v1", {"copies": 2**16, "local_steps": 10**6}, "GB of memory.*lower copies"),
    ],
)
def test_what_is_refused(env, keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cfrl.run(env, **{"algorithm": "linear"} | keywords)


@needs_torch
def test_what_deep_refuses():
    from torch import nn

    class Branching(nn.Linear):
        def forward(self, x):
            return super().forward(x if x.sum() > 0 else -x)

    for keywords, message in [
        ({"network": nn.Linear(1, 2)}, "network must be a function that makes"),
        ({"network": lambda only: None}, "network must be a function that makes"),
        ({"network": lambda: 3}, "must be a torch.nn.Module, got int"),
        ({"network": lambda: nn.Linear(1, 5)}, r"to shape \(2, 2\), got \(2, 5\)"),
        ({"network": lambda: nn.Linear(1, 2).requires_grad_(False)}, "no parameters to learn"),
        ({"network": Branching}, "torch.vmap"),
        ({"device": "abacus"}, "device='abacus' cannot be used"),
        ({"device": "cuda:99"}, "device='cuda:99' cannot be used"),
        ({"minibatches": 37}, "minibatches must be between 1 and 36"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            run(Corridor(), "deep", **keywords)


def test_an_environment_that_draws_from_the_global_generator_is_pointed_out():
    noisy = Spoilt(lambda seen, reward, *rest: (seen, reward + random.random(), *rest))
    with pytest.warns(RuntimeWarning, match="Corridor uses the global generator") as caught:
        run(noisy, rounds=3)
    assert len(caught) == 1


def test_the_summary_tells_when_no_goal_was_found():
    far, near = (str(run(Corridor(length), rounds=6)) for length in (99, 4))
    assert "may never have found a goal" in far
    assert "may never have found a goal" not in near


def test_a_run_that_blows_up_says_so():
    huge = Spoilt(lambda seen, reward, *rest: (seen, 3e38, *rest))
    with pytest.raises(cfrl.DivergenceError, match="non-finite in round 1") as caught:
        run(huge)
    assert "no episode has ended" in str(caught.value.result)


def test_linear_needs_no_pytorch_and_deep_names_its_extra():
    script = (
        "import sys, cfrl; sys.modules['torch'] = None\n"
        "print(cfrl.run('CartPole-v1', 'linear', agents=1, rounds=2).act([0, 0, 0, 0]) in (0, 1))\n"
        "cfrl.run('CartPole-v1', 'deep')"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "True\n"
    assert 'pip install ".[deep]"' in done.stderr


@pytest.mark.parametrize("algorithm", BOTH)
def test_the_median_withstands_a_liar_that_ruins_the_mean(algorithm):
    keywords = {"agents": 5, "attack": lambda honest: -9 * honest.mean(axis=0), "attackers": 1, "rounds": 20}
    median, mean = (
        run(Corridor(spread=1), algorithm, aggregator=rule, **keywords) for rule in ("median", "mean")
    )
    assert (median.evaluations[19], mean.evaluations[19]) == (-4, -12)


def test_under_a_robust_rule_no_one_report_sets_the_range_or_the_score():
    odd = gymnasium.wrappers.TransformReward(Corridor(1000, bounded=False, spread=999), lambda _: 50)
    result = run([odd, *[Corridor(bounded=False, spread=1)] * 2], agents=3, aggregator="median", rounds=20)
    assert result._policy.range.bounds.tolist() == [[0], [4]]
    assert result.evaluations[19] == -4
