import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from matplotlib import pyplot

from gym_noisygrid import NoisyGridEnv, generate_maze
from gym_noisygrid.rendering import AGENT_COLOUR

LAYOUT = ["S.#..", "H...G"]


def after_one_step(render_mode):
    env = NoisyGridEnv(LAYOUT, render_mode=render_mode)
    env.reset()
    env.step(3)
    return env


def test_a_wide_map_gives_a_wide_frame_in_the_stated_colours():
    frame = after_one_step("rgb_array").render()
    assert (frame.dtype, frame.shape) == (np.uint8, (64, 160, 3))
    centres = frame[16::32, 16::32].tolist()
    assert centres[0][:3] == [[255, 255, 255], list(AGENT_COLOUR), [0, 0, 0]]
    assert (np.argmax(centres[1][0]), np.argmax(centres[1][4])) == (0, 1)  # A red hole, a green goal.


def test_a_large_map_gets_one_pixel_a_cell():
    env = NoisyGridEnv(generate_maze(5, 2001, seed=0), render_mode="rgb_array")
    env.reset()
    assert env.render().shape == (5, 2001, 3)
    assert tuple(env.render()[0, 0]) == AGENT_COLOUR


def test_text():
    assert after_one_step("ansi").render() == "SA#..\nH...G\n"


def test_human_mode_keeps_one_figure_up_to_date_until_closed():
    before = set(pyplot.get_fignums())
    env = after_one_step("human")
    pickle.loads(pickle.dumps(env))
    (number,) = set(pyplot.get_fignums()) - before
    shown = pyplot.figure(number).axes[0].images[0].get_array()
    np.testing.assert_array_equal(shown, after_one_step("rgb_array").render())
    env.close()
    env.close()
    assert set(pyplot.get_fignums()) == before


def test_a_display_without_a_window_toolkit_warns(monkeypatch):
    monkeypatch.setenv("DISPLAY", ":0")
    monkeypatch.delenv("MPLBACKEND")
    with pytest.warns(UserWarning, match="install Tk"):
        after_one_step("human").close()


def test_a_vector_environment_gives_a_frame_for_each_episode():
    envs = gymnasium.make_vec("NoisyGrid-v0", 2, layout=LAYOUT, render_mode="rgb_array")
    envs.reset()
    envs.step([0, 3])
    stayed, moved = envs.render()
    np.testing.assert_array_equal(moved, after_one_step("rgb_array").render())
    assert tuple(stayed[16, 16]) == AGENT_COLOUR


def test_rendering_needs_a_mode_and_a_reset():
    with pytest.warns(UserWarning, match="render_mode"):
        assert after_one_step(None).render() is None
    with pytest.raises(ResetNeeded):
        NoisyGridEnv(render_mode="ansi").render()
