# cython: initializedcheck=False
"""The exact solver's passes over an MDP, in float64. `cfrl.problems.solver` decides which to make.

Near γ = 1, r + γ·Σ p·v' − v loses its digits to cancellation. So the passes work with

    gain = r + γ·Σ p·(v' − v) − (1 − γ + γ·e)·v,

where the sum runs over the outcomes that go on, and e is the probability of terminating. This
is the same number, for rows that sum to exactly 1, but its terms are small when v is nearly flat.
"""

import numpy as np

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t, int64_t, uint8_t

# Values fade with distance from a reward, and arithmetic on subnormal numbers is very slow.
cdef double TINY = 1e-280

cdef struct Pair:
    double reward  # the mean reward
    double gain
    double leaving  # 1 − γ·(probability of staying): how much the gain falls as v rises
    double spread  # Σ p·|v' − v|: the size of the terms that were rounded


cdef inline int poll(Py_ssize_t step) except -1 nogil:
    """Let Ctrl-C through, now and then."""
    if step & 0xFFFF == 0xFFFF:
        with gil:
            PyErr_CheckSignals()
    return 0


cdef inline double flushed(double value) noexcept nogil:
    return value if fabs(value) > TINY else 0


@cython.final
cdef class Bellman:
    """The Bellman operator of an MDP, whose arrays are trusted."""

    cdef const int64_t[::1] offsets
    cdef const double[::1] probability, reward
    cdef const int32_t[::1] next_state
    cdef const uint8_t[::1] terminated
    cdef Py_ssize_t states, actions
    cdef double gamma

    def __cinit__(self, mdp, double gamma):
        self.states, self.actions, self.gamma = mdp.states, mdp.actions, gamma
        self.offsets, self.probability, self.next_state = mdp.offsets, mdp.probability, mdp.next_state
        self.reward, self.terminated = mdp.reward, mdp.terminated.view(np.uint8)

    cdef inline Pair pair(self, Py_ssize_t s, Py_ssize_t j, const double* values) noexcept nogil:
        cdef double here = values[s], reward = 0, drift = 0, spread = 0, ending = 0, moving = 0, p, step
        cdef int64_t o
        for o in range(self.offsets[j], self.offsets[j + 1]):
            p = self.probability[o]
            reward += p * self.reward[o]
            if self.terminated[o]:
                ending += p
            elif self.next_state[o] != s:
                step = p * (values[self.next_state[o]] - here)
                drift += step
                spread += fabs(step)
                moving += p
        cdef double loss = 1 - self.gamma + self.gamma * ending
        return Pair(reward, reward + self.gamma * drift - loss * here, loss + self.gamma * moving, spread)

    cdef inline bint feasible(self, Py_ssize_t j) noexcept nogil:
        return self.offsets[j + 1] > self.offsets[j]

    cdef check(self, Py_ssize_t length):
        if length != self.states:
            raise ValueError(f"expected an entry for each of {self.states} states, got {length}")

    def sweep(self, double[::1] values not None, const int32_t[:] order not None, double unit):
        """Make a Gauss-Seidel sweep: in `order`, raise each value to the one at which its best gain is 0.

        Return the largest change, relative to the larger of the value and `unit`.
        """
        self.check(values.shape[0])
        self.check(order.shape[0])
        cdef Py_ssize_t i, s, j
        cdef double best, change = 0
        cdef Pair pair
        with nogil:
            for i in range(self.states):
                poll(i)
                s = order[i]
                best = -INFINITY
                for j in range(s * self.actions, (s + 1) * self.actions):
                    if self.feasible(j):
                        pair = self.pair(s, j, &values[0])
                        best = max(best, pair.gain / pair.leaving)
                values[s] = flushed(values[s] + best)
                change = max(change, fabs(best) / max(fabs(values[s]), unit))
        return change

    def improve(self, const double[::1] values not None, int32_t[::1] policy not None, double unit):
        """Make `policy` greedy. Return the residual TV − V, and its largest relative size."""
        self.check(values.shape[0])
        self.check(policy.shape[0])
        residuals = np.empty(self.states)
        cdef double[::1] residual = residuals
        cdef Py_ssize_t s, a
        cdef double best, scale, largest = 0
        cdef Pair pair
        with nogil:
            for s in range(self.states):
                poll(s)
                best, scale = -INFINITY, 0
                for a in range(self.actions):
                    if self.feasible(s * self.actions + a):
                        pair = self.pair(s, s * self.actions + a, &values[0])
                        if pair.gain > best:
                            best, scale, policy[s] = pair.gain, pair.spread, a
                residual[s] = best
                largest = max(largest, fabs(best) / max(fabs(values[s]), scale, unit))
        return residuals, largest

    def action_values(self, const double[::1] values not None):
        """Return r + γ·E[v'] as an (S, A) table, -inf where infeasible."""
        self.check(values.shape[0])
        table = np.empty(self.states * self.actions)
        cdef double[::1] q = table
        cdef Py_ssize_t j, o
        cdef double reward, future
        with nogil:
            for j in range(q.shape[0]):
                poll(j)
                reward, future = 0, 0
                for o in range(self.offsets[j], self.offsets[j + 1]):
                    reward += self.probability[o] * self.reward[o]
                    if not self.terminated[o]:
                        future += self.probability[o] * values[self.next_state[o]]
                q[j] = reward + self.gamma * future if self.feasible(j) else -INFINITY
        return table.reshape(self.states, self.actions)

    def backward_order(self):
        """Return the states breadth first, backwards from the best outcomes; then those that reach none.

        The best outcomes pay most and, among those, terminate.
        """
        cdef int64_t[::1] ends = np.zeros(self.states + 1, np.int64)
        cdef int32_t[::1] sources = np.empty(self.next_state.shape[0], np.int32)
        cdef uint8_t[::1] seen = np.zeros(self.states, np.uint8)
        ordered = np.empty(self.states, np.int32)
        cdef int32_t[::1] order = ordered
        cdef Py_ssize_t s, o, done = 0, count = 0
        cdef double top = -INFINITY
        cdef uint8_t final = 0
        with nogil:
            for o in range(sources.shape[0]):
                poll(o)
                ends[self.next_state[o]] += 1
                if self.reward[o] > top or (self.reward[o] == top and self.terminated[o]):
                    top, final = self.reward[o], self.terminated[o]
            for s in range(self.states):
                ends[s + 1] += ends[s]
            # Filled from the back, so that state t's sources end up in ends[t]:ends[t + 1].
            for s in range(self.states):
                poll(s)
                for o in range(self.offsets[s * self.actions], self.offsets[(s + 1) * self.actions]):
                    ends[self.next_state[o]] -= 1
                    sources[ends[self.next_state[o]]] = s
                    if self.reward[o] == top and self.terminated[o] == final and not seen[s]:
                        seen[s], order[count] = 1, s
                        count += 1
            while done < count:
                poll(done)
                for o in range(ends[order[done]], ends[order[done] + 1]):
                    if not seen[sources[o]]:
                        seen[sources[o]], order[count] = 1, sources[o]
                        count += 1
                done += 1
            for s in range(self.states):
                if not seen[s]:
                    order[count] = s
                    count += 1
        return ordered

    def chain(self, const int32_t[::1] policy not None):
        """Return the Markov chain of a feasible policy."""
        self.check(policy.shape[0])
        cdef int32_t[::1] likeliest = np.empty(self.states, np.int32)
        cdef Py_ssize_t i, s, j, o, size = 0
        cdef double top, leaving
        with nogil:
            for s in range(self.states):
                poll(s)
                j = s * self.actions + policy[s]
                top, likeliest[s] = 0, s
                size += self.offsets[j + 1] - self.offsets[j]
                for o in range(self.offsets[j], self.offsets[j + 1]):
                    if self.probability[o] > top and self.next_state[o] != s and not self.terminated[o]:
                        top, likeliest[s] = self.probability[o], self.next_state[o]
        cdef Chain chain = Chain(likeliest, size)
        size = 0
        with nogil:
            for i in range(self.states):
                poll(i)
                s = chain.order[i]
                j = s * self.actions + policy[s]
                leaving = 1 - self.gamma
                for o in range(self.offsets[j], self.offsets[j + 1]):
                    if self.terminated[o] or self.next_state[o] != s:
                        leaving += self.gamma * self.probability[o]
                for o in range(self.offsets[j], self.offsets[j + 1]):
                    if not self.terminated[o] and self.next_state[o] != s:
                        chain.columns[size] = chain.rank[self.next_state[o]]
                        chain.weights[size] = self.gamma * self.probability[o] / leaving
                        size += 1
                chain.diagonal[i], chain.offsets[i + 1] = leaving, size
        return chain


@cython.final
cdef class Chain:
    """I − γP of one policy, as diagonal·(I − W), with W in CSR form and the states renumbered.

    Row i is state order[i]. A state comes after its likeliest successor, except where these form a
    cycle, so most of W lies below the diagonal, where one Gauss-Seidel sweep solves it.
    """

    cdef readonly int32_t[::1] order, rank, columns
    cdef readonly int64_t[::1] offsets
    cdef readonly double[::1] weights, diagonal

    def __cinit__(self, const int32_t[::1] likeliest not None, Py_ssize_t size):
        cdef Py_ssize_t states = likeliest.shape[0], first, s, depth, count = 0
        self.order, self.rank = np.empty(states, np.int32), np.full(states, -1, np.int32)
        self.offsets, self.diagonal = np.zeros(states + 1, np.int64), np.empty(states)
        self.columns, self.weights = np.empty(size, np.int32), np.empty(size)
        cdef int32_t[::1] path = np.empty(states, np.int32)
        with nogil:
            for first in range(states):
                s, depth = first, 0
                while self.rank[s] < 0:
                    poll(count + depth)
                    self.rank[s], path[depth] = 0, s
                    s = likeliest[s]
                    depth += 1
                while depth:
                    depth -= 1
                    self.rank[path[depth]], self.order[count] = count, path[depth]
                    count += 1

    def relax(self, double[::1] x not None, const double[::1] b=None):
        """Make a Gauss-Seidel sweep of x = b + W·x in place. Without `b`, it is 0."""
        cdef bint driven = b is not None
        if x.shape[0] != self.order.shape[0] or (driven and b.shape[0] != x.shape[0]):
            raise ValueError("x and b must have an entry for each state")
        cdef Py_ssize_t i, o
        cdef double total
        with nogil:
            for i in range(x.shape[0]):
                poll(i)
                total = b[i] if driven else 0
                for o in range(self.offsets[i], self.offsets[i + 1]):
                    total += self.weights[o] * x[self.columns[o]]
                x[i] = flushed(total)
