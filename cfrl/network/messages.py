"""The messages between a hub and a site. docs/formats.md describes them.

Each begins with a byte for its kind. Those of every round go on with numbers in LEB128, and a payload. Most
others hold a JSON object.
"""

from enum import IntEnum
from typing import NamedTuple

from cfrl.compressors.payload import Payload
from cfrl.io.leb128 import pack_leb128, read_leb128


class Kind(IntEnum):
    """The hub sends the even ones."""

    HELLO = 1
    WELCOME = 2
    READY = 3
    ASK = 4
    ANSWER = 5
    ANNOUNCEMENT = 6
    PROPOSAL = 7
    PAST = 8
    LOST = 9
    RESULT = 10
    DONE = 11
    BYE = 12
    FETCH = 13
    LEFT = 14


class Ask(NamedTuple):
    """A broadcast. `counted` is the round after the last one that took this site's answer, or else 0."""

    round: int
    exchange: int
    counted: int
    payload: Payload

    def pack(self) -> bytes:
        numbers = self.round, self.exchange, self.round - self.counted, self.payload.bits
        return _pack(Kind.ASK, numbers, self.payload.data)

    @staticmethod
    def unpack(data: bytes) -> "Ask":
        (round, exchange, behind, bits), rest = _unpack(data, 4)
        if behind > round:
            raise ValueError("a message counts rounds before the first")
        return Ask(round, exchange, round - behind, Payload(rest, bits))


class Answer(NamedTuple):
    """A site's answer."""

    round: int
    payload: Payload

    def pack(self) -> bytes:
        return _pack(Kind.ANSWER, (self.round, self.payload.bits), self.payload.data)

    @staticmethod
    def unpack(data: bytes) -> "Answer":
        (round, bits), rest = _unpack(data, 2)
        return Answer(round, Payload(rest, bits))


def _pack(kind: Kind, numbers: tuple[int, ...], rest: bytes) -> bytes:
    return b"".join([bytes([kind]), *map(pack_leb128, numbers), rest])


def _unpack(data: bytes, count: int) -> tuple[list[int], bytes]:
    numbers, at = [], 1
    for _ in range(count):
        number, at = read_leb128(data, at)
        numbers.append(number)
    return numbers, data[at:]
