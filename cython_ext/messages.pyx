"""The messages of several agents in one call: making them, and adding them up."""

import numpy as np

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.string cimport memcpy, memset

from cython_ext.batches cimport AgentStreams
from cython_ext.compression cimport Compression, no_hint
from cython_ext.native cimport (
    BLOCK,
    LONGEST_SPAN,
    TOP_K,
    Entry,
    Message,
    Rule,
    Span,
)
from cython_ext.tables cimport Rows, address, blank_rows, new_table, padded_size, rows_of
from cython_ext.variants cimport kernels


cdef struct Detail:
    float scale, centre
    int64_t bits


@cython.final
cdef class Sent:
    """Some messages: `dense` is what their receiver gets, (n, d), and `bits` the length of them all."""

    cdef readonly object dense
    cdef readonly int64_t bits
    cdef object codes  # None for Top-K, whose dense result says it all
    cdef Detail *details

    def __dealloc__(self):
        PyMem_Free(self.details)

    def message(self, int64_t row):
        """Return one of them, as `Compression.apply` does."""
        if not (self.details and 0 <= row < len(self.dense)):
            raise ValueError(f"there is no message {row}")
        cdef Detail *detail = self.details + row
        codes = np.empty(0, np.int32) if self.codes is None else self.codes[row]
        return self.dense[row], codes, detail.scale, detail.centre, detail.bits


@cython.final
cdef class Sending:
    """A compressor at the end of some agents. With feedback, `memory` is their error memory, (agents, d).

    Update i is added to row `rows[i]` of it, or else to row i, which then keeps what was not sent.
    `updates` is None if they have been added already. One that is not finite gives such a message.
    """

    cdef readonly object memory, padded_memory
    cdef Compression compression
    cdef Message message
    cdef float *table
    cdef int64_t agents
    cdef int64_t *rows
    cdef list kept

    def __cinit__(self, Compression compression not None, int32_t agents, bint feedback):
        cdef int64_t size = compression.rule.size
        if agents < 1:
            raise ValueError("agents must be positive")
        self.compression = compression
        table = new_table(agents * compression.rule.padded if feedback else size)
        self.kept = [table, new_table(size, np.int32), np.empty(agents, np.int64)]
        self.table, self.message.work = <float *>address(self.kept[0]), <int32_t *>address(self.kept[1])
        self.agents, self.rows = agents, <int64_t *>address(self.kept[2])
        self.message.feedback, self.message.hint = feedback, no_hint()
        if feedback:
            self.padded_memory = self.kept[0].reshape(agents, -1)
            self.memory = self.padded_memory[:, :size]

    @property
    def is_listed(self):
        """Whether `lists` applies: Top-K sends little of a long table."""
        return self.compression.is_listed()

    cdef Rows checked(self, updates, rows) except *:
        """Note the rows of memory, and return the updates."""
        cdef int64_t i, size = self.compression.rule.size, count = self.agents if rows is None else len(rows)
        cdef Rows given = Rows(NULL, count, size, 0)
        if updates is not None or not self.message.feedback:
            given = rows_of(updates)
        if given.count != count or given.size != size:
            raise ValueError(f"updates must have {size} entries for each of the rows")
        if not 1 <= given.count <= self.agents:
            raise ValueError(f"there must be between 1 and {self.agents} updates")
        for i in range(given.count):
            self.rows[i] = i if rows is None else rows[i]
            if not 0 <= self.rows[i] < self.agents:
                raise ValueError("rows must name a row of memory for each update")
        return given

    cdef void take(self, const float *update, int64_t row, Span span) noexcept nogil:
        """Make a span of the vector to compress."""
        cdef int64_t count = max(0, min(span.last, self.compression.rule.size) - span.first)
        self.message.v = self.table + row * self.compression.rule.padded * self.message.feedback
        if not update:
            return
        if self.message.feedback:
            kernels().add(update + span.first, count, self.message.v + span.first)
        else:
            memcpy(self.message.v + span.first, update + span.first, count * sizeof(float))

    def tables(self, updates, rows=None, AgentStreams streams=None):
        """Return the messages. Only a random compressor needs `streams`."""
        cdef Rows given = self.checked(updates, rows)
        cdef bint random = self.compression.is_random()
        if random and streams is None:
            raise TypeError("a random compressor needs streams")
        if random and streams.count != given.count:
            raise ValueError("streams must have one for each update")
        cdef const Rule *rule = &self.compression.rule
        cdef Message *message = &self.message
        cdef Sent sent = Sent()
        sent.dense, message.codes = blank_rows(given.count, rule.size), NULL
        if rule.family != TOP_K:
            sent.codes = blank_rows(given.count, rule.size, np.int32)
            message.codes = <int32_t *>address(sent.codes[0])
        sent.details = <Detail *>PyMem_Malloc(given.count * sizeof(Detail))
        if not sent.details:
            raise MemoryError
        cdef bint together = self.compression.goes_together() and message.feedback
        cdef float *waiting[BLOCK]
        cdef float *sums = <float *>rows_of(sent.dense).first
        cdef int64_t i, place, bits
        with nogil:
            for i in range(given.count):
                self.take(given.first + i * given.step, self.rows[i], Span(0, rule.padded))
                if not together:
                    memset(sums + i * rule.padded, 0, rule.padded * sizeof(float))
                place = i % BLOCK if together else 0
                message.sum, waiting[place] = sums + (i - place) * rule.padded, message.v
                message.stream = streams.open(i) if random else NULL
                message.scale = message.centre = 0
                if together and (place + 1 == BLOCK or i + 1 == given.count):
                    kernels().top_k_together(rule, message, waiting, place + 1, True)
                bits = self.compression.bits(rule.k if together else kernels().compress(rule, message))
                sent.details[i] = Detail(message.scale, message.centre, bits)
                sent.bits += bits
                if message.codes:
                    message.codes += rule.padded
        return sent

    def lists(self, updates, rows=None):
        """Return the indices and the values that Top-K sends, (n, k) each."""
        cdef Rows given = self.checked(updates, rows)
        if not self.compression.is_listed():
            raise ValueError("this compressor's messages are not lists")
        cdef const Rule *rule = &self.compression.rule
        entries = np.empty(2 * rule.k, np.uint32)
        cdef Entry *listed = <Entry *>address(entries)
        cdef uint32_t[:, ::1] indices = np.empty((given.count, rule.k), np.uint32)
        cdef float[:, ::1] values = np.empty((given.count, rule.k), np.float32)
        cdef int64_t i, j
        cdef Span span
        with nogil:
            for i in range(given.count):
                span = Span(0, 0)
                while span.last < rule.padded:
                    span = Span(span.last, min(span.last + LONGEST_SPAN, rule.padded))
                    self.take(given.first + i * given.step, self.rows[i], span)
                    kernels().shortlist(rule, &self.message, span)
                kernels().list_top_k(rule, &self.message, listed)
                for j in range(rule.k):
                    indices[i, j], values[i, j] = listed[j].index, listed[j].value
        return indices.base, values.base


@cython.final
cdef class Total:
    """A sum of agents' vectors in the fused loop's order: within blocks of agents, then block by block."""

    cdef float[::1] block, total
    cdef int64_t terms

    def __cinit__(self, int64_t size):
        if size < 1:
            raise ValueError("size must be positive")
        self.block, self.total = new_table(size), new_table(size)

    cdef void close_block(self) noexcept nogil:
        cdef int64_t padded = padded_size(self.block.shape[0])
        kernels().add_tables(&self.total[0], &self.block[0], 0, 1, padded, &self.total[0])
        memset(&self.block[0], 0, padded * sizeof(float))

    cdef void count_term(self) noexcept nogil:
        self.terms += 1
        if self.terms % BLOCK == 0:
            self.close_block()

    def add_rows(self, rows):
        """Add each row, and return whether all are finite."""
        cdef Rows given = rows_of(rows)
        cdef int64_t i
        cdef bint finite = True
        if given.size != self.block.shape[0]:
            raise ValueError(f"each row must have {self.block.shape[0]} entries")
        with nogil:
            for i in range(given.count):
                finite &= kernels().add(given.first + i * given.step, given.size, &self.block[0])
                self.count_term()
        return finite

    def add_entries(self, const uint32_t[::1] indices not None, values):
        """Add a vector that is 0 but for these entries, and return whether they are finite."""
        cdef Rows given = rows_of(values)
        cdef float *block = &self.block[0]
        cdef int64_t i, size = self.block.shape[0]
        if indices.shape[0] != given.size or given.count != 1:
            raise ValueError("there must be a value for each index")
        for i in range(given.size):
            if indices[i] >= size:
                raise ValueError(f"the index {indices[i]} is out of range")
            block[indices[i]] += given.first[i]
        self.count_term()
        return kernels().all_finite(given.first, given.size)

    def result(self):
        """Return the sum, once all are added."""
        self.close_block()
        return self.total.base
