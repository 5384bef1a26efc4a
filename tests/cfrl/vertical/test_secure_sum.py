import dataclasses
import json

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from scipy import stats
from vertical_teams import SMALL

from cfrl.privacy.fixed_point import FixedPoint
from cfrl.vertical import ProtocolError
from cfrl.vertical.protocol.channel import Topic
from cfrl.vertical.protocol.links import CoordinatorLink, PartyLink, join

NAMES = ("a", "b", "c")
TOPIC = Topic.MID_PRODUCTS


def connect(settings=SMALL, names=NAMES, up=lambda hello: hello, down=lambda welcome: welcome):
    steps = {name: join(name, name != "c", settings) for name in names}
    hub = CoordinatorLink(names, {name: up(next(step)) for name, step in steps.items()}, settings, "f", 0)
    links = {}
    for name, step in steps.items():
        try:
            step.send(down(hub.welcomes[name]))
        except StopIteration as end:
            links[name] = end.value
    return hub, links


def send_all(links, values):
    return {name: link.send(TOPIC, link.codes.mid_products, values) for name, link in links.items()}


def flip(message, index):
    return message[:index] + bytes([message[index] ^ 1]) + message[index + 1 :]


ONES = np.ones(5, np.float32)


@pytest.mark.parametrize(("bits", "error"), [(32, 3e-7), (8, 3 * 0.5 / 42)])
def test_the_masks_cancel_in_the_total(bits, error):
    hub, links = connect(dataclasses.replace(SMALL, bits=bits))
    code = hub.codes.mid_products
    for values in np.random.default_rng(0).uniform(-1, 1, (3, 3, 101)).astype(np.float32):
        messages = {name: links[name].send(TOPIC, code, row) for name, row in zip(NAMES, values, strict=True)}
        np.testing.assert_allclose(hub.total(TOPIC, code, messages), values.sum(0), rtol=0, atol=error)
        assert len(messages["a"]) == 101 * bits // 8 + 34


@pytest.mark.parametrize("bits", [8, 32, 64])
@pytest.mark.parametrize("terms", [2, 3, 6, 100])
def test_a_sum_of_extremes_does_not_wrap(bits, terms):
    code = FixedPoint("values", bits, 1.5, terms)
    each = code.encode(np.array([1.5, -1.5], np.float32), "a")
    total = np.tile(each, (terms, 1)).sum(0, dtype=code.dtype)
    np.testing.assert_allclose(code.decode(total), [1.5 * terms, -1.5 * terms], rtol=1e-6)


@pytest.mark.parametrize("value", [1.001, -1.001, np.inf, np.nan])
def test_an_overflow_names_its_sender(value):
    _, links = connect()
    with pytest.raises(ProtocolError, match="overflow: the mid-products of 'a'"):
        send_all(links, np.array([0, value], np.float32))


def test_what_the_coordinator_decrypts_is_uniform_and_fresh_each_time():
    seen = []
    for _ in range(2):
        hub, links = connect()
        for _ in range(2):
            for name, message in send_all(links, np.zeros(4096, np.float32)).items():
                seen.append(np.frombuffer(hub._channels[name].open(TOPIC, message)[8:], np.uint8))
    for masked in seen:
        assert stats.chisquare(np.bincount(masked, minlength=256)).pvalue > 1e-12
    # Equal seeds and settings, and yet no two messages share a mask.
    assert np.abs(np.corrcoef(seen) - np.eye(len(seen))).max() < 0.08
    assert len({masked.tobytes() for masked in seen}) == len(seen)


def test_replies_are_encrypted_for_one_party_and_skip_those_that_do_not_act():
    hub, links = connect()
    replies = hub.reply(TOPIC, ONES, actors_only=True)
    assert ONES.tobytes() not in replies["a"]
    with pytest.raises(ProtocolError, match="altered"):
        links["b"].receive(TOPIC, replies["a"])
    np.testing.assert_array_equal(links["a"].receive(TOPIC, replies["a"]), ONES)
    assert links["c"].receive(TOPIC, replies["c"]).size == 0


def test_a_change_to_any_byte_in_either_direction_is_noticed():
    hub, links = connect()
    up, down = send_all(links, ONES)["a"], hub.reply(TOPIC, ONES, actors_only=False)["a"]
    for channel, message in ((hub._channels["a"], up), (links["a"]._channel, down)):
        for index in range(len(message)):
            for bad in (flip(message, index), message[:index]):
                with pytest.raises(ProtocolError, match="altered"):
                    channel.open(TOPIC, bad)


@pytest.mark.parametrize("side", ["up", "down"])
@pytest.mark.parametrize("index", [0, 1, 5, 33])
def test_a_change_to_the_key_agreement_is_noticed(side, index):
    with pytest.raises(ProtocolError, match=r"altered|version"):
        connect(**{side: lambda message: flip(message, index)})


def test_a_roster_without_the_partys_own_key_is_refused():
    # One roster of strangers' keys, sent to all, would give all the same fingerprint.
    own, *strangers = (X25519PrivateKey.generate() for _ in range(3))
    keys = {
        name: key.public_key().public_bytes_raw().hex() for name, key in zip("ab", strangers, strict=True)
    }
    roster = {"federation": "f", "keys": keys, "settings": dataclasses.asdict(SMALL), "batch_seed": 0}
    with pytest.raises(ProtocolError, match="the public key of 'a' was swapped"):
        PartyLink("a", None, own, json.dumps(roster).encode(), SMALL)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda old, new, later: None, "from 'b' is missing"),
        (lambda old, new, later: old["b"], "message 0 from 'b' was replayed"),
        (lambda old, new, later: later["b"], "message 1 from 'b' is missing"),
        (lambda old, new, later: new["a"], "from 'b' was altered"),
        (lambda old, new, later: send_all(connect()[1], ONES)["b"], "another connection"),
    ],
)
def test_a_bad_message_stops_the_sum_for_good(fault, message):
    hub, links = connect()
    old, new, later = (send_all(links, ONES) for _ in range(3))
    hub.total(TOPIC, hub.codes.mid_products, old)
    with pytest.raises(ProtocolError, match=message):
        hub.total(TOPIC, hub.codes.mid_products, {**new, "b": fault(old, new, later)})
    with pytest.raises(ProtocolError, match="connect again"):
        hub.total(TOPIC, hub.codes.mid_products, later)


def test_a_replayed_reply_is_refused():
    hub, links = connect()
    reply = hub.reply(TOPIC, ONES, actors_only=False)["a"]
    links["a"].receive(TOPIC, reply)
    with pytest.raises(ProtocolError, match="from the coordinator was replayed"):
        links["a"].receive(TOPIC, reply)


@pytest.mark.parametrize(
    ("topic", "values", "stamp", "message"),
    [
        (Topic.ACTING, ONES, 0, "out of step"),
        (TOPIC, ONES[:3], 0, "different numbers of mid-products"),
        (TOPIC, ONES, 7, "different numbers of steps"),
    ],
)
def test_parties_that_disagree_are_refused(topic, values, stamp, message):
    hub, links = connect()
    odd = links.pop("c").send(topic, hub.codes.mid_products, values, stamp)
    with pytest.raises(ProtocolError, match=message):
        hub.total(TOPIC, hub.codes.mid_products, {**send_all(links, ONES), "c": odd})
