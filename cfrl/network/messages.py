"""The messages between a hub and a site. docs/hub-formats.md describes them.

Each begins with a byte for its kind. Those of every round go on with numbers in LEB128, and a payload. Most
others hold a JSON object.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, NamedTuple

from cfrl.compressors.payload import Payload
from cfrl.errors import fault_in
from cfrl.io.leb128 import pack_leb128, read_leb128


class Kind(IntEnum):
    """The hub sends the even ones."""

    HELLO = 1
    WELCOME = 2
    READY = 3
    ASK = 4
    ANSWER = 5
    PROPOSE = 6
    PROPOSAL = 7
    PAST = 8
    LOST = 9
    RESULT = 10
    DONE = 11
    BYE = 12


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


def kind_of(data: bytes, *expected: Kind) -> Kind:
    """Return a message's kind, which must be one of these."""
    if not data or data[0] not in expected:
        raise ValueError(f"a message of kind {data[0] if data else 'none'} came out of turn")
    return Kind(data[0])


def pack_json(kind: int, content: Mapping[str, Any]) -> bytes:
    """Return a message that holds an object."""
    return bytes([kind]) + json.dumps(content, separators=(",", ":")).encode()


@contextmanager
def unpack_json(data: bytes) -> Iterator[dict[str, Any]]:
    """Yield a message's object. What is then found missing in it, or of another type, is a ValueError."""
    try:
        content = json.loads(data[1:])
    except (RecursionError, ValueError):
        content = None
    if not isinstance(content, dict):
        raise ValueError("a message is not the JSON object that its kind promises")
    try:
        yield content
    except (AttributeError, IndexError, KeyError, OverflowError, RecursionError, TypeError) as error:
        raise ValueError(f"a message is malformed: {fault_in(error)}") from None


def _pack(kind: Kind, numbers: tuple[int, ...], rest: bytes) -> bytes:
    return b"".join([bytes([kind]), *map(pack_leb128, numbers), rest])


def _unpack(data: bytes, count: int) -> tuple[list[int], bytes]:
    numbers, at = [], 1
    for _ in range(count):
        number, at = read_leb128(data, at)
        numbers.append(number)
    return numbers, data[at:]
