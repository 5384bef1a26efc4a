"""The file of pinned keys, and what it keeps a hub from doing."""

from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from cfrl.privacy.collector import Collector
from cfrl.privacy.errors import ProtocolError
from cfrl.privacy.member import Member
from cfrl.transport.peers import Peers

KEYS = tuple(bytes([number]) * 32 for number in (0xC3, 0xA1, 0xB2))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_of_keys_as_people_save_it(tmp_path, encoding):
    own, first, second = (key.hex() for key in KEYS)
    text = f'site;key\r\n\r\nZürich;{own}\r\n"{first.upper()}", south\r\n# {"d" * 64}\r\n  {second}\r\n{own}'
    (path := tmp_path / "peers").write_bytes(text.encode(encoding))
    assert Peers.read(path, KEYS[0]).keys == KEYS


def test_a_list_of_keys_that_is_wrong(tmp_path):
    (path := tmp_path / "peers").write_text(f"{KEYS[1].hex()}\n{KEYS[2].hex()[:-1]}")
    with pytest.raises(ValueError, match="line 2: a key has 64"):
        Peers.read(path, KEYS[0])
    path.write_text(KEYS[1].hex())
    with pytest.raises(ValueError, match="no other site's key"):
        Peers.read(path, KEYS[1])
    with pytest.raises(ValueError, match="lacks this site's own key"):
        Peers.read(path, KEYS[0]).check_own_number(0)


def test_the_order_of_the_keys_fixes_every_number():
    peers = Peers(Path("peers"), KEYS, own=KEYS[1])
    peers.check_own_number(1)
    peers.check(2, KEYS[2])
    with pytest.raises(ProtocolError, match="makes this site agent 2, and peers lists it as agent 1"):
        peers.check_own_number(2)
    with pytest.raises(ProtocolError, match="gives agent 0 the key that peers lists for agent 2"):
        peers.check(0, KEYS[2])


def test_vertical_parties_may_come_in_any_order_but_each_only_once():
    peers = Peers(Path("peers"), KEYS, own=KEYS[1])
    peers.check_others([KEYS[2], KEYS[0]])
    with pytest.raises(ProtocolError, match="same key"):
        peers.check_others([KEYS[0], KEYS[0]])


def test_a_hub_cannot_let_ten_sites_take_turns_as_number_ten():
    """With the first ten, each of them would make a quorum. Ten such sums of one round thin out the noise."""
    identities = [bytes([site + 1]) * 32 for site in range(20)]
    keys = tuple(
        X25519PrivateKey.from_private_bytes(one).public_key().public_bytes_raw() for one in identities
    )

    def member(site, number):
        return Member(number, 20, identities[site], Peers(Path("peers"), keys, keys[site]).check)

    first_ten = [member(site, site) for site in range(10)]

    def openings_with(site):
        members = [*first_ten, member(site, 10)]
        return Collector(20).open({i: one.hello(range(20), 11, 0) for i, one in enumerate(members)}, 11)

    assert first_ten[0].share(openings_with(10)[0])
    for site in range(11, 20):
        with pytest.raises(ProtocolError, match=f"gives agent 10 the key that peers lists for agent {site}"):
            first_ten[0].share(openings_with(site)[0])
