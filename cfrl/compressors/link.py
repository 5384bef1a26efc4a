"""The two ends of an agent's uplink: any compressor, with or without error feedback."""

from collections.abc import Callable

import numpy as np

from cfrl.compressors.base import Compressor, Vector, check_vector
from cfrl.compressors.names import built_in
from cfrl.compressors.payload import Payload, check_payload
from cfrl.errors import NotFiniteError

Stream = Callable[[], np.random.Generator]  # gives the round's stream, from its start each time


class Sender:
    """Lines 13 to 19 of Algorithm 1. With feedback, `memory` keeps what has not been sent yet."""

    def __init__(self, compressor: Compressor, size: int, feedback: bool) -> None:
        self.compressor = compressor
        self.memory = np.zeros(size, np.float32) if feedback else None

    def send(self, update: Vector, stream: Stream) -> Payload:
        """Return the payload for an update, or raise NotFiniteError and change nothing."""
        if self.memory is None and built_in(self.compressor):
            return self.compressor.encode(update, stream())  # it checks its own input and output
        with np.errstate(over="ignore", invalid="ignore"):
            v = check_vector(update if self.memory is None else update + self.memory)
            payload = encode(self.compressor, v, stream)
            sent = receive(self.compressor, payload, v.size, stream)
            if self.memory is not None:
                self.memory = v - sent
        return payload


def encode(compressor: Compressor, v: Vector, stream: Stream) -> Payload:
    """Return the payload for `v`, checked. The compressor gets a copy, which it may change."""
    payload = compressor.encode(v.copy(), stream())
    return check_payload(f"what {type(compressor).__name__}.encode returns", payload)


def receive(compressor: Compressor, payload: Payload, size: int, stream: Stream) -> Vector:
    """Return the dense update in a payload, checked."""
    if built_in(compressor):
        return compressor.decode(payload.data, size, stream())  # it checks its own output
    dense = np.asarray(compressor.decode(payload.data, size, stream()), np.float32)
    if dense.shape != (size,):
        raise ValueError(f"{type(compressor).__name__}.decode must return {size} entries, got {dense.shape}")
    if not np.isfinite(dense).all():
        raise NotFiniteError("the update is not finite")
    return dense
