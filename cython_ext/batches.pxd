cimport cython
from libc.stdint cimport int32_t, int64_t

from cython_ext.native cimport Key, Purpose, Stream


@cython.final
cdef class AgentStreams:
    cdef Key seed
    cdef Purpose purpose
    cdef int64_t round, count
    cdef int32_t *agents
    cdef Stream *block
    cdef void *memory

    cdef Stream *open(self, int64_t row) noexcept nogil
