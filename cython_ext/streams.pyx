"""Random streams keyed by (seed, purpose, agent, round). A key is two 64-bit words."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint64_t

from cython_ext cimport native
from cython_ext.native cimport Key, Purpose, Stream, as_key, choose_agents, stream_key
from cython_ext.tables cimport address, new_table, table_of
from cython_ext.variants cimport kernels, open_stream

SAMPLING = native.SAMPLING
COMPRESSION = native.COMPRESSION
DOWNLINK = native.DOWNLINK
DROPOUT = native.DROPOUT
FURTHER_SAMPLING = native.FURTHER_SAMPLING


def key(tuple seed not None, int purpose, uint64_t agent, uint64_t round):
    """Return the key of one stream."""
    cdef Key found = stream_key(as_key(seed), <Purpose>purpose, agent, round)
    return found.low, found.high


def participants(tuple seed not None, uint64_t round, int32_t agents, int32_t count):
    """Return the `count` agents that take part in a round, in rising order."""
    if not 1 <= count <= agents:
        raise ValueError(f"count must be between 1 and {agents}, got {count}")
    cdef int32_t[::1] chosen = np.empty(count, np.int32)
    choose_agents(as_key(seed), round, agents, count, &chosen[0])
    return np.asarray(chosen)


def raw_draws(tuple key not None, int64_t count):
    """Return a stream's first `count` words of 32 bits, for statistical tests."""
    if count < 1:
        raise ValueError(f"count must be positive, got {count}")
    cdef Stream stream
    words = new_table(count, np.uint32)
    open_stream(key, &stream)
    kernels().raw_draws(&stream, count, <int32_t *>address(words))
    return words


def normal_quantiles(const int32_t[::1] draws not None, float std, float clip):
    """Return the reward noise that each uniform int32 stands for."""
    cdef int64_t count = draws.shape[0]
    padded, noise = table_of(np.asarray(draws), np.int32), new_table(count)
    kernels().normal_quantiles(<int32_t *>address(padded), count, std, clip, <float *>address(noise))
    return noise
