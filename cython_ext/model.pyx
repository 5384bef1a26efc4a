"""An MDP laid out for drawing. `Outcomes` in simd/kernels.h describes the layout."""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport INT32_MAX, INT32_MIN, int32_t, int64_t, uint8_t, uint16_t, uint32_t

from cython_ext.native cimport LANES, MOST_SLOTS, PLACE_BITS, WINDOW, WINDOWS
from cython_ext.tables cimport address, new_table, padded_size, table_of


cdef class Model:
    """The outcomes of pair j = s * actions + a are at offsets[j]:offsets[j + 1]; none if it is infeasible."""

    def __cinit__(
        self,
        int64_t actions,
        const int64_t[::1] offsets not None,
        const double[::1] probability not None,
        const int32_t[::1] next_state not None,
        const double[::1] reward not None,
        const uint8_t[::1] terminated not None,
        const uint8_t[::1] noisy not None,
        float noise_std,
        float noise_clip,
    ):
        cdef int64_t states = noisy.shape[0], size = offsets.shape[0] - 1, count = probability.shape[0]
        if not (0 < states < 1 << (32 - PLACE_BITS) and 0 < actions < 1 << 31 and size == states * actions):
            raise ValueError("offsets must have one entry for each pair, and one more")
        if not 0 < count == next_state.shape[0] == reward.shape[0] == terminated.shape[0]:
            raise ValueError("the arrays of outcomes must have one length")
        lengths = np.diff(offsets)
        if offsets[0] != 0 or offsets[size] != count or lengths.min() < 0:
            raise ValueError("offsets must rise from 0 to the number of outcomes")
        if np.min(next_state) < 0 or np.max(next_state) >= states:
            raise ValueError("next_state must hold states")

        cdef int64_t padded = padded_size(size), slots = lengths.max() if lengths.max() <= MOST_SLOTS else 0
        cdef int64_t places = slots * padded if slots else count
        self.arrays = []
        self.outcomes.states, self.outcomes.actions = states, actions
        self.outcomes.size, self.outcomes.padded, self.outcomes.slots = size, padded, slots
        self.outcomes.noise_std, self.outcomes.noise_clip = noise_std, noise_clip
        flags = np.pad(np.repeat(noisy, actions) & (lengths > 0), (0, padded - size))
        bits = np.packbits(flags, bitorder="little").view("<u2")
        self.outcomes.noisy = <uint16_t *>self.keep(table_of(bits, np.uint16))
        if not lengths.all():
            self.outcomes.penalty = <float *>self.keep(table_of(np.where(lengths, 0, -INFINITY)))
        del lengths

        # A deterministic model never reads a threshold.
        cdef int32_t *threshold = <int32_t *>self.keep(new_table(places if slots != 1 else 1, np.int32))
        cdef uint32_t *next = <uint32_t *>self.keep(new_table(places, np.uint32))
        cdef float *rewards = <float *>self.keep(new_table(places))
        cdef int64_t j, m, at, outcome, length
        cdef double cumulative
        with nogil:
            for j in range(padded):
                length, cumulative = offsets[j + 1] - offsets[j] if j < size else 0, 0
                for m in range(slots if slots else length):
                    at = (j // LANES * slots + m) * LANES + j % LANES if slots else offsets[j] + m
                    next[at] = states << PLACE_BITS
                    if m < length:
                        outcome = offsets[j] + m
                        cumulative += probability[outcome]
                        rewards[at] = <float>reward[outcome]
                        if not terminated[outcome]:
                            next[at] = <uint32_t>next_state[outcome] << PLACE_BITS
                    if slots != 1:
                        threshold[at] = as_threshold(cumulative) if m < length - 1 else INT32_MAX
        self.outcomes.threshold, self.outcomes.next, self.outcomes.reward = threshold, next, rewards

        cdef int32_t *windows
        if slots:
            windows = <int32_t *>self.keep(new_table(padded // LANES * WINDOWS, np.int32))
            with nogil:
                for j in range(padded // LANES):
                    place_windows(next + j * slots * LANES, slots * LANES, windows + j * WINDOWS)
            self.outcomes.windows = windows
        else:
            self.outcomes.offsets = <int64_t *>self.keep(np.pad(offsets, (0, padded - size), "edge"))

    cdef void *keep(self, array) except NULL:
        self.arrays.append(array)
        return address(array)

    @property
    def slots(self):
        """The most outcomes of any pair, or 0 if there are so many that they are kept in rows."""
        return self.outcomes.slots


cdef inline int32_t as_threshold(double cumulative) noexcept nogil:
    """Return the int32 that a uniform draw stays at or below with this probability."""
    cdef int64_t draws = <int64_t>(cumulative * 4294967296.0 + 0.5) if 0 < cumulative < 2 else 0
    return <int32_t>(min(max(draws, 1), 1LL << 32) - 1 + INT32_MIN)


cdef void place_windows(uint32_t *next, int64_t count, int32_t *windows) noexcept nogil:
    """Cover a strip's next states with windows, lowest first, and note each state's place in them."""
    cdef int64_t i, window
    cdef int32_t state, first, uncovered = 0
    for window in range(WINDOWS + 1):
        first = INT32_MAX
        for i in range(count):
            state = next[i] >> PLACE_BITS
            first = min(first, state if state >= uncovered else INT32_MAX)
        if first == INT32_MAX:
            return
        if window == WINDOWS:
            windows[0] = -1
            return
        windows[window], uncovered = first, first + WINDOW
        for i in range(count):
            state = next[i] >> PLACE_BITS
            next[i] |= window * WINDOW + state - first if first <= state < uncovered else 0
