"""The fields of the secure sum's messages. docs/secure-sum.md lists the messages."""

import hashlib
from collections.abc import Iterable

import numpy as np

from cfrl.privacy.errors import ProtocolError

KEY = 32  # bytes of an X25519 public key
SEED = 16  # of a secret that is shared, and of one share
ENTRY = KEY + SEED  # an agent in the roster: its identity, and a nonce that is new whenever it starts
DIGEST = 8
COUNTER = 8
TAG = 16  # of AES-GCM
SEALED = 2 * SEED + TAG  # two shares


class MessageReader:
    """Takes a message apart."""

    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def take(self, size: int) -> bytes:
        """Return the next bytes."""
        self._at += size
        if self._at > len(self._data):
            raise ProtocolError("its data is too short for this step of the secure sum")
        return self._data[self._at - size : self._at]

    def number(self) -> int:
        """Return a counter."""
        return int.from_bytes(self.take(COUNTER), "little")

    def agents(self, count: int) -> list[int]:
        """Undo `pack_agents`."""
        bits = np.unpackbits(np.frombuffer(self.take(-(-count // 8)), np.uint8), count=count)
        agents: list[int] = np.flatnonzero(bits).tolist()
        return agents

    @property
    def has_more(self) -> bool:
        """Whether any bytes are left."""
        return self._at < len(self._data)

    def finish(self) -> None:
        """Refuse bytes that are left."""
        if self.has_more:
            raise ProtocolError("its data is too long for this step of the secure sum")


def pack_agents(agents: Iterable[int], count: int) -> bytes:
    """Return a set of agents as one bit for each of `count`."""
    bits = np.zeros(count, np.uint8)
    bits[list(agents)] = 1
    return np.packbits(bits).tobytes()


def pack_number(number: int) -> bytes:
    """Return a counter."""
    return number.to_bytes(COUNTER, "little")


def digest(data: bytes) -> bytes:
    """Return the SHA-256 of some data."""
    return hashlib.sha256(data).digest()
