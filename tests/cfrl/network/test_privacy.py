"""Secure sums and differential privacy through a hub."""

import json
import shutil

import numpy as np
import pytest
from commands import output
from hubs import GRID, Gated, GatedHub, until
from site_logs import lakes, log_of

import cfrl
from cfrl.transport.site_folder import SiteFolder

THREE = "north south east"
PRIVATE = {"algorithm": "offline", "value_range": (0, 1), "rounds": 3}


def list_keys(net):
    path = net.folder / "peers.txt"
    path.write_text("".join(f"{site} {output(f'key {net.folder / site}')}" for site in net.sites))
    return path


def spent(net, site):
    with SiteFolder(net.folder / site) as folder:
        return folder.ledger.spent


def test_sites_check_each_others_keys(net):
    net.init(sites=THREE, secure=True, rounds=3)
    peers = list_keys(net)
    hub, north, south = net.serve(), net.join("north", peers=peers), net.join("south", peers=peers)
    impostor = net.join("east", state="impostor")
    for process in (north, south):
        assert "the hub gives agent 2 the key" in process.ends(2)
    assert "taken on the hub's word" in impostor.output
    assert net.status()["round"] == 0
    impostor.kill()
    for process in (*[net.join(site, peers=peers) for site in net.sites], hub):
        assert "hub's word" not in process.ends()
    np.testing.assert_allclose(net.result().q, cfrl.run(GRID, agents=3, seed=3, rounds=3).q, atol=1e-7)
    assert net.result().uplink_bits[-1] > 3 * 64 * 100


def test_a_site_refuses_a_number_that_is_not_the_place_of_its_key(net):
    def serve_with_other_numbers(folder=net.hub):
        honest = cfrl.network.announcement.pack_json
        lie = {"sites": ["north", "east", "south"]}
        cfrl.network.announcement.pack_json = lambda kind, content: honest(kind, content | lie)
        cfrl.network.serve(folder)

    net.init((16, 4), THREE, epsilon=3, secure=True, quorum=2, **PRIVATE)
    peers = list_keys(net)
    net.start("hub", serve_with_other_numbers)
    east = net.join("east", lakes(1, 30)[0], peers=peers, max_epsilon=3)
    assert "makes this site agent 1, and " in east.ends(2)
    assert spent(net, "east") == 0


def test_a_site_with_peers_takes_no_other_run(net):
    net.init(sites=THREE, rounds=1)
    peers = list_keys(net)
    net.serve()
    assert "the run has no secure sum" in net.join("north", peers=peers).ends(2)
    net.close()
    shutil.rmtree(net.hub)
    net.init(secure=True)
    net.serve()
    assert "has 1 other sites, and this site has the keys of 2" in net.join("north", peers=peers).ends(2)


def test_a_secure_round_survives_a_site_that_dies_in_the_middle_of_it(net):
    net.init(sites=THREE, algorithm=Gated(), secure=True, quorum=2, rounds=3)
    for site in net.sites:
        net.hold(site, 1)
    hub = net.serve(algorithm=Gated)
    north, south, east = (net.join(site, algorithm=Gated) for site in net.sites)
    net.reaches("east", 1)
    hub.kill()
    for site in net.sites:
        net.release(site, 1)
    net.hold("east", 1)
    (net.folder / "east.in.1").unlink()
    east.kill()
    east.start()
    hub = net.serve_until_told(algorithm=Gated)
    net.reaches("east", 1)  # it has shared its seeds, and has yet to send its update
    east.kill()
    until(lambda: net.pass_deadline() or not hub.alive, pause=0.3)
    for process in (north, south, hub):
        process.ends()
    assert "begins again" not in hub.output
    settings = {"algorithm": Gated(), "agents": 3, "gamma": 0.8, "seed": 3, "rounds": 3, "quorum": 2}
    server, agents = cfrl.Server((25, 4), **settings), [cfrl.Agent(GRID, i, **settings) for i in range(3)]
    for round, count in enumerate((3, 2, 2)):
        server.collect(round, {i: agents[i].respond(round, server.broadcast(round)) for i in range(count)})
    np.testing.assert_allclose(net.result().q, server.q, atol=1e-7)


def test_a_round_is_unmasked_for_one_set_of_sites_only(net):
    net.init(sites=THREE, algorithm=GatedHub(), secure=True, quorum=2, rounds=2)
    net.hold("hub", 0)
    hub = net.serve(algorithm=GatedHub, deadline=0.1)
    hub.says("waiting for")
    before = (net.hub / "state.npz").read_bytes()
    north, south = (net.join(site, algorithm=GatedHub) for site in ("north", "south"))
    net.reaches("hub", 0)
    hub.kill()
    after = (net.hub / "state.npz").read_bytes()

    (net.hub / "state.npz").write_bytes(before)  # a hub that wants the sum with east as well
    hub, east = net.serve(algorithm=GatedHub), net.join("east", algorithm=GatedHub)
    for process in (north, south):
        assert "already helped to unmask that round, for another set of sites" in process.ends(2)
    hub.kill()
    assert (net.folder / "hub.in.0").read_text() == "x"

    (net.hub / "state.npz").write_bytes(after)
    net.release("hub", 0)
    for process in (hub, north, south):
        process.start()
    for process in (hub, north, south, east):
        process.ends()
    assert "round 1 is left out, since a site has been in a sum of it before" in hub.output


def test_spending_adds_up_over_runs_and_stops_at_the_sites_limit(net):
    logs = lakes(2, 30)
    for run in range(2):
        shutil.rmtree(net.hub, ignore_errors=True)
        net.init((16, 4), epsilon=2, **PRIVATE)
        limit = {} if run else {"max_epsilon": 3}
        for process in (net.join("north", logs[0], **limit), net.join("south", logs[1]), net.serve()):
            process.ends()
        assert net.result("north").privacy.epsilon == 2
        assert spent(net, "north") == pytest.approx((2, 2.9)[run], abs=0.04)
    for refused, settings in {
        "would bring that to 3.": {"epsilon": 2},
        "no differential privacy": {},
    }.items():
        net.close()
        shutil.rmtree(net.hub)
        net.init((16, 4), **PRIVATE | settings)
        net.serve()
        assert refused in net.join("north", logs[0]).ends(2)
    assert spent(net, "north") == spent(net, "south") < 3


def test_a_site_with_a_limit_tells_nothing_of_its_rows(net):
    log = log_of([("secret", "wait", 1, None, True, 0)])
    net.init(None, "north", algorithm="offline")
    hub = net.serve()
    assert "no differential privacy" in net.join("north", log, max_epsilon=1).ends(2)
    hub.kill()
    for shape in (None, (1, 1)):
        shutil.rmtree(net.hub)
        net.init(shape, "north", epsilon=1, **PRIVATE)
        hub = net.serve()
        assert "would reveal which occur" in net.join("north", log).ends(2)
        assert "secret" not in hub.output
        hub.kill()


def test_a_share_of_the_noise_needs_known_peers(net):
    logs = lakes(2, 30)
    net.init((16, 4), epsilon=2, secure=True, **PRIVATE)
    hub = net.serve()
    assert "the hub could stand in for them all" in net.join("north", logs[0], max_epsilon=2).ends(2)
    assert spent(net, "north") == 0
    peers = list_keys(net)
    for process in (net.join("north", logs[0], peers=peers), net.join("south", logs[1]), hub):
        process.ends()
    assert spent(net, "north") == pytest.approx(2)


def test_a_hub_cannot_ask_a_private_site_again(net):
    net.init((16, 4), epsilon=2, **PRIVATE)
    logs = lakes(2, 30)
    hub, north = net.serve(), net.join("north", logs[0])
    net.join_and_die("south", 0, "update", logs[1])
    north.says("in round 1 of 3\n")
    assert "has spent epsilon=2" in north.output
    (state,) = net.folder.glob("north/state-*.npz")
    answer = np.load(state)["answer"]
    for process in (north, hub):
        process.kill()
    for process in (north, hub):
        process.start()
    until(lambda: north.output.count("in round 1 of 3\n") == 2)
    np.testing.assert_array_equal(np.load(state)["answer"], answer)
    assert spent_while_running(net) == 1
    hub.kill()
    (net.hub / "state.npz").unlink()
    hub.start()
    assert "To answer again would spend more privacy" in north.ends(2)


def spent_while_running(net):
    return len(json.loads((net.folder / "north" / "site.json").read_text())["ledger"]["runs"])
