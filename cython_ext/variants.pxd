from cython_ext.native cimport Kernels, Stream


cdef const Kernels *kernels() noexcept nogil
cdef int open_stream(tuple key, Stream *stream) except -1
