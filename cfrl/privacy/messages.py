"""The fields of the secure sum's messages. docs/formats.md lists the messages."""

import hashlib
from collections.abc import Iterable, Mapping

import numpy as np

from cfrl.io.leb128 import read_leb128
from cfrl.privacy.errors import ProtocolError

KEY = 32  # bytes of an X25519 public key
SEED = 16  # of a mask's seed, of a secret that is shared, and of one share
ENTRY = KEY + SEED  # an agent in the roster: its public key, and a nonce that is new whenever it starts
DIGEST = 8
TAG = 8  # of a confirmation. A forger can only guess, once for each message that it sends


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
        """Return a number in LEB128."""
        number, self._at = read_leb128(self._data, self._at)
        return number

    def note(self) -> bytes:
        """Undo `pack_note`."""
        return self.take(self.take(1)[0])

    def agents(self, count: int) -> list[int]:
        """Undo `pack_agents`."""
        bits = np.unpackbits(np.frombuffer(self.take(-(-count // 8)), np.uint8), count=count)
        agents: list[int] = np.flatnonzero(bits).tolist()
        return agents

    def roster(self, count: int) -> dict[int, bytes]:
        """Undo `pack_roster`."""
        return {agent: self.take(ENTRY) for agent in self.agents(count)}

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


def pack_note(note: bytes) -> bytes:
    """Return up to 255 bytes behind their number."""
    return bytes([len(note)]) + note


def pack_roster(roster: Mapping[int, bytes], count: int) -> bytes:
    """Return some of `count` agents, and their entries."""
    return pack_agents(roster, count) + b"".join(roster[agent] for agent in sorted(roster))


def digest(data: bytes) -> bytes:
    """Return the SHA-256 of some data."""
    return hashlib.sha256(data).digest()
