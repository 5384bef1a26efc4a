"""Every algorithm gives through a hub what it gives in one process."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from boxes import Corridor as BoxCorridor
from hubs import GRID
from own_algorithms import TwoMomenta
from random_mdps import random_mdp
from run_cases import Corridor, Ring, Rounding
from site_logs import lakes, log_of, ward

import cfrl
from cfrl.compressors import TopK

THREE = "north south east"
SLIPPERY = [gymnasium.make(GRID, slip=slip) for slip in (0, 0.1, 0.2)]
CASES = {
    "both links": (SLIPPERY, {"compressor": TopK(7), "downlink": "topk", "downlink_k": 9, "rounds": 6}),
    "absent agents": (GRID, {"participation": 0.6, "dropout": 0.3, "downlink": "rounding", "rounds": 8}),
    "arrays": (GRID, {"q0": np.ones((25, 4)), "learning_rate": [0.5, 0.2, 0.1], "rounds": 3}),
    "simulator": (Ring(), {"compressor": "lq", "norm": np.inf, "rounds": 4}),
    "speedy": (GRID, {"algorithm": "speedy", "gamma": 0.5, "rounds": 9, "aggregator": "median"}),
    "fewshot": (SLIPPERY, {"algorithm": "fewshot", "samples": 50, "corrections": 2}),
    "importance": (SLIPPERY, {"algorithm": "fedasynq", "local_steps": 50, "rounds": 4}),
    "live": (Corridor(), {"gamma": 0.8, "local_steps": 20, "averaging": "equal", "rounds": 4}),
    "linear": ("CartPole-v1", {"algorithm": "linear", "rounds": 5, "evaluate_every": 2, "local_steps": 8}),
}


def assert_same(result, expected, series=("q", "uplink_bits", "downlink_bits", "samples", "update_size")):
    for name in series:
        np.testing.assert_array_equal(getattr(result, name), getattr(expected, name), name)
    assert result.config == expected.config


@pytest.mark.parametrize("case", CASES)
def test_the_table_and_the_bits_are_those_of_one_process(net, case):
    env, settings = CASES[case]
    net.init(env, THREE, **settings)
    result, expected = net.run(env), cfrl.run(env, agents=3, seed=3, **settings)
    assert_same(result, expected)
    assert result.engine == "hub"
    for site in net.sites:
        assert_same(net.result(site), expected)


def test_deep(net):
    pytest.importorskip("torch")
    settings = {"algorithm": "deep", "rounds": 3, "local_steps": 4, "copies": 2, "evaluation_episodes": 1}
    net.init((4, 2), "north", **settings)
    result, expected = net.run("CartPole-v1"), cfrl.run("CartPole-v1", agents=1, seed=3, **settings)
    assert_same(result, expected)
    assert net.result("north").act(np.ones(4)) == expected.act(np.ones(4))


def test_linear_sites_with_live_environments_under_masks(net):
    net.init((1, 2), algorithm="linear", secure=True, rounds=12, copies=2, evaluate_every=4)
    net.run(BoxCorridor())
    assert [net.result("south").act([cell]) for cell in range(4)] == [1] * 4


def test_infeasible_actions_stay_infeasible(net):
    mdp = cfrl.MDP.from_arrays([[[1], [1]]], [[-1, -np.inf]])
    net.init(np.array([[True, False]]), "north", rounds=3)
    assert_same(net.run(mdp), cfrl.run(mdp, agents=1, seed=3, rounds=3))
    assert net.result().q[0, 1] == -np.inf


def test_objects_of_your_own_are_given_to_each_side(net):
    own = {"algorithm": TwoMomenta(size=2), "compressor": Rounding(0.01)}
    net.init(rounds=4, **own)
    assert "no code travels" in net.serve(algorithm=TwoMomenta).ends(2)
    hub = net.serve(**own)
    assert "give --algorithm FILE.py:CLASS to north" in net.join("north", compressor=Rounding(0.01)).ends(2)
    assert "size is 3 here, and 2 there" in net.join("north", **own | {"algorithm": TwoMomenta()}).ends(2)
    for process in (net.join("north", **own | {"algorithm": TwoMomenta}), net.join("south", **own), hub):
        process.ends()
    assert_same(net.result(), cfrl.run(GRID, agents=2, seed=3, rounds=4, **own))


def test_a_site_is_told_what_the_policy_is_worth_in_its_own_world(net):
    worlds = [random_mdp(np.random.default_rng(1), 5, 3)] * 2
    solution = cfrl.solve(worlds[0], gamma=0.8)
    net.init(worlds[0], gamma=0.8, rounds=3, q_star=solution)
    expected = cfrl.run(worlds, gamma=0.8, seed=3, rounds=3)
    np.testing.assert_allclose(net.run(worlds).rmse, expected.rmse)
    assert net.result().value is None
    assert net.result("south").value == pytest.approx(expected.value)


def test_logs_settle_their_labels_and_their_range(net):
    logs = [ward("north"), ward("south")]
    net.init(None, algorithm="offline")
    result, expected = net.run(logs), cfrl.run(logs, "offline", seed=3)
    assert_same(result, expected)
    assert net.result("north").policy_table().to_csv() == expected.policy_table().to_csv()


def test_the_hub_names_a_log_that_shares_no_state_with_the_others(net, caplog):
    logs = [log_of([(state, "wait", 1, None, True)]) for state in ("low", "low", 0)]
    net.init(None, THREE, algorithm="offline", rounds=1)
    net.run(logs)
    output = caplog.text
    assert ("has any of the states of east." in output, output.count("has any of")) == (True, 1)


@pytest.mark.parametrize("value_range", [None, (-1, 1)])
def test_a_log_with_another_label_is_refused(net, value_range):
    labels = {"states": ["low", "high"], "actions": ["wait", "treat", "=treat"]}
    net.init(None, algorithm="offline", value_range=value_range, **labels)
    hub, north = net.serve(), net.join("north", ward("north"))
    assert "'ward', which is not among the" in net.join("south", ward("south")).ends(2)
    wider = log_of([("high", "wait", 1, None, True)], states=["high", "home"])
    assert "'home', which is not among the" in net.join("south", wider).ends(2)
    assert value_range is None or "ward" not in hub.output
    for process in (net.join("south", log_of([("high", "wait", 1, None, True)])), north, hub):
        process.ends()
    assert list(net.result().coverage.states.values) == ["low", "high"]
    assert net.result().coverage.counts.tolist() == [[20, 0, 0], [1, 20, 0]]


def test_with_a_deadline_logs_begin_without_a_site_that_is_away(net):
    logs = lakes(2, 50)
    net.init(None, THREE, algorithm="offline", rounds=3, deadline=0.2, quorum=2)
    for process in (net.join("north", logs[0]), net.join("south", logs[1]), net.serve()):
        process.ends()
    assert net.result().coverage.counts.sum() == sum(len(log.state) for log in logs)


def test_the_status_names_a_site_that_lies(net):
    sites = "a b c d e"
    settings = {"algorithm": "speedy", "gamma": 0.5, "rounds": 9, "aggregator": "trimmed"}
    honest = random_mdp(np.random.default_rng(0), 40, 4, noise=True)
    worlds = [honest, honest, replace(honest, reward=honest.reward + 5), honest, honest]
    net.init(honest, sites, **settings)
    result = net.run(worlds)
    assert_same(result, cfrl.run(worlds, seed=3, **settings))
    status = net.status()["sites"]
    assert [site for site in status if status[site]["suspect"]] == ["c"]
    assert "suspect: " in status["c"]["note"]
    assert list(result.suspects) == [2]


def test_a_personal_policy_is_made_at_its_site_and_stays_there(net):
    settings = {"algorithm": "speedy", "gamma": 0.3, "rounds": 12, "personal": True}
    net.init(SLIPPERY, THREE, secure=None, **settings)
    result, expected = net.run(SLIPPERY), cfrl.run(SLIPPERY, seed=3, secure=True, **settings)
    assert_same(result, expected)
    assert result.personal is None
    for site, own in zip(net.sites, expected.personal, strict=True):
        (personal,) = net.result(site).personal
        np.testing.assert_array_equal(personal.q, own.q)
        assert (personal.agent, personal.value) == (own.agent, own.value)
