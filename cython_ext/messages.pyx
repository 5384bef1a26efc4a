"""The messages of several agents in one call: making them, and adding them up as the fused loop does."""

import numpy as np

cimport cython
from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.string cimport memcpy, memset

from cython_ext.batches cimport AgentStreams
from cython_ext.compression cimport Compression, no_hint
from cython_ext.native cimport KEYS_AT_ONCE, LONGEST_SPAN, MOST_TOGETHER, TOP_K, Entry, Message, Rule, Span
from cython_ext.tables cimport address, blank_rows, new_table
from cython_ext.variants cimport kernels


@cython.final
cdef class Sending:
    """A compressor at the end of some agents. With feedback, `memory` is their error memory, (agents, d).

    Update i is added to row `rows[i]` of it, which then keeps what was not sent.
    """

    cdef readonly object memory
    cdef Compression compression
    cdef Message message
    cdef float *table
    cdef list kept

    def __cinit__(self, Compression compression not None, int32_t agents, bint feedback):
        cdef int64_t size = compression.rule.size
        if agents < 1:
            raise ValueError("agents must be positive")
        self.compression = compression
        self.kept = [new_table(agents * compression.rule.padded if feedback else size), new_table(size, np.int32)]
        self.table, self.message.work = <float *>address(self.kept[0]), <int32_t *>address(self.kept[1])
        self.message.feedback, self.message.hint = feedback, no_hint()
        if feedback:
            self.memory = self.kept[0].reshape(agents, -1)[:, :size]

    @property
    def is_listed(self):
        """Whether `lists` applies: Top-K sends little of a long table."""
        return self.compression.is_listed()

    cdef int check(self, const float[:, :] updates, const int64_t[::1] rows) except -1:
        cdef int64_t i, size = self.compression.rule.size
        if not rows.shape[0] or updates.shape[0] != rows.shape[0] or updates.shape[1] != size:
            raise ValueError(f"updates must be ({rows.shape[0]}, {size})")
        if size > 1 and updates.strides[1] != sizeof(float):
            raise ValueError("each row of updates must be contiguous")
        cdef int64_t agents = len(self.memory) if self.message.feedback else 0
        for i in range(rows.shape[0] if agents else 0):
            if not 0 <= rows[i] < agents:
                raise ValueError("rows must name a row of memory for each update")
        return 0

    cdef void take(self, const float *update, int64_t row, Span span) noexcept nogil:
        """Make a span of the vector to compress."""
        cdef int64_t count = max(0, min(span.last, self.compression.rule.size) - span.first)
        self.message.v = self.table + row * self.compression.rule.padded * self.message.feedback
        if self.message.feedback:
            kernels().add(update + span.first, count, self.message.v + span.first)
        else:
            memcpy(self.message.v + span.first, update + span.first, count * sizeof(float))

    def tables(
        self, const float[:, :] updates not None, const int64_t[::1] rows not None, AgentStreams streams not None
    ):
        """Return what `Compression.apply` does: dense results, codes, and (scale, centre, bits) for each.

        Top-K needs no codes, and leaves them unwritten. The last result is the sum of the bits.
        """
        self.check(updates, rows)
        if streams.count != rows.shape[0]:
            raise ValueError("streams must have one for each update")
        cdef const Rule *rule = &self.compression.rule
        dense, codes = blank_rows(streams.count, rule.size), blank_rows(streams.count, rule.size, np.int32)
        details = np.zeros(3 * streams.count)
        cdef double *detail = <double *>address(details)
        cdef Message *message = &self.message
        cdef bint together = self.compression.goes_together() and message.feedback
        cdef float *waiting[MOST_TOGETHER]
        cdef float *sums = <float *>address(dense[0])
        cdef int64_t i, place, bits, all_bits = 0
        message.codes = NULL if rule.family == TOP_K else <int32_t *>address(codes[0])
        with nogil:
            for i in range(streams.count):
                self.take(&updates[i, 0], rows[i], Span(0, rule.padded))
                memset(sums + i * rule.padded, 0, rule.padded * sizeof(float))
                place = i % MOST_TOGETHER if together else 0
                message.sum, waiting[place] = sums + (i - place) * rule.padded, message.v
                message.stream = streams.open(i) if self.compression.is_random() else NULL
                message.scale = message.centre = 0
                if together and (place + 1 == MOST_TOGETHER or i + 1 == streams.count):
                    kernels().top_k_together(rule, message, waiting, place + 1, rule.padded)
                bits = self.compression.bits(rule.k if together else kernels().compress(rule, message))
                detail[3 * i], detail[3 * i + 1], detail[3 * i + 2] = message.scale, message.centre, bits
                all_bits += bits
                if message.codes:
                    message.codes += rule.padded
        return dense, codes, details.reshape(-1, 3), all_bits

    def lists(self, const float[:, :] updates not None, const int64_t[::1] rows not None):
        """Return the indices and the values that Top-K sends, (n, k) each."""
        self.check(updates, rows)
        if not self.compression.is_listed():
            raise ValueError("this compressor's messages are not lists")
        cdef const Rule *rule = &self.compression.rule
        entries = np.empty((rows.shape[0], rule.k, 2), np.uint32)
        cdef Entry *listed = <Entry *>address(entries.reshape(-1))
        cdef int64_t i
        cdef Span span
        with nogil:
            for i in range(rows.shape[0]):
                span = Span(0, 0)
                while span.last < rule.padded:
                    span = Span(span.last, min(span.last + LONGEST_SPAN, rule.padded))
                    self.take(&updates[i, 0], rows[i], span)
                    kernels().shortlist(rule, &self.message, span)
                kernels().list_top_k(rule, &self.message, listed + i * rule.k)
        return entries[..., 0].copy(), entries[..., 1].view(np.float32).copy()


@cython.final
cdef class Total:
    """A sum of agents' vectors in the fused loop's order: within blocks of agents, and then block by block."""

    cdef float[::1] block, total
    cdef int64_t terms

    def __cinit__(self, int64_t size):
        if size < 1:
            raise ValueError("size must be positive")
        self.block, self.total = new_table(size), new_table(size)

    cdef void count_term(self) noexcept nogil:
        self.terms += 1
        if self.terms % KEYS_AT_ONCE == 0:
            kernels().drain(&self.block[0], self.block.shape[0], &self.total[0])

    def add_rows(self, const float[:, :] rows not None):
        """Add each row, and return whether all are finite."""
        cdef int64_t i, size = self.block.shape[0]
        cdef bint finite = True
        if rows.shape[1] != size or (size > 1 and rows.strides[1] != sizeof(float)):
            raise ValueError(f"each row must have {size} contiguous entries")
        with nogil:
            for i in range(rows.shape[0]):
                finite &= kernels().add(&rows[i, 0], size, &self.block[0])
                self.count_term()
        return finite

    def add_entries(self, const uint32_t[::1] indices not None, const float[::1] values not None):
        """Add a vector that is 0 but for these entries."""
        cdef int64_t i
        if indices.shape[0] != values.shape[0]:
            raise ValueError("there must be a value for each index")
        for i in range(indices.shape[0]):
            if indices[i] >= self.block.shape[0]:
                raise ValueError(f"the index {indices[i]} is out of range")
            self.block[indices[i]] += values[i]
        self.count_term()

    def result(self):
        """Return the sum, once all are added."""
        kernels().drain(&self.block[0], self.block.shape[0], &self.total[0])
        return self.total.base
