"""What travels between an agent and the server."""

from typing import NamedTuple


class Payload(NamedTuple):
    """Bytes, and their exact length in bits before the last byte was filled up."""

    data: bytes
    bits: int
