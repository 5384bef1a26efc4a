"""No compression."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from cfrl.compressors.base import NOT_FINITE, BuiltIn, Compressed, Rng, Vector, check_vector
from cfrl.compressors.payload import Payload
from cython_ext.batches import first_not_finite
from cython_ext.bitstream import Reader
from cython_ext.compression import Compression
from cython_ext.messages import Total


@dataclass(frozen=True)
class Identity(BuiltIn):
    """Send every entry as a little-endian float32: 32·d bits."""

    name = "none"
    unbiased = True

    def encode(self, v: ArrayLike, rng: Rng = None) -> Payload:
        """Return `(data, bits)`. The kernel would only copy `v`, so it is passed over."""
        return as_floats(check_vector(v))

    def decode(self, data: bytes, size: int, rng: Rng = None) -> Vector:
        """Return the dense vector of `size` entries. Data that `encode` cannot have made is a ValueError."""
        if type(data) is bytes and type(size) is int and len(data) == 4 * size > 0:
            dense = np.frombuffer(data, "<f4").astype(np.float32)
            if first_not_finite(dense) is None:
                return dense
        return super().decode(data, size)  # which says what is wrong

    def _kernel(self, size: int) -> Compression:
        return Compression("dense", size, entry_bits=32)

    def _write(self, sent: Compressed) -> Payload:
        return as_floats(sent.dense)

    def _read(self, reader: Reader, size: int, rng: Rng) -> Vector:
        return reader.read(size, 32).view(np.float32)

    def _add(self, data: bytes, size: int, total: Total) -> bool:
        if len(data) != 4 * size:
            return False
        if not total.add_rows(np.frombuffer(data, "<f4").astype(np.float32, copy=False)[None]):
            raise ValueError(NOT_FINITE)
        return True


def as_floats(dense: Vector) -> Payload:
    """Return the payload for a vector that is known to be finite."""
    return Payload(dense.astype("<f4", copy=False).tobytes(), 32 * dense.size)
