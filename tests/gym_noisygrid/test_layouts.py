import pickle

import gymnasium
import numpy as np
import pytest
from scipy import ndimage

from gym_noisygrid import NoisyGridEnv, layouts
from gym_noisygrid.layouts import MAPS, Layout


@pytest.mark.parametrize("name", MAPS)
def test_built_in_maps_are_connected_from_corner_to_corner(name):
    cells = np.array([list(row) for row in gymnasium.make(f"NoisyGrid-{name}-v0").layout])
    assert "{}x{}".format(*cells.shape) == name.removesuffix("w")
    assert (cells[0, 0], cells[-1, -1]) == ("S", "G")
    assert ("#" in cells) == name.endswith("w")
    assert ndimage.label(cells != "#")[1] == 1


@pytest.mark.parametrize(
    "layout",
    [
        ("sf#", "FFg"),
        "S.#\n..G",
        """
        S.#
        ..G
        """,
        [list("S.#"), list("..G")],
        np.array(["S.#", "..G"]),
        np.array(["SF#", "FFG"], dtype="c"),
    ],
)
def test_forms_of_a_layout(layout):
    assert Layout.parse(layout).rows == ("S.#", "..G")


@pytest.mark.parametrize("dtype", [int, float, bool])
def test_an_array_of_walls(dtype):
    walls = np.array([[0, 0, 1], [0, 0, 0]], dtype=dtype)
    assert Layout.parse(walls, (0, 0), np.array([1, 2])).rows == ("S.#", "..G")


def test_start_and_goal_replace_the_marked_ones():
    assert NoisyGridEnv(["S.#", "..G"], start=[(1, 2), (1, 1)], goal=(0, 0)).layout == ("G.#", ".SS")
    assert NoisyGridEnv(["S.#", "..G"], goal=[0, 1]).layout == ("SG#", "...")


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"start": (0, 2)}, ValueError, r"start \(0, 2\) must be floor, but is a wall"),
        ({"start": (1, 2)}, ValueError, "is a goal"),
        ({"goal": (1, 0)}, ValueError, "is a hole"),
        ({"start": (0, 1), "goal": (0, 1)}, ValueError, "is a start"),
        ({"goal": (2, 0)}, ValueError, r"goal \(2, 0\) is outside the map"),
        ({"goal": (0, -1)}, ValueError, "outside the map"),
        ({"start": 3}, TypeError, "start must be a"),
        ({"start": []}, TypeError, "start must be a"),
        ({"start": (0.5, 1)}, TypeError, "start must be a"),
        ({"start": [(0, 1), (1,)]}, TypeError, "start must be a"),
        ({"map_file": "maze.txt"}, ValueError, "layout or map_file, not both"),
    ],
)
def test_bad_positions(keywords, error, message):
    with pytest.raises(error, match=message):
        NoisyGridEnv(["S.#", "H.G"], **keywords)


@pytest.mark.parametrize(
    ("layout", "message"), [(["S.."], "no goal"), (["..G"], "no start"), (["010"], "no start and no goal")]
)
def test_a_map_needs_a_start_and_a_goal(layout, message):
    with pytest.raises(ValueError, match=message):
        Layout.parse(layout)


@pytest.mark.parametrize(
    ("layout", "start"), [(["S#G"], "0, 0"), (["SHG"], "0, 0"), (["S#", "#G"], "0, 0"), (["SG#S"], "0, 3")]
)
def test_a_start_that_is_cut_off_warns(layout, start):
    with pytest.warns(UserWarning, match=rf"goal cannot be reached from the start at \({start}\)"):
        NoisyGridEnv(layout)


def test_one_reachable_goal_is_enough():
    assert Layout.parse(["SG#G"]).states(layouts.GOAL).tolist() == [1, 3]


def test_an_environment_outlives_its_file(tmp_path):
    path = tmp_path / "maze.txt"
    path.write_text("S.#\n..G\n")
    env = gymnasium.make("NoisyGrid-v0", map_file=path)
    path.unlink()
    assert pickle.loads(pickle.dumps(env)).layout == ("S.#", "..G")


def test_files_that_cannot_be_read_are_named(tmp_path, monkeypatch):
    path = tmp_path / "maze.txt"
    with pytest.raises(ValueError, match=r"map_file .*maze\.txt' does not exist"):
        Layout.read(path)
    with pytest.raises(ValueError, match="is not a file"):
        Layout.read(tmp_path)
    path.write_text("S.G", encoding="utf-16")
    with pytest.raises(ValueError, match="not UTF-8"):
        Layout.read(path)
    monkeypatch.setattr(layouts, "MAX_FILE_BYTES", 2)
    with pytest.raises(ValueError, match="too large"):
        Layout.read(path)
