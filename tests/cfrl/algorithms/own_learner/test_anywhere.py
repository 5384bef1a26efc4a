"""A run of a user's learner is the same however its agents are placed or stopped."""

from functools import partial

import numpy as np
import pytest
from boxes import Corridor, Spoilt
from clusters import Cluster
from hubs import Network
from own_learners import Averager, Resumable, Tabular
from run_cases import stop_at

import cfrl

SHORT = {"agents": 3, "gamma": 0.9, "seed": 0, "rounds": 8, "steps": 7}


def assert_same(first, second):
    # Under masks, a new process agrees on keys again.
    bits = ["downlink_bits"] if first.config.secure else []
    assert first.to_frame().drop(columns=bits).equals(second.to_frame().drop(columns=bits))
    np.testing.assert_array_equal(first.q, second.q)


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"participation": 0.6, "dropout": 0.2},
        {"secure": True},
        {"secure": True, "dropout": 0.4},
        {"aggregator": "median"},
    ],
    ids=str,
)
def test_with_state_and_restore_a_resumed_run_is_the_unbroken_one(tmp_path, keywords):
    path, keywords = tmp_path / "run.ckpt", SHORT | keywords | {"shape": (6, 2)}
    assert cfrl.run(Corridor(), Resumable, checkpoint=path, callback=stop_at(3), **keywords).rounds == 3
    assert_same(cfrl.run(Corridor(), Resumable, checkpoint=path), cfrl.run(Corridor(), Resumable, **keywords))


def test_a_finished_checkpoint_can_be_extended_and_knows_its_settings(tmp_path):
    keywords = SHORT | {"checkpoint": tmp_path / "run.ckpt"}
    assert cfrl.run(Corridor(), Resumable, **keywords | {"rounds": 4}).score
    assert_same(cfrl.run(Corridor(), Resumable, **keywords), cfrl.run(Corridor(), Resumable, **SHORT))
    for changed, message in [({"steps": 9}, "steps was 7, not 9"), ({"rounds": 7}, "finished 8 rounds")]:
        with pytest.raises(ValueError, match=message):
            cfrl.run(Corridor(), Resumable, **keywords | changed)


def test_without_them_it_goes_on_from_the_weights_and_says_so(tmp_path):
    keywords = SHORT | {"checkpoint": tmp_path / "run.ckpt", "steps": 40}
    stopped = cfrl.run(Corridor(spread=1), Tabular, callback=stop_at(7), **keywords)
    with pytest.warns(
        RuntimeWarning, match="after round 7 from the weights alone, since Tabular has no state"
    ):
        resumed = cfrl.run(Corridor(spread=1), Tabular, **keywords)
    assert resumed.update_size[8] < np.abs(stopped.q).mean() / 4
    assert (resumed.to_frame()["calls"][8], resumed.score.value, len(resumed.warnings)) == (8, -4, 1)


def test_an_environment_that_does_not_repeat_itself_is_pointed_out(tmp_path):
    rng, keywords = np.random.default_rng(0), SHORT | {"checkpoint": tmp_path / "run.ckpt"}
    noisy = Spoilt(lambda seen, *rest: (seen + rng.random() / 2, *rest))
    cfrl.run(noisy, Resumable, callback=stop_at(3), **keywords)
    with pytest.warns(RuntimeWarning, match="with new episodes"):
        cfrl.run(noisy, Resumable, **keywords)


class Unseeded(Averager):
    def __init__(self, env, seed):
        super().__init__(env, seed=None)


@pytest.mark.parametrize("keywords", [{}, {"participation": 0.5}], ids=str)
def test_agents_on_other_hosts_get_first_weights_that_they_cannot_make(keywords):
    keywords = keywords | {"agents": 2, "seed": 0, "rounds": 30, "compressor": "none"}
    server = cfrl.Server(np.zeros(3), Unseeded, **keywords)
    agents = [cfrl.Agent(np.array([1.0, 2, 3]), index, Unseeded, **keywords) for index in range(2)]
    agents[0].check(server.terms())
    for round in range(server.rounds):
        asked = server.participants(round)
        server.collect(round, {i: agents[i].respond(round, server.broadcast(round, i)) for i in asked})
    assert server.act([1, 1, 1]) == pytest.approx(6, abs=0.01)
    with pytest.raises(ValueError, match="weights"):
        cfrl.Agent(np.zeros(4), 0, Unseeded, **keywords).check(server.terms())


def test_dask_gives_the_same(tmp_path):
    here = cfrl.run(Corridor(), Resumable, **SHORT)
    with Cluster(tmp_path, workers=["a", "b"]) as cluster, cluster.client() as client:
        assert_same(cfrl.run(Corridor(), Resumable, client=client, **SHORT), here)
        pinned = {"client": client, "workers": ["a", "b", "a"]}
        assert_same(cfrl.run([Corridor] * 3, Resumable, **SHORT | pinned), here)
        data = [partial(np.full, 2, float(agent)) for agent in range(3)]
        result = cfrl.run(data, Averager, rounds=30, seed=0, **pinned)
        np.testing.assert_allclose(result.weights["w"], 1, atol=0.01)


def test_a_hub_gives_the_same(tmp_path):
    keywords = {name: value for name, value in SHORT.items() if name != "agents"} | {"secure": True}
    with Network(tmp_path) as network:
        network.init(Corridor(), algorithm=Resumable, **keywords)
        result = network.run(Corridor(), algorithm=Resumable)
    here = cfrl.run(Corridor(), Resumable, agents=2, **keywords)
    np.testing.assert_array_equal(result.q, here.q)
    assert result.score.value == here.score.value
    assert result.to_frame()["calls"][8] == 8


def test_a_hubs_sites_get_first_weights_from_its_folder(tmp_path):
    with Network(tmp_path) as network:
        with pytest.raises(ValueError, match="rate cannot be sent to the sites"):
            network.init(np.zeros(2), algorithm=Averager, rate={"first": 1})
        network.init(np.zeros(2), algorithm=Averager, rounds=30, rate=0.2, secure=None)
        result = network.run([np.array([1.0, 2]), np.array([3.0, 6])], algorithm=Averager)
    assert result.config.secure
    np.testing.assert_allclose(result.weights["w"], [2, 4], atol=0.1)


def test_a_run_that_a_sweep_reuses_can_act(tmp_path):
    arguments = SHORT | {"seeds": 1, "out": tmp_path, "threads": 1, "personal": True}
    del arguments["seed"]
    first, again = (cfrl.sweep(Corridor(), {"algorithm": Tabular}, **arguments) for _ in range(2))
    seen, _ = Corridor().reset(seed=0)
    assert again.reused == 1
    assert again.results[0].act(seen) == first.results[0].act(seen)
    assert again.results[0].personal[1].act(seen) == first.results[0].personal[1].act(seen)


def test_masks_do_not_lose_the_samples_of_lost_answers():
    result = cfrl.run(Corridor(), Tabular, secure=True, dropout=0.3, **SHORT | {"rounds": 20})
    first = np.flatnonzero(result.samples)[0]
    assert (result.update_size[first:] == 0).any()  # a round without a quorum
    np.testing.assert_allclose(np.diff(result.samples[first - 1 :]), SHORT["steps"])


def test_a_sweep_varies_its_settings_beside_a_built_in_algorithm(tmp_path):
    grids = [{"algorithm": Tabular, "steps": [1, 40]}, {"algorithm": "linear"}]
    arguments = {"seeds": 1, "out": tmp_path, "agents": 2, "rounds": 10, "gamma": 0.9, "threads": 1}
    frame = cfrl.sweep(Corridor(spread=1), grids, **arguments).to_frame()
    assert frame["best_return"].tolist() == [-12, -4, -4]
    files = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.npz")}
    cfrl.sweep(Corridor(spread=1), grids, **arguments)
    assert files == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.npz")}
