# cython: initializedcheck=False
"""Logs: merging a log's equal transitions, summing targets over them, and playing episodes of a model."""

import numpy as np

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t


cdef extern from *:
    void __builtin_prefetch(const void *address, int to_write) noexcept nogil

cdef enum:
    AHEAD = 24  # rows


cdef packed struct Row:  # side by side, so that sorting a row misses the cache once
    double reward
    int32_t following


@cython.final
cdef class Tally:
    """A log's distinct transitions.

    The pair `pairs[j]` = s * actions + a was seen `counts[j]` times, and owns the entries
    offsets[j]:offsets[j + 1]. Each has a `next_state`, which is `states` after a terminal step, its number
    of `visits` and their mean `reward`. `scatter[j]` sums the rewards' squared deviations from those means.
    """

    cdef readonly int64_t states, actions
    cdef readonly object pairs, counts, offsets, next_state, visits, reward, scatter

    def __cinit__(
        self,
        int64_t states,
        int64_t actions,
        const int32_t[::1] state not None,
        const int32_t[::1] action not None,
        const double[::1] reward not None,
        const int32_t[::1] next_state not None,
        const uint8_t[::1] terminated not None,
    ):
        cdef int64_t rows = state.shape[0], i, j, at, begin, entries = 0
        if not rows == action.shape[0] == reward.shape[0] == next_state.shape[0] == terminated.shape[0]:
            raise ValueError("the columns must have one length")
        if not (0 < states < 1LL << 31 and 0 < actions < 1LL << 31 and states * actions < 1LL << 31):
            raise ValueError("states and actions must be positive, with fewer than 2^31 pairs")
        self.states, self.actions = states, actions

        cdef int64_t[::1] places = np.zeros(states * actions, np.int64)
        with nogil:
            for i in range(rows):
                if not (0 <= state[i] < states and 0 <= action[i] < actions) or (
                    not ((0 <= next_state[i] < states) | (terminated[i] != 0))
                ):
                    raise ValueError("a state or an action is out of range")
                places[state[i] * actions + action[i]] += 1
        pairs = np.flatnonzero(places)
        counts = np.asarray(places)[pairs]
        np.asarray(places)[pairs] = counts.cumsum() - counts

        # A counting sort by pair. The entries of each pair then take the place of rows that have been read.
        cdef const int64_t[::1] ends = counts.cumsum()
        sorted_rows = np.empty(rows, [("reward", np.float64), ("following", np.int32)])
        cdef Row[::1] row = sorted_rows
        cdef double[::1] visits = np.empty(rows), scatter = np.zeros(len(pairs))
        cdef int64_t[::1] offsets = np.zeros(len(pairs) + 1, np.int64)
        cdef int64_t[::1] entry = np.full(states + 1, -1, np.int64)
        cdef double deviation, squares
        with nogil:
            for i in range(rows):
                j = min(i + AHEAD, rows - 1)
                __builtin_prefetch(&row[places[state[j] * actions + action[j]]], 1)
                j = state[i] * actions + action[i]
                at = places[j]
                places[j] = at + 1
                row[at] = Row(reward[i], states if terminated[i] else next_state[i])
            for j in range(ends.shape[0]):
                begin, squares = entries, 0
                for i in range(ends[j - 1] if j else 0, ends[j]):
                    at = entry[row[i].following]
                    if at < begin:
                        entry[row[i].following] = entries
                        row[entries], visits[entries] = row[i], 1
                        entries += 1
                        continue
                    visits[at] += 1
                    deviation = row[i].reward - row[at].reward
                    if deviation:  # Welford's update
                        squares += deviation * deviation * (1 - 1 / visits[at])
                        row[at].reward += deviation / visits[at]
                offsets[j + 1], scatter[j] = entries, squares
        self.pairs, self.counts = frozen(pairs), frozen(counts)
        self.offsets, self.scatter = frozen(offsets), frozen(scatter)
        self.next_state = frozen(sorted_rows["following"][:entries])
        self.reward = frozen(sorted_rows["reward"][:entries])
        self.visits = frozen(np.asarray(visits)[:entries])

    def sums(self, const double[::1] values not None, double gamma):
        """Return each pair's sums of e and of e squared, (2, pairs), with e = r + gamma V(s') - V(s)."""
        if values.shape[0] != self.states:
            raise ValueError("values must have an entry for each state")
        cdef const int64_t[::1] pairs = self.pairs, offsets = self.offsets
        cdef const int32_t[::1] following = self.next_state
        cdef const double[::1] visits = self.visits, reward = self.reward, scatter = self.scatter
        cdef double[::1] later = np.zeros(self.states + 1)
        result = np.empty((2, pairs.shape[0]))
        cdef double[:, ::1] out = result
        cdef int64_t j, i
        cdef double here, error, weighted, total, squares
        with nogil:
            for i in range(self.states):
                later[i] = gamma * values[i]
            for j in range(pairs.shape[0]):
                here, total, squares = values[<int32_t>pairs[j] // <int32_t>self.actions], 0, scatter[j]
                for i in range(offsets[j], offsets[j + 1]):
                    error = reward[i] + later[following[i]] - here
                    weighted = visits[i] * error
                    total += weighted
                    squares += weighted * error
                out[0, j], out[1, j] = total, squares
        return result


def add_sums(
    double[:, ::1] total not None, const int64_t[::1] pairs not None, const float[:, ::1] sums not None
):
    """Add one site's two sums, (2, pairs), to the columns `pairs` of `total`."""
    if total.shape[0] != 2 or sums.shape[0] != 2 or sums.shape[1] != pairs.shape[0]:
        raise ValueError("total and sums must have two rows, and sums a column for each pair")
    cdef int64_t j
    for j in range(pairs.shape[0]):
        if not 0 <= pairs[j] < total.shape[1]:
            raise ValueError("a pair is out of range")
        total[0, pairs[j]] += sums[0, j]
        total[1, pairs[j]] += sums[1, j]


def reward_ranges(const double[::1] reward not None, const uint8_t[::1] terminated not None):
    """Return the lowest and the highest reward of the steps that go on, and of those that terminate."""
    if reward.shape[0] != terminated.shape[0]:
        raise ValueError("the columns must have one length")
    cdef double[2] low = [INFINITY, INFINITY]
    cdef double[2] high = [-INFINITY, -INFINITY]
    cdef int64_t i
    cdef bint last
    for i in range(reward.shape[0]):
        last = terminated[i] != 0
        if (reward[i] < low[last]) | (reward[i] > high[last]):
            low[last], high[last] = min(low[last], reward[i]), max(high[last], reward[i])
    return (low[0], high[0]), (low[1], high[1])


cdef frozen(values):
    """Return a copy that nobody can write to, since `sums` trusts the indices in it."""
    array = np.asarray(values)
    return np.frombuffer(array.tobytes(), array.dtype)


cdef inline int64_t pick(const double *running, int64_t first, int64_t last, double u) noexcept nogil:
    """Draw from first:last, where running[i] is the sum of the weights before i."""
    cdef int64_t middle
    cdef double low = running[first], point = low + u * (running[last] - low)
    if point >= running[last]:
        point = low
    while last - first > 1:
        middle = (first + last) >> 1
        first, last = (middle, last) if point >= running[middle] else (first, middle)
    return first


@cython.final
cdef class Player:
    """Episodes of a model under a policy, which has a probability for each pair."""

    cdef const int64_t[::1] offsets
    cdef const int32_t[::1] next_state
    cdef const uint8_t[::1] terminated
    cdef const double[::1] starts, choices, outcomes
    cdef int64_t states, actions, max_steps, state, age

    def __cinit__(self, mdp not None, policy not None, int64_t max_steps):
        self.states, self.actions, self.max_steps, self.age = mdp.states, mdp.actions, max_steps, 0
        if policy.shape != mdp.feasible.shape or not ((policy >= 0) & (mdp.feasible | (policy == 0))).all():
            raise ValueError("policy must have a probability for each pair, and 0 where infeasible")
        if not (np.abs(policy.sum(axis=1) - 1) < 0.01).all():
            raise ValueError("each row of policy must sum to 1")
        self.offsets, self.next_state = mdp.offsets, mdp.next_state
        self.terminated = mdp.terminated.view(np.uint8)
        self.starts, self.choices, self.outcomes = [
            np.append(0.0, np.cumsum(weights)) for weights in (mdp.start, policy, mdp.probability)
        ]

    def play(self, const double[:, ::1] uniforms not None, int64_t episodes):
        """Take a step for each row of three numbers in [0, 1), or until so many episodes have ended.

        Return each step's pair, its outcome, and whether it ended its episode.
        """
        if uniforms.shape[1] != 3 or not (np.size(uniforms) and np.min(uniforms) >= 0):
            raise ValueError("uniforms must have three columns of numbers in [0, 1)")
        cdef int64_t steps = 0, pair, outcome
        taken, last = np.empty((2, uniforms.shape[0]), np.int64), np.empty(uniforms.shape[0], np.uint8)
        cdef int64_t[:, ::1] out = taken
        cdef uint8_t[::1] ends = last
        while steps < uniforms.shape[0] and episodes > 0:
            if self.age == 0:
                self.state = pick(&self.starts[0], 0, self.states, uniforms[steps, 0])
            pair = self.state * self.actions
            pair = pick(&self.choices[0], pair, pair + self.actions, uniforms[steps, 1])
            outcome = pick(&self.outcomes[0], self.offsets[pair], self.offsets[pair + 1], uniforms[steps, 2])
            self.state, self.age = self.next_state[outcome], self.age + 1
            if self.terminated[outcome] or self.age >= self.max_steps:
                self.age, episodes = 0, episodes - 1
            out[0, steps], out[1, steps], ends[steps] = pair, outcome, self.age == 0
            steps += 1
        return taken[0, :steps], taken[1, :steps], last[:steps].view(np.bool_)
