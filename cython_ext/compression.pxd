cimport cython
from libc.stdint cimport int64_t

from cython_ext.native cimport Hint, Rule


@cython.final
cdef class Compression:
    cdef Rule rule
    cdef int64_t header_bits, entry_bits, most_bits

    cdef inline int64_t bits(self, int64_t sent) noexcept nogil:
        return self.header_bits + min(sent * self.entry_bits, self.most_bits)


cdef inline Hint no_hint() noexcept nogil:
    return Hint(0, -1)
