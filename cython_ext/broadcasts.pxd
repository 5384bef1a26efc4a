cimport cython
from libc.stdint cimport int32_t, int64_t

from cython_ext.compression cimport Compression
from cython_ext.native cimport Key, Message


# An entry of a broadcast that has a code.
cdef struct Coded:
    int32_t index, code
    float value


# A broadcast that some agent has missed. Its `count` entries follow it in memory.
cdef struct Missed:
    Missed *later
    int64_t bits, framed_bits, count
    float scale, centre


@cython.final
cdef class Broadcasts:
    cdef readonly object held, heard
    cdef list kept
    cdef Compression compression
    cdef Key seed
    cdef int purpose
    cdef float factor
    cdef float *table
    cdef float *zeros
    cdef int32_t *codes
    cdef int64_t *rounds_heard
    cdef int64_t *bits_heard  # what `sent_bits` was when each agent last heard
    cdef Message message
    cdef Missed *oldest
    cdef Missed *newest
    cdef int64_t agents, backlog_bits, sent_bits
    cdef readonly int64_t backlog
    cdef bint out_of_memory

    cdef int64_t send(
        self, int64_t round, const float *q, const float *penalty, const int32_t *chosen, int64_t count
    ) noexcept nogil
    cdef int64_t catch_up(
        self, int64_t round, int64_t bits, const int32_t *chosen, int64_t count
    ) noexcept nogil
    cdef Missed *append(self, int64_t framed_bits, int64_t count) noexcept nogil
    cdef void drop_oldest(self) noexcept nogil
