"""The masks of a sum of which the server learns only the total (Bonawitz et al., 2017).

Every two parties agree on a key, and expand it into one stream of masks with AES-CTR. The one whose name
sorts first adds the stream to its integers, and the other subtracts it. Modulo 2**bits each message is then
uniform, and the masks cancel in the total. The stream only moves forward, so no mask is used twice.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Generic, TypeVar

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from cfrl.privacy.errors import ProtocolError
from cfrl.privacy.fixed_point import Integers

Name = TypeVar("Name", str, int)


def agree(name: Name, key: X25519PrivateKey, other: Name, public: bytes, purpose: bytes) -> bytes:
    """Return a 256-bit key for `purpose` that only the party `name` and the party `other` can compute.

    It depends on both names and both public keys. The shared secret alone is not enough: whoever publishes a
    copy of a third party's key would give `name` the same key twice, and two masks that cancel each other.
    Nor can such a copy be found by comparing bytes, since X25519 has many spellings of one key.
    """
    parties = sorted([(name, key.public_key().public_bytes_raw().hex()), (other, public.hex())])
    info = b"cfrl pairwise key " + json.dumps(parties).encode() + purpose
    return HKDF(SHA256(), length=32, salt=None, info=info).derive(_shared_secret(key, public))


def check_key(public: bytes) -> None:
    """Refuse a public key with which nobody can agree on a secret."""
    _shared_secret(X25519PrivateKey.generate(), public)


def _shared_secret(key: X25519PrivateKey, public: bytes) -> bytes:
    try:
        return key.exchange(X25519PublicKey.from_public_bytes(public))
    except ValueError:
        raise ProtocolError("a public key was altered: it is not a usable X25519 key") from None


class PairwiseMasks(Generic[Name]):
    """The masks of the party `name`, which holds `key`, given the others' public keys."""

    def __init__(self, name: Name, key: X25519PrivateKey, public_keys: Mapping[Name, bytes]) -> None:
        self._streams: dict[Name, tuple[np.ufunc, CipherContext]] = {}
        for other, public in public_keys.items():
            if other != name:
                stream = _stream(agree(name, key, other, public, b"masks"))
                self._streams[other] = (np.add if name < other else np.subtract, stream)

    def hide(self, integers: Integers) -> Integers:
        """Return `integers`, flat, under the next masks."""
        masked = integers.flatten()
        zeros = bytes(masked.nbytes)
        for combine, stream in self._streams.values():
            combine(masked, np.frombuffer(stream.update(zeros), masked.dtype), out=masked)
        return masked


def add_masked(terms: Iterable[Integers]) -> Integers:
    """Return the total of every party's masked integers. It wraps around, and so the masks cancel."""
    first, *others = terms
    total = first.copy()
    for term in others:
        total += term
    return total


def _stream(key: bytes) -> CipherContext:
    return Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
