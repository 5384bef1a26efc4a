"""A sweep's folder: what is reused, what never is, and what a kill leaves."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
from clusters import wait_until
from runs import assert_same_bits

import cfrl
from cfrl.experiments.folder import Folder, check_folder

ENV = "NoisyGrid-5x5-v0"
QUICK = {"rounds": 8, "agents": 3}
SAMPLE = Path(__file__).parents[2] / "samples" / "sweep-v1"


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("runs/*.npz")}


def test_a_larger_sweep_does_only_what_is_missing(tmp_path):
    cfrl.sweep(ENV, {"gamma": [0.5]}, seeds=2, out=tmp_path, **QUICK)
    before = stamps(tmp_path)
    study = cfrl.sweep(gymnasium.make(ENV), {"gamma": [0.6, 0.5]}, seeds=3, out=tmp_path, threads=1, **QUICK)
    assert study.reused == 2
    assert before.items() < stamps(tmp_path).items()
    assert study.to_frame().equals(cfrl.sweep(ENV, {"gamma": [0.6, 0.5]}, **QUICK).to_frame())


def test_no_changed_setting_reuses_a_result(tmp_path, monkeypatch):
    base = {"compressor": "sparsified", "k": 5, **QUICK}
    changes = {
        "k": [6],
        "probabilities": ["uniform"],
        "error_feedback": [True],
        "rounds": [9],
        "agents": [4],
        "local_epochs": [2],
        "gamma": [0.8 + 1e-12],
        "server_rate": [0.7],
        "participation": [0.5],
        "learning_rate": [0.02, np.full(8, 0.5), np.append(np.full(7, 0.5), 0.4)],
        "q0": [np.ones((25, 4)), np.eye(25, 4)],
        "q_star": [np.ones((25, 4)), np.eye(25, 4)],
        "callback": [lambda round, q: round == 2, lambda round, q: round == 3],
        "env_kwargs": [{"slip": 0.1}, {"noise_std": 0.4}, {"noise_clip": 0.4}],
    }

    def reused(**change):
        return cfrl.sweep(ENV, {}, seeds=1, out=tmp_path, threads=1, **base | change).reused

    assert (reused(), reused()) == (0, 1)
    assert [name for name, values in changes.items() for value in values if reused(**{name: value})] == []
    monkeypatch.setattr("cfrl.version.RELEASE", "99")
    assert not reused()
    monkeypatch.setattr("cfrl.streams.VERSION", 99)
    assert not reused()


def test_an_edited_map_file_is_a_new_environment(tmp_path):
    reused = []
    for text in ("S..\n..G", "S#.\n..G", "s..\r\n..g\r\n"):
        (tmp_path / "map.txt").write_text(text)
        reused.append(cfrl.sweep(tmp_path / "map.txt", {}, seeds=1, out=tmp_path / "study", **QUICK).reused)
    assert reused == [0, 0, 1]


def test_a_damaged_run_is_done_again_and_old_drafts_go(tmp_path):
    first = cfrl.sweep(ENV, {}, out=tmp_path, **QUICK)
    cut, emptied, _ = stamps(tmp_path)
    cut.write_bytes(cut.read_bytes()[:-40])
    emptied.write_bytes(b"")
    for name in (".old.part", ".new.part"):
        (tmp_path / "runs" / name).touch()
    os.utime(tmp_path / "runs" / ".old.part", (0, 0))
    second = cfrl.sweep(ENV, {}, out=tmp_path, **QUICK)
    assert second.reused == 1
    assert second.to_frame().equals(first.to_frame())
    assert [path.name for path in tmp_path.glob("runs/.*")] == [".new.part"]


@pytest.mark.parametrize(
    ("label", "message"),
    [("[1]", "not from a sweep"), ('{"format": "cfrl sweep", "version": 2}', "upgrade")],
)
def test_a_folder_of_another_kind_is_left_alone(tmp_path, label, message):
    (tmp_path / "sweep.json").write_text(label)
    with pytest.raises(ValueError, match=message):
        cfrl.sweep(ENV, {}, out=tmp_path, **QUICK)
    with pytest.raises(ValueError, match="is a file"):
        cfrl.sweep(ENV, {}, out=tmp_path / "sweep.json" / "study", **QUICK)
    assert [path.read_text() for path in tmp_path.iterdir()] == [label]


def test_the_sample_folder_opens(tmp_path):
    folder = Folder(check_folder("out", shutil.copytree(SAMPLE, tmp_path / "study")))
    found = {}
    for path in SAMPLE.glob("runs/*"):
        outcome = folder.find(path.name.partition(".")[0])
        found["".join(path.suffixes)] = outcome and (outcome.status, outcome.result.q.shape)
    assert found == {".npz": ("finished", (4, 4)), ".diverged.npz": ("diverged", (4, 4)), ".failed.txt": None}


def test_a_sweep_into_an_earlier_releases_folder_leaves_its_runs(tmp_path):
    folder = shutil.copytree(SAMPLE, tmp_path / "study")
    earlier = {path: path.read_bytes() for path in folder.glob("runs/*")}
    assert all(cfrl.sweep(ENV, {}, seeds=1, out=folder, **QUICK).results)
    assert {path: path.read_bytes() for path in earlier} == earlier


# No main guard. The callback holds up the runs with the largest γ, so that a kill always finds work left.
SCRIPT = """
import os, sys, time
import cfrl

def wait(round, q):
    while os.environ.get("HOLD"):
        open("held", "w").close()
        time.sleep(0.05)

print("started", flush=True)
grids = [{"gamma": [0.5, 0.6, 0.7], "rounds": 300}, {"gamma": 0.9, "rounds": 3, "callback": wait}]
study = cfrl.sweep("NoisyGrid-5x5-v0", grids, seeds=2, out="study", threads=2)
study.to_csv("runs.csv")
print(study.reused)
"""


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("blow", "saved"), [(signal.SIGKILL, 6), (signal.SIGINT, 2)])
def test_a_killed_sweep_goes_on_where_it_was_and_leaves_no_process(tmp_path, blow, saved):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "script.py"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with psutil.Popen(command, cwd=tmp_path, env={**os.environ, "HOLD": "1"}, **quiet) as process:
        try:
            wait_until(lambda: len(stamps(tmp_path / "study")) >= saved, "saved runs")
            wait_until(lambda: saved < 6 or (tmp_path / "held").exists(), "a worker to be busy")
            children = process.children(recursive=True)
            process.send_signal(blow)
            process.wait(60)
        finally:
            if process.poll() is None:
                process.kill()
    wait_until(lambda: all(map(has_ended, children)), "the workers to end")
    before = stamps(tmp_path / "study")

    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (done.stdout.split(), done.stderr) == (["started", str(len(before))], "")
    assert before.items() < stamps(tmp_path / "study").items()
    results = list(map(cfrl.load, stamps(tmp_path / "study")))
    assert len({(result.config.gamma, result.config.seed) for result in results}) == len(results) == 8
    for result in results:
        assert_same_bits(result, cfrl.run(ENV, **result.config))


@pytest.mark.parametrize("keywords", [{}, {"algorithm": "fedasynq", "threads": 1}], ids=["fused", "local"])
def test_ctrl_c_ends_the_runs_in_progress_and_saves_none_of_them(tmp_path, monkeypatch, keywords):
    def interrupt(*arguments, **settings):
        if settings["seed"] == 0:
            os.kill(os.getpid(), signal.SIGINT)
        ended.append(cfrl.run(*arguments, **settings))
        return ended[-1]

    ended = []
    monkeypatch.setattr("cfrl.experiments.job.run", interrupt)
    with pytest.raises(KeyboardInterrupt):
        cfrl.sweep(ENV, {}, seeds=2, out=tmp_path, rounds=10**6, **keywords)
    wait_until(lambda: ended, "the run to end")
    assert all(result.rounds < 10**6 for result in ended)
    assert not list(tmp_path.glob("runs/*"))
