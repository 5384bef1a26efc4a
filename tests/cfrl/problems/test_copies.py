"""Environments with Box observations: what is refused, and copies that step together."""

import gc
import threading
from contextlib import closing
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from boxes import Corridor, Spoilt, vector
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from cfrl.problems.envs.continuous import from_box
from cfrl.problems.envs.copies import SingleCopies, VectorCopies, make_copies
from cfrl.problems.envs.lockstep import Lockstep, play_episodes


def copies_of(env, count=3, **changes):
    return make_copies(replace(from_box(env, "World"), **changes), count, np.random.default_rng(0))


def rightwards(observations, masks):
    return np.ones(masks.shape[:2], np.int64)


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        ("action_space", spaces.Box(-1, 1, (1,)), "action_space of World is continuous"),
        ("action_space", spaces.MultiDiscrete([2, 2]), "is a MultiDiscrete"),
        ("action_space", spaces.Discrete(2, start=1), "starts at 1"),
        ("action_space", spaces.Discrete(10**6), "at most 65,536 actions"),
        ("observation_space", spaces.Box(0, 255, (8, 8, 3), np.uint8), "are images"),
        ("observation_space", spaces.Box(0, 255, (8, 8), np.uint8), "are images"),
        ("observation_space", spaces.Box(0, 1, (84, 84)), "between 1 and 1,024 numbers, got 7,056"),
    ],
)
def test_spaces_that_cannot_be_learnt(space, value, message):
    env = Corridor()
    setattr(env, space, value)
    with pytest.raises(ValueError, match=message):
        from_box(env, "World")


def test_the_largest_float_is_no_bound():
    env, most = Corridor(), np.finfo(np.float32).max
    env.observation_space = spaces.Box(np.float32([-most, 0]), np.float32([2, most]))
    assert from_box(env, "World").bounds.tolist() == [[-np.inf, 0], [2, np.inf]]


def test_only_an_untouched_environment_gets_its_vector_twin():
    env = gymnasium.make("CartPole-v1", max_episode_steps=7)
    twin = copies_of(env, registered=True)
    assert isinstance(twin, VectorCopies)
    assert play_episodes([twin], [0], rightwards, 1, [100])[0].tolist() == [[7, 7, 7]]
    env.unwrapped.theta_threshold_radians = 0
    changed = copies_of(env)
    assert isinstance(changed, SingleCopies)
    assert play_episodes([changed], [0], rightwards, 1, [100])[0].tolist() == [[1, 1, 1]]


def test_an_environment_that_cannot_be_copied():
    env = Corridor()
    env.lock = threading.Lock()
    with pytest.raises(ValueError, match=r"cannot be copied.*gymnasium\.register"):
        copies_of(env)


KINDS = {"single": Corridor} | {mode.name: lambda mode=mode, **k: vector(mode, **k) for mode in AutoresetMode}


@pytest.mark.parametrize("kind", KINDS)
def test_each_copy_plays_exactly_one_episode(kind):
    group = [copies_of(KINDS[kind](length=length, spread=1, masked=True)) for length in (2, 4, 9)]
    returns, lengths, cut = play_episodes(group, [0, 1, 2], rightwards, 0.5, [10, 10, 3])
    assert returns.tolist() == [[-1.5] * 3, [-1.875] * 3, [-1.75] * 3]
    assert lengths[:, 0].tolist() == [2, 4, 3]
    assert cut[:, 0].tolist() == [False, False, True]


@pytest.mark.parametrize("kind", ["single", "NEXT_STEP", "SAME_STEP", "DISABLED"])
def test_a_replay_ends_where_the_copies_were(kind):
    played, again = (copies_of(KINDS[kind](spread=4)) for _ in range(2))
    played.reset(7)
    actions = np.random.default_rng(0).integers(2, size=(80, 3))
    for row in actions[:40]:
        played.step(row)
    again.replay(7, played.history())
    for row in actions[40:]:
        np.testing.assert_equal(played.step(row), again.step(row))
        np.testing.assert_equal(played.observations, again.observations)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda o, *rest: (o * np.nan, *rest), r"observation from World must be finite numbers.*nan"),
        (lambda o, *rest: (np.array([1e300]), *rest), "observation from World must be finite"),
        (lambda o, *rest: (np.zeros(2), *rest), r"of shape \(1,\)"),
        (lambda o, r, *rest: (o, np.inf, *rest), "reward from World must be a finite number, got inf"),
        (lambda o, r, *rest: (o, "1", *rest), "reward from World must be a finite number, got '1'"),
        (lambda o, r, *rest: (o, None, *rest), "reward from World must be a finite number"),
        (lambda *moved: moved[:4], r"World.step must return \(observation, reward, terminated"),
        (lambda *moved: (*moved[:4], {"action_mask": [0, 0]}), "allows no action"),
        (lambda *moved: (*moved[:4], {"action_mask": [1, 1, 1]}), r"action_mask from World.*\(2,\)"),
    ],
)
def test_bad_steps_are_named(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        play_episodes([copies_of(Spoilt(change))], [0], rightwards, 1, [10])


def test_numbers_in_arrays_of_one_are_numbers():
    copies = copies_of(
        Spoilt(lambda o, r, ended, *rest: (float(o[0]), np.array([r]), np.array([ended]), *rest))
    )
    copies.reset(0)
    batch = Lockstep([copies])
    totals = sum(batch.step(rightwards(*batch.observe()))[0] for _ in range(5))
    assert totals.tolist() == [[-4, -4, -4]]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_an_asynchronous_vector_is_copied_with_its_wrappers_and_stays_usable():
    shared = Corridor(spread=1)
    inner = gymnasium.vector.AsyncVectorEnv([lambda: shared] * 2, autoreset_mode=AutoresetMode.SAME_STEP)
    with closing(gymnasium.wrappers.vector.TransformReward(inner, lambda reward: 2 * reward)) as env:
        copies = copies_of(env)
        assert play_episodes([copies], [0], rightwards, 1, [9])[0].tolist() == [[-8, -8]]
        assert not copies.idles
        del copies
        gc.collect()
        assert env.reset(seed=0)[0].tolist() == [[0], [0]]
