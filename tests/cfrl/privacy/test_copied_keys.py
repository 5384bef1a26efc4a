"""An agent that publishes another's public key as its own must not cancel a third agent's masks."""

import dataclasses
import json

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from vertical_teams import SMALL

from cfrl.privacy.collector import Collector
from cfrl.privacy.masks import sum_of_masks
from cfrl.privacy.member import Member
from cfrl.privacy.messages import pack_agents
from cfrl.privacy.secure_sum import agree
from cfrl.vertical.protocol.links import PartyLink

ZEROS = np.zeros(16, np.int64)


def public_of(key):
    return key.public_key().public_bytes_raw()


def respelt(public):
    """X25519 ignores the top bit of a key's last byte."""
    return public[:-1] + bytes([public[-1] ^ 0x80])


SPELLINGS = pytest.mark.parametrize("copy", [bytes, respelt])


def test_the_respelt_key_is_the_same_key_to_x25519():
    own, other = X25519PrivateKey.generate(), X25519PrivateKey.generate()
    copy = X25519PublicKey.from_public_bytes(respelt(public_of(other)))
    assert own.exchange(copy) == own.exchange(other.public_key())


def test_a_derived_key_depends_on_both_names_and_both_keys():
    own, other = X25519PrivateKey.generate(), X25519PrivateKey.generate()
    key = agree(1, own, 2, public_of(other), b"masks")
    assert key == agree(2, other, 1, public_of(own), b"masks")
    assert key != agree(1, own, 0, public_of(other), b"masks")
    assert key != agree(0, own, 2, public_of(other), b"masks")
    assert key != agree(2, own, 1, public_of(other), b"masks")
    assert key != agree(1, own, 2, respelt(public_of(other)), b"masks")
    assert key != agree(1, own, 2, public_of(other), b"shares")


@SPELLINGS
@pytest.mark.parametrize(("colluders", "threshold"), [(1, None), (1, 3), (2, 4), (4, 8)])
def test_an_update_stays_hidden_between_keys_and_their_copies(copy, colluders, threshold):
    """The colluders are numbered below the victim, and copy the keys of the honest agents above it."""
    agents = 2 * colluders + 1
    members = [Member(i, agents) for i in range(agents)]
    hellos = {i: member.hello(range(agents), threshold, 0) for i, member in enumerate(members)}
    for colluder in range(colluders):
        copied = hellos[agents - 1 - colluder]
        hellos[colluder] = copy(copied[:32]) + copied[32:]
    victim, message = members[colluders], Collector(agents).open(hellos, threshold)[colluders]
    if threshold:
        victim.share(message)
        message = pack_agents(range(agents), agents)
    victim.prepare(message)
    masked = victim.mask(ZEROS)
    if threshold:  # the server learns this seed once the term has arrived
        masked -= sum_of_masks([victim._own_seed], ZEROS.size)
    assert masked.all()


@SPELLINGS
def test_a_vertical_party_stays_hidden_between_a_key_and_its_copy(copy):
    own, other = X25519PrivateKey.generate(), public_of(X25519PrivateKey.generate())
    keys = {"a": copy(other).hex(), "b": public_of(own).hex(), "c": other.hex()}
    roster = {"federation": "f", "keys": keys, "settings": dataclasses.asdict(SMALL), "batch_seed": 0}
    link = PartyLink("b", None, own, json.dumps(roster).encode(), SMALL)
    assert link._masks.hide(ZEROS).all()
