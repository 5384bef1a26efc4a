import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.wrappers.vector import RecordEpisodeStatistics

from gym_noisygrid.vector_env import NoisyGridVectorEnv


@pytest.mark.parametrize("max_steps", [1, 4, None])
def test_it_matches_gymnasiums_loop_over_single_environments(max_steps):
    settings = {"layout": ["S.#", "H.G"], "noise_std": 0, "max_steps": max_steps, "render_mode": "ansi"}
    native = gymnasium.make_vec("NoisyGrid-v0", 5, **settings)
    looped = gymnasium.make_vec("NoisyGrid-v0", 5, "sync", **settings)
    assert type(native) is NoisyGridVectorEnv
    assert (native.observation_space, native.action_space) == (looped.observation_space, looped.action_space)
    np.testing.assert_equal(native.reset(seed=0), looped.reset(seed=0))
    mask = np.array([True, False, True, False, False])
    for step, actions in enumerate(np.random.default_rng(0).integers(4, size=(200, 5))):
        np.testing.assert_equal(native.step(actions), looped.step(actions))
        assert native.render() == looped.render()
        if step % 17 == 0:
            np.testing.assert_equal(*(envs.reset(options={"reset_mask": mask}) for envs in (native, looped)))


def test_episodes_are_independent_seeded_and_survive_pickling():
    envs = gymnasium.make_vec("NoisyGrid-5x5-v0", 5000, slip=0.4, noise_clip=None)
    right = np.full(5000, 3)
    envs.reset(seed=0)
    twin = pickle.loads(pickle.dumps(envs))
    first = envs.step(right)
    np.testing.assert_allclose(np.bincount(first[0]) / 5000, [0.2, 0.6, 0, 0, 0, 0.2], atol=0.03)
    assert len(set(first[1])) == 5000
    np.testing.assert_equal(twin.step(right), first)
    envs.reset(seed=0)
    np.testing.assert_equal(envs.step(right), first)


def test_it_works_under_a_vector_wrapper():
    envs = RecordEpisodeStatistics(gymnasium.make_vec("NoisyGrid-v0", 2, layout=["SG"], noise_std=0))
    envs.reset()
    envs.step(np.array([0, 0]))
    assert envs.step(np.array([3, 0]))[4]["_episode"].tolist() == [True, False]


def test_bad_use():
    with pytest.raises(ValueError, match="num_envs"):
        NoisyGridVectorEnv(0)
    envs = NoisyGridVectorEnv(2)
    with pytest.raises(ResetNeeded):
        envs.step([0, 0])
    with pytest.raises(ResetNeeded):
        envs.reset(options={"reset_mask": [True, False]})
    envs.reset()
    for actions in ([0, 4], [0, -1], [0], 0, [0.0, 1.0]):
        with pytest.raises((TypeError, ValueError), match="actions"):
            envs.step(actions)
    with pytest.raises(ValueError, match="reset_mask"):
        envs.reset(options={"reset_mask": [0, 1]})


@pytest.mark.parametrize("from_spec", [False, True])
def test_max_episode_steps(from_spec):
    name, limit = "NoisyGrid-5x5-v0", {"max_episode_steps": 3}
    if from_spec:
        name, limit = gymnasium.make(name, **limit).spec, {}
    envs = gymnasium.make_vec(name, num_envs=2, **limit)
    envs.reset(seed=0)
    assert [envs.step([0, 0])[3].tolist() for _ in range(3)] == [[False] * 2, [False] * 2, [True] * 2]
