"""Arrays as the vector kernels want them: aligned to a cache line, and followed by zeros."""

import numpy as np

cimport cython
from cpython.buffer cimport PyBUF_RECORDS_RO, PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int64_t
from libc.string cimport strcmp

from cython_ext.native cimport SLACK, STRIDE


cdef int64_t padded_size(int64_t size) noexcept nogil:
    return (size + STRIDE - 1) // STRIDE * STRIDE


cdef object new_table(int64_t size, dtype=np.float32):
    """Return zeros. The array shows `size` entries; its memory goes on through the padding and the slack."""
    memory = np.zeros(padded_size(size) + SLACK + 64, dtype)
    start = (0 - <size_t>address(memory)) % 64 // memory.itemsize
    return memory[start:start + size]


@cython.final
cdef class Arena:
    """Memory that lives as long as this object does."""

    def __cinit__(self):
        self.arrays = []

    cdef void *allocate(self, int64_t count, dtype=np.float32) except NULL:
        """Return a table of zeros. Pages that are never written cost no memory."""
        table = new_table(count, dtype)
        self.arrays.append(table)
        return address(table)


cdef object blank_rows(int64_t rows, int64_t size, dtype=np.float32):
    """Return tables of a 4-byte type end to end, (rows, size). Not even their padding is written yet."""
    cdef int64_t padded = padded_size(size)
    memory = np.empty(rows * padded + SLACK + 64, dtype)
    return np.ndarray((rows, size), dtype, memory, (0 - <size_t>address(memory)) % 64, (4 * padded, 4))


cdef object table_of(values, dtype=np.float32):
    """Return a flat copy of `values`."""
    table = new_table(values.size, dtype)
    table[:] = values.reshape(-1)
    return table


cdef void *address(array) except NULL:
    """Return where a contiguous array begins."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_SIMPLE)
    cdef void *start = view.buf
    PyBuffer_Release(&view)
    return start


cdef Rows rows_of(array) except *:
    """Look at float32 rows, (n, d), or at one, (d,). This costs a fraction of a memoryview."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_RECORDS_RO)
    cdef Rows rows = Rows(<const float *>view.buf, 1, 0, 0)
    cdef int last = view.ndim - 1
    cdef bint fits = 0 <= last <= 1 and (not strcmp(view.format, "f") or not strcmp(view.format, "<f"))
    if fits:
        rows.size = view.shape[last]
        fits = rows.size < 2 or view.strides[last] == sizeof(float)
    if fits and last:
        rows.count, rows.step = view.shape[0], view.strides[0] // <int64_t>sizeof(float)
    PyBuffer_Release(&view)
    if not fits:
        raise ValueError("the array must hold one or more rows of float32, each contiguous")
    return rows
