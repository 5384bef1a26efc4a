# cython: initializedcheck=False
"""The exact solver's passes over an MDP, in float64. `cfrl.problems` decides which to make.

A vector of values has one more entry than there are states: a 0, where terminated outcomes lead.
Near γ = 1, r + γ·Σ p·v' − v loses its digits to cancellation, so the passes work with

    gain = r + γ·Σ p·(v' − v) − (1 − γ)·v.

This is the same number, for rows that sum to exactly 1, but its terms are small where v is flat.
"""

import numpy as np

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.float cimport DBL_EPSILON, DBL_MAX
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t, int64_t, uint8_t


cdef double SLOWEST = 0.75  # the factor for each sweep by which a chain that mixes fast shrinks a residual


cdef inline int poll(Py_ssize_t step) except -1 nogil:
    """Let Ctrl-C through, at step 0 and now and then."""
    if step & 0xFFFF == 0:
        with gil:
            PyErr_CheckSignals()
    return 0


cdef inline double flushed(double value) noexcept nogil:
    """Values fade with distance from a reward, and arithmetic on subnormal numbers is very slow."""
    return value if fabs(value) > 1e-280 else 0


@cython.final
cdef class Bellman:
    """The Bellman operator of an MDP whose rewards are multiplied by `scale`.

    Its arrays are trusted, as are the entries of policies and orders.
    """

    cdef const int64_t[::1] offsets
    cdef const double[::1] probability, reward
    cdef const int32_t[::1] next_state
    cdef const uint8_t[::1] terminated
    cdef double[::1] mean  # each pair's reward; -inf if it is infeasible, so that it never wins a max
    cdef Py_ssize_t states, actions
    cdef double gamma

    def __cinit__(self, mdp, double gamma, double scale=1):
        self.states, self.actions, self.gamma = mdp.states, mdp.actions, gamma
        self.offsets, self.probability, self.next_state = mdp.offsets, mdp.probability, mdp.next_state
        self.reward, self.terminated = mdp.reward, mdp.terminated.view(np.uint8)
        self.mean = np.empty(self.states * self.actions)
        cdef Py_ssize_t j, o
        cdef double total
        with nogil:
            for j in range(self.mean.shape[0]):
                poll(j)
                total = 0 if self.offsets[j + 1] > self.offsets[j] else -INFINITY
                for o in range(self.offsets[j], self.offsets[j + 1]):
                    total += self.probability[o] * (scale * self.reward[o])
                self.mean[j] = total

    cdef inline Py_ssize_t target(self, Py_ssize_t o) noexcept nogil:
        cdef Py_ssize_t state = self.next_state[o], end = self.states
        return end if self.terminated[o] else state

    cdef inline double gain(self, Py_ssize_t j, double here, const double* values) noexcept nogil:
        cdef double drift = 0
        cdef Py_ssize_t o
        for o in range(self.offsets[j], self.offsets[j + 1]):
            drift += self.probability[o] * (values[self.target(o)] - here)
        return self.mean[j] - (1 - self.gamma) * here + self.gamma * drift

    cdef inline double leaving(self, Py_ssize_t s, Py_ssize_t j) noexcept nogil:
        """Return 1 − γ·(the probability of staying in s): how much the gain falls as v rises by 1."""
        cdef double moving = 0
        cdef Py_ssize_t o
        for o in range(self.offsets[j], self.offsets[j + 1]):
            moving += self.probability[o] * (self.target(o) != s)
        return 1 - self.gamma + self.gamma * moving

    cdef inline double step(self, Py_ssize_t s, Py_ssize_t j, const double* values) noexcept nogil:
        """Return gain / leaving, in one pass: the change in the value of s that makes the gain 0."""
        cdef double drift = 0, moving = 0, here = values[s], p
        cdef Py_ssize_t o, target
        for o in range(self.offsets[j], self.offsets[j + 1]):
            p, target = self.probability[o], self.target(o)
            drift += p * (values[target] - here)
            moving += p * (target != s)
        return (self.mean[j] - (1 - self.gamma) * here + self.gamma * drift) / (
            1 - self.gamma + self.gamma * moving
        )

    cdef check(self, Py_ssize_t values, Py_ssize_t others):
        if values != self.states + 1 or others != self.states:
            raise ValueError(f"the arrays do not fit an MDP of {self.states} states")

    def mean_rewards(self):
        """Return the (S, A) table of mean rewards, -inf where infeasible."""
        return np.asarray(self.mean).reshape(self.states, self.actions)

    def sweep(self, double[::1] values not None, const int32_t[:] order not None, double unit):
        """Make a Gauss-Seidel sweep: in `order`, move each value to where its best gain is 0.

        Return the largest change, relative to the larger of the value and `unit`.
        """
        self.check(values.shape[0], order.shape[0])
        cdef Py_ssize_t i, s, j
        cdef double best, change = 0
        with nogil:
            for i in range(self.states):
                poll(i)
                s, best = order[i], -INFINITY
                for j in range(s * self.actions, (s + 1) * self.actions):
                    best = max(best, self.step(s, j, &values[0]))
                values[s] = flushed(values[s] + best)
                change = max(change, fabs(best) / max(fabs(values[s]), unit))
        return change

    def settle(self, double[::1] values not None, const int32_t[:] order not None):
        """Sweep the states in `order`, and return the largest change, relative to the value itself.

        Unlike `sweep` it never subtracts a state's old value, so a tiny value keeps all its digits.
        """
        self.check(values.shape[0], self.states)
        cdef Py_ssize_t i, s, j, o, target
        cdef double best, future, moving, p, change = 0
        with nogil:
            for i in range(order.shape[0]):
                poll(i)
                s, best = order[i], -INFINITY
                for j in range(s * self.actions, (s + 1) * self.actions):
                    future, moving = 0, 0
                    for o in range(self.offsets[j], self.offsets[j + 1]):
                        target = self.target(o)
                        p = self.probability[o] * (target != s)
                        future += p * values[target]
                        moving += p
                    best = max(
                        best, (self.mean[j] + self.gamma * future) / (1 - self.gamma + self.gamma * moving)
                    )
                best = flushed(best)
                if best != values[s]:
                    change = max(change, fabs(best - values[s]) / max(fabs(best), fabs(values[s])))
                values[s] = best
        return change

    def gains(self, const double[::1] values not None):
        """Return the (S, A) table of r + γ·E[v'] − v."""
        self.check(values.shape[0], self.states)
        cdef double[:, ::1] gains = np.empty((self.states, self.actions))
        cdef Py_ssize_t s, a
        with nogil:
            for s in range(self.states):
                poll(s)
                for a in range(self.actions):
                    gains[s, a] = self.gain(s * self.actions + a, values[s], &values[0])
        return np.asarray(gains)

    def improve(self, const double[::1] values not None, int32_t[::1] policy not None, double unit):
        """Make `policy` greedy. Return the residual TV − V, and its largest relative size.

        A residual is relative to the largest of the state's value, `unit`, and the terms rounded in it.
        """
        self.check(values.shape[0], policy.shape[0])
        cdef double[::1] residual = np.empty(self.states), gains = np.empty(self.actions)
        cdef Py_ssize_t s, a, o, greedy
        cdef double gain, best, scale, terms, largest = 0
        with nogil:
            for s in range(self.states):
                poll(s)
                best, greedy = -INFINITY, 0
                for a in range(self.actions):
                    gain = self.gain(s * self.actions + a, values[s], &values[0])
                    greedy += (a - greedy) * (gain > best)
                    best, gains[a] = max(best, gain), gain
                scale = max(fabs(values[s]), unit)
                # A switch for the sake of rounding could lose 1/(1 − γ) times as much as it seems to win.
                if gains[policy[s]] >= best - 2 * DBL_EPSILON * scale:
                    best, greedy = gains[policy[s]], policy[s]
                residual[s], policy[s] = best, greedy
                if fabs(best) > largest * scale:
                    greedy, terms = s * self.actions + greedy, 0
                    for o in range(self.offsets[greedy], self.offsets[greedy + 1]):
                        terms += self.probability[o] * fabs(values[self.target(o)] - values[s])
                    largest = max(largest, fabs(best) / max(scale, terms))
        return np.asarray(residual), largest

    def finish(self, const double[::1] values not None):
        """Return r + γ·E[v'] as an (S, A) table. It overwrites the mean rewards, so this call comes last."""
        self.check(values.shape[0], self.states)
        cdef Py_ssize_t j, o
        cdef double future
        with nogil:
            for j in range(self.mean.shape[0]):
                poll(j)
                future = 0
                for o in range(self.offsets[j], self.offsets[j + 1]):
                    future += self.probability[o] * values[self.target(o)]
                self.mean[j] += self.gamma * future
        return self.mean_rewards()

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

    def attract(self, const uint8_t[:, ::1] allowed not None, const int32_t[::1] needed not None):
        """Grow a set backwards: state s joins once `needed[s]` of its `allowed` pairs can lead into it.

        `needed` has one more entry, for the end of the episode. Return the action by which each state
        joined: -1 if it never did, and -2 if it needed none.
        """
        self.check(needed.shape[0], allowed.shape[0])
        if allowed.shape[1] != self.actions:
            raise ValueError(f"the arrays do not fit an MDP of {self.actions} actions")
        cdef uint8_t[::1] waiting = np.array(allowed).ravel()
        cdef int32_t[::1] left = np.array(needed), via = np.full(self.states + 1, -1, np.int32)
        cdef int32_t[::1] queue = np.empty(self.states + 1, np.int32)
        cdef int32_t[::1] sources = np.empty(self.next_state.shape[0], np.int32)
        cdef int64_t[::1] ends = np.zeros(self.states + 2, np.int64)
        cdef Py_ssize_t s, j, o, done = 0, count = 0
        with nogil:
            for j in range(waiting.shape[0]):
                poll(j)
                for o in range(self.offsets[j], self.offsets[j + 1]):
                    ends[self.target(o)] += waiting[j] != 0
            for s in range(self.states + 1):
                ends[s + 1] += ends[s]
                if left[s] == 0:
                    via[s], queue[count] = -2, s
                    count += 1
            for j in range(waiting.shape[0] - 1, -1, -1):
                poll(j)
                if waiting[j]:
                    for o in range(self.offsets[j], self.offsets[j + 1]):
                        ends[self.target(o)] -= 1
                        sources[ends[self.target(o)]] = j
            while done < count:
                poll(done)
                for o in range(ends[queue[done]], ends[queue[done] + 1]):
                    j = sources[o]
                    s = j // self.actions
                    if waiting[j] and via[s] == -1:
                        waiting[j] = 0
                        left[s] -= 1
                        if left[s] == 0:
                            via[s], queue[count] = j - s * self.actions, s
                            count += 1
                done += 1
        return np.asarray(via)[:self.states]

    def downstream_order(self, const int32_t[::1] policy not None):
        """Return the states, each after its likeliest successor under `policy`, except to break a cycle."""
        self.check(self.states + 1, policy.shape[0])
        cdef int32_t[::1] likeliest = np.empty_like(policy)
        cdef int32_t[::1] order = np.empty_like(policy), path = np.empty_like(policy)
        cdef uint8_t[::1] seen = np.zeros(self.states + 1, np.uint8)
        cdef Py_ssize_t first, s, j, o, best, depth, count = 0
        cdef double top, p
        seen[self.states] = 1
        with nogil:
            for s in range(self.states):
                poll(s)
                j, top, best = s * self.actions + policy[s], 0, s
                for o in range(self.offsets[j], self.offsets[j + 1]):
                    p = self.probability[o] * (self.target(o) != s)
                    best += (self.target(o) - best) * (p > top)
                    top = max(top, p)
                likeliest[s] = best
            for first in range(self.states):
                s, depth = first, 0
                while not seen[s]:
                    poll(count + depth)
                    seen[s], path[depth] = 1, s
                    s, depth = likeliest[s], depth + 1
                while depth:
                    depth -= 1
                    order[count] = path[depth]
                    count += 1
        return np.asarray(order)


@cython.final
cdef class Chain:
    """I − γP of one policy, as diagonal·(I − W). W is in CSR form, and its index i means state order[i]."""

    cdef Bellman model
    cdef double[:, ::1] scratch
    cdef double[::1] response  # of one sweep from 0, to a b of ones; see `relax`
    cdef readonly const int32_t[::1] order
    cdef readonly int32_t[::1] rank, columns
    cdef readonly int64_t[::1] offsets
    cdef readonly double[::1] weights, diagonal

    def __cinit__(
        self, Bellman model not None, const int32_t[::1] policy not None, const int32_t[::1] order not None
    ):
        model.check(policy.shape[0] + 1, order.shape[0])
        cdef Py_ssize_t states = model.states, i, s, j
        self.model, self.scratch, self.response = model, np.empty((5, states)), None
        self.order, self.rank = order, np.zeros(states + 1, np.int32)
        self.offsets, self.diagonal = np.zeros(states + 1, np.int64), np.empty(states)
        # The model is read in its own order. The writes scatter, but need not be waited for.
        with nogil:
            for i in range(states):
                poll(i)
                self.rank[order[i]] = i
            for s in range(states):
                poll(s)
                j = s * model.actions + policy[s]
                self.offsets[self.rank[s] + 1] = model.offsets[j + 1] - model.offsets[j]
            for i in range(states):
                self.offsets[i + 1] += self.offsets[i]
        self.columns, self.weights = np.empty(self.offsets[states], np.int32), np.empty(self.offsets[states])
        with nogil:
            for s in range(states):
                poll(s)
                self.fill(s, s * model.actions + policy[s])

    cdef inline void fill(self, Py_ssize_t s, Py_ssize_t j) noexcept nogil:
        """Write pair j into the row of state s, which has room for it."""
        cdef Py_ssize_t o, target, place = self.offsets[self.rank[s]]
        self.diagonal[s] = self.model.leaving(s, j)
        cdef double scale = self.model.gamma / self.diagonal[s]
        cdef bint moves
        for o in range(self.model.offsets[j], self.model.offsets[j + 1]):
            target = self.model.target(o)
            moves = (target != s) & (target != self.model.states)
            self.columns[place] = self.rank[target]
            self.weights[place] = scale * self.model.probability[o] * moves
            place += 1
        for o in range(place, self.offsets[self.rank[s] + 1]):
            self.weights[o] = 0

    def amend(self, const int64_t[::1] states not None, const int32_t[::1] policy not None):
        """Give these states their actions in `policy`. Return False, part done, if one finds no room."""
        self.model.check(policy.shape[0] + 1, policy.shape[0])
        cdef Py_ssize_t i, s, j, row
        for i in range(states.shape[0]):
            poll(i)
            s = states[i]
            j, row = s * self.model.actions + policy[s], self.rank[s]
            if self.model.offsets[j + 1] - self.model.offsets[j] > self.offsets[row + 1] - self.offsets[row]:
                return False
            self.fill(s, j)
        return True

    cdef int sweep(self, double[::1] x, const double* b) except -1 nogil:
        """Make a Gauss-Seidel sweep of x = b + W·x in place; a null b is 0. It maps x to c + G·x."""
        cdef Py_ssize_t i, o
        cdef double total
        for i in range(x.shape[0]):
            poll(i)
            total = b[i] if b else 0
            for o in range(self.offsets[i], self.offsets[i + 1]):
                total += self.weights[o] * x[self.columns[o]]
            x[i] = flushed(total)
        return 0

    def relax(self, const double[::1] b not None, double tolerance):
        """Approximate the x with (I − γP)x = b, if the chain mixes fast; else return None.

        No episode may end, and the states must be in their own order. Then (I − γP)·1 = (1 − γ)·1, which
        is the only direction in which sweeps are slow. So with x = y + level / (1 − γ), sweeps solve
        (I − γP)y = b − level, and after each the level moves so that the sweep's changes sum to 0.
        """
        self.model.check(b.shape[0] + 1, b.shape[0])
        cdef Py_ssize_t i, o, n = b.shape[0]
        cdef double[::1] y = np.zeros(n), right = self.scratch[0], inverse = self.scratch[1]
        cdef double level = np.mean(b), total, change, moved, size, first = -1, allowed = 100
        np.reciprocal(self.diagonal, out=np.asarray(inverse))
        if self.response is None:
            # It need not follow `amend`: a stale one changes the way to the solution, not the solution.
            self.response = np.zeros(n)
            self.sweep(self.response, &inverse[0])
        cdef double weight = np.sum(self.response)
        cdef const int64_t *offsets = &self.offsets[0]
        cdef const int32_t *columns = &self.columns[0]
        cdef const double *weights = &self.weights[0]
        with nogil:
            for i in range(n):
                right[i] = (b[i] - level) * inverse[i]
            while True:
                poll(0)
                moved, size = 0, 0
                for i in range(n):
                    total = right[i]
                    for o in range(offsets[i], offsets[i + 1]):
                        total += weights[o] * y[columns[o]]
                    change, y[i] = total - y[i], total
                    moved += change
                    size += change * change
                moved /= weight
                level += moved
                for i in range(n):
                    y[i] -= moved * self.response[i]
                    right[i] -= moved * inverse[i]
                first, allowed = size if first < 0 else first, allowed * SLOWEST * SLOWEST
                # The change that a sweep made is the residual before it, so the one after is smaller.
                if size <= 4 * tolerance * tolerance * first or not size <= allowed * first:
                    break
        if not size <= min(4 * tolerance * tolerance * first, DBL_MAX):
            return None
        return np.asarray(y) + level / (1 - self.model.gamma)

    def iterate(self, const double[::1] b not None, double tolerance, Py_ssize_t steps):
        """Approximate the x with (I − W)x = b. Return it, and whether it met the relative `tolerance`.

        This is BiCGSTAB (van der Vorst 1992) on (I − G)x = c, the fixed point of `sweep`. It can
        break down; if it has then gained nothing, plain sweeps take over, which always converge.
        """
        cdef Py_ssize_t i, _, n = self.order.shape[0]
        if b.shape[0] != n:
            raise ValueError("b must have an entry for each state")
        cdef double[::1] x = np.zeros(n), shadow = self.scratch[4]
        cdef double[::1] r = self.scratch[0], p = self.scratch[1], v = self.scratch[2], t = self.scratch[3]
        cdef double rho = 0, alpha, beta = 0, omega = 0, along, square, size, goal, first
        with nogil:
            r[:] = 0
            self.sweep(r, &b[0])
            for i in range(n):
                shadow[i], p[i], v[i] = r[i], 0, 0
                rho += r[i] * r[i]
            size = rho
            goal, first = tolerance * tolerance * size, size
            for _ in range(steps):
                for i in range(n):
                    p[i] = r[i] + beta * (p[i] - omega * v[i])
                    v[i] = p[i]
                self.sweep(v, NULL)
                along = 0
                for i in range(n):
                    v[i] = p[i] - v[i]
                    along += shadow[i] * v[i]
                if along == 0 or rho == 0:
                    break
                alpha, size = rho / along, 0
                for i in range(n):
                    x[i] += alpha * p[i]
                    r[i] -= alpha * v[i]
                    t[i] = r[i]
                    size += r[i] * r[i]
                if not size > goal:
                    break
                self.sweep(t, NULL)
                along, square = 0, 0
                for i in range(n):
                    t[i] = r[i] - t[i]
                    along += t[i] * r[i]
                    square += t[i] * t[i]
                omega, beta, rho, size = along / square, 1 / rho, 0, 0
                for i in range(n):
                    x[i] += omega * r[i]
                    r[i] -= omega * t[i]
                    rho += shadow[i] * r[i]
                    size += r[i] * r[i]
                beta *= rho * alpha / omega
                if not size > goal:
                    break
            if not size <= first:
                x[:] = 0
                for _ in range(steps):
                    self.sweep(x, &b[0])
        return np.asarray(x), size <= goal
