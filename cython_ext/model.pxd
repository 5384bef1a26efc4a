from cython_ext.native cimport Outcomes


cdef class Model:
    cdef Outcomes outcomes
    cdef list arrays

    cdef void *keep(self, array) except NULL
