"""A hub that breaks the protocol to get two sums that differ by one site, or one sum without masks.

Each case begins honestly. Then the hub is killed, and comes back with its messages or its folder altered.
"""

import json
import shutil

import pandas as pd
import pytest
from hubs import GRID, all_end, until
from measured_logs import clinic, decisions
from site_logs import bandit, lakes

import cfrl
from cfrl.network.messages import Kind
from cfrl.problems.logs.measured.site import MeasuredSite
from cfrl.transport.folder import HubFolder
from cfrl.transport.messages import pack_json
from cfrl.transport.site_folder import SiteFolder

THREE = "north south east"
LOGS = [bandit({"old": (10 + site, 40), "new": (30, 40)}) for site in range(3)]
PRIVATE = {"penalty": "bernstein", "value_range": (0, 1), "rounds": 2}


def begin(net, envs, step="hello", **settings):
    """Play until east dies in round 3, and return north. South is killed with the hub."""
    net.init(None if envs is LOGS else GRID, THREE, secure=None, **settings)
    hub, (north, south) = net.serve(), net.join_all(envs[:2])
    net.join_and_die("east", 2, step, envs[2]).ends(-9)
    for process in (hub, south):
        process.kill()
    return north


def serve_announcing(net, **lie):
    def work(folder=net.hub):
        cfrl.network.announcement.pack_json = lambda kind, content: pack_json(kind, content | lie)
        cfrl.network.serve(folder)

    return net.start("hub", work)


def serve_telling_of_departures(net, sites):
    def work(folder=net.hub, honest=cfrl.network.sessions.Sessions.ask):
        def ask(self, session, *question):
            session.connection.send(pack_json(Kind.LEFT, {"sites": sites}))
            honest(self, session, *question)

        cfrl.network.sessions.Sessions.ask = ask
        cfrl.network.serve(folder)

    return net.start("hub", work)


@pytest.mark.parametrize(
    ("lie", "refusal"),
    [
        ({"absent": ["east"]}, "now asks for one without east"),
        ({"absent": ["east"], "attempt": 2}, "now asks for one without east"),
        ({"absent": ["east"], "attempt": 2, "epsilon": 1}, "has changed 'epsilon' in the middle"),
        ({"reading": {"columns": {"reward": "step"}}, "attempt": 2}, "has changed 'reading' in the middle"),
        ({"sites": ["north", "south", "west"], "attempt": 2}, "without east and with west"),
        ({"masked": False, "attempt": 2}, "has changed 'masked' in the middle"),
        ({"run": 2}, "has ended while north was away"),
    ],
)
def test_a_log_enters_no_second_total_whatever_is_announced(net, lie, refusal):
    north = begin(net, LOGS, algorithm="offline")
    serve_announcing(net, **lie)
    assert refusal in north.ends(2)


def test_a_site_with_a_log_hears_of_no_departure_in_mid_run(net):
    north = begin(net, LOGS, algorithm="offline")
    serve_telling_of_departures(net, [2])
    assert "none can leave" in north.ends(2)


@pytest.mark.parametrize(
    ("settings", "lie", "refusal"),
    [
        ({"secure": False}, {"masked": True}, "not the one that it has announced"),
        ({"secure": False, "epsilon": 1e6}, {"epsilon": 1}, "not the one that it has announced"),
        ({"secure": False, "epsilon": 1e6}, {}, "would take this site's epsilon past 10"),
    ],
)
def test_a_hub_gets_no_sites_own_sums_by_a_false_promise_or_a_huge_epsilon(net, settings, lie, refusal):
    net.init((16, 4), algorithm="offline", **PRIVATE | {"epsilon": None} | settings)
    serve_announcing(net, **lie)
    for site in net.join_all(lakes(2, 5), secure=None):
        assert refusal in site.ends(2)


def test_a_huge_epsilon_does_not_excuse_a_change_of_members(net):
    logs = lakes(3, 5)
    net.init((16, 4), THREE, algorithm="offline", secure=None, **PRIVATE | {"epsilon": 1e6})
    net.run(logs)
    net.revoke("east")
    cfrl.network.next_run(net.hub)
    hub = net.serve()
    assert "now asks for one without east" in net.join("north", logs[0]).ends(2)
    cfrl.network.stop(net.hub)
    hub.ends(2)


@pytest.mark.parametrize("first", [{}, {"epsilon": 1}])
def test_epsilon_does_not_excuse_a_sum_whose_noise_is_left_to_strangers(net, first):
    """Each site adds only a share of the noise. Among many sites of the hub's own, that hides nothing."""
    logs = lakes(2, 5)
    net.init((16, 4), algorithm="offline", secure=None, **PRIVATE | first)
    net.run(logs)
    for site in ("east", "west"):
        HubFolder(net.hub).invite(site)
    net.sites += ["east", "west"]
    cfrl.network.next_run(net.hub, epsilon=1)
    assert net.run(logs * 2).contributors == net.sites  # half of them are known, which is enough

    cfrl.network.next_run(net.hub)
    shutil.rmtree(net.folder / "south")
    hub, (north, *_) = net.serve(), net.join_all(logs * 2)
    assert "most of the noise would come from south, east, west" in north.ends(2)
    all_end(net.join("north", logs[0], accept_membership_change=True), hub)
    with SiteFolder(net.folder / "north") as folder:
        assert folder.sharers.keys.keys() == {"south", "east", "west"}


def test_a_hub_cannot_stand_in_for_a_member_of_the_last_total(net):
    north = begin(net, LOGS, algorithm="offline")
    shutil.rmtree(net.folder / "east")
    hub = net.serve()
    net.join("south", LOGS[1])
    net.join("east", bandit({"old": (0, 1)}))  # a log that the hub knows
    assert "east has another key than in the last total" in north.ends(2)
    until(lambda: "east has another key" in hub.output)


def test_a_hub_cannot_revoke_all_but_one(net):
    north = begin(net, [GRID] * 3, rounds=5)
    serve_telling_of_departures(net, [1, 2])
    assert "more than half of its 3 agents, and at least 2" in north.ends(2)


def test_a_round_that_was_summed_is_not_played_again_without_one_site(net):
    north = begin(net, [GRID] * 3, "reveal", rounds=5, quorum=2)
    serve_telling_of_departures(net, [2])
    assert "has answered round 3 for another broadcast or set of sites" in north.ends(2)


def test_a_masked_run_on_a_simulator_is_not_begun_again(net):
    north = begin(net, [GRID] * 3, rounds=5)
    serve_announcing(net, attempt=2, absent=["east"])
    assert "would see each round's sum twice" in north.ends(2)


def test_a_site_that_is_told_to_begin_afresh_repeats_no_round(net):
    north = begin(net, [GRID] * 3, rounds=5)
    (net.hub / "state.npz").unlink()

    def serve_from_the_first_round(folder=net.hub):
        cfrl.network.sessions.check_integer = lambda name, value, *_: 0 if "first round" in name else value
        cfrl.network.serve(folder)

    net.start("hub", serve_from_the_first_round)
    assert "has been in a sum of that round" in north.ends(2)


@pytest.mark.parametrize("lie", [{"attempt": 2}, {"reading": {"columns": {"reward": "step"}}}])
def test_the_terms_of_sites_that_were_told_different_things_do_not_add_up(net, lie):
    """Else a hub could average the others' noise away over attempts, or change what a single site adds."""
    net.init(None, algorithm="offline", secure=None)

    def serve_south_otherwise(folder=net.hub, send=cfrl.transport.connections.Connection.send):
        def send_lie(self, data):
            if data[0] == Kind.ANNOUNCEMENT and self.site == "south":
                data = pack_json(Kind.ANNOUNCEMENT, json.loads(data[1:]) | lie)
            send(self, data)

        cfrl.transport.connections.Connection.send = send_lie
        cfrl.network.serve(folder)

    hub = net.start("hub", serve_south_otherwise)
    net.join_all(LOGS)
    assert "the sum of round 1 is spoilt" in hub.ends(2)


def test_the_terms_of_sites_that_were_told_other_columns_do_not_add_up(net):
    """Else a hub could turn one site's table round, and subtract the total in which it did not."""
    net.init(None, secure=None, columns={"state": ["ill", "old"]}, ends="every")
    frame = pd.DataFrame({"ill": [0, 0, 1], "old": [1, 1, 0], "action": "wait", "reward": 1})

    def serve_south_otherwise(folder=net.hub, send=cfrl.transport.connections.Connection.send):
        def send_lie(self, data):
            if data[0] == Kind.WELCOME and self.site == "south":
                welcome = json.loads(data[1:])
                welcome["run"]["agreement"]["states"]["columns"].reverse()
                data = pack_json(Kind.WELCOME, welcome)
            send(self, data)

        cfrl.transport.connections.Connection.send = send_lie
        cfrl.network.serve(folder)

    hub = net.start("hub", serve_south_otherwise)
    net.join_all([frame, frame])
    assert "the sum of round 1 is spoilt" in hub.ends(2)


def test_the_terms_of_sites_that_keep_different_features_do_not_add_up(net):
    """Else a hub could give all but one site features that are 0, in a round whose sum it gives up."""
    net.init(None, algorithm="offline", secure=None)
    logs = [decisions(clinic(seed, 40)) for seed in range(2)]

    invitation = net.invitation("south")

    def join_with_other_features(keep=MeasuredSite.keep_features):
        MeasuredSite.keep_features = lambda site, told: keep(site, told | {"phases": told["phases"] + 1})
        cfrl.network.join(invitation, logs[1], state="south")

    hub = net.serve()
    net.join("north", logs[0])
    net.start("south", join_with_other_features)
    assert "is spoilt" in hub.ends(2)
