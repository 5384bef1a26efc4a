"""One direction of a run's traffic: a compressor, the length of its vectors, and its random streams."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np

from cfrl.compressors.base import BuiltIn, Compressor, Vector
from cfrl.compressors.dense import Identity
from cfrl.compressors.function import Function
from cfrl.compressors.names import built_in
from cfrl.compressors.payload import Payload, check_payload
from cfrl.errors import NotFiniteError
from cfrl.screening import Screen, accept
from cfrl.streams import Streams

Stream = Callable[[], np.random.Generator]  # gives a message's stream, from its start each time


@dataclass(frozen=True, eq=False)
class Link:
    """What both ends of a link know."""

    compressor: Compressor
    size: int
    streams: Streams
    purpose: int
    screen: Screen = accept

    @cached_property
    def built_in(self) -> BuiltIn | None:
        """The compressor, if a kernel does exactly what it does."""
        return built_in(self.compressor)

    def encode(self, v: Vector, agent: int, round: int) -> Payload:
        """Return the payload for `v`."""
        return encode(self.compressor, v, self._stream(agent, round))

    def encode_and_decode(self, v: Vector, agent: int, round: int) -> tuple[Payload, Vector]:
        """Return the payload for `v`, and what the other end will make of it."""
        if self.built_in and not isinstance(self.built_in, Identity):
            sent = self.built_in._compress(v, self._stream(agent, round)())
            return self.built_in._write(sent), sent.dense
        payload = self.encode(v, agent, round)
        return payload, self.decode(payload, agent, round)

    def decode(self, payload: Payload, agent: int, round: int) -> Vector:
        """Return the dense vector in a payload."""
        return decode(self.compressor, payload, self.size, self._stream(agent, round))

    def _stream(self, agent: int, round: int) -> Stream:
        if self.built_in and not self.built_in._random:
            return _no_stream
        return partial(self.streams.generator, self.purpose, agent, round)


def encode(compressor: Compressor, v: Vector, stream: Stream) -> Payload:
    """Return the payload for `v`, checked. A user's compressor gets a copy, which it may change."""
    if built_in(compressor):
        return compressor.encode(v, stream())
    what = f"what {type(compressor).__name__}.encode returns"
    payload = check_payload(what, compressor.encode(v.copy(), stream()))
    if len(payload.data) > (payload.bits + 7) // 8 and not isinstance(compressor, Function):
        raise ValueError(
            f"{type(compressor).__name__}.encode counts {payload.bits} bits, but sends {len(payload.data)} "
            "bytes; to try an idea at a cost that is taken on trust, use cfrl.compressors.Function"
        )
    return payload


def decode(compressor: Compressor, payload: Payload, size: int, stream: Stream) -> Vector:
    """Return the dense vector in a payload, checked."""
    if built_in(compressor):
        return compressor.decode(payload.data, size, stream())  # it checks its own output
    dense = np.asarray(compressor.decode(payload.data, size, stream()), np.float32)
    if dense.shape != (size,):
        raise ValueError(f"{type(compressor).__name__}.decode must return {size} entries, got {dense.shape}")
    if not np.isfinite(dense).all():
        raise NotFiniteError("the update is not finite")
    return dense


@cache
def _no_stream() -> np.random.Generator:
    """For a compressor that draws nothing: making a generator takes longer than coding a small table."""
    return np.random.default_rng(0)
