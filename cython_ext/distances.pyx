"""How far the server's table is from Q*, and how far it has just moved."""

import numpy as np

from libc.math cimport sqrt
from libc.stdint cimport int64_t

from cython_ext.native cimport Distances
from cython_ext.tables cimport address, table_of
from cython_ext.variants cimport kernels


cdef class Reference:
    """Measures tables of `size` entries, `feasible` of which count. The others hold 0, in `q_star` too."""

    def __cinit__(self, int64_t size, int64_t feasible, q_star):
        if not 1 <= feasible <= size or (q_star is not None and q_star.size != size):
            raise ValueError(f"q_star must have {size} entries, and some of them must be feasible")
        self.size, self.feasible, self.chunks = size, feasible, (size + CHUNK - 1) // CHUNK
        if q_star is not None:
            self.table = table_of(q_star, np.float64)
            self.q_star = <double *>address(self.table)

    cdef Distances measure_chunk(self, const float *q, const float *before, int64_t chunk) noexcept nogil:
        cdef int64_t first = chunk * CHUNK
        return kernels().measure(
            q + first, before + first, self.q_star + first if self.q_star else NULL,
            min(CHUNK, self.size - first),
        )

    cdef void combine(self, const Distances *chunks, double *out) noexcept nogil:
        """Write the RMSE, the largest error and the root mean square of the change."""
        cdef Distances total = Distances(0, 0, 0)
        cdef int64_t chunk
        for chunk in range(self.chunks):
            total.error_squares += chunks[chunk].error_squares
            total.change_squares += chunks[chunk].change_squares
            total.largest_error = max(total.largest_error, chunks[chunk].largest_error)
        out[0], out[1] = sqrt(total.error_squares / self.feasible), total.largest_error
        out[2] = sqrt(total.change_squares / self.feasible)

    def measure(self, q not None, before not None):
        """Return the RMSE and the largest error of `q` (0 without Q*), and its RMS distance from `before`."""
        if not q.size == before.size == self.size:
            raise ValueError(f"both tables must have {self.size} entries")
        now, parts = table_of(q), np.empty((self.chunks, 3))
        then = now if before is q else table_of(before)
        cdef Distances *chunks = <Distances *>address(parts.reshape(-1))
        cdef const float *new = <float *>address(now)
        cdef const float *old = <float *>address(then)
        cdef double[3] out
        for chunk in range(self.chunks):
            chunks[chunk] = self.measure_chunk(new, old, chunk)
        self.combine(chunks, out)
        return out[0], out[1], out[2]
