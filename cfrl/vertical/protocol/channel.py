"""An authenticated, ordered channel between one party and the coordinator.

A message is ``version (1 byte) | topic (1) | number (8) | AES-256-GCM ciphertext and tag``. The header is the
associated data, and the number, which counts the messages in one direction, is the nonce.
"""

import enum
import struct

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from cfrl.privacy.errors import ProtocolError

VERSION = 2
_HEADER = struct.Struct("<BBQ")


class Topic(enum.IntEnum):
    """What a message is about. A reply has the topic of the messages that it answers."""

    KEYS = 0
    ACTING = 1
    MID_PRODUCTS = 2
    TD_ERRORS = 3
    GRADIENTS = 4
    FLOWS = 5
    REWARD_SIZES = 6
    RETURNS = 7


def is_about(topic: Topic, message: bytes) -> bool:
    """Return whether a message claims this topic. Only `Channel.open` tells whether it is genuine."""
    return message[1:2] == bytes([topic])


class Channel:
    """One end of a channel to `peer`. Each direction has its own key."""

    def __init__(self, peer: str, send_key: bytes, receive_key: bytes) -> None:
        self._peer = peer
        self._sender, self._receiver = AESGCM(send_key), AESGCM(receive_key)
        self._sent = self._received = 0

    def seal(self, topic: Topic, content: bytes) -> bytes:
        """Return the next message."""
        header = _HEADER.pack(VERSION, topic, self._sent)
        nonce = self._sent.to_bytes(12, "little")
        self._sent += 1
        return header + self._sender.encrypt(nonce, content, header)

    def open(self, topic: Topic, message: bytes | None) -> bytes:
        """Return the content of `message`, which must be the peer's next one, and about `topic`."""
        if message is None:
            raise ProtocolError(f"the message from {self._peer} is missing")
        header = message[: _HEADER.size]
        try:
            _, found, number = _HEADER.unpack(header)
            content = self._receiver.decrypt(number.to_bytes(12, "little"), message[_HEADER.size :], header)
        except (struct.error, InvalidTag):
            raise ProtocolError(
                f"the message from {self._peer} was altered, or belongs to another connection"
            ) from None
        if number < self._received:
            raise ProtocolError(f"message {number} from {self._peer} was replayed")
        if number > self._received:
            raise ProtocolError(f"message {self._received} from {self._peer} is missing; got {number}")
        if found != topic:
            raise ProtocolError(
                f"{self._peer} is out of step: expected {topic.name}, got {Topic(found).name}"
            )
        self._received += 1
        return content
