"""Kills, cuts, slow sites and lost states."""

import json
import math
import random
import shutil
import signal
import time
from dataclasses import dataclass

import gymnasium
import numpy as np
import pytest
from hubs import GRID, Gated, all_end, until
from relay import Relay
from site_logs import lakes, simpsons_sites

import cfrl
from cfrl.network.hub_state import PAGE

THREE = "north south east"
LINKS = {"compressor": "topk", "k": 7, "downlink": "topk", "downlink_k": 9}
STORMS = {
    "both links": LINKS | {"rounds": 60},
    "two exchanges": LINKS | {"algorithm": "fedasynq", "local_steps": 30, "rounds": 30},
    "secure": {"algorithm": "speedy", "gamma": 0.5, "secure": True, "quorum": 2, "rounds": 15},
    "logs": {"algorithm": "offline", "gamma": 0.99, "rounds": 40},
}


@dataclass(frozen=True)
class Exploring(Gated):
    epsilon: float = 0.1


def storm(relay, hub, sites, chance):
    """Kill and cut, each time after some more traffic. The relay lets no run outpace a slow test."""
    victims = [hub, hub, hub, *sites, *sites, None, None]
    chance.shuffle(victims)
    for victim in victims:
        moment = relay.chunks + chance.randrange(10, 40)
        relay.most = moment + 10
        until(lambda: relay.chunks >= moment or not hub.alive, pause=0.003)  # noqa: B023
        time.sleep(chance.uniform(0, 0.005))
        if victim:
            victim.kill()
            victim.start()
        else:
            relay.cut()
    relay.most = math.inf


@pytest.mark.parametrize("case", STORMS)
def test_kills_and_cuts_at_random_moments_change_nothing(net, case):
    settings, chance = STORMS[case], random.Random(case)
    envs = lakes(3, 100) if case == "logs" else [GRID] * 3
    relay = net.enter_context(Relay(net.address, delay=0.003))
    net.init(None if case == "logs" else GRID, THREE, address=relay.address, **settings)
    hub, sites = net.serve(), [net.join(site, env) for site, env in zip(net.sites, envs, strict=True)]
    storm(relay, hub, sites, chance)
    for process in (hub, *sites):
        assert "afresh" not in process.ends()
    assert "going on after round" in hub.output
    expected = cfrl.run(envs, seed=3, **settings)
    sent = expected._for_members()
    for side in ("hub", *net.sites):
        np.testing.assert_array_equal(net.result(side).q, (expected if side == "hub" else sent).q)
        np.testing.assert_array_equal(net.result(side).uplink_bits, expected.uplink_bits)
    assert b"NoisyGrid" not in relay.seen
    assert b"Bearer" not in relay.seen


@pytest.mark.parametrize("secure", [False, True])
def test_under_a_deadline_both_sides_agree_on_which_answers_have_counted(net, secure):
    relay = net.enter_context(Relay(net.address, delay=0.003))
    settings = {"algorithm": "speedy", "rounds": 30 if secure else 100, "secure": secure}
    net.init(GRID, THREE, address=relay.address, deadline=0.03, quorum=2, **settings)

    def serve_and_keep_the_state(folder=net.hub, address=net.address):
        cfrl.network.ending.STATE = "nothing"
        cfrl.network.serve(folder, listen=address)

    hub, sites = net.start("hub", serve_and_keep_the_state), [net.join(site) for site in net.sites]
    storm(relay, hub, sites, random.Random(1))
    hub.ends()
    hub.start()  # for any site that was away at the end
    for process in (*sites, hub):
        assert "afresh" not in process.ends()
    # Each site's claim is the sum of its answers that have counted, as it sees them and as the hub does.
    claims, server = [], dict(np.load(net.hub / "state.npz"))
    for site, counted in zip(net.sites, server["sites"][1], strict=True):
        with np.load(next(net.folder.glob(f"{site}/state-*.npz"))) as state:
            taken = json.loads(state["header"].tobytes())["answered"] == counted
            claims.append(state["agent/tracked" if taken else "agent/tracked_before"])
    if secure:
        np.testing.assert_allclose(server["server/claims_moved"], np.sum(claims, axis=0), atol=1e-4)
    else:
        np.testing.assert_array_equal(server["server/claims"], claims)
    assert server["sites"][2].sum() > 0


def gated(net, rounds=8, sites="north south", **settings):
    net.init(sites=sites, algorithm=Gated(), rounds=rounds, **LINKS | settings)


def start(net):
    return net.serve(algorithm=Gated), *(net.join(site, algorithm=Gated) for site in net.sites)


def by_hand(rounds, missing, agents=2, **settings):
    """Return the table of a run in which `missing` says for some (round, agent) "late" or "away"."""
    settings |= LINKS | {"algorithm": Gated(), "agents": agents, "gamma": 0.8, "seed": 3, "rounds": rounds}
    server, sites = cfrl.Server((25, 4), **settings), [cfrl.Agent(GRID, i, **settings) for i in range(agents)]
    for round in range(rounds):
        asked = [i for i in range(agents) if missing.get((round, i)) != "away"]
        answers = {i: sites[i].respond(round, server.broadcast(round, i)) for i in asked}
        for i in asked:
            if missing.get((round, i)) == "late":
                del answers[i]
                sites[i].discard(round)
        server.collect(round, answers)
    return server.q


def test_an_answer_that_the_hub_has_lost_is_sent_again_and_not_made_again(net):
    gated(net)
    net.hold("south", 3)
    hub, north, south = start(net)
    net.reaches("south", 3)
    until(lambda: [net.status()[key] for key in ("round", "waiting_for")] == [3, ["south"]])
    for process in (hub, north):
        process.kill()
    north.start()
    north.says("is away")
    hub.start()
    net.release("south", 3)
    for process in (hub, north, south):
        process.ends()
    assert {marks.read_text() for marks in net.folder.glob("*.in.*")} == {"x"}
    np.testing.assert_array_equal(net.result().q, by_hand(8, {}))


def test_a_late_answer_is_not_averaged_into_the_next_round(net):
    gated(net, quorum=1)
    net.hold("south", 3)
    net.hold("north", 4)
    hub = net.serve_until_told(algorithm=Gated)
    north, south = (net.join(site, algorithm=Gated) for site in net.sites)
    net.reaches("south", 3)
    net.pass_deadline()
    net.reaches("north", 4)
    net.release("south", 3)
    net.release("north", 4)
    assert "round 4 has closed without this site's answer" in south.ends()
    assert "the answer of south to round 4 came too late" in hub.ends()
    north.ends()
    np.testing.assert_array_equal(net.result().q, by_hand(8, {(3, 1): "late"}, quorum=1))
    assert [site["missed"] for site in net.status()["sites"].values()] == [0, 1]
    assert (
        net.result().uplink_bits[-1]
        == cfrl.run(GRID, **{**net.result().config} | {"algorithm": Gated()}).uplink_bits[-1]
    )


def test_a_site_that_is_away_is_waited_for_once(net):
    gated(net, rounds=20, deadline=0.3, quorum=1)
    hub, north = net.serve(algorithm=Gated), net.join("north", algorithm=Gated)
    north.ends()
    assert hub.ends().count("has closed without south") == 1
    away = {(round, 1): "away" for round in range(20)}
    np.testing.assert_array_equal(net.result().q, by_hand(20, away, quorum=1))
    south = net.status()["sites"]["south"]
    assert (south["missed"], south["last_seen"], south["bytes_up"]) == (20, None, 0)
    assert net.result().downlink_bits[-1] < cfrl.run(GRID, agents=2, rounds=20, **LINKS).downlink_bits[-1]

    assert "serve the hub again" in hub.output
    for process in (net.serve(algorithm=Gated), net.join("south", algorithm=Gated)):
        process.ends()
    np.testing.assert_array_equal(net.result("south").q, net.result().q)
    net.hurry()
    assert "has finished this run already" in net.join("north", algorithm=Gated).ends()  # with no hub
    assert "with another problem" in net.join("north", "NoisyGrid-5x5w-v0", algorithm=Gated).ends(2)


def test_below_the_quorum_the_hub_waits_and_says_for_whom(net):
    net.init(sites=THREE, rounds=3, deadline=0.1, quorum=2)
    hub, north = net.serve(), net.join("north")
    hub.says("round 1: waiting for south, east")
    assert until(lambda: net.status()["waiting_for"] == ["south", "east"])
    assert net.status()["round"] == 0
    for process in (net.join("east"), north, hub):
        process.ends()


def test_a_site_may_compute_for_longer_than_the_keepalive(net):
    gated(net, rounds=2, keepalive=0.5)
    net.hold("south", 1)
    hub, north, south = start(net)
    net.reaches("south", 1)
    time.sleep(1.5)
    net.release("south", 1)
    for process in (north, south, hub):
        process.ends()
    np.testing.assert_array_equal(net.result().q, by_hand(2, {}))
    assert (net.folder / "south.in.1").read_text() == "x"


def test_a_message_may_take_longer_to_cross_than_the_keepalive(net):
    wide = cfrl.MDP.from_arrays(np.ones((1, 30_000, 1)), np.ones((1, 30_000)))
    relay = net.enter_context(Relay(net.address, delay=0.05, chunk=4096))  # 1.5 s for a table
    net.init(wide, "north", address=relay.address, keepalive=0.4, rounds=1)
    all_end(net.join("north", wide), net.serve())
    np.testing.assert_array_equal(net.result().q, cfrl.run(wide, agents=1, seed=3, rounds=1).q)


def test_a_site_leaves_a_link_that_has_gone_dead(net):
    relay = net.enter_context(Relay(net.address))
    net.init(address=relay.address, keepalive=0.3, rounds=1)
    hub, north = net.serve(), net.join("north")
    north.says("in round 1")
    relay.most = 0
    north.says("has ended (nothing came")
    relay.most = math.inf
    for process in (net.join("south"), north, hub):
        process.ends()


def test_a_site_that_hangs_is_dropped_and_comes_back(net):
    gated(net, rounds=3, keepalive=0.3)
    net.hold("south", 1)
    hub, north, south = start(net)
    net.reaches("south", 1)
    south.signal(signal.SIGSTOP)
    hub.says("south has disconnected: nothing came")
    south.signal(signal.SIGCONT)
    net.release("south", 1)
    for process in (north, south, hub):
        process.ends()
    np.testing.assert_array_equal(net.result().q, by_hand(3, {}))


@pytest.mark.parametrize("loss", ["it has lost its state", "its state is an older copy"])
def test_a_site_without_its_state_rejoins_afresh(net, loss):
    gated(net, rounds=7)
    for round in (2, 5):
        net.hold("south", round)
    hub, north, south = start(net)
    net.reaches("south", 2)
    shutil.copytree(net.folder / "south", net.folder / "copy")
    net.release("south", 2)
    net.reaches("south", 5)
    south.kill()
    shutil.rmtree(net.folder / "south")
    if "copy" in loss:
        shutil.copytree(net.folder / "copy", net.folder / "south")
    net.release("south", 5)
    south.start()
    for process in (south, hub):
        assert process.ends().count(f"south rejoins afresh: {loss}") == 1
    assert "afresh" not in north.ends()
    # It has caught up with the downlink, and has lost only its error memory.
    result, unbroken = net.result(), cfrl.run(GRID, Gated(), agents=2, seed=3, rounds=7, **LINKS)
    np.testing.assert_array_equal(result.update_size[:6], unbroken.update_size[:6])
    assert result.update_size[6] != unbroken.update_size[6]
    assert np.diff(result.downlink_bits)[5] > np.diff(unbroken.downlink_bits)[5]
    assert np.diff(result.downlink_bits)[6] == np.diff(unbroken.downlink_bits)[6]


@pytest.mark.parametrize(("secure", "step"), [(None, "hello"), (False, "update")])
def test_logs_begin_again_when_a_site_has_lost_its_state(net, secure, step):
    """The others may have answered the round's question already, which is now another."""
    logs = simpsons_sites()
    net.init(None, algorithm="offline", secure=secure)
    hub, north = net.serve(), net.join("north", logs[0])
    net.join_and_die("south", 2, step, logs[1]).ends(-9)
    next(net.folder.glob("south/state-*.npz")).unlink()
    all_end(net.join("south", logs[1]), north)
    assert "round 3 is left out, since the return of south has changed its broadcast" in hub.ends()
    unbroken = cfrl.run(logs, seed=3, secure=secure is None)
    np.testing.assert_array_equal(net.result().q, unbroken.q)
    assert net.result().gain == unbroken.gain


def test_a_masked_run_on_vectors_goes_on_when_a_site_has_lost_its_state(net):
    """That site needs the observations' range again, and under masks all must get the same broadcast."""
    net.init("CartPole-v1", secure=None, rounds=6, copies=2, final_episodes=0)
    hub, north = net.serve(), net.join("north", "CartPole-v1")
    net.join_and_die("south", 3, "hello", "CartPole-v1").ends(-9)
    next(net.folder.glob("south/state-*.npz")).unlink()
    all_end(net.join("south", "CartPole-v1"), north)
    assert "round 4 is left out" in hub.ends()
    assert net.result().rounds == 6


def test_a_setting_of_the_users_own_called_epsilon_is_no_privacy(net):
    own = {"algorithm": Exploring()}
    net.init(rounds=4, **own)
    hub, north = net.serve(**own), net.join("north", **own)
    net.join_and_die("south", 1, "update", **own).ends(-9)
    shutil.copytree(net.folder / "south", net.folder / "copy")
    net.join_and_die("south", 3, "update", **own).ends(-9)
    output = all_end(net.join("south", state="copy", **own), north, hub)
    assert "south rejoins afresh: its state is an older copy" in output
    assert "epsilon" not in output


def test_a_few_shot_site_works_its_lost_state_out_again(net):
    settings = {"algorithm": "fewshot", "samples": 20, "corrections": 20}
    relay = net.enter_context(Relay(net.address, delay=0.005))
    relay.most = 60  # some rounds have counted by then, and not all
    net.init(address=relay.address, **settings)
    hub, north, south = net.serve(), net.join("north"), net.join("south")
    until(lambda: relay.chunks >= relay.most)
    south.kill()
    relay.most = math.inf
    shutil.rmtree(net.folder / "south")
    south.start()
    north.ends()
    for process in (south, hub):
        assert "south rejoins afresh" in process.ends()
    np.testing.assert_array_equal(net.result().q, cfrl.run(GRID, agents=2, seed=3, **settings).q)


def test_a_hub_from_an_older_copy_takes_no_answer_to_a_later_round(net):
    gated(net, rounds=14, compressor="none", k=None)
    for round in (9, 11):
        net.hold("south", round)
    hub, north, south = start(net)
    net.reaches("south", 9)
    older = (net.hub / "state.npz").read_bytes()
    net.release("south", 9)
    net.reaches("south", 11)
    hub.kill()
    net.release("south", 11)
    (net.hub / "state.npz").write_bytes(older)
    hub.start()
    for process in (south, north, hub):
        assert "the hub has gone back to an older copy of its folder" in process.ends()
    # Without an error memory, a site that begins afresh has lost nothing.
    np.testing.assert_array_equal(
        net.result().q, cfrl.run(GRID, **{**net.result().config} | {"algorithm": Gated()}).q
    )


def test_the_history_outlasts_a_kill_beyond_its_first_page(net):
    gated(net, rounds=PAGE + 2, sites="north")
    net.hold("north", PAGE)
    hub, north = start(net)
    net.reaches("north", PAGE)
    hub.signal(signal.SIGINT)
    hub.ends(130)
    hub.start()
    net.release("north", PAGE)
    for process in (north, hub):
        process.ends()
    expected = cfrl.run(GRID, Gated(), agents=1, seed=3, rounds=PAGE + 2, **LINKS)
    np.testing.assert_array_equal(net.result().update_size, expected.update_size)


def test_a_site_steps_the_very_environment_and_restarts_with_a_new_episode(net):
    class Till(gymnasium.Env):
        observation_space = action_space = gymnasium.spaces.Discrete(1)

        def __init__(self, dies_at):
            self.pay, self.steps, self.dies_at = 1, 0, dies_at

        def reset(self, *, seed=None, options=None):
            print("reset", flush=True)
            return 0, {}

        def step(self, action):
            self.steps += 1
            if self.steps == self.dies_at:
                signal.raise_signal(signal.SIGKILL)
            return 0, self.pay, False, False, {}

    def site(dies_at):
        env = Till(dies_at)
        env.pay = 5
        cfrl.network.join("hub/invitations/north.json", env, state="north")
        print(f"stepped {env.steps} times")

    rates = {"learning_rate": 1, "server_rate": 1, "gamma": 0}
    net.init((1, 1), "north", algorithm="fedasynq", local_steps=10, rounds=5, **rates)
    hub = net.serve()
    assert net.start("north", lambda: site(25)).ends(-signal.SIGKILL).count("reset") == 1
    output = net.start("north", lambda: site(None)).ends()
    assert ("stepped 30 times" in output, output.count("reset")) == (True, 1)
    hub.ends()
    assert net.result().q.tolist() == [[5]]
