"""Who is let in, and that a site which misbehaves costs only itself."""

import socket
import stat
import struct
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest
from hubs import GRID, Gated, Network, until
from websockets.exceptions import ConnectionClosed

import cfrl
from cfrl.compressors import Identity
from cfrl.compressors.payload import Payload
from cfrl.network.messages import Answer, Kind
from cfrl.network.site_plan import plan_for
from cfrl.problems import as_problem
from cfrl.runs.planning import make_plan
from cfrl.runs.terms import terms_of
from cfrl.transport.folder import HubFolder
from cfrl.transport.invitations import Invitation, split_address
from cfrl.transport.messages import pack_json
from cfrl.transport.sockets import SPARE_HANDSHAKES


def test_secrets_are_their_owners_alone_and_the_hub_keeps_only_digests(net):
    net.init(rounds=2)
    secret = Invitation.read(net.invitation("north")).secret
    moved = net.invitation("north").rename(net.folder / "north.json")
    north = net.start("north", f"join {moved} {GRID} --state north")
    for process in (net.serve(), net.join("south"), north):
        assert secret not in process.ends()
    for path in (moved, net.hub, *net.hub.rglob("*"), net.folder / "north", *net.folder.glob("north/*")):
        assert path.name.startswith("result") or stat.S_IMODE(path.stat().st_mode) & 0o77 == 0, path
        assert path == moved or path.is_dir() or secret.encode() not in path.read_bytes()


def test_a_site_that_differs_is_refused_with_the_difference(net):
    net.init((1, 2), "north", rounds=2)
    hub = net.serve()
    assert "(states, actions) is (25, 4) here, and (1, 2) there" in net.join("north").ends(2)
    hub.says("north has stopped: north does not fit the hub: the shape")
    barred = cfrl.MDP.from_arrays([[[1], [1]]], [[-1, -np.inf]])
    assert "(s, a) = (0, 1) is feasible there, and not here" in net.join("north", barred).ends(2)
    until(lambda: "the feasible actions differ" in str(net.status()["sites"]["north"]["problem"]))
    assert net.status()["round"] == 0
    net.join("north", cfrl.MDP.from_arrays([[[1], [1]]], [[-1, 0]])).ends()
    hub.ends()


def test_a_site_cannot_change_its_problem_or_take_anothers_state(net):
    net.init(algorithm=Gated(), rounds=3)
    net.hold("south", 1)
    hub, north, south = net.serve(algorithm=Gated), *(net.join(site, algorithm=Gated) for site in net.sites)
    net.reaches("south", 1)
    assert "is in use" in net.start("twin", f"join hub/invitations/south.json {GRID} --state south").ends(2)
    south.kill()
    assert "is the state of 'south'" in net.join("north", state="south", algorithm=Gated).ends(2)
    assert "another problem" in net.join("south", "NoisyGrid-5x5w-v0", algorithm=Gated).ends(2)
    assert "is in use" in net.start("twin", lambda: cfrl.network.serve("hub", algorithm=Gated)).ends(2)
    assert hub.alive
    assert north.alive


def test_a_hub_says_why_it_cannot_listen_or_go_on(net):
    net.init()
    hub = net.serve()
    hub.says("waiting for north, south\n")
    cfrl.network.init(net.folder / "second", (1, 1), address=net.address, sites=["north"])
    assert "such as another hub, has that port" in net.start("second", "serve second").ends(2)
    assert "another process serves it" in net.start("twin", "serve hub").ends(2)
    HubFolder(net.hub).revoke("south")
    net.join("north")
    hub.says("waiting for south; south cannot come without a new invitation")


@pytest.mark.parametrize("keyword", ["algorithm", "compressor", "aggregator", "attack", "q0", "checkpoint"])
def test_a_hub_cannot_make_a_site_run_or_touch_a_file(tmp_path, monkeypatch, keyword):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("open('ran', 'w').close()\nclass Mine: ...")
    problem = as_problem(GRID)
    terms = terms_of(make_plan(problem, seed=0))
    for value in ("mine.py:Mine", "mine:Mine", "mine.py"):
        keywords = {"plain": {"seed": 0, keyword: value}, "own": {}, "fields": {}}
        with pytest.raises(ValueError, match=f"north does not fit the hub: .*{keyword}"):
            plan_for(
                problem,
                {"keywords": keywords, "agreement": None, "terms": terms, "code": {}},
                None,
                {},
                "north",
            )
    assert [path.name for path in tmp_path.iterdir()] == ["mine.py"]


def test_a_second_connection_never_counts_and_a_revoked_site_is_dropped(net):
    net.init(algorithm=Gated(), rounds=4, quorum=1)
    net.hold("north", 2)
    hub, north, south = net.serve(algorithm=Gated), *(net.join(site, algorithm=Gated) for site in net.sites)
    net.reaches("north", 2)
    assert "another process is connected as south" in net.join("south", state="twin", algorithm=Gated).ends(2)
    assert not list(net.folder.glob("twin.in.*"))
    net.reaches("south", 2)
    kept = net.invitation("south").read_bytes()
    HubFolder(net.hub).revoke("south")
    assert "revoked" in south.ends(2)
    net.invitation("south").write_bytes(kept)
    assert "revoked" in net.join("south", algorithm=Gated).ends(2)
    net.release("north", 2)
    for process in (north, hub):
        process.ends()
    assert not (net.folder / "south.in.3").exists()
    assert net.status()["sites"]["south"]["revoked"]


def answer(*numbers, round=0):
    return Answer(round, Payload(np.resize(np.float32(numbers), 100).tobytes(), 3200)).pack()


BAD_ANSWERS = {
    "its answer to round 1 is unfit": Answer(0, Identity().encode(np.zeros(99))).pack(),
    "finite": answer(0, np.nan),
    "size 1e+30, and max_update is 1e+09": answer(0, 1e30),
    "asked for round 1, and answered 8": answer(0, round=7),
    "claims 1,099,511,627,776 bits": Answer(0, Payload(bytes(400), 2**40)).pack(),
    "ends within its header": bytes([Kind.ANSWER, 0x80]),
    "out of turn": pack_json(Kind.READY, {"token": 1}),
    "kind none": b"",
    "too long": bytes(100_000),
}


def test_bad_updates_floods_and_stalled_handshakes_cost_only_their_senders(tmp_path):
    liars = [f"liar{number}" for number in range(len(BAD_ANSWERS))]
    with Network(tmp_path) as net, ExitStack() as stack:
        net.init(sites=" ".join(["north", *liars, "chatter", "pinger"]), rounds=3, max_update=1e9)
        hub, north = net.serve(), net.join("north")
        hub.says("north has connected")
        puppets = {}
        for site, (words, message) in zip(liars, BAD_ANSWERS.items(), strict=True):
            puppets[words] = net.puppet(site)
            puppets[words].first_question()
            puppets[words].send(message)
        for _ in range(len(net.sites) + SPARE_HANDSHAKES + 20):
            stack.enter_context(socket.create_connection(split_address("", net.address))).send(b"\x16\x03")
        with net.dial("chatter") as chatter, pytest.raises(ConnectionClosed):  # noqa: PT012
            for _ in range(10**6):
                chatter.send(b"\x01{}")
        with net.dial("pinger") as pinger, pytest.raises(ConnectionClosed):  # noqa: PT012
            for number in range(10**6):
                pinger.pong(struct.pack("i", number))
        hub.says("pinger was refused: it sent too many pings")
        # An update is decoded when its round has all the answers.
        others = [net.join(site) for site in ("chatter", "pinger")]
        for site, words in list(zip(liars, BAD_ANSWERS, strict=True))[3:] + list(
            zip(liars[:3], BAD_ANSWERS, strict=False)
        ):
            assert words in puppets[words].refusal()
            others.append(net.join(site))
        for process in (*others, north, hub):
            process.ends()
        expected = cfrl.run(GRID, agents=len(net.sites), seed=3, rounds=3)
        np.testing.assert_array_equal(net.result().q, expected.q)


def test_with_a_quorum_the_round_goes_on_without_a_bad_update(net):
    settings = {"rounds": 3, "learning_rate": 0.01, "local_epochs": 10}
    net.init(deadline=1000, quorum=1, **settings)
    hub, south = net.serve(), net.puppet("south")
    south.first_question()
    south.send(answer(np.inf))
    for process in (net.join("north"), hub):
        process.ends()
    assert "refused south: its answer to round 1 is unfit" in south.refusal()
    np.testing.assert_array_equal(net.result().q, cfrl.run(GRID, agents=1, seed=3, **settings).q)


def test_without_the_extra_the_install_command_is_given():
    script = "import sys; sys.modules['websockets'] = None; import cfrl.cli; cfrl.cli.main(['status', 'x'])"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert 'pip install ".[network]"' in done.stderr
