"""Environments with Box observations: what is refused, and copies that step together."""

import gc
import threading
from contextlib import closing
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from boxes import Corridor, Keyed, Slider, Spoilt, vector
from gymnasium import spaces, wrappers
from gymnasium.vector import AutoresetMode, SyncVectorEnv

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
        ("action_space", spaces.Tuple([spaces.Box(-1, 1), spaces.Discrete(2)]), "must be one Box"),
        ("action_space", spaces.Discrete(10**6), "at most 65,536 actions"),
        ("action_space", spaces.Box(-1, 1, (2000,)), "an action of World must hold between 1 and 1,024"),
        ("observation_space", spaces.Sequence(spaces.Discrete(2)), "has a Sequence space"),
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
        (lambda *moved: (*moved[:4], {"action_mask": [1, 1, 1]}), r"action_mask from World.*Discrete\(2\)"),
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


def in_kind(kind, make):
    return make() if kind == "single" else SyncVectorEnv([make] * 3, autoreset_mode=AutoresetMode[kind])


@pytest.mark.parametrize("kind", KINDS)
def test_actions_of_a_box_are_scaled_clipped_and_replayed(kind):
    played, again = (copies_of(in_kind(kind, Slider)) for _ in range(2))
    played.reset(7)
    batch = Lockstep([played])
    before = batch.observe()[0][0, :, 0]
    rewards = batch.step(np.float32([[[-1], [0.5], [9]]]))[0]
    np.testing.assert_allclose(rewards[0], -abs(before - [10, 25, 30]), rtol=1e-6)

    actions = np.random.default_rng(0).normal(size=(20, 3, 1)).astype(np.float32)
    for row in actions[:10]:
        played.step(row)
    again.replay(7, played.history())
    for row in actions[10:]:
        np.testing.assert_equal(played.step(row), again.step(row))


@pytest.mark.parametrize(
    ("box", "expected"),
    [
        (spaces.Box(-np.inf, np.inf, (1,)), [-3, 0, 3]),
        (spaces.Box(5, np.inf, (1,)), [5, 6, 9]),
        (spaces.Box(-np.inf, 5, (1,)), [1, 4, 5]),
        (spaces.Box(0, 10**6, (1,), np.int64), [0, 500_000, 10**6]),
    ],
)
def test_every_action_lies_in_its_box(box, expected):
    env = Slider()
    env.action_space = box
    actions = from_box(env, "World").spaces.list_of_actions(np.float32([[-3], [0], [3]]))
    assert np.ravel(actions).tolist() == expected
    assert all(box.contains(action) for action in actions)


@pytest.mark.parametrize("kind", KINDS)
def test_a_dict_is_flattened_and_its_mask_limits_actions_of_several_parts(kind):
    copies = copies_of(in_kind(kind, Keyed))
    copies.reset(0)
    batch, rng = Lockstep([copies]), np.random.default_rng(0)
    for _ in range(12):
        observations, masks = batch.observe()
        assert observations.shape == (1, 3, 3)
        side = observations[0, :, :2].argmax(axis=1)
        assert masks[0].tolist() == [[own == 0] * 3 + [own == 1] * 3 for own in side]
        truncated = batch.step(batch.random_actions(masks, rng))[2]
        if truncated.any() and not copies.idles:
            last, allowed = batch.last(0, 0)
            assert last[2] == 2
            assert allowed.tolist() == [last[0]] * 3 + [last[1]] * 3


@pytest.mark.parametrize("mode", AutoresetMode)
def test_masks_and_last_observations_are_found_in_a_list_of_infos(mode):
    copies = copies_of(wrappers.vector.DictInfoToList(vector(mode, masked=True, spread=1, limit=2)))
    copies.reset(0)
    batch = Lockstep([copies])
    for _ in range(2):
        assert batch.observe()[1].tolist() == [[[True, True, False]] * 3]
        batch.step(np.ones((1, 3), np.int64))
    if not copies.idles:
        assert batch.observe()[1].tolist() == [[[True, True, False]] * 3]
        assert batch.last(0, 1)[0].tolist() == [2]


class Undeclared(gymnasium.vector.VectorEnv):
    single_observation_space, single_action_space = spaces.Box(0, 1), spaces.Discrete(2)

    def __init__(self, num_envs=2, **_):
        self.num_envs, self.metadata = num_envs, {}


def test_a_vector_environment_must_declare_when_it_resets(monkeypatch):
    with pytest.raises(ValueError, match="autoreset_mode"):
        from_box(Undeclared(), "World")
    spec = gymnasium.envs.registration.EnvSpec("Twin-v0", Corridor, vector_entry_point=Undeclared)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    assert isinstance(copies_of(gymnasium.make(spec.id), registered=True), SingleCopies)


def test_the_mode_is_the_instances_whatever_a_shared_metadata_says():
    env = vector(AutoresetMode.SAME_STEP)
    env.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
    assert not copies_of(env).idles


@pytest.mark.parametrize(
    "make",
    [
        lambda: wrappers.TimeLimit(wrappers.NormalizeObservation(Corridor()), 5),
        lambda: wrappers.NormalizeReward(Corridor()),
        lambda: wrappers.vector.NormalizeObservation(vector(AutoresetMode.NEXT_STEP)),
        lambda: SyncVectorEnv([lambda: wrappers.NormalizeObservation(Corridor())]),
    ],
)
def test_running_statistics_are_refused(make):
    with pytest.raises(ValueError, match=r"wrapped in Normalize.*update_running_mean"):
        from_box(make(), "World")


def test_frozen_statistics_are_no_obstacle():
    env = wrappers.NormalizeObservation(Corridor())
    env.update_running_mean = False
    assert from_box(env, "World").states == 1
