"""The choice of vector code: the widest that this processor runs, unless CFRL_KERNELS names another."""

import os

from cython_ext.native cimport Kernels, Key, Stream, as_key, avx2_kernels, avx512_kernels, baseline_kernels

cdef const Kernels *tables[3]
cdef const Kernels *chosen
tables[0], tables[1], tables[2] = avx512_kernels(), avx2_kernels(), baseline_kernels()


cdef const Kernels *kernels() noexcept nogil:
    return chosen


cdef int open_stream(tuple key, Stream *stream) except -1:
    cdef Key words = as_key(key)
    chosen.seed(&words, 1, stream)
    return 0


def available():
    """Return the names of the variants that this processor runs, widest first."""
    return [tables[i].name.decode() for i in range(3) if tables[i] != NULL]


def current():
    """Return the name of the variant in use."""
    return chosen.name.decode()


def use(str name not None):
    """Switch to a variant. All give the same bits, so this changes only the speed."""
    global chosen
    for i in range(3):
        if tables[i] != NULL and tables[i].name.decode() == name:
            chosen = tables[i]
            return
    raise ValueError(f"CFRL_KERNELS must be one of {available()} on this processor, got {name!r}")


use(os.environ.get("CFRL_KERNELS") or available()[0])
