"""A run on Box observations is the same however its agents are placed, stopped or stored."""

import json
import pickle
import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from boxes import Corridor, Spoilt
from clusters import Cluster
from gymnasium.vector import SyncVectorEnv
from matplotlib import pyplot

import cfrl
from cfrl.cli import main

needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs the extra deep")
BOTH = ["linear", pytest.param("deep", marks=needs_torch)]
SHORT = {
    "agents": 3,
    "gamma": 0.9,
    "seed": 0,
    "rounds": 8,
    "copies": 2,
    "local_steps": 8,
    "evaluate_every": 3,
}
LONGER = SHORT | {"copies": 8, "local_steps": 24}  # enough for a policy that takes both actions
SAMPLES = Path(__file__).parents[3] / "samples"


def assert_same(first, second):
    for name in ("q", "returns", "evaluations", "total_bits", "samples", "update_size"):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name), err_msg=name)
    np.testing.assert_array_equal(first._policy.range.bounds, second._policy.range.bounds)


@pytest.mark.parametrize(
    ("algorithm", "keywords", "tolerance"),
    [
        ("linear", {"participation": 0.6, "dropout": 0.3}, 0),
        ("linear", {"features": "fourier"}, 0),
        pytest.param(
            "deep", {"compressor": "none", "downlink": "none", "participation": 0.6}, 1e-4, marks=needs_torch
        ),
    ],
)
def test_agents_apart_learn_what_they_learn_together(algorithm, keywords, tolerance):
    worlds, keywords, last = [Corridor(length, bounded=False) for length in (3, 4, 5)], SHORT | keywords, {}
    cfrl.run(worlds, algorithm, callback=last.__setitem__, **keywords)
    server = cfrl.Server((1, 2), algorithm, **keywords)
    agents = [cfrl.Agent(world, index, algorithm, **keywords) for index, world in enumerate(worlds)]
    for round in range(server.rounds):
        asked = server.participants(round)
        server.collect(round, {i: agents[i].respond(round, server.broadcast(round, i)) for i in asked})
        if round == 3:
            state, agents[1] = agents[1].state(), cfrl.Agent(worlds[1], 1, algorithm, **keywords)
            agents[1].restore(state)
    assert last[8].any()
    np.testing.assert_allclose(server.q, last[8], rtol=0, atol=tolerance)


class Plant(Corridor):
    """There is only one, and it counts its steps."""

    steps = 0

    def step(self, action):
        self.steps += 1
        return super().step(action)

    def __deepcopy__(self, memo):
        raise TypeError("there is only one")


@pytest.mark.parametrize("algorithm", BOTH)
@pytest.mark.parametrize("count", [1, 2], ids=["single", "vector"])
def test_a_live_agent_plays_the_environment_itself_and_restarts_with_a_new_episode(algorithm, count):
    plants, keywords = [Plant(spread=1) for _ in range(count)], SHORT | {"agents": 1, "rounds": 20}
    env = SyncVectorEnv([lambda one=one: one for one in plants]) if count > 1 else plants[0]
    server = cfrl.Server((1, 2), algorithm, **keywords)
    agent, steps = cfrl.Agent(env, 0, algorithm, copy=False, **keywords), [0]
    for round in range(server.rounds):
        server.collect(round, {0: agent.respond(round, server.broadcast(round, 0))})
        steps.append(sum(plant.steps for plant in plants))
        if round == 4:
            state, agent = agent.state(), cfrl.Agent(env, 0, algorithm, copy=False, **keywords)
            agent.restore(state)
            assert sum(plant.steps for plant in plants) == steps[-1]
    # Of copies x local_steps, every fifth at most only begins an episode.
    assert all(12 <= taken <= 16 for taken in np.diff(steps)[[1, 2, 4, 5, 7]])
    assert [server.act([cell]) for cell in range(4)] == [1] * 4


@pytest.mark.parametrize(
    ("env", "algorithm", "keywords", "observations"),
    [
        ("CartPole-v1", "linear", LONGER, np.random.default_rng(0).normal(0, 0.2, (50, 4))),
        ("NoisyGrid-5x5-v0", "compfedrl", {"agents": 3, "rounds": 8, "seed": 0, "gamma": 0.8}, range(25)),
    ],
    ids=["weights", "table"],
)
def test_a_server_acts_as_the_result_does(env, algorithm, keywords, observations):
    result, server = cfrl.run(env, algorithm, **keywords), cfrl.Server(env, algorithm, **keywords)
    agents, first = [cfrl.Agent(env, index, algorithm, **keywords) for index in range(3)], server.state()
    before = [server.act(one) for one in observations]
    for round in range(server.rounds):
        server.collect(round, {i: agents[i].respond(round, server.broadcast(round)) for i in range(3)})
    assert [server.act(one) for one in observations] == [result.act(one) for one in observations] != before
    server.restore(first)
    assert [server.act(one) for one in observations] == before


def test_a_bad_report_or_broadcast_is_refused_and_changes_nothing():
    keywords = SHORT | {"agents": 1, "stretch": False}
    server, agent = cfrl.Server((1, 2), "linear", **keywords), cfrl.Agent(Corridor(), 0, "linear", **keywords)
    data, bits = server.broadcast(0)
    for head in (b"\0", b"\x09", b"\1" + np.float32([1, 1]).tobytes()):
        with pytest.raises(ValueError, match=r"range|low < high|queries"):
            agent.respond(0, (head + data[1:], bits + 8 * len(head) - 8))
    data, bits = agent.respond(0, (data, bits))
    for answer in ((data[:5], 40), (data[:8] + np.float32(np.nan).tobytes() + data[12:], bits)):
        with pytest.raises(ValueError, match="the report of agent 0 in round 0 is refused"):
            server.collect(0, {0: answer})
    server.collect(0, {0: (data, bits)})
    assert server.broadcast(1)[0][:9] == b"\1" + np.float32([0, 4]).tobytes()


def test_dask_gives_the_same(tmp_path):
    pytest.importorskip("distributed")
    with Cluster(tmp_path, workers=["a", "b"]) as cluster, cluster.client() as client:
        here = cfrl.run("CartPole-v1", "linear", **SHORT)
        assert_same(cfrl.run("CartPole-v1", "linear", client=client, **SHORT), here)
        pinned = cfrl.run([Corridor] * 3, "linear", client=client, workers=["a", "b", "a"], **SHORT)
        assert_same(pinned, cfrl.run(Corridor(), "linear", **SHORT))
        if find_spec("torch"):  # whose sums depend on how many agents share a pass
            plain, there = SHORT | {"compressor": "none", "downlink": "none"}, {"client": client}
            first, second = (cfrl.run("CartPole-v1", "deep", **plain | where) for where in ({}, there))
            assert second.engine == "dask"
            np.testing.assert_allclose(second.q, first.q, rtol=0, atol=1e-4)


@pytest.mark.parametrize("algorithm", BOTH)
@pytest.mark.parametrize(
    ("env", "stop", "rule"),
    [("CartPole-v1", 4, "mean"), (Corridor(bounded=False), 1, "mean"), (Corridor(), 5, "median")],
)
def test_a_resumed_run_is_the_unbroken_one(tmp_path, algorithm, env, stop, rule):
    keywords = SHORT | {"participation": 0.6, "aggregator": rule, "checkpoint": tmp_path / "run.ckpt"}
    assert cfrl.run(env, algorithm, callback=lambda round, q: round == stop, **keywords).rounds == stop
    assert_same(
        cfrl.run(env, algorithm, **keywords), cfrl.run(env, algorithm, **keywords | {"checkpoint": None})
    )


def test_a_checkpoint_knows_another_world_and_one_that_does_not_repeat(tmp_path):
    keywords = SHORT | {"checkpoint": tmp_path / "run.ckpt", "callback": lambda round, q: round == 2}
    cfrl.run(Corridor(4), "linear", **keywords)
    with pytest.raises(ValueError, match="other dynamics"):
        cfrl.run(Corridor(3), "linear", **keywords)

    rng, keywords["checkpoint"] = np.random.default_rng(0), tmp_path / "noisy.ckpt"
    noisy = Spoilt(lambda seen, *rest: (seen + rng.random(), *rest))
    cfrl.run(noisy, "linear", **keywords)
    with pytest.warns(RuntimeWarning, match="does not repeat an episode"):
        assert cfrl.run(noisy, "linear", **keywords).rounds == 8


def test_a_checkpoint_refuses_more_rounds_since_the_schedules_stretch_over_them(tmp_path):
    keywords = SHORT | {"checkpoint": tmp_path / "run.ckpt"}
    cfrl.run(Corridor(), "linear", **keywords | {"rounds": 2})
    with pytest.raises(ValueError, match="rounds was 2, not 3"):
        cfrl.run(Corridor(), "linear", **keywords | {"rounds": 3})


def small(inputs, actions):
    import torch

    return torch.nn.Linear(inputs, actions)


SMALL = {"linear": {"features": "fourier"}, "deep": {"network": small}}


@pytest.mark.parametrize("algorithm", BOTH)
def test_a_stored_checkpoint_goes_on(tmp_path, algorithm):
    path, seen = shutil.copy(SAMPLES / f"checkpoint-1-{algorithm}.npz", tmp_path), {}
    keywords = SHORT | SMALL[algorithm] | {"compressor": "none", "downlink": "none"}
    with pytest.warns(RuntimeWarning, match="other random streams"):
        resumed = cfrl.run(Corridor(), algorithm, checkpoint=path, callback=seen.__setitem__, **keywords)
    assert min(seen) >= 4
    keywords |= {"stretch": False, "exploration_steps": 1}
    np.testing.assert_allclose(resumed.q, cfrl.run(Corridor(), algorithm, **keywords).q, rtol=0, atol=1e-4)


def test_a_sweep_runs_and_keeps_its_runs(tmp_path):
    shared = {name: value for name, value in SHORT.items() if name != "seed"} | {"algorithm": "linear"}
    arguments = "CartPole-v1", {"features": ["tiles", "fourier"]}
    first = cfrl.sweep(*arguments, seeds=1, out=tmp_path, **shared)
    files = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.npz")}
    cfrl.sweep(*arguments, seeds=1, out=tmp_path, **shared)
    assert len(files) == 2
    assert files == {path: path.stat().st_mtime_ns for path in files}
    assert (first.to_frame()["best_return"] > 8).all()
    assert f"while exploring, {first.to_frame()['best_return'][0]:.3g} by the result's policy" in repr(first)


@pytest.mark.parametrize("algorithm", BOTH)
def test_a_result_is_saved_shown_and_repeated(tmp_path, algorithm):
    result = cfrl.run("CartPole-v1", algorithm, **SHORT)
    result.save(tmp_path / "run.npz")
    loaded = cfrl.load(tmp_path / "run.npz")
    for other in (loaded, pickle.loads(pickle.dumps(result)), cfrl.run("CartPole-v1", **loaded.config)):
        assert_same(other, result)
    assert str(loaded) == str(result)
    assert np.flatnonzero(loaded.to_frame()["evaluations"].notna()).tolist() == [3, 6, 7]
    figure = loaded.plot()
    assert figure.axes[1].lines[1].get_xdata().tolist() == result.total_bits[[3, 6, 7]].tolist()
    pyplot.close(figure)


def test_members_for_tables_and_wrong_arguments_say_so():
    result, table = cfrl.run(Corridor(), "linear", **SHORT), cfrl.run("FrozenLake-v1", agents=1, rounds=1)
    assert result.q_star is result.rmse is table.returns is None
    with pytest.raises(AttributeError, match=r"has no table.*result\.act"):
        _ = result.policy
    for call, message in [
        (result.policy_table, r"result\.act gives the actions"),
        (lambda: result.plot(y="rmse"), "rmse"),
        (lambda: result.act([1, 2]), "observation must be 1 finite numbers"),
        (lambda: result.act([np.nan]), "observation must be 1 finite numbers"),
        (lambda: result.act([1], [0, 0]), "action_mask must allow an action"),
        (lambda: cfrl.evaluate("CartPole-v1", result), r"\(1, 2\), but CartPole-v1 has \(4, 2\)"),
        (lambda: cfrl.evaluate("FrozenLake-v1", result), "are discrete"),
        (lambda: cfrl.evaluate("CartPole-v1", table), "policy must be a result of"),
        (lambda: cfrl.solve("CartPole-v1"), "is continuous"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.warns(UserWarning, match="max_steps=2 cut 5 of 5"):
        cfrl.evaluate(Corridor(), result, episodes=5, max_steps=2)


def test_a_users_function_is_given_again_after_loading(tmp_path):
    def features(observation):
        return np.arange(5) == observation

    cfrl.run(Corridor(), "linear", features=features, **SHORT).save(path := tmp_path / "run.npz")
    with pytest.raises(ValueError, match=r"cfrl\.load\(path, features=\.\.\.\)"):
        cfrl.load(path).act([3])
    assert cfrl.load(path, features=features).act([3]) == 1
    with pytest.raises(ValueError, match="features has 2 parameters, but the result has 10"):
        cfrl.load(path, features=lambda x: x)
    with pytest.raises(ValueError, match="network must be left out"):
        cfrl.load(path, network=features)


@pytest.mark.parametrize("family", ["tiles", "fourier", pytest.param("perceptron", marks=needs_torch)])
def test_the_samples_of_version_2_still_balance_the_pole(family):
    result = cfrl.load(SAMPLES / f"result-v2-{family}.npz")
    assert cfrl.evaluate("CartPole-v1", result, 1, episodes=5, seed=0).value == 500


@pytest.mark.parametrize(
    "changes",
    [
        {"bounds": np.zeros((2, 4), np.float32)},
        {"bounds": np.ones(3)},
        {"q": np.full(512, np.nan, np.float32)},
        {"q": np.zeros(7, np.float32)},
        {"returns": np.zeros(2)},
        {"header": {"family": "os.system"}},
        {"header": {"actions": 0}},
    ],
    ids=str,
)
def test_a_damaged_file_is_refused(tmp_path, changes):
    with np.load(SAMPLES / "result-v2-fourier.npz") as file:
        header = json.dumps(json.loads(file["header"].tobytes()) | changes.get("header", {}))
        np.savez(
            tmp_path / "run.npz", **{**file, **changes, "header": np.frombuffer(header.encode(), np.uint8)}
        )
    with pytest.raises(ValueError, match="is damaged"):
        cfrl.load(tmp_path / "run.npz")


def test_the_command(tmp_path, capsys):
    np.save(tmp_path / "bounds.npy", [[-2] * 4, [2] * 4])
    flags = f"--algorithm linear --agents 2 --rounds 3 --features fourier --bounds {tmp_path / 'bounds.npy'}"
    assert main(["run", "CartPole-v1", *flags.split(), "--json", "--out", str(tmp_path / "run.npz")]) == 0
    printed, score = json.loads(capsys.readouterr().out), cfrl.load(tmp_path / "run.npz").score
    assert (printed["best_return"], *printed["return_interval"]) == (score.value, *score.interval)
