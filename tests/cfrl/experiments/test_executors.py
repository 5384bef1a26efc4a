"""Where runs are done: worker processes, the standard pools, and a real Dask cluster."""

import dataclasses
import json
import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
from clusters import Cluster, wait_until
from runs import Simulated, assert_same_bits

import cfrl
from cfrl.cli import main
from cfrl.compressors import Function
from cfrl.experiments.paper import settings

ENV = "NoisyGrid-5x5-v0"
QUICK = {"rounds": 8, "agents": 3}


def halved(v):
    return v / 2


@dataclasses.dataclass(frozen=True)
class Scaled(cfrl.Algorithm):
    rate: float = 0.1

    def local(self, q, agents):
        return halved(self.rate * (agents.sample().bellman(q) - q))


OWN = {"env": ENV, "algorithm": Scaled(), "rate": [0.2, 0.4], "compressor": "topk", "k": 5}
GRID = {"env": [ENV, Simulated()], "compressor": ["none", Function(halved, 10)]}


def assert_as_here(study, grid, **keywords):
    assert list(study.to_frame().message) == [""] * len(study)
    here = cfrl.sweep(None, grid, threads=1, **keywords)
    for result, expected in zip(study.results, here.results, strict=True):
        assert_same_bits(result, expected)


@pytest.mark.parametrize(
    "pool",
    [lambda: ThreadPoolExecutor(2), lambda: ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))],
    ids=["threads", "processes"],
)
def test_a_standard_pool_does_the_runs_and_stays_open(pool, monkeypatch):
    with pool() as executor:
        submitted, submit = [], executor.submit
        monkeypatch.setattr(executor, "submit", lambda *call: submitted.append(call) or submit(*call))
        assert_as_here(cfrl.sweep(None, GRID, executor=executor, **QUICK), GRID, **QUICK)
        assert len(submitted) == 12
        assert submit(abs, -1).result() == 1


def test_what_cannot_be_sent_is_done_here_with_a_warning():
    env = Simulated()
    env.lock = threading.Lock()
    with ThreadPoolExecutor(1) as executor, pytest.warns(RuntimeWarning, match="cannot be pickled"):
        assert all(cfrl.sweep(env, {}, executor=executor, **QUICK).results)


def test_a_users_algorithm_runs_in_worker_processes():
    assert_as_here(cfrl.sweep(None, OWN, seeds=1, threads=2, **QUICK), OWN, seeds=1, **QUICK)


def test_a_run_that_kills_its_process_costs_only_itself():
    grid = {"callback": [lambda *_: os.kill(os.getpid(), signal.SIGKILL), lambda *_: None, lambda *_: False]}
    study = cfrl.sweep(ENV, grid, seeds=1, threads=2, **QUICK)
    assert list(study.to_frame().status) == ["failed", "finished", "finished"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


def test_a_cluster_needs_neither_the_users_files_nor_the_folder(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # each worker has a folder of its own, and cannot import this module
    (tmp_path / "map.txt").write_text("S.\n.G")
    grid = {**GRID, "env": ["map.txt", Simulated()]}
    with cluster.client() as client:
        with pytest.raises(TypeError, match=r"get_executor\(pure=False\)"):
            cfrl.sweep(None, grid, executor=client)
        study = cfrl.sweep(None, grid, out="study", executor=client.get_executor(pure=False), **QUICK)
    assert_as_here(study, grid, **QUICK)
    assert len(list(tmp_path.glob("study/runs/*.npz"))) == 12
    assert not list(cluster.folder.rglob("*.npz"))


def test_a_users_algorithm_travels_to_a_cluster(cluster):
    with cluster.client() as client:
        study = cfrl.sweep(None, OWN, executor=client.get_executor(pure=False), **QUICK)
    assert_as_here(study, OWN, **QUICK)


def test_a_worker_of_another_release_does_no_run(cluster, monkeypatch):
    monkeypatch.setattr("cfrl.version.RELEASE", "99")
    with cluster.client() as client:
        study = cfrl.sweep(ENV, {}, seeds=1, executor=client.get_executor(pure=False), **QUICK)
    assert "the sweep has 99" in study.to_frame().message[0]


def test_the_commands_take_a_scheduler(cluster, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(settings, "EPOCHS", 20)
    monkeypatch.setattr("cfrl.experiments.job.run", None)  # nothing can run in this process
    (tmp_path / "study.toml").write_text(f'env = "{ENV}"\nrounds = 8')
    assert main(["sweep", "study.toml", "--scheduler", cluster.address, "--json"]) == 0
    assert [run["status"] for run in json.loads(capsys.readouterr().out)["runs"]] == ["finished"] * 3
    assert main(["reproduce", "--figure", "7", "--seeds", "1", "--scheduler", cluster.address]) == 0
    assert (tmp_path / "paper" / "figure-07.png").exists()


def test_a_killed_worker_loses_no_run(cluster, tmp_path):
    def hold_up_worker_a(round, q):
        if os.path.basename(os.getcwd()) == "a":
            os.mkdir("busy")
            time.sleep(600)

    grid = {"env": ENV, "callback": hold_up_worker_a}
    with cluster.client() as client, ThreadPoolExecutor(1) as background:
        executor = client.get_executor(pure=False)
        sweeping = background.submit(cfrl.sweep, None, grid, 6, tmp_path, executor, **QUICK)
        try:
            wait_until((cluster.folder / "a" / "busy").exists, "a run on worker a")
        finally:
            cluster.kill("a")
        assert_as_here(sweeping.result(120), {"env": ENV}, seeds=6, **QUICK)
