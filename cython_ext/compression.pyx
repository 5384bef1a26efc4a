"""The built-in compressors' arithmetic, as the encoders and the fused loop both use it."""

import numpy as np

cimport cython
from libc.stdint cimport INT64_MAX, int32_t, int64_t

from cython_ext cimport native
from cython_ext.native cimport Message, Rule, Stream
from cython_ext.tables cimport address, new_table, padded_size, table_of
from cython_ext.variants cimport kernels, open_stream

cdef dict FAMILIES = {
    "dense": native.DENSE,
    "topk": native.TOP_K,
    "proportional": native.PROPORTIONAL,
    "uniform": native.UNIFORM,
    "randk": native.RAND_K,
    "quantised": native.QUANTISED,
    "sign": native.SIGN,
    "rounding": native.ROUNDING,
    "elias": native.ELIAS,
}


@cython.final
cdef class Compression:
    """A compressor for vectors of one size.

    Its payload has `header_bits`, and `entry_bits` for each entry sent, up to `most_bits`. Where the code's
    length varies, the kernel counts bits in place of entries, and `entry_bits` is 1.
    """

    def __cinit__(
        self, str family not None, int64_t size, int entry_bits, int64_t k=1, *,
        int levels=1, double norm=2, int header_bits=0, int64_t most_bits=INT64_MAX,
    ):
        if not 1 <= k <= size < (1 << 31) - 1024:
            raise ValueError(f"k and size must satisfy 1 <= k <= size < 2**31 - 1024, got {k} and {size}")
        if family == "rounding" and not 1 <= levels <= native.MOST_ROUNDING_LEVELS:
            raise ValueError(f"levels must be between 1 and {native.MOST_ROUNDING_LEVELS}, got {levels}")
        self.rule = Rule(FAMILIES[family], size, padded_size(size), k, levels, norm)
        self.header_bits, self.entry_bits, self.most_bits = header_bits, entry_bits, most_bits

    def apply(self, v not None, tuple key not None):
        """Return the dense result, each entry's code (0 if not sent), their scale and centre, and bits."""
        cdef int64_t sent, size = self.rule.size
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
        message.scale = message.centre = 0
        with nogil:
            sent = kernels().compress(&self.rule, &message)
        return dense, codes, message.scale, message.centre, self.bits(sent)
