"""Fields of any width, packed without gaps: lowest bit first, and zeros up to the end of the last byte."""

import numpy as np

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from cython_ext.tables cimport address


cdef extern from "fields.h" nogil:
    uint64_t load_word(const uint8_t *bytes)
    void store_word(uint8_t *bytes, uint64_t word)


cdef object as_words(numbers, int width):
    words = np.ascontiguousarray(numbers, np.uint32).reshape(-1)
    if not 0 <= width <= 32 or (numbers.dtype != words.dtype and (words != numbers.reshape(-1)).any()):
        raise ValueError(f"a value does not fit a field of {width} bits (the widest is 32)")
    return words


def pack(list groups not None):
    """Return the bytes and the number of bits of `groups`, each a pair (unsigned values, width of each)."""
    cdef const uint32_t *values
    cdef int64_t i, count, at = 0, bits = 0
    cdef int width, held = 0
    cdef uint64_t pending = 0, every
    groups = [(as_words(np.asarray(numbers), size), size) for numbers, size in groups]
    for numbers, width in groups:
        bits += len(numbers) * width
    room = np.empty(bits // 8 + 8, np.uint8)
    cdef uint8_t *data = <uint8_t *>address(room)
    for numbers, width in groups:
        values, count, every = <uint32_t *>address(numbers), len(numbers), 0
        for i in range(count):
            pending, every, held = pending | <uint64_t>values[i] << held, every | values[i], held + width
            store_word(data + at, pending)
            at, pending, held = at + (held >> 3), pending >> (held & ~7), held & 7
        if every >> width:
            raise ValueError(f"a value does not fit a field of {width} bits")
    return PyBytes_FromStringAndSize(<char *>data, (bits + 7) // 8), bits


cdef class Reader:
    """Reads back what `pack` wrote, and refuses what it cannot have written."""

    cdef bytes data
    cdef int64_t at  # in bits

    def __cinit__(self, bytes data not None):
        self.data = data

    @property
    def bits_left(self):
        return 8 * len(self.data) - self.at

    def read(self, int64_t count, int width):
        """Return the next `count` fields of `width` bits."""
        cdef int64_t i = 0, byte, at = self.at, length = len(self.data)
        if count < 0 or not 0 <= width <= 32:
            raise ValueError(f"cannot read {count} fields of {width} bits")
        if width and count > (8 * length - at) // width:
            raise ValueError(f"data is too short: {length} bytes")
        fields = np.empty(count, np.uint32)
        cdef uint32_t *out = <uint32_t *>address(fields)
        cdef const uint8_t *data = self.data
        cdef uint64_t word, mask = (<uint64_t>1 << width) - 1
        for i in range(count):
            if (at >> 3) + 8 <= length:
                word = load_word(data + (at >> 3))
            else:
                word = 0
                for byte in range(length - 1, (at >> 3) - 1, -1):
                    word = word << 8 | data[byte]
            out[i], at = word >> (at & 7) & mask, at + width
        self.at = at
        return fields

    def read_rising(self, int64_t count, int width):
        """Return such fields if each is above the one before, or else None."""
        fields = self.read(count, width)
        cdef const uint32_t *values = <uint32_t *>address(fields)
        cdef int64_t i
        cdef bint falls = False
        for i in range(1, count):
            falls |= values[i] <= values[i - 1]
        return None if falls else fields

    def rest(self):
        """Return all the bytes that are left, after fields that filled whole bytes."""
        if self.at % 8:
            raise ValueError("the fields so far end inside a byte")
        first, self.at = self.at // 8, 8 * len(self.data)
        return self.data[first:]

    def finish(self):
        """Check that only the zeros that fill the last byte are left."""
        if (self.at + 7) // 8 != len(self.data):
            raise ValueError(f"data has a length that no encoding has: {len(self.data)} bytes")
        if self.at % 8 and self.data[self.at // 8] >> self.at % 8:
            raise ValueError("data has bits set after its last field")
