cimport cython
from libc.stdint cimport int64_t

from cython_ext.native cimport Attendance, Span, Trim
from cython_ext.tables cimport Arena


# What one thread needs to take the trimmed mean of some entries, and what it has found.
cdef struct Trimmer:
    float *work
    int64_t *trimmed
    int64_t disputed


@cython.final
cdef class Estimates:
    cdef readonly object momentum, tracked, last_heard, tally
    cdef Arena arena
    cdef float *means
    cdef float *tables
    cdef int64_t *rounds_heard
    cdef double *sums
    cdef int64_t agents, padded, cut, tallied, patience, fewest
    cdef float factor
    cdef bint whole
    cdef int threads
    cdef Trimmer **trimmers
    cdef Trim *trim
    cdef const float **rows
    cdef int64_t *counted

    cdef void follow_update(self, int64_t agent, float newest_share, float *v) noexcept nogil
    cdef void track_message(self, int64_t agent, const float *sent, const float *penalty) noexcept nogil
    cdef bint begin_mean(self, int64_t round, const Attendance *attendance, int64_t arrivals) noexcept nogil
    cdef void take_mean(self, Span span, int member, float *mean) noexcept nogil
    cdef void end_mean(self) noexcept nogil
