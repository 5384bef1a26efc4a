"""`cfrl solve`."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from commands import mistake, output
from matplotlib.image import imread
from toy_text import TAXI

import cfrl


@pytest.fixture(autouse=True)
def beside_a_map(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("map.txt").write_text("S..\n##G\n")


def test_it_prints_the_starts_value_and_the_policy():
    assert output("solve map.txt --gamma 0.9").splitlines() == [
        "map.txt: 6 states, 4 actions, gamma 0.9",
        "  V* is 0.81 at the start, and lies between 0 and 1",
        "  > > v",
        "  # # G",
    ]


def test_json():
    assert json.loads(output("solve map.txt --gamma 0.5 --json")) == {
        "env": "map.txt",
        "states": 6,
        "actions": 4,
        "gamma": 0.5,
        "start_value": pytest.approx(0.25),
        "values": pytest.approx([0.25, 0.5, 1, 0, 0, 0]),
        "policy": [3, 3, 1, 0, 0, 0],
    }


def test_it_saves_a_table_that_run_takes_and_a_picture():
    output("solve map.txt --out q_star --plot values.png")
    np.testing.assert_array_equal(np.load("q_star"), cfrl.solve("map.txt"), strict=True)
    assert imread("values.png")[..., :3].std() > 0.05
    assert output("run map.txt --rounds 3 --seed 1 --q-star q_star") == output(
        "run map.txt --rounds 3 --seed 1"
    )


def test_a_problem_that_is_not_a_grid():
    np.savez("one.npz", P=np.ones((1, 1, 1)), R=np.ones((1, 1)))
    assert "1 state, 1 action, gamma 0.9\n  V* is 10 at the start" in output("solve one.npz --gamma 0.9")


def test_the_total_reward_comes_with_a_policy_that_arrives():
    assert output("solve map.txt --gamma 1").splitlines()[1:3] == [
        "  V* is 1 at the start, and lies between 0 and 1",
        "  > > v",
    ]


@pytest.mark.parametrize(
    ("word", "value"), [("no", 0.8**5), ("OFF", 0.8**5), ("false", 0.8**5), ("yes", 0.0154)]
)
def test_a_flag_in_words(word, value):
    printed = json.loads(output(f"solve FrozenLake-v1 --env-kwarg is_slippery={word} --gamma 0.8 --json"))
    assert printed["start_value"] == pytest.approx(value, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("m.mdp", b"discount: 0.9", ".mdp format is not read; save its transitions and rewards with numpy"),
        ("m.tra", b"2 2 2\n0 0 1 1", ".tra format is not read"),
        ("m.pgm", b"P2\n1 1\n1\n0", "not read; save the picture as a CSV of 0"),
        ("m.PGM", b"P5\n1 1\n255\n\xff", "not read; save the picture as a CSV of 0"),
        ("m.mat", b"MATLAB 5.0 \xff", "scipy.io.loadmat"),
        ("log.csv", b"state,action,reward,next_state,terminated\n0,1,0.5,1,0", 'algorithm="offline"'),
        ("log.csv", b"0,1,0,1\n1,0,1,0", "taken for a map of walls and floor"),
        ("log.csv", b"0,1,0.5,1\n1,0,1,0", "If it is a log of transitions, give it a header"),
    ],
)
def test_a_file_that_is_no_map_is_told_for_what_it_is(name, content, words):
    Path(name).write_bytes(content)
    assert words in mistake(f"solve {name}")
    Path(name).write_text("SG")
    assert "V* is 1 at the start" in output(f"solve {name}")


def test_a_large_map_is_not_printed():
    Path("long.txt").write_text("S" + "." * 50 + "G")
    assert output("solve long.txt").count("\n") == 2


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("map.txt --gamma 2 --out q.npy", "gamma must be in [0, 1]"),
        ("map.txt --out map.txt", "--out would overwrite ENV"),
        ("NoisyGrid-v0 --env-kwarg map_file=map.txt --out map.txt", "--out would overwrite map_file"),
        (f"{TAXI} --plot taxi.png --out q.npy", "--plot needs a grid"),
        ("FrozenLake-v1 --env-kwarg is_slippery=maybe", "is_slippery must be true or false"),
        ("CartPole-v1", "is continuous"),
    ],
)
def test_a_mistake_gives_one_line_and_writes_nothing(line, words):
    assert words in mistake(f"solve {line}")
    assert (os.listdir(), Path("map.txt").read_text()) == (["map.txt"], "S..\n##G\n")
