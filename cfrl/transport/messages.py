"""Framing for both hubs: a message begins with a byte for its kind, and many then hold a JSON object."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, TypeVar

from cfrl.errors import fault_in

KindT = TypeVar("KindT", bound=IntEnum)


def kind_of(data: bytes, *expected: KindT) -> KindT:
    """Return a message's kind, which must be one of these."""
    if not data:
        raise ValueError("a message of kind none came out of turn")
    for kind in expected:
        if kind == data[0]:
            return kind
    raise ValueError(f"a message of kind {data[0]} came out of turn")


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
