"""The trimmed mean, and the fused loop's twin of cfrl/federation/robust/estimates.py.

A tally has three sums for each agent: its entries that were trimmed, that chance would trim, and all on which
the agents differed.
"""

import numpy as np

cimport cython
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from cython_ext.native cimport STRIDE, TRIMMED_ENTRY, Attendance, Span, Trim, arrived_at
from cython_ext.tables cimport Arena, Rows, address, new_table, padded_size, rows_of
from cython_ext.variants cimport kernels

cdef enum:
    NEVER = -1


cdef inline void add_to_tally(
    const Trim *trim, int64_t trimmed, int64_t disputed, double *sums
) noexcept nogil:
    sums[0] += <double>trimmed / <double>TRIMMED_ENTRY
    sums[1] += <double>(disputed * 2 * trim.tallied) / trim.count
    sums[2] += disputed


def trimmed_mean(rows, int64_t cut, int64_t tallied):
    """Return each entry's mean over finite rows, without its `cut` lowest and highest values.

    Also return the rows' tally, (n, 3), of the `tallied` outermost of those at each end.
    """
    cdef Rows given = rows_of(rows)
    if not (0 <= tallied <= cut and cut < (given.count + 1) // 2):
        raise ValueError("cut must leave a row, and tallied must be between 0 and cut")
    cdef Arena arena = Arena()
    cdef const float **starts = <const float **>arena.allocate(given.count, np.uintp)
    cdef float *work = <float *>arena.allocate(2 * given.count * STRIDE)
    cdef int64_t *trimmed = <int64_t *>arena.allocate(given.count, np.int64)
    result, tally = new_table(given.size + 1), np.zeros((given.count, 3))
    cdef float *mean = <float *>address(result)
    cdef double *sums = <double *>address(tally)
    cdef Trim trim = Trim(starts, given.count, cut, tallied)
    cdef int64_t i, disputed, whole = given.size // STRIDE * STRIDE
    cdef float *tail
    with nogil:
        for i in range(given.count):
            starts[i] = given.first + i * given.step
        disputed = kernels().trimmed_mean(&trim, Span(0, whole), work, mean, trimmed)
        if whole < given.size:  # the last entries are copied, for their padding
            for i in range(given.count):
                tail = work + (given.count + i) * STRIDE
                starts[i] = <float *>memcpy(tail, starts[i] + whole, (given.size - whole) * sizeof(float))
            disputed += kernels().trimmed_mean(&trim, Span(0, STRIDE), work, mean + whole, trimmed)
        for i in range(given.count):
            add_to_tally(&trim, trimmed[i], disputed, sums + 3 * i)
    return result[:given.size], tally


@cython.final
cdef class Estimates:
    """Both ends of an uplink under the trimmed mean or the median. The arrays may be written between rounds.

    `momentum` holds each agent's running mean of its updates, and `tracked` the server's estimate of that, G.
    A message moves G by `factor` times itself, or replaces it if estimates travel `whole`. An agent counts
    until it has been silent for more than `patience` rounds, by `last_heard`. The rule needs `fewest` who
    count.
    """

    def __cinit__(
        self, int32_t agents, int64_t size, *, int64_t cut, int64_t tallied, int64_t patience, int64_t fewest,
        float factor, bint whole, int threads,
    ):
        if not (agents >= 1 and size >= 1 and 0 <= tallied <= cut and patience >= 0 and threads >= 1):
            raise ValueError("agents, size, cut, tallied, patience and threads do not fit together")
        self.agents, self.padded = agents, padded_size(size)
        self.threads, self.fewest = threads, max(fewest, 1)
        self.cut, self.tallied, self.patience, self.factor, self.whole = cut, tallied, patience, factor, whole
        momentum, tracked = new_table(agents * self.padded), new_table(agents * self.padded)
        self.means, self.tables = <float *>address(momentum), <float *>address(tracked)
        self.momentum = momentum.reshape(agents, -1)[:, :size]
        self.tracked = tracked.reshape(agents, -1)[:, :size]
        self.last_heard, self.tally = np.full(agents, NEVER, np.int64), np.zeros((agents, 3))
        self.rounds_heard, self.sums = <int64_t *>address(self.last_heard), <double *>address(self.tally)

        self.arena = Arena()
        self.trim = <Trim *>self.arena.allocate(sizeof(Trim), np.uint8)
        self.trim.rows = self.rows = <const float **>self.arena.allocate(agents, np.uintp)
        self.counted = <int64_t *>self.arena.allocate(agents, np.int64)
        self.trimmers = <Trimmer **>self.arena.allocate(threads, np.uintp)
        for member in range(threads):
            self.trimmers[member] = <Trimmer *>self.arena.allocate(sizeof(Trimmer), np.uint8)
            self.trimmers[member].work = <float *>self.arena.allocate(<int64_t>agents * STRIDE)
            self.trimmers[member].trimmed = <int64_t *>self.arena.allocate(agents, np.int64)

    cdef void follow_update(self, int64_t agent, float newest_share, float *v) noexcept nogil:
        """Take an agent's update v into its running mean, and replace v by what the agent is to compress."""
        cdef const float *tracked = NULL if self.whole else self.tables + agent * self.padded
        kernels().follow_update(newest_share, tracked, self.padded, self.means + agent * self.padded, v)

    cdef void track_message(self, int64_t agent, const float *sent, const float *penalty) noexcept nogil:
        cdef float *tracked = self.tables + agent * self.padded
        if self.whole:
            memcpy(tracked, sent, self.padded * sizeof(float))
        else:
            kernels().track_message(sent, self.factor, penalty, self.padded, tracked)

    cdef bint begin_mean(self, int64_t round, const Attendance *attendance, int64_t arrivals) noexcept nogil:
        """Decide whose estimates count, at first the unheard too. Return whether they are enough."""
        cdef int64_t i, count = 0, earliest = max(round - self.patience, NEVER)
        for i in range(arrivals):
            self.rounds_heard[arrived_at(attendance, i)] = round
        for i in range(self.agents):
            if self.rounds_heard[i] >= earliest:
                self.counted[count], self.rows[count] = i, self.tables + i * self.padded
                count += 1
        self.trim.count, self.trim.cut = count, min(self.cut, (count - 1) // 2)
        self.trim.tallied = min(self.tallied, self.trim.cut)
        return count >= self.fewest

    cdef void take_mean(self, Span span, int member, float *mean) noexcept nogil:
        cdef Trimmer *own = self.trimmers[member]
        own.disputed += kernels().trimmed_mean(self.trim, span, own.work, mean, own.trimmed)

    cdef void end_mean(self) noexcept nogil:
        """Add what the threads have found to the tally. They count in integers, so in any order."""
        cdef int64_t i, trimmed, disputed = 0
        cdef int member
        for member in range(self.threads):
            disputed += self.trimmers[member].disputed
        for i in range(self.trim.count):
            trimmed = 0
            for member in range(self.threads):
                trimmed += self.trimmers[member].trimmed[i]
            add_to_tally(self.trim, trimmed, disputed, self.sums + 3 * self.counted[i])
        for member in range(self.threads):
            self.trimmers[member].disputed = 0
            memset(self.trimmers[member].trimmed, 0, self.trim.count * sizeof(int64_t))
