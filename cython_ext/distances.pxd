from libc.stdint cimport int64_t

from cython_ext.native cimport Distances

# Long tables are cut into chunks of this many entries. Sums go chunk by chunk, whatever the threads.
cdef enum:
    CHUNK = 16384


cdef class Reference:
    cdef readonly int64_t size
    cdef int64_t chunks, feasible, judged
    cdef const double *q_star
    cdef float *copies
    cdef object table, scratch

    cdef Distances measure_chunk(self, const float *q, const float *before, int64_t chunk) noexcept nogil
    cdef void combine(self, const Distances *chunks, double *out) noexcept nogil
