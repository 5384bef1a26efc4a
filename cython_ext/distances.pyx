"""How far the server's table is from Q*, and how far it has just moved."""

import numpy as np

from libc.math cimport sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from cython_ext.native cimport Distances
from cython_ext.tables cimport Rows, address, new_table, padded_size, rows_of, table_of
from cython_ext.variants cimport kernels


cdef class Reference:
    """Measures tables of `size` entries, `feasible` of which count. The others hold 0, in `q_star` too.

    Errors leave out the entries where `q_star` is NaN, and `judged` is then the number of those that remain.
    """

    def __cinit__(self, int64_t size, int64_t feasible, q_star, int64_t judged=0):
        if not 1 <= feasible <= size or (q_star is not None and q_star.size != size):
            raise ValueError(f"q_star must have {size} entries, and some of them must be feasible")
        self.size, self.feasible, self.chunks = size, feasible, (size + CHUNK - 1) // CHUNK
        self.judged = judged or feasible
        self.scratch = new_table(2 * padded_size((size - 1) % CHUNK + 1) + self.chunks * sizeof(Distances))
        self.copies = <float *>address(self.scratch)
        if q_star is not None:
            self.table = table_of(q_star, np.float64)
            self.q_star = <double *>address(self.table)

    cdef Distances measure_chunk(self, const float *q, const float *before, int64_t chunk) noexcept nogil:
        """Both tables are given from the chunk's first entry, and end in zeros."""
        cdef int64_t first = chunk * CHUNK
        return kernels().measure(
            q, before, self.q_star + first if self.q_star else NULL, min(CHUNK, self.size - first)
        )

    cdef void combine(self, const Distances *chunks, double *out) noexcept nogil:
        """Write the RMSE, the largest error and the root mean square of the change."""
        cdef Distances total = Distances(0, 0, 0)
        cdef int64_t chunk
        for chunk in range(self.chunks):
            total.error_squares += chunks[chunk].error_squares
            total.change_squares += chunks[chunk].change_squares
            total.largest_error = max(total.largest_error, chunks[chunk].largest_error)
        out[0], out[1] = sqrt(total.error_squares / self.judged), total.largest_error
        out[2] = sqrt(total.change_squares / self.feasible)

    def measure(self, q, before):
        """Return the RMSE and the largest error of `q` (0 without Q*), and its RMS distance from `before`."""
        cdef Rows now = rows_of(q), then = rows_of(before)
        if not (now.size == then.size == self.size and now.count == then.count == 1):
            raise ValueError(f"both tables must have {self.size} entries")
        cdef int64_t chunk, last = self.chunks - 1, left = self.size - last * CHUNK
        cdef float *new = self.copies  # the last chunk is copied, for its padding
        cdef float *old = new + padded_size(left)
        cdef Distances *chunks = <Distances *>(old + padded_size(left))
        cdef double[3] out
        for chunk in range(last):
            chunks[chunk] = self.measure_chunk(now.first + chunk * CHUNK, then.first + chunk * CHUNK, chunk)
        memcpy(new, now.first + last * CHUNK, left * sizeof(float))
        memcpy(old, then.first + last * CHUNK, left * sizeof(float))
        chunks[last] = self.measure_chunk(new, old, last)
        self.combine(chunks, out)
        return out[0], out[1], out[2]
