"""A sum of which the coordinator learns only the total (Bonawitz et al., 2017, without drop-outs).

Every two parties agree on a key, and expand it into one stream of masks with AES-CTR. The one whose name
sorts first adds the stream to its integers, and the other subtracts it. Modulo 2**bits each message is then
uniform, and the masks cancel in the total. The stream only moves forward, so no mask is used twice.
"""

from collections.abc import Iterable, Mapping

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from cfrl.privacy.errors import ProtocolError
from cfrl.privacy.fixed_point import Integers


def agree(own: X25519PrivateKey, other: bytes, purpose: bytes) -> bytes:
    """Return a 256-bit key for `purpose` that only the holders of `own` and of `other` can compute."""
    try:
        secret = own.exchange(X25519PublicKey.from_public_bytes(other))
    except ValueError:
        raise ProtocolError("a public key was altered: it is not a usable X25519 key") from None
    return HKDF(SHA256(), length=32, salt=None, info=b"cfrl.vertical " + purpose).derive(secret)


class PairwiseMasks:
    """The masks of the party `name`, which holds `key`, given every party's public key."""

    def __init__(self, name: str, key: X25519PrivateKey, public_keys: Mapping[str, bytes]) -> None:
        self._streams = []
        for other, public in public_keys.items():
            if other != name:
                cipher = Cipher(algorithms.AES(agree(key, public, b"masks")), modes.CTR(bytes(16)))
                self._streams.append((np.add if name < other else np.subtract, cipher.encryptor()))

    def hide(self, integers: Integers) -> Integers:
        """Return `integers`, flat, under the next masks."""
        masked = integers.flatten()
        zeros = bytes(masked.nbytes)
        for combine, stream in self._streams:
            combine(masked, np.frombuffer(stream.update(zeros), masked.dtype), out=masked)
        return masked


def add_masked(terms: Iterable[Integers]) -> Integers:
    """Return the total of every party's masked integers. It wraps around, and so the masks cancel."""
    first, *others = terms
    total = first.copy()
    for term in others:
        total += term
    return total
