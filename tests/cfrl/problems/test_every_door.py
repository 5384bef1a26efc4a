"""Each kind of problem goes through `run`, `solve`, `sweep` and the command line alike."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from runs import Simulated

import cfrl
from cfrl.cli import main
from cfrl.problems import as_problem
from gym_noisygrid import NoisyGridEnv

GRID = ["S.#", "..G"]
ENDS = {"start": (0, 0), "goal": (1, 2)}
FILES = {
    "symbols.txt": "\ufeffs.# \r\n\r\nffg",
    "cells.csv": "0;0;1\n0;0;0\n",
    "arena.map": "type octile\nheight 2\nwidth 3\nmap\n.G@\n.S.\n",
    "holes.txt": "S.H\n..G\n",
}
P, R = np.random.default_rng(0).dirichlet(np.ones(3), (2, 3)), np.arange(6).reshape(3, 2)
SETTINGS = {"gamma": 0.9, "agents": 2, "rounds": 3}


class Hidden(gymnasium.Env):
    """A grid that can be sampled and played, but shows no model."""

    def __init__(self):
        grid = NoisyGridEnv(GRID)
        self.observation_space, self.action_space, self.grid = grid.observation_space, grid.action_space, grid

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.grid.reset(seed=seed)

    def step(self, action):
        return self.grid.step(action)

    def sample_all(self, rng):
        return self.grid.sample_all(rng=rng)


# What names the problem, its env_kwargs, and the same problem as an object.
KINDS = {
    "toy text": ("FrozenLake8x8-v1", {}, lambda: gymnasium.make("FrozenLake8x8-v1")),
    "with keywords": (
        "FrozenLake-v1",
        {"is_slippery": False},
        lambda: gymnasium.make("FrozenLake-v1", is_slippery=False),
    ),
    "arrays": ("arrays.npz", {"action_first": True}, lambda: cfrl.MDP.from_arrays(P, R, True)),
    "symbols": ("symbols.txt", {"slip": 0.2}, lambda: NoisyGridEnv(GRID, slip=0.2)),
    "zeros and ones": ("cells.csv", ENDS, lambda: NoisyGridEnv(GRID)),
    "MovingAI": ("arena.map", ENDS, lambda: NoisyGridEnv(GRID)),
    "a list": (["symbols.txt", "holes.txt"], {}, lambda: [NoisyGridEnv(GRID), NoisyGridEnv(["S.H", "..G"])]),
    "no model": ("Hidden-v0", {}, Hidden),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(
        gymnasium.registry, "Hidden-v0", gymnasium.envs.registration.EnvSpec("Hidden-v0", Hidden)
    )
    for name, text in FILES.items():
        Path(name).write_bytes(text.encode())
    np.savez("arrays.npz", P=P, R=R)


def command(verb, env, env_kwargs, **flags):
    words = [verb, *([env] if isinstance(env, str) else env)]
    words += [f"--env-kwarg={name}={value}" for name, value in env_kwargs.items()]
    return main(words + [f"--{name}={value}" for name, value in flags.items()])


@pytest.mark.parametrize("algorithm", ["compfedrl", "fedasynq"])
@pytest.mark.parametrize("kind", KINDS)
def test_run_sweep_and_the_command_give_one_table(kind, algorithm):
    env, env_kwargs, make = KINDS[kind]
    expected = cfrl.run(make(), algorithm, seed=0, **SETTINGS)
    assert expected.q.any() or "toy" in kind or "keywords" in kind
    assert (expected.engine == "fused") == (algorithm == "compfedrl" and kind != "no model")
    assert command("run", env, env_kwargs, algorithm=algorithm, seed=0, out="run.npz", **SETTINGS) == 0
    results = [cfrl.load("run.npz")]
    with ThreadPoolExecutor(1) as executor:
        for form, keywords in ((env, {"env_kwargs": env_kwargs}), (make(), {})):
            study = cfrl.sweep(form, {"algorithm": [algorithm]}, 1, executor=executor, **keywords, **SETTINGS)
            results += study.results
    for result in results:
        np.testing.assert_array_equal(result.q, expected.q)
        np.testing.assert_array_equal(result.rmse, expected.rmse)
    assert len(results) == 3


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "no model"])
def test_solve_and_its_command_give_one_table(kind):
    env, env_kwargs, make = KINDS[kind]
    assert command("solve", env, env_kwargs, gamma=0.9, out="q.npy") == 0
    np.testing.assert_array_equal(np.load("q.npy"), cfrl.solve(make(), 0.9))
    assert as_problem(env, env_kwargs).fingerprint == as_problem(make()).fingerprint


def test_a_sweep_file_names_files_and_lists(capsys):
    lines = ["seeds = 1", "rounds = 3", "agents = 2", "[[grid]]", 'env = [["symbols.txt", "holes.txt"]]']
    lines += ["[[grid]]", 'env = ["cells.csv", "arena.map"]', "env_kwargs = {start = [0, 0], goal = [1, 2]}"]
    lines += ["[[grid]]", 'env = "arrays.npz"', "env_kwargs = {action_first = true}"]
    Path("study.toml").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    assert main(["sweep", "study.toml", "--threads=1", "--json"]) == 0
    kinds = ["a list", "zeros and ones", "MovingAI", "arrays"]
    expected = [cfrl.run(KINDS[kind][2](), agents=2, rounds=3, seed=0).rmse[-1] for kind in kinds]
    assert [run["rmse"] for run in json.loads(capsys.readouterr().out)["runs"]] == pytest.approx(expected)


def test_a_sweep_of_a_simulator_keeps_and_finds_its_runs():
    with ThreadPoolExecutor(1) as executor:
        first, again = (cfrl.sweep(Simulated(), {}, 2, "study", executor, **SETTINGS) for _ in range(2))
    assert (first.reused, again.reused) == (0, 2)
    assert "update" in again.plot().axes[0].get_ylabel()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "CartPole-v1", "--algorithm", "compfedrl"], "is continuous"),
        (["solve", "Hidden-v0"], "no known model"),
        (["run", "cells.csv"], "start="),
        (["solve", "arrays.npz"], "did you mean action_first=True"),
        (["run", "symbols.txt", "FrozenLake-v1"], "the same (states, actions)"),
        (["run", "symbols.txt", "--env-kwarg", "slipp=0.1"], "slipp"),
        (["solve", "FrozenLake-v1", "--env-kwarg", "map_name=9x9"], "made with {'map_name': '9x9'}"),
    ],
)
def test_a_mistake_is_one_line(words, message, capsys):
    assert main(words) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
