"""`cfrl run`, and what all commands share."""

import inspect
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from commands import command, mistake, output
from matplotlib.image import imread
from runs import assert_same_bits

import cfrl
from cfrl.algorithms import ALGORITHMS

ENV = "NoisyGrid-5x5-v0"
WILD = f"run {ENV} --compressor randk --k 1 --agents 1 --learning-rate 1 --seed 0"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_main_job():
    out = output("run NoisyGrid-11x11-v0 --compressor topk --k 50 --out run.npz --plot run.png")
    result = cfrl.load("run.npz")
    assert out == f"{result}\n"
    assert result.rmse[-1] < 0.02
    assert result.uplink_bits[-1] == result.rounds * 50 * 41
    assert imread("run.png")[..., :3].std() > 0.05
    assert sorted(os.listdir()) == ["run.npz", "run.png"]


def test_flags_are_the_keywords():
    table, rates = np.ones((25, 4)), [0.1, 0.2, 0.3]
    np.save("ones.npy", table), np.save("rates.npy", rates)
    output(
        f"run {ENV} --env-kwarg slip=0.2 --env-kwarg noise-clip=None --env-kwarg goal=2,3 --gamma 0.9 "
        "--agents 7 --seed 3 --threads 2 --rounds 3 --local-epochs 2 --learning-rate rates.npy "
        "--server-rate .5 --participation 0.6 --q0 ones.npy --q-star ones.npy --compressor sparsified --k 40 "
        "--probabilities uniform --error-feedback --no-progress --out run.npz"
    )
    expected = cfrl.run(
        gymnasium.make(ENV, slip=0.2, noise_clip=None, goal=(2, 3)),
        **{"gamma": 0.9, "agents": 7, "seed": 3, "rounds": 3, "local_epochs": 2, "learning_rate": rates},
        **{"server_rate": 0.5, "participation": 0.6, "q0": table, "q_star": table, "error_feedback": True},
        compressor=cfrl.compressors.Sparsified(40, "uniform"),
    )
    assert_same_bits(cfrl.load("run.npz"), expected)
    assert cfrl.load("run.npz").config == expected.config


def test_the_help_has_a_flag_for_every_keyword_that_text_can_give():
    keywords = {*inspect.signature(cfrl.run).parameters}
    keywords |= {keyword for kind in ALGORITHMS.values() for keyword in kind.settings()}
    keywords -= {"env", "settings", "callback", "callback_every", "metrics", "metrics_every", "client"}
    words = output("run --help").replace(",", " ").split()
    assert {f"--{keyword.replace('_', '-')}" for keyword in keywords} <= set(words)


def test_a_map_file_for_each_agent():
    Path("a.txt").write_text("S.G\n"), Path("b.txt").write_text("G.S\n")
    assert output("run a.txt b.txt a.txt --rounds 2").startswith("a.txt and 1 more: compfedrl")
    assert json.loads(output("run a.txt b.txt a.txt --rounds 2 --json"))["config"]["agents"] == 3


def test_json_is_one_object_on_standard_output_and_the_bar_is_on_standard_error():
    status, out, err = command(f"run {ENV} --rounds 9 --compressor topk --k 2 --json --progress --out r.npz")
    printed, result = json.loads(out), cfrl.load("r.npz")
    assert (status, out.count("\n"), "9/9" in err) == (0, 1, True)
    assert (printed["env"], printed["engine"], printed["uplink_bits"]) == (ENV, "fused", 9 * 2 * 39)
    assert (printed["rmse"], printed["config"]) == (result.rmse[-1], {**result.config})


def test_json_stays_strict_with_an_infinite_norm():
    printed = json.loads(
        output(f"run {ENV} --rounds 1 --compressor lq --norm inf --json"), parse_constant=pytest.fail
    )
    assert printed["config"]["norm"] == "Infinity"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "name a command"),
        ("rnu x", "did you mean 'run'"),
        ("run", "required: ENV"),
        ("run NoisyGrid-5x5-v9", "did you mean 'NoisyGrid-5x5-v0'"),
        ("run absent.txt", "no file 'absent.txt'"),
        (f"run {ENV} --local_epochs 3", "did you mean '--local-epochs'"),
        (f"run {ENV} --round=3", "did you mean '--rounds'"),
        (f"run {ENV} --rounds many", "--rounds: invalid int value"),
        (f"run {ENV} --compressor topk", "needs k"),
        (f"run {ENV} --compressor topk --k 500", "k must be between 1 and 100"),
        (f"run {ENV} --gamma nan", "gamma must be in [0, 1]"),
        (f"run {ENV} --learning-rate 2", "learning_rate must be in (0, 1]"),
        (f"run {ENV} --learning-rate 0,1", "--learning-rate: 0,1 is neither a number nor a file"),
        (f"run {ENV} --q0 absent.npy", "--q0: absent.npy is neither a number nor a file"),
        (f"run {ENV} --env-kwarg slip", "--env-kwarg must be NAME=VALUE"),
        (f"run {ENV} --env-kwarg slip=2", "slip must be in"),
        (f"run {ENV} --env-kwarg slipp=0.1", "slipp"),
        (f"run {ENV} --out absent/run.npz", "--out: the folder 'absent' does not exist"),
        (f"run {ENV} --plot run.txt", "--plot must end in a picture's suffix"),
        (f"run {ENV} --plot run.pgf", "--plot must end in a picture's suffix"),
        (f"run {ENV} --out run.png --plot ./run.png", "--plot would overwrite --out"),
    ],
)
def test_a_mistake_gives_one_line_before_any_work(line, words, monkeypatch):
    monkeypatch.setattr("cfrl.runs.running.drive", lambda *_: pytest.fail("the work began"))
    assert words in mistake(line)
    assert os.listdir() == []


@pytest.mark.parametrize("line", [f"run {ENV} --lr 0.1", f"solve {ENV} --agents 3"])
def test_no_flag_is_suggested_that_is_far_off_or_of_another_command(line):
    assert "did you mean" not in mistake(line)


@pytest.mark.parametrize(
    "reading", ["~/in", "NoisyGrid-v0 --env-kwarg map_file=in", f"{ENV} --q0 in", f"{ENV} --learning-rate in"]
)
def test_no_input_is_written_over(reading, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("in").write_text("S.G\n")
    assert "--out would overwrite" in mistake(f"run {reading} --out in")
    assert Path("in").read_text() == "S.G\n"


@pytest.mark.parametrize("damage", [b"", b"1,2\n3,4\n", b"\x93NUMPY\1\0\x08\0{'a': (\n", "objects", "cut"])
def test_a_table_that_is_no_npy_file_of_numbers(damage):
    np.save("q.npy", np.array([None]) if damage == "objects" else np.ones((25, 4)))
    if damage != "objects":
        Path("q.npy").write_bytes(Path("q.npy").read_bytes()[:-8] if damage == "cut" else damage)
    assert "--q0: q.npy cannot be read as an .npy file" in mistake(f"run {ENV} --q0 q.npy")


def test_divergence_is_status_1_and_the_run_so_far_is_saved():
    status, out, err = command(f"{WILD} --rounds 100000 --out run.npz")
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert f"non-finite in round {cfrl.load('run.npz').rounds + 1};" in err
    assert "The run so far is in run.npz" in err


@pytest.mark.filterwarnings("default")
def test_a_warning_is_one_line():
    status, out, err = command(f"{WILD} --rounds 15")
    assert (status, err.count("\n"), out.startswith(ENV)) == (0, 1, True)
    assert err.startswith("cfrl: warning: the run is diverging")


def test_the_version_and_the_list_of_commands():
    assert output("--version") == f"{cfrl.__version__}\n"
    assert "compute the exact Q*" in output("--help")


def test_ctrl_c_ends_the_process_with_status_130_and_no_traceback():
    line = f"-m cfrl run {ENV} --rounds 10 --local-epochs 1000000000 --progress --out run.npz"
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a child would inherit "ignore"
    with subprocess.Popen([sys.executable, *line.split()], stderr=subprocess.PIPE) as child:
        try:
            child.stderr.read(5)  # the bar is up
            child.send_signal(signal.SIGINT)
            err = child.communicate(timeout=60)[1].decode()
        finally:
            child.kill()
            signal.signal(signal.SIGINT, usual)
    assert (child.returncode, "Traceback" in err, os.listdir()) == (130, False, [])
    assert err.endswith("cfrl: interrupted\n")
