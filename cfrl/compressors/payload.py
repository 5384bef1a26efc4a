"""What travels between an agent and the server."""

import numbers
import reprlib
from typing import NamedTuple


class Payload(NamedTuple):
    """Bytes, and their exact length in bits before the last byte was filled up."""

    data: bytes
    bits: int


def check_payload(name: str, payload: object) -> Payload:
    """Return a pair of bytes and a number of bits, which came from elsewhere, as a Payload."""
    match payload:
        case (bytes() | bytearray() | memoryview() as data, numbers.Integral() as bits):
            if not 0 <= int(bits) < 2**53:
                raise ValueError(f"{name} is refused: it claims to have {bits} bits")
            return Payload(bytes(data), int(bits))
    raise TypeError(f"{name} must be (bytes, bits), got {reprlib.repr(payload)}")
