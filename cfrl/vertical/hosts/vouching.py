"""Parties vouch to each other for the list of fresh keys, under the lasting keys of their folders.

Every two parties derive a tag from their lasting keys, the list's fingerprint and the sender's name. A hub
that has swapped a fresh key cannot make the tags, unless it swaps lasting keys too, which `Peers` sees.
"""

import hmac
from collections.abc import Mapping, Sequence

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from cfrl.privacy.errors import ProtocolError
from cfrl.privacy.secure_sum import agree
from cfrl.transport.peers import Peers
from cfrl.vertical.protocol.links import CoordinatorStep, PartyStep
from cfrl.vertical.protocol.party import Party

_TAG_BYTES = 32


def vouch(party: Party, identity: bytes, keys: Mapping[str, bytes], peers: Peers | None) -> PartyStep[None]:
    """Check that all parties have the same list of fresh keys, given their lasting public `keys` by name."""
    names, own = party._connected_link.parties, X25519PrivateKey.from_private_bytes(identity)
    if list(keys) != names:
        raise ProtocolError("the hub's two lists of parties differ")
    if peers is not None:
        peers.check_others([keys[name] for name in names if name != party.name])

    def tag(other: str, sender: str) -> bytes:
        return agree(party.name, own, other, keys[other], f"vouch {party.fingerprint} {sender}".encode())

    reply = (yield b"".join(tag(name, party.name) for name in names)) or b""
    for number, name in enumerate(names):
        if not hmac.compare_digest(_nth(reply, number), tag(name, name)):
            raise ProtocolError(f"{name!r} does not vouch for the keys that the hub gave {party.name!r}")


def pass_tags(names: Sequence[str]) -> CoordinatorStep:
    """Give each party the tags that are meant for it."""
    tags = yield {}
    return {name: b"".join(_nth(tags[sender], n) for sender in names) for n, name in enumerate(names)}


def _nth(tags: bytes, number: int) -> bytes:
    return tags[number * _TAG_BYTES : (number + 1) * _TAG_BYTES].ljust(_TAG_BYTES, b"\0")
