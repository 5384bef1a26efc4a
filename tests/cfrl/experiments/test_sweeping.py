"""What a sweep runs: every combination, on every kind of problem, as `cfrl.run` would."""

import threading

import gymnasium
import numpy as np
import pytest
from random_mdps import random_mdp
from runs import Simulated, assert_same_bits

import cfrl
from cfrl.compressors import Function, TopK

ENV = "NoisyGrid-5x5-v0"
QUICK = {"rounds": 8, "agents": 3}


def test_every_combination_gives_what_run_gives():
    study = cfrl.sweep(ENV, {"compressor": ["topk", "sparsified"], "k": [5, 50]}, seeds=[7, 3], **QUICK)
    expected = [(name, k, seed) for name in ("topk", "sparsified") for k in (5, 50) for seed in (7, 3)]
    assert [(r.config.compressor, r.config.k, r.config.seed) for r in study.results] == expected
    for result, (name, k, seed) in zip(study.results, expected, strict=True):
        assert_same_bits(result, cfrl.run(ENV, compressor=name, k=k, seed=seed, **QUICK))


def test_a_list_of_grids_covers_settings_that_do_not_combine():
    grids = [{"rounds": 4}, {"compressor": "topk", "k": np.array([2, 3])}, {"compressor": [TopK(4)]}]
    configs = [result.config for result in cfrl.sweep(ENV, grids, seeds=1, **QUICK).results]
    assert [(c.compressor, c.k, c.rounds) for c in configs] == [
        ("none", None, 4),
        *[("topk", k, 8) for k in (2, 3, 4)],
    ]


def test_by_default_the_seeds_are_the_first_three():
    assert [result.config.seed for result in cfrl.sweep(ENV, {}, **QUICK).results] == [0, 1, 2]


def test_identical_runs_are_done_once(tmp_path):
    grids = [{"compressor": "topk", "k": 5}, {"compressor": TopK(5), "error_feedback": True}]
    first, second = cfrl.sweep(ENV, grids, seeds=1, out=tmp_path, **QUICK).results
    assert first is second
    assert len(list(tmp_path.glob("runs/*"))) == 1


def test_the_grids_env_kwargs_add_to_the_fixed_ones():
    grid = {"env_kwargs": [{"slip": 0.0}, {"slip": 0.3}]}
    study = cfrl.sweep(ENV, grid, seeds=1, env_kwargs={"noise_std": 0.1}, **QUICK)
    for slip, result in zip((0.0, 0.3), study.results, strict=True):
        assert_same_bits(result, cfrl.run(gymnasium.make(ENV, slip=slip, noise_std=0.1), seed=0, **QUICK))


@pytest.mark.parametrize("threads", [1, 2])
def test_every_kind_of_problem_and_algorithm(tmp_path, threads):
    (tmp_path / "map.txt").write_text("S.H\n..G\n")
    np.savez(tmp_path / "arrays.npz", P=np.full((2, 2, 2), 0.5), R=[[0, 1], [1, -np.inf]])
    differing = [gymnasium.make(ENV, slip=slip) for slip in (0, 0.1, 0.2)]
    played = gymnasium.wrappers.TransformReward(gymnasium.make("FrozenLake-v1"), lambda r: r - 0.1)
    mdp = random_mdp(np.random.default_rng(0), 5, 3, infeasible=True)
    walking = {"algorithm": "fedasynq", "local_steps": 20, **QUICK}
    runs = [
        *({"env": env, **QUICK} for env in ("FrozenLake-v1", mdp, Simulated())),
        *({"env": tmp_path / name, **QUICK} for name in ("map.txt", "arrays.npz")),
        {"env": differing, "participation": 0.5, **QUICK},
        {"env": Simulated(), "q_star": np.ones((4, 4)), **QUICK},
        {"env": ENV, "learning_rate": 1 / np.arange(1, 9), **QUICK},
        {"env": ENV, "compressor": Function(lambda v, rng: v * rng.integers(2, size=v.size), 9), **QUICK},
        {"env": ENV, "callback": lambda round, q: round >= 3, "callback_every": 2, **QUICK},
        {"env": ENV, **walking},
        {"env": played, "gamma": 0.8, **walking},
        {"env": ENV, "algorithm": "fewshot", "samples": 200, "agents": 3},
    ]
    grids = [{name: [value] for name, value in run.items()} for run in runs]
    study = cfrl.sweep(None, grids, seeds=[5], out=tmp_path / "study", threads=threads)
    assert list(study.to_frame(0.1).message) == [""] * len(runs)
    for result, run in zip(study.results, runs, strict=True):
        assert_same_bits(result, cfrl.run(**run, seed=5))
    assert cfrl.sweep(None, grids, seeds=[5], out=tmp_path / "study").reused == len(runs)


def test_runs_that_diverge_or_fail_are_recorded_and_the_others_go_on(tmp_path):
    def broken(v):
        raise KeyError("no such entry")

    compressors = [Function(broken, 1), Function(lambda v: 1e30 * v, 1), Function(lambda v: -v, 1), "none"]
    settings = {"learning_rate": 1, "error_feedback": False, "threads": 1, **QUICK}
    study = cfrl.sweep(ENV, {"compressor": compressors}, seeds=1, out=tmp_path, **settings)
    frame = study.to_frame()
    assert list(frame.status) == ["failed", "diverged", "diverged", "finished"]
    assert "no such entry" in frame.message[0]
    assert study.results[0] is None
    assert [result.rounds for result in study.results[1:]] == [1, 8, 8]  # an overflow; far outside the bound
    [failure] = tmp_path.glob("runs/*.failed.txt")
    assert "in broken" in failure.read_text()
    assert "1 finished, 2 diverged, 1 failed" in repr(study)
    again = cfrl.sweep(ENV, {"compressor": compressors}, seeds=1, out=tmp_path, **settings)
    assert again.reused == 3
    assert again.to_frame().equals(frame)


def test_the_bar_counts_runs(capsys):
    cfrl.sweep(ENV, {"gamma": [0.5, 0.6]}, progress=True, **QUICK)
    printed = capsys.readouterr()
    assert "6/6" in printed.err
    assert not printed.out


@pytest.mark.parametrize(
    ("grid", "keywords", "message"),
    [
        ({"compressor": "topk", "k": [5, 101]}, {}, "with compressor='topk', k=101: k must be between 1 and"),
        ({"compressor": ["topk", "none"], "k": 5}, {}, "'none' takes no k"),
        ({"learning_rte": [0.1]}, {}, "did you mean 'learning_rate'"),
        ({"env": [ENV, "NoisyGrid-7x7-v0"]}, {}, "no environment or file"),
        ({"env": [None]}, {}, "env is missing"),
        ({"env_kwargs": [{"slip": 2}]}, {}, "slip must be"),
        ({"env_kwargs": {"slip": [0, 0.1]}}, {}, "to vary an argument of the environment"),
        ({"slip": [0, 0.1]}, {}, "in a sweep to env_kwargs"),
        ({}, {"gamma": [0.1, 0.2]}, "to vary gamma, put it in the grid"),
        ({"env_kwargs": [0.1]}, {}, "env_kwargs must be a dict"),
        ({"q_star": [np.zeros((2, 2))]}, {}, "q_star must have shape"),
        ({"callback": [3]}, {}, "callback must be a function"),
        ({"rounds": [10**11]}, {}, "GB of memory"),
        ({"gamma": []}, {}, "is empty"),
        ({"gamma": {0.1, 0.2}}, {}, "must be a list"),
        ({"gamma": [0.1]}, {"gamma": 0.2}, "given twice"),
        ({"seed": [1, 2]}, {}, "give seeds="),
        ({"k": range(10**6), "agents": range(10**6)}, {}, "at most 100,000"),
        ([], {}, "empty list"),
        ("gamma", {}, "grid must map"),
        ({}, {"checkpoint": "run.npz"}, "give out="),
        ({}, {"seeds": 0}, "seeds must be"),
        ({}, {"seeds": [1, 1]}, "seeds must differ"),
        ({}, {"seeds": [0, -1]}, r"seeds\[1\]"),
        ({}, {"executor": 2}, "executor must be"),
        ({}, {"threads": 0}, "threads must be"),
    ],
)
def test_everything_is_checked_before_the_first_run(tmp_path, grid, keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cfrl.sweep(ENV, grid, out=tmp_path / "study", **keywords)
    assert not list(tmp_path.iterdir())


def test_runs_are_done_side_by_side_if_their_memory_allows(monkeypatch):
    together, threads = threading.Barrier(2), set()

    def meet(*arguments, **keywords):
        threads.add(threading.get_ident())
        together.wait(30)
        return cfrl.run(*arguments, **keywords)

    monkeypatch.setattr("cfrl.experiments.job.run", meet)
    monkeypatch.setattr("cfrl.experiments.pools.usable_cores", lambda: 2)
    assert all(cfrl.sweep(ENV, {}, seeds=4, **QUICK).results)
    assert len(threads) == 2

    together, threads = threading.Barrier(1), set()
    monkeypatch.setattr("cfrl.experiments.pools.free_memory", lambda: 1000)
    assert all(cfrl.sweep(ENV, {}, seeds=8, **QUICK).results)
    assert len(threads) == 1


def test_a_benchmark_makes_a_world_for_each_agent_of_each_combination():
    study = cfrl.sweep("Garnet", {"agents": [2, 3]}, seeds=1, rounds=2)
    assert_same_bits(study.results[1], cfrl.run(cfrl.benchmark("Garnet", agents=3), rounds=2, seed=0))
    assert_same_bits(study.results[1], cfrl.run("Garnet", agents=3, rounds=2, seed=0))
    assert study.to_frame().env.nunique() == 1


def test_logs_and_a_function_of_features_are_swept_and_their_changes_are_seen(tmp_path):
    def reused(env, **keywords):
        study = cfrl.sweep(env, {}, seeds=1, out=tmp_path, threads=1, rounds=3, **keywords)
        assert all(study.results)
        return study.reused

    logs = [cfrl.collect("FrozenLake-v1", episodes=5, seed=seed) for seed in (0, 0, 1)]
    assert [reused([log], algorithm="offline") for log in logs] == [0, 1, 0]
    features = [lambda x, bias=bias: np.append(x, bias) for bias in (1, 1, 2)]
    assert [reused("CartPole-v1", algorithm="linear", agents=1, features=f) for f in features] == [0, 1, 0]
