from cython_ext.native cimport Kernels


cdef const Kernels *kernels() noexcept nogil
