"""The fused loop's compressed downlink: the twin of `Broadcaster` in cfrl/federation/downlink.py.

It counts payloads without making them. But a checkpoint holds those that some agent has missed, so their
codes are kept for as long as the server would keep their bytes.
"""

import numpy as np

cimport cython
from libc.math cimport isfinite
from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

from cython_ext.compression cimport Compression, no_hint
from cython_ext.native cimport Key, Purpose, Stream, as_key, stream_key
from cython_ext.tables cimport address, new_table, table_of
from cython_ext.variants cimport kernels


cdef inline int64_t framed(int64_t bits) noexcept nogil:
    """Return the bits of a payload in whole bytes, behind their number in LEB128."""
    cdef int64_t length = (bits + 7) // 8, header = 1
    while length >> 7 * header:
        header += 1
    return 8 * (header + length)


@cython.final
cdef class Broadcasts:
    """`held` is W, `heard` the broadcasts that each agent has, and `backlog` the number that are kept."""

    def __cinit__(
        self, Compression compression not None, start not None, *, tuple seed not None, int purpose,
        float factor, int32_t agents,
    ):
        cdef int64_t size = compression.rule.size
        if start.size != size or agents < 1:
            raise ValueError(f"start must have {size} entries, and agents must be positive")
        self.compression, self.seed, self.purpose = compression, as_key(seed), purpose
        self.factor, self.agents = factor, agents
        self.held, self.heard = table_of(start), np.zeros(agents, np.int64)
        self.kept = [new_table(size) for _ in range(5)] + [np.zeros(agents, np.int64)]
        self.table, self.rounds_heard = <float *>address(self.held), <int64_t *>address(self.heard)
        self.message.v, self.message.sum = <float *>address(self.kept[0]), <float *>address(self.kept[1])
        self.message.work, self.message.hint = <int32_t *>address(self.kept[2]), no_hint()
        self.zeros, self.bits_heard = <float *>address(self.kept[3]), <int64_t *>address(self.kept[5])
        self.codes = <int32_t *>address(self.kept[4])

    def __dealloc__(self):
        while self.oldest:
            self.drop_oldest()

    cdef int64_t send(
        self, int64_t round, const float *q, const float *penalty, const int32_t *chosen, int64_t count
    ) noexcept nogil:
        """Move W, and return the bits to `count` agents: the chosen, or all. Return -1 if the round fails."""
        cdef int64_t agent, bits, padded = self.compression.rule.padded
        cdef Key key = stream_key(self.seed, <Purpose>self.purpose, 0, round)
        cdef Stream stream
        kernels().seed(&key, 1, &stream)
        self.message.stream, self.message.codes = &stream, self.codes if chosen else NULL
        kernels().add_progress(q, self.table, self.zeros, padded, self.message.v)
        memset(self.message.sum, 0, padded * sizeof(float))
        bits = self.compression.bits(kernels().compress(&self.compression.rule, &self.message))
        if not isfinite(self.message.sum[0]):  # any other entry that is not finite spoils the agents' updates
            return -1
        bits = self.catch_up(round, bits, chosen, count) if chosen else bits * count
        for agent in range(0 if chosen else self.agents):
            self.rounds_heard[agent] = round + 1
        kernels().server_step(self.table, penalty, self.factor, padded, self.message.sum)
        memcpy(self.table, self.message.sum, padded * sizeof(float))
        return bits

    cdef int64_t catch_up(
        self, int64_t round, int64_t bits, const int32_t *chosen, int64_t count
    ) noexcept nogil:
        """Add this broadcast to the backlog, and return the bits that bring the chosen agents up to date."""
        cdef int64_t i, total = 0, coded = 0, least = round + 1, size = self.compression.rule.size
        cdef const int32_t *codes = self.codes
        cdef const float *dense = self.message.sum
        for i in range(size):
            coded += codes[i] != 0
        cdef Missed *missed = self.append(framed(bits), coded)
        if not missed:
            return -1
        missed.bits, missed.scale, missed.centre = bits, self.message.scale, self.message.centre
        cdef Coded *entry = <Coded *>(missed + 1)
        for i in range(size):
            entry.index, entry.code, entry.value = i, codes[i], dense[i]
            entry += codes[i] != 0

        for i in range(count):
            if self.rounds_heard[chosen[i]] == round:
                total += bits
            else:
                total += 8 + min(self.sent_bits - self.bits_heard[chosen[i]], 32 * size)
            self.rounds_heard[chosen[i]], self.bits_heard[chosen[i]] = round + 1, self.sent_bits
        for i in range(self.agents):
            least = min(least, self.rounds_heard[i])
        while self.backlog > round + 1 - least or self.backlog_bits > 32 * size:
            self.drop_oldest()
        return total

    cdef Missed *append(self, int64_t framed_bits, int64_t count) noexcept nogil:
        cdef Missed *missed = <Missed *>malloc(sizeof(Missed) + (count + 1) * sizeof(Coded))
        self.out_of_memory = not missed
        if not missed:
            return NULL
        missed[0] = Missed(NULL, -1, framed_bits, count, 0, 0)
        if self.oldest:
            self.newest.later = missed
        else:
            self.oldest = missed
        self.newest = missed
        self.backlog += 1
        self.backlog_bits += framed_bits
        self.sent_bits += framed_bits
        return missed

    cdef void drop_oldest(self) noexcept nogil:
        cdef Missed *missed = self.oldest
        self.oldest = missed.later
        self.backlog -= 1
        self.backlog_bits -= missed.framed_bits
        free(missed)

    def missed(self, pack):
        """Return `pack` of what `Compression.apply` gave, for the backlog's part that was not restored."""
        cdef int64_t i, size = self.compression.rule.size
        cdef Missed *missed = self.oldest
        cdef Coded *entries
        cdef float[::1] dense
        cdef int32_t[::1] codes
        found = []
        while missed:
            if missed.bits >= 0:
                dense, codes = np.zeros(size, np.float32), np.zeros(size, np.int32)
                entries = <Coded *>(missed + 1)
                for i in range(missed.count):
                    dense[entries[i].index], codes[entries[i].index] = entries[i].value, entries[i].code
                found.append(pack(dense.base, codes.base, missed.scale, missed.centre, missed.bits))
            missed = missed.later
        return found

    def restore(self, const int64_t[::1] framed_bits not None):
        """Take the bits of the backlog's payloads, once `heard` has been written."""
        while self.oldest:
            self.drop_oldest()
        self.sent_bits = 0
        for i in range(framed_bits.shape[0]):
            if not self.append(framed_bits[i], 0):
                raise MemoryError
        # An agent that has missed more than the backlog needs W whole.
        before = np.concatenate([[-32 * self.compression.rule.size, 0], np.cumsum(framed_bits)])
        self.kept[5][:] = before[np.maximum(0, len(before) - 1 - (self.heard.max() - self.heard))]
