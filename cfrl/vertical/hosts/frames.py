"""The messages between a vertical hub and its parties: ``kind (1 byte) | attempt (8) | clock (4) | content``.

An attempt lasts until a member is lost. Messages of an earlier one may still arrive, and are passed over.
A party's clock is a checksum of the steps at which its episodes have ended, which must be the same for all.
"""

import enum
import json
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

from cfrl.privacy.errors import ProtocolError
from cfrl.transport.messages import unpack_json

_HEADER = struct.Struct("<BQI")


class FrameKind(enum.IntEnum):
    """What a frame holds."""

    BEGIN = 0  # down, the terms; up, the party's key, its side and the updates that it can resume from
    RESUME = 1  # down: all parties' keys, and in training the update from which all carry on
    STEP = 2  # a message of the protocol
    END = 3  # up: the model is written; down: everybody's is
    ASK = 4  # up: the party's key, when it wants to act at the moment `attempt`
    PASS = 5  # down: the answer to a frame that has had no other


class Frame(NamedTuple):
    """One message."""

    kind: FrameKind
    attempt: int
    clock: int = 0
    content: bytes = b""

    def pack(self) -> bytes:
        """Return its bytes."""
        return _HEADER.pack(self.kind, self.attempt, self.clock) + self.content

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        """Undo `pack`."""
        if len(data) < _HEADER.size or data[0] >= len(FrameKind):
            raise ProtocolError("a message is not of the vertical protocol")
        kind, attempt, clock = _HEADER.unpack_from(data)
        return cls(FrameKind(kind), attempt, clock, data[_HEADER.size :])

    @contextmanager
    def fields(self) -> Iterator[dict[str, Any]]:
        """Yield what `as_json` was given. What is then found missing or wrong in it is a ProtocolError."""
        try:
            with unpack_json(bytes([self.kind]) + self.content) as content:
                yield content
        except ValueError as error:
            raise ProtocolError(str(error)) from None


def as_json(**fields: Any) -> bytes:
    """Return the content of a frame that is no STEP."""
    return json.dumps(fields).encode()


class LostMemberError(Exception):
    """The attempt is over."""
