import copy
import json
import os
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env

import gym_noisygrid
from gym_noisygrid import NoisyGridEnv

IDS = ["NoisyGrid-v0", *(f"NoisyGrid-{name}-v0" for name in ["5x5", "5x5w", "6x6w", "11x11", "17x17w"])]
ACTIONS = np.random.default_rng(0).integers(4, size=30)


def play(env):
    return [env.step(action) for action in ACTIONS]


@pytest.mark.parametrize("env_id", IDS)
def test_every_id_passes_the_checker_and_can_be_remade(env_id):
    env = gymnasium.make(env_id, slip=0.2)
    assert type(env) is NoisyGridEnv
    check_env(env)
    assert json.loads(env.spec.to_json())["id"] == env_id
    twin = gymnasium.make(env.spec)
    assert twin.layout == env.layout
    assert twin.reset(seed=1) == env.reset(seed=1)
    assert play(twin) == play(env)


@pytest.mark.parametrize("env_id", IDS)
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_carries_on_the_episode_and_the_samples(env_id, clone):
    env = gymnasium.make(env_id, slip=0.2, max_steps=40)
    env.reset(seed=3)
    play(env)
    twin = clone(env)
    assert play(twin) == play(env)
    np.testing.assert_array_equal(twin.sample_all(), env.sample_all())


def test_a_fresh_headless_process_checks_an_id_in_silence_and_imports_nothing_heavy():
    script = """
import sys, gymnasium
from gymnasium.utils.env_checker import check_env
env = gymnasium.make("gym_noisygrid:NoisyGrid-5x5w-v0")
assert not {"cfrl", "cython_ext", "matplotlib", "scipy"} & set(sys.modules)
check_env(env)
"""
    hidden = {"DISPLAY", "WAYLAND_DISPLAY", "MPLBACKEND"}
    variables = {name: value for name, value in os.environ.items() if name not in hidden}
    root = Path(gym_noisygrid.__file__).parents[1]
    command = [sys.executable, "-W", "error::UserWarning", "-c", script]
    subprocess.run(command, env=variables, cwd=root, check=True, timeout=120)


def test_defaults():
    env = gymnasium.make("NoisyGrid-v0")
    assert env.layout == ("S....", ".....", ".....", ".....", "....G")
    assert (env.noise_std, env.noise_clip, env.slip, env.max_steps) == (0.5, 0.5, 0.0, 100)
    assert (env.observation_space.n, env.action_space.n) == (25, 4)


@pytest.mark.parametrize(
    "name", ["layout", "noise_std", "noise_clip", "slip", "max_steps", "P", "initial_state_distrib"]
)
def test_settings_are_read_only(name):
    with pytest.raises(AttributeError):
        setattr(NoisyGridEnv(), name, 0)


def test_an_episode_by_hand():
    env = NoisyGridEnv(["S.#", "..G"], noise_std=0)
    assert env.reset() == (0, {})
    assert [env.step(action)[:4] for action in [0, 3, 3, 1, 3, 2]] == [
        (0, -1, False, False),
        (1, 0, False, False),
        (1, -1, False, False),
        (4, 0, False, False),
        (5, 1, True, False),
        (5, 0, True, False),
    ]


def test_truncation_comes_at_the_limit_of_each_episode():
    env = NoisyGridEnv(["S.G"], max_steps=2)
    for _ in range(2):
        env.reset()
        assert [env.step(0)[2:4] for _ in range(2)] == [(False, False), (False, True)]
    env.reset()
    assert [env.step(3)[2:4] for _ in range(2)] == [(False, False), (True, False)]


def test_no_time_limit():
    env = NoisyGridEnv(["SG"], max_steps=None)
    env.reset()
    assert not any(env.step(0)[3] for _ in range(100))


def test_several_starts_are_equally_likely():
    env = NoisyGridEnv(["S.S", "SG."])
    np.testing.assert_allclose(env.initial_state_distrib, np.array([1, 0, 1, 1, 0, 0]) / 3)
    env.reset(seed=0)
    counts = np.bincount([env.reset()[0] for _ in range(3000)], minlength=6)
    np.testing.assert_allclose(counts / 3000, env.initial_state_distrib, atol=0.04)


def test_one_seed_gives_the_same_episode_and_samples_and_sampling_disturbs_nothing():
    env = NoisyGridEnv(slip=0.3)
    env.reset(seed=7)
    episode, samples = play(env), env.sample_all()
    env.reset(seed=7)
    np.testing.assert_array_equal(env.sample_all(), samples)
    assert play(env) == episode
    env.reset(seed=8)
    assert play(env) != episode
    assert not np.array_equal(env.sample_all(), samples)


def test_samples_do_not_repeat_the_episodes_noise():
    env = NoisyGridEnv(noise_clip=None)
    env.reset(seed=0)
    assert env.sample_all(0, 0).reward != env.step(0)[1]


def test_a_given_generator_is_the_only_source_of_draws():
    first, second = (NoisyGridEnv(slip=0.3).sample_all(rng=np.random.default_rng(1)) for _ in range(2))
    np.testing.assert_array_equal(first, second)


def test_one_draw_is_plain_numbers_also_under_a_wrapper():
    env = gymnasium.wrappers.TimeLimit(gymnasium.make("NoisyGrid-11x11-v0", noise_std=0), 5)
    sample = env.get_wrapper_attr("sample_all")(119, np.uint8(3))
    assert sample._asdict() == {"next_state": 120, "reward": 1, "terminated": True}
    assert list(map(type, sample)) == [int, float, bool]


@pytest.mark.parametrize("settings", [{}, {"noise_std": 0}, {"slip": 0.5}])
@pytest.mark.parametrize(
    ("pair", "size", "shape"),
    [
        ((), None, (25, 4)),
        ((), 3, (3, 25, 4)),
        ((1, 2), 3, (3,)),
        (([0, 1], 2), None, (2,)),
        ((np.array([[0], [1], [2]], dtype=np.uint64), [0, 1]), 5, (5, 3, 2)),
        (([], 0), None, (0,)),
    ],
)
def test_sample_shapes(settings, pair, size, shape):
    sample = NoisyGridEnv(**settings).sample_all(*pair, size=size)
    assert [field.shape for field in sample] == [shape] * 3
    assert [field.dtype for field in sample] == [np.int64, np.float64, np.bool_]
    assert all(field.flags.writeable for field in sample)


def test_narrow_integers_do_not_overflow():
    env = gymnasium.make("NoisyGrid-17x17w-v0")
    assert env.sample_all(np.array([250], dtype=np.uint8), 1).next_state == [267]


def test_a_million_cells_take_little_memory():
    layout = ["." * 1000] * 1000
    tracemalloc.start()
    try:
        env = NoisyGridEnv(layout, start=(0, 0), goal=(999, 999))
        assert env.P[999_998][3] == [(1.0, 999_999, 1.0, True)]
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("noise_std", -0.1, ValueError),
        ("noise_std", np.nan, ValueError),
        ("noise_std", np.inf, ValueError),
        ("noise_std", "0.5", TypeError),
        ("noise_clip", -1, ValueError),
        ("noise_clip", np.nan, ValueError),
        ("slip", 1.1, ValueError),
        ("slip", np.nan, ValueError),
        ("slip", True, TypeError),
        ("max_steps", 0, ValueError),
        ("max_steps", 2.5, TypeError),
        ("render_mode", "rgb", ValueError),
        ("layout", 5, TypeError),
        ("layout", [5], TypeError),
        ("layout", [], ValueError),
        ("map_file", 0, TypeError),
    ],
)
def test_a_bad_setting_is_named(name, value, error):
    with pytest.raises(error, match=name):
        NoisyGridEnv(**{name: value})


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"state": 25, "action": 0}, ValueError, "state must be between 0 and 24, got 25"),
        ({"state": [3, -1], "action": 0}, ValueError, "state must be between 0 and 24, got -1"),
        ({"state": 10**30, "action": 0}, ValueError, "state must be between"),
        ({"state": [[0], [1, 2]], "action": 0}, ValueError, "state must be"),
        ({"state": np.nan, "action": 0}, TypeError, "state must be an integer"),
        ({"state": 0, "action": 4}, ValueError, "action must be between 0 and 3"),
        ({"state": 0, "action": [True]}, TypeError, "action must be an integer"),
        ({"state": 0}, TypeError, "both state and action"),
        ({"state": [0, 1], "action": [0, 1, 2]}, ValueError, "state and action must broadcast"),
        ({"size": 0}, ValueError, "size"),
        ({"size": 10**12}, ValueError, "size"),
        ({"rng": 3}, TypeError, "rng"),
    ],
)
def test_a_bad_sample_request_is_named(keywords, error, message):
    with pytest.raises(error, match=message):
        NoisyGridEnv().sample_all(**keywords)


@pytest.mark.parametrize("action", [-1, 4, 1.0, np.nan, "up", None, True, np.array([1, 2])])
def test_a_bad_action_leaves_the_episode_as_it_was(action):
    env = NoisyGridEnv(max_steps=2, noise_std=0)
    env.reset()
    with pytest.raises((TypeError, ValueError), match="action"):
        env.step(action)
    assert env.step(np.array(3))[:4] == (1, 0, False, False)


def test_step_needs_reset():
    with pytest.raises(ResetNeeded):
        NoisyGridEnv().step(0)
