"""Fields of any width, packed without gaps: lowest bit first, and zeros up to the end of the last byte."""

import numpy as np

from libc.stdint cimport int64_t, uint8_t, uint64_t


def pack(list groups not None):
    """Return the bytes and the number of bits of `groups`, each a pair (unsigned values, width of each)."""
    cdef const uint64_t[::1] values
    cdef int64_t i, at = 0, bits = 0
    cdef int width, held = 0
    cdef uint64_t pending = 0
    groups = [(np.ascontiguousarray(numbers, np.uint64).reshape(-1), size) for numbers, size in groups]
    for numbers, width in groups:
        if not 0 <= width <= 32 or (numbers.size and int(numbers.max()) >> width):
            raise ValueError(f"a value does not fit a field of {width} bits (the widest is 32)")
        bits += numbers.size * width
    cdef uint8_t[::1] data = np.empty(bits // 8 + 1, np.uint8)
    for values, width in groups:
        with nogil:
            for i in range(values.shape[0]):
                pending |= values[i] << held
                held += width
                while held >= 8:
                    data[at] = <uint8_t>pending
                    at, held, pending = at + 1, held - 8, pending >> 8
    data[at] = <uint8_t>pending
    return bytes(data[:(bits + 7) // 8]), bits


cdef class Reader:
    """Reads back what `pack` wrote, and refuses what it cannot have written."""

    cdef const uint8_t[::1] data
    cdef int64_t at
    cdef uint64_t pending
    cdef int held

    def __cinit__(self, const uint8_t[::1] data not None):
        self.data = data

    @property
    def bits_left(self):
        return 8 * (self.data.shape[0] - self.at) + self.held

    def read(self, int64_t count, int width):
        """Return the next `count` fields of `width` bits."""
        if count < 0 or not 0 <= width <= 32:
            raise ValueError(f"cannot read {count} fields of {width} bits")
        if width and count > self.bits_left // width:
            raise ValueError(f"data is too short: {self.data.shape[0]} bytes")
        if width == 32 and not self.held:  # whole bytes, as in every broadcast: one copy
            self.at += 4 * count
            return np.frombuffer(self.data, "<u4", count, self.at - 4 * count).astype(np.uint32)
        fields = np.empty(count, np.uint32)
        cdef unsigned int[::1] out = fields
        cdef int64_t i
        for i in range(count):
            while self.held < width:
                self.pending |= <uint64_t>self.data[self.at] << self.held
                self.at, self.held = self.at + 1, self.held + 8
            out[i] = self.pending & ((<uint64_t>1 << width) - 1)
            self.pending, self.held = self.pending >> width, self.held - width
        return fields

    def rest(self):
        """Return all the bytes that are left, after fields that filled whole bytes."""
        if self.held:
            raise ValueError("the fields so far end inside a byte")
        first, self.at = self.at, self.data.shape[0]
        return bytes(self.data[first:])

    def finish(self):
        """Check that only the zeros that fill the last byte are left."""
        if self.at != self.data.shape[0]:
            raise ValueError(f"data has a length that no encoding has: {self.data.shape[0]} bytes")
        if self.pending:
            raise ValueError("data has bits set after its last field")
