"""A hub that breaks the protocol to get two sums that differ by one site, or one sum without masks.

Each case begins honestly. Then the hub is killed, and comes back with its messages or its folder altered.
"""

import json
import shutil

import pytest
from hubs import GRID
from site_logs import bandit

import cfrl
from cfrl.network.messages import Kind
from cfrl.transport.messages import pack_json

THREE = "north south east"
LOGS = [bandit({"old": (10 + site, 40), "new": (30, 40)}) for site in range(3)]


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


def change_settings(net, **changes):
    stored = json.loads((net.hub / "hub.json").read_text())
    stored["settings"]["keywords"]["plain"] |= changes
    (net.hub / "hub.json").write_text(json.dumps(stored))
    (net.hub / "state.npz").unlink(missing_ok=True)


@pytest.mark.parametrize(
    ("lie", "refusal"),
    [
        ({"absent": ["east"]}, "now asks for one without east"),
        ({"absent": ["east"], "attempt": 2, "quorum": 2}, "now asks for one without east"),
        ({"absent": ["east"], "attempt": 2, "epsilon": 1}, "not the one that it has announced"),
        ({"sites": ["north", "south", "west"], "attempt": 2}, "without east and with west"),
        ({"masked": False, "attempt": 2}, "neither masks nor epsilon"),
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


@pytest.mark.parametrize("lie", [{}, {"masked": True}])
def test_a_hub_cannot_take_the_masks_off_a_run_that_has_begun(net, lie):
    north = begin(net, LOGS, algorithm="offline")
    change_settings(net, secure=False)
    serve_announcing(net, **lie)
    assert ("not the one that it has announced" if lie else "has taken part with another run") in north.ends(
        2
    )


def test_a_hub_cannot_stand_in_for_a_member_of_the_last_total(net):
    north = begin(net, LOGS, algorithm="offline")
    shutil.rmtree(net.folder / "east")
    net.serve()
    net.join("south", LOGS[1])
    net.join("east", bandit({"old": (0, 1)}))  # a log that the hub knows
    assert "east has another key than in the last total" in north.ends(2)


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


def test_terms_of_different_attempts_do_not_add_up(net):
    """Else a hub could add one site's term to many of the others', and average their noise away."""
    net.init((1, 2), algorithm="offline", secure=None)

    def serve_two_attempts_at_once(folder=net.hub, send=cfrl.transport.connections.Connection.send):
        def send_own_attempt(self, data):
            if data[0] == Kind.ANNOUNCEMENT and self.site == "south" and b'"rounds"' in data:
                data = pack_json(Kind.ANNOUNCEMENT, json.loads(data[1:]) | {"attempt": 2})
            send(self, data)

        cfrl.transport.connections.Connection.send = send_own_attempt
        cfrl.network.serve(folder)

    hub = net.start("hub", serve_two_attempts_at_once)
    log = cfrl.read_log(LOGS[0].to_frame().assign(state=0, action=0))
    net.join_all([log] * 2)
    assert "the sum of round 1 is spoilt" in hub.ends(2)
