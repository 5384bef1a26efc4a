"""The commands, as their users type them."""

import json
import shutil
import signal

import numpy as np
import pytest
from commands import mistake, output
from hubs import GRID, Gated, until
from own_algorithms import AlgorithmOne
from site_logs import ward

import cfrl
from cfrl.transport.invitations import Invitation

OWN = """
from dataclasses import dataclass
import cfrl

@dataclass(frozen=True)
class Mine(cfrl.Algorithm):
    rate: float

    def local(self, q, agents):
        return self.rate * (agents.sample().bellman(q) - q)
"""


@pytest.fixture
def init(net, monkeypatch):
    monkeypatch.chdir(net.folder)
    return f"init hub --address {net.address} --sites north,south"


def test_a_whole_run(net, init):
    (net.folder / "mine.py").write_text(OWN)
    output(
        f"{init} --env {GRID} --algorithm mine.py:Mine --setting rate=0.3 --rounds 40 --compressor topk --k 5"
    )
    assert output("status hub").startswith("Round 0, not being served\n")
    assert output("invite hub east") == "Wrote hub/invitations/east.json\n"
    join = "join hub/invitations/{0}.json NoisyGrid-5x5-v0 --state {0} --algorithm mine.py:Mine --json"
    hub, *sites = net.start("hub", "serve hub"), *(net.start(x, join.format(x)) for x in ("north", "south"))
    until(lambda: "waiting for east\n" in output("status hub"), pause=0.1)
    status = json.loads(output("status hub --json"))
    assert (status["round"], status["rounds"], status["serving"]) == (0, 40, True)
    assert [site["connected"] for site in status["sites"].values()] == [True, True, False]
    assert "Its sites are fixed" in mistake("invite hub west")

    east = net.start("east", join.format("east"))
    summary = json.loads(east.ends().splitlines()[-1])
    assert "Round 40 of 40, finished\nsite " in hub.ends()
    expected = cfrl.run(
        GRID, AlgorithmOne(0.3), agents=3, seed=summary["config"]["seed"], rounds=40, compressor="topk", k=5
    )
    for process in sites:
        process.ends()
    np.testing.assert_array_equal(net.result("south").q, expected.q)
    north = json.loads(output("status hub --json"))["sites"]["north"]
    assert not north["connected"]
    assert north["last_seen"].endswith("+00:00")
    handshake = 2000
    assert 22 * 40 < north["bytes_up"] - expected.uplink_bits[-1] / 8 < 64 * 40 + handshake


def test_logs_and_their_policy(net, init):
    output(f"{init} --algorithm offline --gamma 0.9")
    for site in ("north", "south"):
        ward(site).to_frame().to_csv(f"{site}.csv", index=False)
    join = "join hub/invitations/{0}.json {0}.csv --state {0} --policy {0}-policy.csv"
    for process in (
        net.start("hub", "serve hub"),
        *(net.start(x, join.format(x)) for x in ("north", "south")),
    ):
        process.ends()
    output("run north.csv south.csv --algorithm offline --gamma 0.9 --policy pooled.csv")
    assert (net.folder / "north-policy.csv").read_text() == (net.folder / "pooled.csv").read_text()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", "give --shape, --feasible or --env"),
        ("--shape 25", "--shape must be STATES,ACTIONS"),
        ("--shape 25,4 --deadline 5", "deadline needs quorum"),
        ("--shape 25,4 --deadline 0 --quorum 1", "deadline must be in"),
        ("--shape 25,4 --deadline 5 --algorithm fewshot", "fewshot needs every answer"),
        ("--shape 25,4 --quorum 3", "quorum must be between 1 and 2"),
        ("--shape 25,4 --compressor topk --k 101", "k must be between 1 and 100"),
        ("--shape 25,4 --secure --dropout 0.1 --deadline 1", "leave dropout out"),
        ("--shape 25,4 --algorithm speedy --states a,b", "go with the algorithm offline"),
        ("--shape 25,4 --max-update 0", "max_update must be in"),
        ("--shape 25,4 --sites a,A", "differ by more than letter case"),
        ("--shape 25,4 --sites a,../b", "a site's name must be"),
        ("--shape 25,4 --address nowhere", "HOST:PORT"),
        ("--shape 25,4 --address 0.0.0.0:5", "--listen"),
        ("--shape 3,2 --algorithm offline --states a,b", "states must have 3 labels"),
        ("--algorithm offline --epsilon 1", "give value_range"),
    ],
)
def test_init_refuses_before_it_writes(net, init, flags, words):
    assert words in mistake(f"{init} {flags}")
    assert not net.hub.exists()


def test_other_mistakes(net, init):
    output(f"{init} --env {GRID}")
    assert "holds a hub already" in mistake(f"{init} --shape 2,2")
    assert "did you mean 'north'" in mistake("revoke hub nort")
    assert "is not a hub's folder" in mistake("serve .")
    assert "cfrl init sets a built-in one" in mistake("serve hub --algorithm speedy")
    assert "is not a cfrl invitation file" in mistake(f"join hub/hub.json {GRID} --state north")
    assert f"the invitation {GRID} does not exist" in mistake(f"join {GRID} north.json --state north")
    join = f"join hub/invitations/north.json {GRID}"
    assert "is a hub's folder" in mistake(f"{join} --state hub")
    assert "max_epsilon must be in" in mistake(f"{join} --state north --max-epsilon 0")
    with pytest.raises(TypeError, match="join has no keyword 'gamma'"):
        cfrl.network.join(net.invitation("north"), GRID, state="north", gamma=0.9)
    assert "--policy writes" in mistake(f"{join} --state north --policy p.csv")


def test_an_invitation_as_editors_save_it(net, init):
    output(f"{init} --shape 1,1")
    text = json.dumps(json.loads(net.invitation("north").read_text()), indent=2).replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        (net.folder / "copy").write_bytes(text.encode(encoding))
        assert Invitation.read("copy") == Invitation.read(net.invitation("north"))


def test_damaged_and_changed_files_are_named(net, init):
    net.init(algorithm=Gated(), rounds=3)
    net.hold("south", 2)
    hub, *sites = net.serve(algorithm=Gated), *(net.join(site, algorithm=Gated) for site in net.sites)
    net.reaches("south", 2)
    for process in (hub, *sites):
        process.kill()
    shutil.copytree(net.hub, "whole")
    for name, old, new, words in (
        ("hub.json", b'"rounds": 3', b'"rounds": 4', "is from a run with other settings"),
        ("hub.json", b'"keywords"', b'"words"', "hub.json is damaged: it has no 'keywords'"),
        ("hub.json", b'"version": 2', b'"version": 3', "upgrade CompFedRL"),
        ("state.npz", b'"rounds": 2', b'"rounds": 1', "state.npz is damaged"),
    ):
        (net.hub / name).write_bytes((net.folder / "whole" / name).read_bytes().replace(old, new))
        assert words in net.start("hub", "serve hub --algorithm hubs:Gated").ends(2)
        shutil.copy(net.folder / "whole" / name, net.hub / name)
    (state,) = net.folder.glob("north/state-*.npz")
    state.write_bytes(state.read_bytes()[:-30])
    assert f"{state.name} is damaged" in mistake(f"join hub/invitations/north.json {GRID} --state north")


def test_sigterm_stops_either_side_cleanly(net, init):
    net.init(algorithm=Gated(), rounds=4)
    net.hold("south", 2)
    own = "--algorithm hubs:Gated"
    join = "join hub/invitations/{0}.json NoisyGrid-5x5-v0 --state {0} " + own
    hub = net.start("hub", f"serve hub {own}")
    north, south = (net.start(site, join.format(site)) for site in net.sites)
    net.reaches("south", 2)
    for process in (south, north, hub):  # at work, idle and waiting
        process.signal(signal.SIGTERM)
        assert "stopped by SIGTERM" in process.ends(143)
    assert not [*net.folder.rglob("*.part"), *net.folder.rglob("*.lock")]
    assert net.status()["round"] == 2
    net.release("south", 2)
    for process in (hub, north, south):
        process.start()
    for process in (hub, north, south):
        assert "afresh" not in process.ends()
    assert net.result().rounds == 4
