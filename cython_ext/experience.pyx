# cython: initializedcheck=False
"""What an agent has seen of its world: tallying samples into a model, and planning in that model.

Pairs are numbered among the feasible ones. Pair j has the outcomes offsets[j]:offsets[j + 1], each with a
next state, a frequency and a mean reward. A terminated outcome leads to the extra state S, whose value is 0.
"""

import numpy as np

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, fabs, frexp, ldexp, sqrt
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from cython_ext.model cimport Model
from cython_ext.native cimport LANES, PLACE_BITS, Outcomes, Stream, Tally
from cython_ext.variants cimport kernels, open_stream

cdef enum:
    DRAWS_A_CALL = 2048  # few enough for float32 sums
    WORK_BETWEEN_POLLS = 1 << 23


cdef int poll(int64_t *work, int64_t more, object check) except -1 nogil:
    """Now and then let Ctrl-C through, and call `check`, which raises if another thread wants us to stop."""
    work[0] += more
    if work[0] > WORK_BETWEEN_POLLS:
        work[0] = 0
        with gil:
            PyErr_CheckSignals()
            check()
    return 0


cdef inline int64_t row_length(const Outcomes *model, int64_t j) noexcept nogil:
    return model.slots if model.slots else model.offsets[j + 1] - model.offsets[j]


cdef inline int64_t strip_length(const Outcomes *model, int64_t strip) noexcept nogil:
    return model.slots * LANES if model.slots else model.offsets[strip + LANES] - model.offsets[strip]


cdef float noise_unit(const Outcomes *model) noexcept nogil:
    """Return a power of two near the noise's deviation: in this unit its squares fit a float32."""
    cdef int exponent
    frexp(model.noise_std, &exponent)
    return <float>ldexp(1, exponent - 1)


def tally(Model model not None, tuple key not None, int64_t samples, check not None):
    """Draw `samples` outcomes of every feasible pair. Return offsets, next_state, frequency, reward, scatter.

    `scatter` is each pair's mean square of the rewards about their outcome's mean.
    """
    if samples < 1:
        raise ValueError(f"samples must be positive, got {samples}")
    cdef const Outcomes *source = &model.outcomes
    cdef int64_t number, strip, j, m, at, place, left, draws
    cdef int64_t room = 0, widest = 1, pairs = 0, seen = 0, work = 0
    for j in range(source.size):
        room += min(row_length(source, j), samples)
        widest = max(widest, strip_length(source, j // LANES * LANES))
    cdef int64_t[::1] offsets = np.zeros(source.size + 1, np.int64)
    cdef int32_t[::1] next_state = np.empty(room + 1, np.int32)
    cdef double[::1] frequency = np.empty(room + 1), reward = np.empty(room + 1)
    cdef double[::1] scatter = np.empty(source.size), counts = np.empty(widest), sums = np.empty(widest)
    cdef Tally totals
    totals.counts, totals.sums, totals.unit = &counts[0], &sums[0], noise_unit(source)
    cdef double unit, explained
    cdef Stream stream
    open_stream(key, &stream)
    with nogil:
        for number in range((source.size + LANES - 1) // LANES):
            strip = number * LANES
            memset(totals.counts, 0, strip_length(source, strip) * sizeof(double))
            memset(totals.sums, 0, strip_length(source, strip) * sizeof(double))
            memset(totals.squares, 0, LANES * sizeof(double))
            left = samples
            while left:
                draws = min(left, <int64_t>DRAWS_A_CALL)
                kernels().tally_strip(source, strip, draws, &stream, &totals)
                poll(&work, LANES * draws, check)
                left -= draws
            for j in range(strip, min(strip + LANES, source.size)):
                if source.penalty != NULL and source.penalty[j] < 0:
                    continue
                # Every lane draws noise; it counts only for the pairs that have any.
                unit, explained = totals.unit * (source.noisy[number] >> (j - strip) & 1), 0
                for m in range(row_length(source, j)):
                    if source.slots:
                        place = m * LANES + j - strip
                        at = strip * source.slots + place
                    else:
                        at = source.offsets[j] + m
                        place = at - source.offsets[strip]
                    if counts[place]:
                        next_state[seen] = source.next[at] >> PLACE_BITS
                        frequency[seen] = counts[place] / samples
                        reward[seen] = source.reward[at] + unit * sums[place] / counts[place]
                        explained += sums[place] * sums[place] / counts[place]
                        seen += 1
                # With one sample of each outcome, the difference would be nothing but rounding.
                unit *= seen - offsets[pairs] < samples
                scatter[pairs] = unit * unit * max(totals.squares[j - strip] - explained, 0) / samples
                pairs += 1
                offsets[pairs] = seen
    kept = (offsets[:pairs + 1], next_state[:seen], frequency[:seen], reward[:seen], scatter[:pairs])
    return tuple([np.array(array) for array in kept])


@cython.final
cdef class Experience:
    """An agent's model. State s has the pairs first_pair[s]:first_pair[s + 1]. The arrays are not copied."""

    cdef const int64_t[::1] first_pair, offsets
    cdef const int32_t[::1] next_state
    cdef const double[::1] frequency, reward, scatter
    cdef int64_t states, pairs

    def __cinit__(
        self,
        const int64_t[::1] first_pair not None,
        const int64_t[::1] offsets not None,
        const int32_t[::1] next_state not None,
        const double[::1] frequency not None,
        const double[::1] reward not None,
        const double[::1] scatter not None,
    ):
        self.first_pair, self.offsets, self.next_state = first_pair, offsets, next_state
        self.frequency, self.reward, self.scatter = frequency, reward, scatter
        self.states, self.pairs = first_pair.shape[0] - 1, scatter.shape[0]
        cdef int64_t o, outcomes = next_state.shape[0]
        cdef bint sound = rises_to(first_pair, self.pairs) and rises_to(offsets, outcomes)
        for o in range(outcomes):
            sound &= 0 <= next_state[o] <= self.states
        sound &= offsets.shape[0] == self.pairs + 1 and frequency.shape[0] == reward.shape[0] == outcomes
        if not sound:
            raise ValueError("these arrays are not a tally of this problem")

    cdef inline double target(self, int64_t j, const double *values, double gamma) noexcept nogil:
        cdef double total = 0
        cdef int64_t o
        for o in range(self.offsets[j], self.offsets[j + 1]):
            total += self.frequency[o] * (self.reward[o] + gamma * values[self.next_state[o]])
        return total

    cdef check(self, const double[::1] values, int64_t first, int64_t last):
        if values.shape[0] != self.states + 1 or not 0 <= first <= last <= self.pairs:
            raise ValueError(f"the arguments do not fit {self.states} states and {self.pairs} pairs")

    def targets(self, const double[::1] values not None, double gamma, int64_t first, int64_t last):
        """Return the mean of r + γ·values[s'] over the samples of each pair first..last."""
        self.check(values, first, last)
        means = np.empty(last - first)
        cdef double[::1] out = means
        cdef int64_t j
        for j in range(first, last):
            out[j - first] = self.target(j, &values[0], gamma)
        return means

    def futures(self, const double[::1] values not None, double gamma, int64_t first, int64_t last):
        """Return the same without the rewards."""
        self.check(values, first, last)
        means = np.zeros(last - first)
        cdef double[::1] out = means
        cdef int64_t j, o
        for j in range(first, last):
            for o in range(self.offsets[j], self.offsets[j + 1]):
                out[j - first] += gamma * self.frequency[o] * values[self.next_state[o]]
        return means

    def deviations(self, const double[::1] values not None, double gamma, int64_t first, int64_t last):
        """Return the root mean square of r + γ·values[s'] about its mean, for each pair first..last."""
        self.check(values, first, last)
        roots = np.empty(last - first)
        cdef double[::1] out = roots
        cdef int64_t j, o
        cdef double mean, gap, variance
        for j in range(first, last):
            mean, variance = self.target(j, &values[0], gamma), self.scatter[j]
            for o in range(self.offsets[j], self.offsets[j + 1]):
                gap = self.reward[o] + gamma * values[self.next_state[o]] - mean
                variance += self.frequency[o] * gap * gap
            out[j - first] = sqrt(variance)
        return roots

    def iterate(self, const double[::1] gains not None, double gamma, double accuracy, int sweeps, check):
        """Seek W(s) = max_a [gains(s, a) + γ·mean W(s')] by Gauss-Seidel sweeps, down and up in turn.

        Return W followed by a 0, or None if after so many sweeps a value still moves by more than
        (1 − γ)·accuracy of its size.
        """
        if gains.shape[0] != self.pairs:
            raise ValueError(f"gains must have {self.pairs} entries")
        solution = np.zeros(self.states + 1)
        cdef double[::1] values = solution, boost = np.empty(self.pairs)
        cdef int64_t sweep, i, s, j, o, work = 0
        cdef double best, future, here, tolerance = (1 - gamma) * accuracy
        cdef bint moved = True
        with nogil:
            # A pair that stays put with frequency p is solved for outright: (the rest) / (1 − γp).
            for s in range(self.states):
                for j in range(self.first_pair[s], self.first_pair[s + 1]):
                    future = 0
                    for o in range(self.offsets[j], self.offsets[j + 1]):
                        future += self.frequency[o] * (self.next_state[o] == s)
                    boost[j] = 1 / (1 - gamma * min(future, 1))
            for sweep in range(sweeps):
                moved = False
                for i in range(self.states):
                    s = i if sweep & 1 else self.states - 1 - i
                    best, here, values[s] = -INFINITY, values[s], 0
                    for j in range(self.first_pair[s], self.first_pair[s + 1]):
                        future = 0
                        for o in range(self.offsets[j], self.offsets[j + 1]):
                            future += self.frequency[o] * values[self.next_state[o]]
                        best = max(best, (gains[j] + gamma * future) * boost[j])
                    # Values fade with distance from a reward, and subnormal numbers are slow.
                    values[s] = best if fabs(best) > 1e-100 else 0
                    moved |= fabs(values[s] - here) > tolerance * fabs(best)
                if not moved:
                    break
                poll(&work, self.next_state.shape[0], check)
        return None if moved else solution


cdef bint rises_to(const int64_t[::1] offsets, int64_t end) noexcept:
    cdef int64_t i
    for i in range(1, offsets.shape[0]):
        if offsets[i] <= offsets[i - 1]:
            return False
    return offsets.shape[0] > 1 and offsets[0] == 0 and offsets[offsets.shape[0] - 1] == end
