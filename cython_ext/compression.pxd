from libc.stdint cimport int64_t

from cython_ext.native cimport Hint, Rule


cdef class Compression:
    cdef Rule rule
    cdef readonly int64_t entry_bits


cdef inline Hint no_hint() noexcept nogil:
    return Hint(0, -1)
