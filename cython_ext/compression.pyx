"""The built-in compressors' arithmetic, as the encoders and the fused loop both use it."""

import numpy as np

from libc.stdint cimport int32_t, int64_t

from cython_ext.native cimport DENSE, PROPORTIONAL, TOP_K, UNIFORM, Message, Stream
from cython_ext.tables cimport address, new_table, padded_size, table_of
from cython_ext.variants cimport kernels, open_stream

cdef dict FAMILIES = {"dense": DENSE, "topk": TOP_K, "proportional": PROPORTIONAL, "uniform": UNIFORM}


cdef class Compression:
    """A compressor for vectors of one size, whose payload has `entry_bits` for each entry sent."""

    def __cinit__(self, str family not None, int64_t size, int64_t entry_bits, int64_t k=1):
        if not 1 <= k <= size < (1 << 31) - 1024:
            raise ValueError(f"k and size must satisfy 1 <= k <= size < 2**31 - 1024, got {k} and {size}")
        self.rule.family, self.rule.k = FAMILIES[family], k
        self.rule.size, self.rule.padded = size, padded_size(size)
        self.entry_bits = entry_bits

    def apply(self, v not None, tuple key not None):
        """Return the dense result, and for each entry a code: 0 if it is not sent."""
        cdef int64_t size = self.rule.size
        if v.size != size:
            raise ValueError(f"v must have {size} entries, got {v.size}")
        table, dense = table_of(v), new_table(size)
        codes, work = new_table(size, np.int32), new_table(size, np.int32)
        cdef Stream stream
        open_stream(key, &stream)
        cdef Message message
        message.v, message.sum = <float *>address(table), <float *>address(dense)
        message.codes, message.work = <int32_t *>address(codes), <int32_t *>address(work)
        message.feedback, message.stream, message.hint = False, &stream, no_hint()
        with nogil:
            kernels().compress(&self.rule, &message)
        return dense, codes
