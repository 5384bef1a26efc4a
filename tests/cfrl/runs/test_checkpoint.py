import dataclasses
import json
import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from clusters import PATIENCE, wait_until
from disks import room_for
from run_cases import (
    CASES,
    GRID,
    Corridor,
    Ring,
    Rounding,
    assert_same,
    saved_rounds,
    slippery,
    start_python,
    stop_at,
)

import cfrl
from cfrl import streams
from cfrl.cli import main
from cfrl.compressors import Function
from cfrl.engines.fused import FusedEngine
from cfrl.runs import driver, interrupts

SAMPLES = Path(__file__).parents[2] / "samples"
TOPK = CASES["topk"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.checkpoint"


def rewrite(path, change):
    """Call `change(header, arrays)` on a checkpoint's contents."""
    with np.load(path) as file:
        arrays = dict(file)
    header = json.loads(arrays.pop("header").tobytes())
    change(header, arrays)
    with path.open("wb") as file:
        np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_run_that_is_stopped_after_every_round_ends_as_an_unbroken_one(case, path):
    unbroken, seen = cfrl.run(**case), []
    for _ in range(unbroken.rounds + 1):  # the last call finds nothing left to do
        result = cfrl.run(**case, checkpoint=path, callback=lambda round, q: seen.append(round) or True)
    assert seen == list(range(1, unbroken.rounds + 1))
    assert_same(result, unbroken)
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("name", ["dense", "topk"])
def test_the_fused_and_the_local_engine_go_on_from_each_other(name, path, monkeypatch):
    first = cfrl.run(**CASES[name], checkpoint=path, callback=stop_at(4), threads=1)
    with monkeypatch.context() as patch:
        patch.setattr(FusedEngine, "applies_to", lambda plan: False)
        second = cfrl.run(**CASES[name], checkpoint=path, callback=stop_at(8))
    third = cfrl.run(**CASES[name], checkpoint=path, threads=2)
    assert [result.engine for result in (first, second, third)] == ["fused", "local", "fused"]
    assert_same(third, cfrl.run(**CASES[name]))


@pytest.mark.parametrize("name", ["topk", "function", "fedasynq"])
def test_more_rounds_extend_a_finished_run(name, path):
    cfrl.run(**CASES[name] | {"rounds": 5}, checkpoint=path)
    seen = []
    result = cfrl.run(**CASES[name], checkpoint=path, callback=lambda round, q: seen.append(round))
    assert seen == list(range(6, 13))
    assert_same(result, cfrl.run(**CASES[name]))


def test_a_schedule_may_grow_but_not_change(path):
    case = CASES["schedule"]
    cfrl.run(**case | {"rounds": 5, "learning_rate": case["learning_rate"][:5]}, checkpoint=path)
    with pytest.raises(ValueError, match="learning_rate was"):
        cfrl.run(**case | {"learning_rate": case["learning_rate"] / 2}, checkpoint=path)
    assert_same(cfrl.run(**case, checkpoint=path), cfrl.run(**case))


def test_the_seed_is_adopted(path):
    first = cfrl.run(**TOPK | {"seed": None}, checkpoint=path, callback=stop_at(4))
    second = cfrl.run(**TOPK | {"seed": None}, checkpoint=path)
    assert second.config.seed == first.config.seed
    assert_same(second, cfrl.run(**TOPK | {"seed": first.config.seed}))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("topk", {"seed": 4}, "seed was 3, not 4"),
        ("topk", {"k": 6, "gamma": 0.5}, "gamma was 0.8, not 0.5; k was 5, not 6"),
        ("topk", {"agents": 3}, "agents was 19, not 3"),
        ("topk", {"error_feedback": False}, "error_feedback was True, not False"),
        ("topk", {"rounds": 11}, "it has finished 12 rounds"),
        ("topk", {"env": "NoisyGrid-11x11-v0"}, r"env was .* \[25, 4\], not \[121, 4\]"),
        ("topk", {"env": "NoisyGrid-5x5-v0"}, "env was NoisyGrid-5x5w-v0, not NoisyGrid-5x5-v0"),
        ("topk", {"env": gymnasium.make(GRID, noise_std=0.4)}, "other dynamics"),
        ("topk", {"q_star": np.zeros((25, 4))}, "another q_star"),
        ("schedule", {"q0": np.zeros((25, 4))}, "q0 had other values"),
        ("different worlds", {"env": [slippery(slip / 10) for slip in (1, 0, 2, 3, 4)]}, "env was"),
        ("simulator", {"env": Ring(pay=2)}, "other dynamics"),
        ("subclass", {"compressor": Rounding(0.02)}, "compressor was Rounding, but one that compressed"),
        ("function", {"compressor": Function(lambda v: v / 2, bits=1600)}, "compressed otherwise"),
        ("fedasynq", {"behaviour": 0.1}, "behaviour was 'uniform', not 0.1"),
        ("fewshot", {"samples": 99}, "samples was 10000, not 99"),
    ],
)
def test_another_run_is_refused_by_its_difference(name, change, message, path):
    cfrl.run(**CASES[name], checkpoint=path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        cfrl.run(**CASES[name] | change, checkpoint=path)
    assert path.read_bytes() == before


def test_another_algorithm_is_refused_by_its_name(path):
    cfrl.run(GRID, rounds=12, checkpoint=path)
    with pytest.raises(ValueError, match=r"run: algorithm was 'compfedrl', not 'fedasynq'\."):
        cfrl.run(GRID, "fedasynq", rounds=12, checkpoint=path)


def test_the_same_problem_in_another_form_is_accepted(path):
    cfrl.run(**TOPK, checkpoint=path, callback=stop_at(4))
    forms = [cfrl.MDP.from_env(gymnasium.make(GRID)) for _ in range(TOPK["agents"])]
    assert_same(cfrl.run(**TOPK | {"env": forms}, checkpoint=path), cfrl.run(**TOPK))


def test_an_address_in_a_compressors_repr_is_no_difference(path):
    @dataclasses.dataclass
    class Holder(Rounding):
        step: float
        tool: object

    first, second = (CASES["dense"] | {"compressor": Holder(0.01, object())} for _ in range(2))
    cfrl.run(**first, checkpoint=path, callback=stop_at(4))
    assert_same(cfrl.run(**second, checkpoint=path), cfrl.run(**first))


def test_other_random_streams_resume_with_a_warning(path):
    first = cfrl.run(**TOPK, checkpoint=path, callback=stop_at(4))
    rewrite(path, lambda header, _: header.update(streams=streams.VERSION + 1))
    with pytest.warns(RuntimeWarning, match="other random streams") as caught:
        second = cfrl.run(**TOPK, checkpoint=path)
    assert caught[0].filename == __file__
    assert second.rounds == 12
    np.testing.assert_array_equal(second.rmse[:5], first.rmse)


class OwnRandomness(Ring):
    rng = np.random.default_rng(0)

    def sample_all(self, rng):
        return super().sample_all(self.rng)


@pytest.mark.parametrize(
    "change",
    [
        {"env": Corridor(), "algorithm": "fedasynq"},
        {"env": OwnRandomness()},
        {"compressor": Function(lambda v: v * OwnRandomness.rng.random(), bits=1)},
    ],
    ids=["live environment", "simulator", "compressor"],
)
def test_state_that_cannot_be_saved_is_refused_at_the_start(change, path):
    with pytest.raises(ValueError, match="checkpoint cannot save"):
        cfrl.run(
            **{"env": GRID, "rounds": 12} | change, checkpoint=path, callback=lambda *_: pytest.fail("it ran")
        )
    assert os.listdir(path.parent) == []


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"checkpoint": 3}, "checkpoint must be a path"),
        ({"checkpoint": "."}, "checkpoint must name a file"),
        ({"checkpoint": "nowhere/run"}, "does not exist"),
        ({"checkpoint": "run", "checkpoint_every": -1}, "checkpoint_every"),
        ({"checkpoint": "run", "checkpoint_every": float("nan")}, "checkpoint_every"),
    ],
)
def test_bad_arguments(keywords, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises((TypeError, ValueError), match=message):
        cfrl.run(**TOPK, **keywords)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_text("my notes"), "not an .npz file"),
        (lambda path: path.write_bytes(path.read_bytes()[:-40]), "damaged"),
        (lambda path: cfrl.run(**TOPK).save(path), "not a cfrl checkpoint file"),
        (lambda path: rewrite(path, lambda header, _: header.update(version=2)), "upgrade CompFedRL"),
        (lambda path: rewrite(path, lambda header, _: header.pop("problem")), "has no 'problem'"),
        (lambda path: rewrite(path, lambda header, _: header.update(rounds=3)), "history is not that of"),
        (lambda path: rewrite(path, lambda _, arrays: arrays.pop("agents/7/memory")), "has no 'memory'"),
        (lambda path: rewrite(path, lambda _, arrays: arrays["server/q"].fill(np.nan)), "q is not finite"),
        (lambda path: rewrite(path, lambda _, arrays: arrays.update(history=np.array([{}]))), "plain arrays"),
    ],
)
def test_a_file_that_is_no_checkpoint_is_refused_and_left_alone(spoil, message, path):
    cfrl.run(**TOPK, checkpoint=path, callback=stop_at(4))
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        cfrl.run(**TOPK, checkpoint=path)
    assert path.read_bytes() == before


def test_a_changed_byte_is_refused_or_harmless(path):
    case = TOPK | {"agents": 1}
    cfrl.run(**case, checkpoint=path, callback=stop_at(4))
    good, expected, refused = path.read_bytes(), cfrl.run(**case), 0
    for place in range(0, len(good), 29):
        path.write_bytes(good[:place] + bytes([good[place] ^ 0x11]) + good[place + 1 :])
        try:
            assert_same(cfrl.run(**case, checkpoint=path), expected)
        except ValueError:
            refused += 1
    assert refused > len(good) / 29 / 2


def test_an_empty_file_is_a_fresh_start(path):
    path.touch()
    assert_same(cfrl.run(**TOPK, checkpoint=path), cfrl.run(**TOPK))


def test_a_full_disk_costs_neither_the_run_nor_the_last_checkpoint(path):
    cfrl.run(**TOPK, checkpoint=path, callback=stop_at(4))
    before, expected = path.read_bytes(), cfrl.run(**TOPK)
    with pytest.warns(RuntimeWarning, match="still holds round 4") as caught, room_for(len(before) // 2):
        result = cfrl.run(**TOPK, checkpoint=path, checkpoint_every=0)
    assert caught[0].filename == __file__
    assert_same(result, expected)
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]
    assert_same(cfrl.run(**TOPK, checkpoint=path), expected)


def test_a_disk_that_is_full_at_the_start_is_an_error(path):
    with pytest.raises(OSError, match=r"^checkpoint \S+ cannot be written: File too large$"), room_for(100):
        cfrl.run(**TOPK, checkpoint=path)
    assert os.listdir(path.parent) == []


@pytest.mark.parametrize(("every", "expected"), [(0, list(range(12))), (3600, [0] * 12)])
def test_saves_follow_the_interval(every, expected, path, monkeypatch):
    monkeypatch.setattr(driver, "GRACE", PATIENCE)
    seen = []
    cfrl.run(
        **TOPK, checkpoint=path, checkpoint_every=every, callback=lambda *_: seen.append(saved_rounds(path))
    )
    assert seen == expected
    assert saved_rounds(path) == 12


def test_a_run_that_diverges_keeps_its_last_good_round(path):
    case = CASES["dense"] | {"compressor": Function(lambda v: v * 1e9, bits=1, unbiased=True)}
    with pytest.raises(cfrl.DivergenceError) as caught:
        cfrl.run(**case, checkpoint=path, checkpoint_every=0)
    assert saved_rounds(path) == caught.value.result.rounds > 0


class Eventful(Ring):
    """Calls `event` in the middle of round 4, when some agents have learnt and others have not."""

    def __init__(self, event):
        super().__init__()
        self.event, self.draws = event, -1

    def callback(self, round, q):
        self.draws = 25 if round == 3 else self.draws

    def sample_all(self, rng):
        self.draws -= 1
        if self.draws == 0:
            self.event()
        return super().sample_all(rng)


def press_ctrl_c():
    signal.raise_signal(signal.SIGINT)


def interrupt_and_resume(event, path):
    """Return the rounds that were saved."""
    env, handler = Eventful(event), signal.getsignal(signal.SIGINT)
    case = CASES["simulator"] | {"env": env}
    with pytest.raises(KeyboardInterrupt):
        cfrl.run(**case, checkpoint=path, callback=env.callback)
    assert signal.getsignal(signal.SIGINT) is handler
    saved = saved_rounds(path)
    assert_same(cfrl.run(**case, checkpoint=path), cfrl.run(**CASES["simulator"]))
    return saved


def test_ctrl_c_finishes_the_round_and_saves_it(path, monkeypatch):
    monkeypatch.setattr(interrupts, "GRACE", PATIENCE)
    assert interrupt_and_resume(press_ctrl_c, path) == 4


def test_a_second_ctrl_c_does_not_wait_and_saves_no_half_round(path, monkeypatch):
    monkeypatch.setattr(interrupts, "GRACE", PATIENCE)
    assert interrupt_and_resume(lambda: (press_ctrl_c(), press_ctrl_c()), path) < 4


def test_a_second_ctrl_c_does_not_wait_for_the_save_that_the_first_began(path, monkeypatch):
    def states(engine):
        press_ctrl_c()
        yield from usual(engine)

    def callback(round, q):
        monkeypatch.setattr(FusedEngine, "agent_states", states)
        press_ctrl_c()

    usual = FusedEngine.agent_states
    monkeypatch.setattr(interrupts, "GRACE", PATIENCE)
    with pytest.raises(KeyboardInterrupt):
        cfrl.run(**TOPK, checkpoint=path, callback=callback)
    assert saved_rounds(path) == 0
    assert os.listdir(path.parent) == [path.name]


def test_ctrl_c_does_not_wait_for_a_slow_round_since_the_one_before_is_saved(path, monkeypatch):
    monkeypatch.setattr(interrupts, "GRACE", 0.05)
    monkeypatch.setattr(driver, "GRACE", 0)  # every round counts as slow
    monkeypatch.setattr(cfrl.runs.checkpoint, "_CHEAP", 1e9)  # and every save as cheap
    assert interrupt_and_resume(lambda: (press_ctrl_c(), time.sleep(PATIENCE)), path) == 3


def test_an_error_in_the_callback_saves_its_round(path):
    with pytest.raises(ZeroDivisionError):
        cfrl.run(**TOPK, checkpoint=path, callback=lambda round, q: 0 / (round - 7))
    assert saved_rounds(path) == 7


def test_a_run_outside_the_main_thread(path):
    with ThreadPoolExecutor(1) as pool:
        assert_same(pool.submit(cfrl.run, **TOPK, checkpoint=path).result(), cfrl.run(**TOPK))


@pytest.mark.parametrize("name", ["topk", "fedasynq"])
def test_a_process_that_is_killed_again_and_again(name, path):
    """It saves after every round, which takes most of its time, so most kills fall inside a save."""
    script = (
        "import cfrl, run_cases\n"
        "case = run_cases.CASES[sys.argv[1]] | {'rounds': 100_000}\n"
        "cfrl.run(**case, checkpoint=sys.argv[2], checkpoint_every=0)"
    )
    for _ in range(2):
        goal = saved_rounds(path) + 5
        with start_python(script, name, path) as process:
            try:
                wait_until(lambda: saved_rounds(path) >= goal or process.poll())  # noqa: B023
            finally:
                process.kill()
        assert process.returncode == -signal.SIGKILL
    case = CASES[name] | {"rounds": saved_rounds(path) + 5}
    assert_same(cfrl.run(**case, checkpoint=path), cfrl.run(**case))
    assert os.listdir(path.parent) == [path.name]


def test_ctrl_c_on_the_command_line(path, tmp_path):
    command = ["run", GRID, "--compressor", "topk", "--k", "5", "--agents", "3", "--checkpoint", str(path)]
    script = (
        "import signal, cfrl.cli, cfrl.runs.interrupts\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "cfrl.runs.interrupts.GRACE = clusters.PATIENCE\n"
        "sys.exit(cfrl.cli.main(sys.argv[1:]))"
    )
    endless = ["--rounds", 3_000_000, "--checkpoint-every", 0.05]
    with start_python(script, *command, *endless, stderr=subprocess.PIPE) as process:
        try:
            wait_until(lambda: saved_rounds(path) > 0 or process.poll())
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=PATIENCE)[1] == "cfrl: interrupted\n"
        finally:
            process.kill()
    assert process.returncode == 130
    rounds = saved_rounds(path) + 10
    assert main([*command, "--rounds", str(rounds), "--out", str(tmp_path / "result.npz")]) == 0
    result = cfrl.load(tmp_path / "result.npz")
    assert_same(result, cfrl.run(GRID, **result.config))


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        ("compfedrl", {"compressor": "topk", "k": 3, "rounds": 4}),
        ("fedasynq", {"compressor": "topk", "k": 3, "rounds": 4, "local_steps": 20}),
        ("fewshot", {"samples": 100, "corrections": 1}),
    ],
)
def test_the_samples_of_version_1_resume(algorithm, settings, path):
    shutil.copy(SAMPLES / f"checkpoint-1-{algorithm}.npz", path)
    with np.load(path) as file:
        header, history = json.loads(file["header"].tobytes()), file["history"]
    env = gymnasium.make("NoisyGrid-v0", layout=["S.", "#G"])
    same_streams = header["streams"] == streams.VERSION
    with nullcontext() if same_streams else pytest.warns(RuntimeWarning, match="other random streams"):
        result = cfrl.run(env, algorithm, agents=2, checkpoint=path, **settings)
    assert (header["version"], header["rounds"], result.rounds, result.config.seed) == (1, 2, 4, 1)
    np.testing.assert_array_equal(result.rmse[:3], history[:, 0])
    # The stored errors are over all pairs, and FedAsynQ's later ones over those that episodes reach.
    assert np.sqrt(np.mean((result.q - result.q_star) ** 2)) < result.rmse[0]


@pytest.mark.parametrize("name", ["own", "downlink"])
def test_the_samples_with_links_and_memory_resume(name, path):
    shutil.copy(SAMPLES / f"checkpoint-1-{name}.npz", path)
    with np.load(path) as file:
        errors = file["history"][:, 0]
    with pytest.warns(RuntimeWarning, match="other random streams"):
        result = cfrl.run(**CASES[name], checkpoint=path)
    assert (result.rmse[:6].tolist(), result.rounds) == (errors.tolist(), 12)
    assert result.rmse[-1] < errors[-1]


@pytest.mark.parametrize(("name", "changes"), [("own", {}), ("downlink", {"downlink": "randk"})])
def test_without_noise_such_samples_end_as_an_unbroken_run(name, changes, path):
    """Since then only the agents' samples have changed, and the rounding of an epoch's last bit."""
    keywords = CASES[name] | changes | {"env": gymnasium.make("NoisyGrid-5x5w-v0", noise_std=0)}
    shutil.copy(SAMPLES / f"checkpoint-1-{name}-noiseless.npz", path)
    assert saved_rounds(path) == 5
    with pytest.warns(RuntimeWarning, match="other random streams"):
        resumed = cfrl.run(**keywords, checkpoint=path)
    unbroken = cfrl.run(**keywords)
    np.testing.assert_allclose(resumed.q, unbroken.q, rtol=0, atol=1e-5)
    np.testing.assert_array_equal(resumed.total_bits, unbroken.total_bits)


def test_a_checkpoint_that_is_in_use_is_refused_and_free_again_afterwards(path, capsys):
    def intrude(round, q):
        assert main(["run", "NoisyGrid-5x5-v0", "--checkpoint", str(path)]) == 2
        with pytest.raises(ValueError, match=r"run\.checkpoint is in use by another run"):
            cfrl.run(**TOPK, checkpoint=path)
        return True

    cfrl.run(**TOPK, checkpoint=path, callback=intrude)
    assert "is in use" in capsys.readouterr().err
    assert (saved_rounds(path), os.listdir(path.parent)) == (1, [path.name])
    assert_same(cfrl.run(**TOPK, checkpoint=path), cfrl.run(**TOPK))
