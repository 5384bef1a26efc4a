"""A record of arrays that are mostly zero, as bytes.

Its fields follow each other. A short one is as it lies in memory. A long one begins with the count of its
entries that are not 0, in LEB128. Unless that is all of them, their places follow: as uint32 if that is
shorter, and else as a bit for each entry, lowest first. Then come those entries. Whole numbers take the
fewest bytes that hold them all, and one byte in front says how many.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.io.leb128 import pack_leb128, read_leb128

_LONG = 32  # entries


def pack_sparse(record: np.void) -> bytes:
    """Return a record's bytes."""
    parts = []
    for name in record.dtype.names or ():
        entries = np.asarray(record[name], record.dtype[name].base).ravel()
        parts += [entries.tobytes()] if entries.size < _LONG else _pack_long(entries)
    return b"".join(parts)


def read_sparse(data: bytes | memoryview, record: np.void) -> int:
    """Undo `pack_sparse` into a record of zeros, and return how many of the bytes were its own."""
    reader = _Reader(data)
    for name in record.dtype.names or ():
        field = record.dtype[name]
        size = field.itemsize // field.base.itemsize
        entries = reader.take(field.base, size) if size < _LONG else _read_long(reader, field.base, size)
        record[name] = entries.reshape(field.shape)
    return reader.at


def _pack_long(entries: NDArray[Any]) -> list[bytes]:
    used = entries != 0
    places = np.flatnonzero(used)
    parts, values = [pack_leb128(len(places))], entries[places]
    if _lists_places(len(places), entries.size):
        parts.append(places.astype("<u4").tobytes())
    elif len(places) < entries.size:
        parts.append(np.packbits(used, bitorder="little").tobytes())
    if entries.dtype.kind == "u":
        values = values.astype(np.min_scalar_type(values.max(initial=0)).newbyteorder("<"))
        parts.append(bytes([values.itemsize]))
    return [*parts, values.tobytes()]


def _read_long(reader: "_Reader", kind: np.dtype[Any], size: int) -> NDArray[Any]:
    count = reader.count()
    if count > size:
        raise ValueError(f"it lists {count} entries of {size}")
    if _lists_places(count, size):
        places = reader.take(np.dtype("<u4"), count).astype(np.intp)
    elif count < size:
        bits = reader.take(np.dtype(np.uint8), -(-size // 8))
        places = np.flatnonzero(np.unpackbits(bits, count=size, bitorder="little").view(np.bool_))
    else:
        places = np.arange(size)
    if len(places) != count or places.max(initial=0) >= size:
        raise ValueError("the places of its entries are wrong")
    entries = np.zeros(size, kind)
    if kind.kind == "u":
        (width,) = reader.take(np.dtype(np.uint8), 1)
        if width not in (1, 2, 4, 8) or width > kind.itemsize:
            raise ValueError(f"its whole numbers cannot have {width} bytes")
        kind = np.dtype(f"<u{width}")
    entries[places] = reader.take(kind, count)
    return entries


def _lists_places(count: int, size: int) -> bool:
    return 32 * count < size


class _Reader:
    def __init__(self, data: bytes | memoryview) -> None:
        self._data, self.at = data, 0

    def count(self) -> int:
        number, length = read_leb128(bytes(self._data[self.at : self.at + 8]), 0)
        self.at += length
        return number

    def take(self, kind: np.dtype[Any], count: int) -> NDArray[Any]:
        start, self.at = self.at, self.at + count * kind.itemsize
        if self.at > len(self._data):
            raise ValueError("it ends in the middle of its numbers")
        return np.frombuffer(self._data[start : self.at], kind)
