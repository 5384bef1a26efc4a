cimport cython
from libc.stdint cimport int64_t


# Some vectors of floats, in an array that must outlive this. Row i begins at first + i * step.
cdef struct Rows:
    const float *first
    int64_t count, size, step


@cython.final
cdef class Arena:
    cdef list arrays

    cdef void *allocate(self, int64_t count, dtype=*) except NULL


cdef Rows rows_of(array) except *
cdef int64_t padded_size(int64_t size) noexcept nogil
cdef object new_table(int64_t size, dtype=*)
cdef object blank_rows(int64_t rows, int64_t size, dtype=*)
cdef object table_of(values, dtype=*)
cdef void *address(array) except NULL
