"""Bytes that are no message, and messages with one thing changed, on both sides of a real connection."""

import copy
import itertools
import json
import random
import shutil
from contextlib import suppress

import numpy as np
import pytest
from hubs import GRID, PATIENCE, READY
from hypothesis import given, settings
from hypothesis import strategies as st
from site_logs import ward
from websockets.exceptions import ConnectionClosed

import cfrl
from cfrl.compressors.payload import Payload
from cfrl.network.messages import Answer, Ask, Kind
from cfrl.network.proposals import make_proposal
from cfrl.network.run_settings import RunSettings
from cfrl.transport.acceptor import Acceptor
from cfrl.transport.folder import HubFolder
from cfrl.transport.messages import kind_of, pack_json, unpack_json

NUMBERS = st.integers(0, 2**49 - 1)
PAYLOADS = st.builds(Payload, st.binary(max_size=20), NUMBERS)
JUNK = [None, -1, 0, 1.5, 2**70, float("nan"), "", "x", [], [[]], [0, 0], {}, {"a": 1}, True]


@given(NUMBERS, NUMBERS, NUMBERS, PAYLOADS)
def test_messages_come_back_as_they_were(first, second, third, payload):
    ask, answer = Ask(max(first, third), second, min(first, third), payload), Answer(first, payload)
    assert (Ask.unpack(ask.pack()), Answer.unpack(answer.pack())) == (ask, answer)


def test_the_bytes_of_version_2():
    assert Ask(300, 1, 298, Payload(b"ab", 15)).pack() == bytes([4, 172, 2, 1, 2, 15]) + b"ab"
    assert Answer(128, Payload(b"", 0)).pack() == bytes([5, 128, 1, 0])


@settings(max_examples=500)
@given(st.binary(max_size=40) | st.binary(max_size=12).map(lambda data: bytes(x | 128 for x in data)))
def test_any_bytes_are_read_or_refused(data):
    for kind in (Ask, Answer):
        with suppress(ValueError):
            message = kind.unpack(data)
            assert data.endswith(message.payload.data)
            assert all(0 <= number < 2**53 for number in (*message[:-1], message.payload.bits))
    with suppress(ValueError):
        assert kind_of(data, *Kind) == data[0]


@pytest.mark.parametrize(
    "text", [b"", b"[]", b"[" * 10**5, b"\xff", b'{"a": 1' + b"0" * 10**5 + b"}"], ids=len
)
def test_what_is_no_object_is_refused(text):
    with pytest.raises(ValueError, match="not the JSON object"), unpack_json(b"\1" + text):
        pass


def spoilt(content, chance):
    """Return a copy of a JSON object in which one value is gone or is junk."""
    changed = node = copy.deepcopy(content)
    while True:
        key = chance.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if not (isinstance(node[key], dict | list) and node[key] and chance.random() < 0.9):
            break
        node = node[key]
    if chance.random() < 0.15:
        del node[key]
    else:
        node[key] = chance.choice(JUNK)
    return changed


def mangled(data, chance):
    at = chance.randrange(min(len(data), chance.choice([6, 10**6])))
    return (
        data[:at] + chance.randbytes(chance.choice([0, 1, 1, 9])) + data[at + chance.choice([1, 1, 10**6]) :]
    )


def converse(websocket, steps, chance):
    """Send each step's message after the hub's last, up to one that is spoilt. Return the hub's refusal."""
    *sound, step = steps[: chance.randrange(len(steps)) + 1]
    websocket.recv(PATIENCE)  # the announcement
    for message in sound:
        websocket.send(pack_json(*message))
        websocket.recv(PATIENCE)
    if isinstance(step, tuple) and chance.random() < 0.7:
        websocket.send(pack_json(step[0], spoilt(step[1], chance)))
    else:
        websocket.send(mangled(step if isinstance(step, bytes) else pack_json(*step), chance))
    with suppress(ConnectionClosed):
        websocket.send(bytes([Kind.BYE]))  # which ends the talk, if the hub has found no fault
    while not isinstance(reply := websocket.recv(PATIENCE), str):
        pass
    return reply


HELLO = (Kind.HELLO, {"token": 1, "confirmed": 0, "answered": 0, "start": 0, "run": ""})


def test_a_hub_outlives_spoilt_conversations(net):
    sites, chance, refusals = "north a b c d e f", random.Random(0), []
    net.init(sites=sites, compressor="topk", k=5, rounds=2, quorum=1)
    hub, update = net.serve(), cfrl.compressors.TopK(5).encode(np.arange(100))
    hub.says("listening")
    for site in net.sites[1:]:
        for token in range(1, 16):  # a new state, or else an answer that was taken would stand
            with net.dial(site) as websocket:
                steps = [HELLO, (Kind.READY, READY | {"token": token}), Answer(0, update).pack()]
                refusals.append(converse(websocket, steps, chance))
    assert sum("kind 12" not in reason for reason in refusals) > 30
    for process in [net.join(site) for site in net.sites[1:]]:
        process.says("in round 1")
    for process in (net.join("north"), hub):
        process.ends()
    expected = cfrl.run(GRID, agents=7, seed=3, compressor="topk", k=5, rounds=2)
    np.testing.assert_array_equal(net.result().q, expected.q)


def test_a_hub_outlives_spoilt_proposals(net):
    net.init(None, "north a b c", algorithm="offline")
    hub, chance = net.serve(), random.Random(0)
    hub.says("listening")
    announcement = RunSettings.of(HubFolder(net.hub)).announcement(1)
    proposal = json.loads(json.dumps(make_proposal(ward("north"), announcement)))
    for site in net.sites[1:] * 15:
        with net.dial(site) as websocket:
            converse(websocket, [(Kind.PROPOSAL, proposal)], chance)
    logs = [ward("south"), ward("north"), ward("north"), ward("north")]
    others = [net.join(site, log) for site, log in zip(net.sites[1:], logs[1:], strict=True)]
    for process in others:
        process.says("has told the labels")
    for process in (net.join("north", logs[0]), *others, hub):
        process.ends()
    np.testing.assert_array_equal(net.result().q, cfrl.run(logs, "offline", seed=3).q)


def test_a_site_stops_with_a_reason_whatever_its_hub_sends(net, monkeypatch):
    monkeypatch.setattr("cfrl.transport.acceptor.CONNECTIONS", (1000, 1))
    net.init(sites="north", q0=np.ones((25, 4)), downlink="topk", downlink_k=5)
    hub = net.serve()
    hub.says("listening")
    with net.dial("north") as websocket:
        announcement = json.loads(websocket.recv()[1:])
        websocket.send(pack_json(*HELLO))
        welcome = json.loads(websocket.recv()[1:])
        websocket.send(pack_json(Kind.READY, READY))
        ask = websocket.recv()
    hub.kill()

    def join_again_and_again():
        for _ in range(80):
            try:
                cfrl.network.join("hub/invitations/north.json", GRID, state="north")
            except ValueError as error:
                print("stopped:", error)
            shutil.rmtree("north")

    seeds, north = itertools.count(), net.start("north", join_again_and_again)
    others = [bytes([kind]) + rest for kind in Kind for rest in (b"", b"{}", b"x\x9c\3\0\0\0\0\1")]
    with Acceptor(HubFolder(net.hub), 2**20) as acceptor:
        while north.alive:
            if (event := acceptor.receive(0.1)) and event.kind == "opened":
                chance = random.Random(next(seeds))
                is_spoilt = chance.random() < 0.3
                content = spoilt(announcement, chance) if is_spoilt else announcement
                event.connection.send(pack_json(Kind.ANNOUNCEMENT, content))
                if is_spoilt:
                    event.connection.send(b"")
            elif event and event.data[:1] == bytes([Kind.HELLO]):
                content = spoilt(welcome, chance) if chance.random() < 0.7 else welcome
                event.connection.send(pack_json(Kind.WELCOME, content))
            elif event and event.data[:1] == bytes([Kind.READY]):
                event.connection.send(
                    mangled(ask, chance) if chance.random() < 0.7 else chance.choice(others)
                )
                event.connection.send(b"")
    assert north.ends().count("stopped:") == 80
