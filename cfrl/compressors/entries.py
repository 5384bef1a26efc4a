"""Fields that the byte formats share: rising indices of ⌈log2 d⌉ bits each, float32 values, and a scale."""

from abc import abstractmethod

import numpy as np
from numpy.typing import NDArray

from cfrl.compressors.base import NOT_FINITE, BuiltIn, Compressed, Rng, Vector
from cfrl.compressors.payload import Payload
from cython_ext.bitstream import Reader, pack
from cython_ext.messages import Total

Entries = tuple[NDArray[np.uint32], Vector]


def index_bits(size: int) -> int:
    """Return ⌈log2 size⌉."""
    return (size - 1).bit_length()


def entry_bits(size: int) -> int:
    """Return the paper's cost of one entry."""
    return index_bits(size) + 32


def write_entries(indices: NDArray[np.integer], values: Vector, size: int) -> Payload:
    """Pack some entries of a vector of `size`."""
    return Payload(*pack([(indices, index_bits(size)), (values.view(np.uint32), 32)]))


def read_indices(reader: Reader, count: int, size: int) -> NDArray[np.uint32]:
    """Read `count` indices, which must rise and stay below `size`."""
    indices = reader.read_rising(count, index_bits(size))
    if indices is None:
        raise ValueError("data holds indices that repeat or are out of order")
    if count and indices[-1] >= size:
        raise ValueError(f"data holds the index {indices[-1]}, but size is {size}")
    return indices


def read_entries(reader: Reader, count: int, size: int) -> Entries:
    """Return the indices and the values."""
    if reader.bits_left // 8 != (count * entry_bits(size) + 7) // 8:
        raise ValueError(f"data has a length that no encoding has: {reader.bits_left // 8} bytes")
    return read_indices(reader, count, size), reader.read(count, 32).view(np.float32)


def scale_field(scale: float) -> tuple[NDArray[np.uint32], int]:
    """Return one float32 as a group for `pack`."""
    return np.array([scale], np.float32).view(np.uint32), 32


def read_scale(reader: Reader) -> np.float32:
    """Read one float32, which must be finite and have no minus sign."""
    scale: np.float32 = reader.read(1, 32).view(np.float32)[0]
    if np.signbit(scale) or not np.isfinite(scale):
        raise ValueError("data holds a scale that is negative or not finite")
    return scale


class Sparse(BuiltIn):
    """A compressor that sends the indices and the values of some entries."""

    @abstractmethod
    def _read_entries(self, reader: Reader, size: int) -> Entries:
        """Unpack them, refusing what `_write` cannot have made."""

    def _write(self, sent: Compressed) -> Payload:
        indices = np.flatnonzero(sent.codes != 0).astype(np.uint32)
        return write_entries(indices, sent.dense[indices], sent.dense.size)

    def _read(self, reader: Reader, size: int, rng: Rng) -> Vector:
        (indices, values), dense = self._read_entries(reader, size), np.zeros(size, np.float32)
        dense[indices] = values
        return dense

    def _add(self, data: bytes, size: int, total: Total) -> bool:
        indices, values = self._read_entries(reader := Reader(bytes(data)), size)
        reader.finish()
        if not total.add_entries(indices, values):
            raise ValueError(NOT_FINITE)
        return True
