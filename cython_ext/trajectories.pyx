# cython: initializedcheck=False
"""Asynchronous Q-learning along one trajectory. On a known MDP the trajectory is drawn here too."""

import numpy as np

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memset

from cython_ext.native cimport Key, Watch, as_key, interrupted, raise_if_stopped
from cython_ext.variants cimport kernels


cdef enum:
    OVER = -1  # in place of a state: the episode has ended
    BATCH = 256  # steps whose reward noise is drawn at once, by the vector kernel: a multiple of its STRIDE

cdef struct Outcome:
    double cumulative  # the probability of this outcome and those before it in its row
    int32_t next
    float reward

cdef struct Rule:
    float *q
    uint32_t *visits
    const double *cumulative
    int64_t actions
    double exploration
    float gamma, rate


cdef inline uint64_t rotated(uint64_t word, int by) noexcept nogil:
    return word << by | word >> (64 - by)


cdef inline uint64_t draw(Key *rng) noexcept nogil:
    """xoroshiro128++ (Blackman and Vigna, 2021), whose state is the size of a stream's key."""
    cdef uint64_t low = rng.low, mixed = rng.high ^ low, bits = rotated(low + rng.high, 17) + low
    rng.low, rng.high = rotated(low, 49) ^ mixed ^ mixed << 21, rotated(mixed, 28)
    return bits


cdef inline double uniform(Key *rng) noexcept nogil:
    """Draw from [0, 1)."""
    return <int64_t>(draw(rng) >> 11) * (1 / 9007199254740992.0)


cdef inline const Outcome *pick(const Outcome *row, int64_t length, Key *rng) noexcept nogil:
    """Draw from a row, by bisection without a branch on the data."""
    cdef double u = uniform(rng)
    while length > 1:
        row += (u >= row[(length >> 1) - 1].cumulative) * (length >> 1)
        length -= length >> 1
    return row


cdef inline float value(const Rule *rule, int64_t state) noexcept nogil:
    cdef const float *row = rule.q + state * rule.actions
    cdef float best = row[0]
    cdef int64_t action
    for action in range(1, rule.actions):
        best = max(best, row[action])
    return best


cdef inline int64_t greedy(const Rule *rule, int64_t state, Key *rng) noexcept nogil:
    """Draw one of the best actions; -1 if the table has blown up so that there is none."""
    cdef const float *row = rule.q + state * rule.actions
    cdef float best = value(rule, state)
    cdef int64_t action, ties = 0, chosen = 0, seen = 0
    if not best > -INFINITY:
        return -1
    for action in range(rule.actions):
        ties += row[action] == best
    ties = <int64_t>(uniform(rng) * ties)
    for action in range(rule.actions - 1):
        seen += row[action] == best
        chosen += seen <= ties
    return chosen


cdef inline int64_t choose(const Rule *rule, int64_t state, Key *rng) noexcept nogil:
    cdef int64_t action, chosen
    if rule.exploration < 1 and uniform(rng) >= rule.exploration:
        chosen = greedy(rule, state, rng)
        if chosen >= 0:
            return chosen
    cdef const double *row = rule.cumulative + state * rule.actions
    cdef double u = uniform(rng)
    chosen = 0
    for action in range(rule.actions - 1):
        chosen += u >= row[action]
    return chosen


cdef const uint8_t[::1] flags_of(allowed, int64_t actions):
    cdef const uint8_t[::1] flags = np.ascontiguousarray(allowed, np.bool_).view(np.uint8)
    if flags.shape[0] != actions:
        raise ValueError(f"allowed must have a flag for each of {actions} actions")
    return flags


cdef float allowed_value(const Rule *rule, int64_t state, const uint8_t[::1] allowed) noexcept:
    cdef float best = -INFINITY
    cdef int64_t action
    for action in range(rule.actions):
        if allowed[action]:
            best = max(best, rule.q[state * rule.actions + action])
    return best


cdef int64_t choose_allowed(const Rule *rule, int64_t state, const uint8_t[::1] allowed, Key *rng) noexcept:
    """As `choose`, among the allowed actions. If the policy takes none of those, all are equally likely."""
    cdef const float *row = rule.q + state * rule.actions
    cdef const double *cumulative = rule.cumulative + state * rule.actions
    cdef bint explores = rule.exploration >= 1 or uniform(rng) < rule.exploration
    cdef float best = allowed_value(rule, state, allowed)
    cdef double weight, total = 0
    cdef int64_t action, chosen = 0, count = 0
    # In one pass: each action replaces the choice so far with its share of the weights so far.
    for action in range(rule.actions):
        if not allowed[action]:
            continue
        count += 1
        if explores:
            weight = cumulative[action] - (cumulative[action - 1] if action else 0)
        else:
            weight = row[action] == best
        total += weight
        if uniform(rng) < (weight / total if total else 1.0 / count):
            chosen = action
    return chosen


cdef inline void update(const Rule *rule, int64_t pair, float reward, int64_t next) noexcept nogil:
    cdef float target = reward if next == OVER else reward + rule.gamma * value(rule, next)
    rule.q[pair] += rule.rate * (target - rule.q[pair])
    rule.visits[pair] += 1


@cython.final
cdef class Transitions:
    """An MDP laid out for walking: a row of outcomes for each pair, and a last row for the starts."""

    cdef int64_t states, actions, max_steps
    cdef const int64_t[::1] offsets
    cdef Outcome[::1] outcomes
    cdef const uint8_t[::1] noisy
    cdef float noise_std, noise_clip

    def __cinit__(self, mdp not None):
        self.states, self.actions, self.offsets = mdp.states, mdp.actions, mdp.offsets
        self.max_steps = min(mdp.max_steps or 1 << 62, 1 << 62)
        self.noisy = mdp.noisy.view(np.uint8)
        self.noise_std = mdp.noise_std if mdp.noisy.any() else 0
        self.noise_clip = INFINITY if mdp.noise_clip is None else mdp.noise_clip

        count, starts = mdp.offsets[self.states * self.actions], np.flatnonzero(mdp.start)
        outcomes = np.zeros(count + starts.size, [("cumulative", "f8"), ("next", "i4"), ("reward", "f4")])
        moves, firsts = outcomes[:count], outcomes[count:]
        moves["cumulative"], moves["next"], moves["reward"] = mdp.probability, mdp.next_state, mdp.reward
        moves["next"][mdp.terminated] = OVER
        firsts["cumulative"], firsts["next"] = mdp.start[starts].cumsum(), starts
        self.outcomes = outcomes
        cdef int64_t pair, at
        with nogil:
            for pair in range(self.states * self.actions):
                for at in range(self.offsets[pair] + 1, self.offsets[pair + 1]):
                    self.outcomes[at].cumulative += self.outcomes[at - 1].cumulative


@cython.final
cdef class QLearning:
    """One agent during one round. It changes `q`, which holds -inf where infeasible, and counts its visits.

    With probability `exploration` it acts by `cumulative`, the running sums of its policy along each row.
    Otherwise it takes one of the best actions in `q`.
    """

    cdef Rule rule
    cdef Key rng
    cdef int64_t states
    cdef tuple kept
    cdef readonly object visits

    def __cinit__(
        self,
        float[:, ::1] q not None,
        const double[:, ::1] cumulative not None,
        double exploration,
        float gamma,
        float rate,
        tuple key not None,
    ):
        if not (0 < q.shape[0] == cumulative.shape[0] and 0 < q.shape[1] == cumulative.shape[1]):
            raise ValueError("q and cumulative must both have the shape (states, actions)")
        self.visits = np.zeros(q.shape[0] * q.shape[1], np.uint32)
        cdef uint32_t[::1] visits = self.visits
        self.states, self.rng, self.kept = q.shape[0], as_key(key), (q, cumulative)
        self.rule = Rule(&q[0, 0], &visits[0], &cumulative[0, 0], q.shape[1], exploration, gamma, rate)

    def act(self, int64_t state, allowed=None):
        """Return the next action. `allowed` is the environment's mask, with a bool for each action."""
        check_index("state", state, self.states)
        if allowed is None:
            return choose(&self.rule, state, &self.rng)
        return choose_allowed(&self.rule, state, flags_of(allowed, self.rule.actions), &self.rng)

    def learn(
        self, int64_t state, int64_t action, float reward, int64_t next_state, bint terminated, allowed=None
    ):
        """Take one step of Q-learning. `allowed` is the mask of the next state."""
        check_index("state", state, self.states)
        check_index("action", action, self.rule.actions)
        check_index("next_state", next_state, self.states)
        cdef int64_t pair = state * self.rule.actions + action
        if allowed is None or terminated:
            update(&self.rule, pair, reward, OVER if terminated else next_state)
        else:
            future = allowed_value(&self.rule, next_state, flags_of(allowed, self.rule.actions))
            update(&self.rule, pair, reward + self.rule.gamma * future, OVER)

    def walk(
        self, Transitions transitions not None, int64_t state, int64_t age, int64_t steps,
        double[:, ::1] log=None,
    ):
        """Act and learn for some steps, and return the new `state` and `age`.

        `age` counts the episode's steps so far; a `state` of -1 begins a new one. Each row of `log` receives
        a step's state, action, reward and next state, which is -1 if the step terminated.
        """
        if (transitions.states, transitions.actions) != (self.states, self.rule.actions):
            raise ValueError("transitions must have the states and actions of q")
        if state != OVER:
            check_index("state", state, self.states)
        cdef bint logging = log is not None
        if logging and (log.shape[0], log.shape[1]) != (steps, 4):
            raise ValueError("log must have the shape (steps, 4)")

        # Zeros on a cache line, for the vector kernel. In short rounds `new_table` would cost too much.
        cdef int32_t draws_room[BATCH + 16]
        cdef float noise_room[BATCH + 16]
        memset(draws_room, 0, sizeof(draws_room))
        memset(noise_room, 0, sizeof(noise_room))
        cdef int32_t *draws = &draws_room[(0 - <size_t>&draws_room[0]) % 64 // 4]
        cdef float *noise = &noise_room[(0 - <size_t>&noise_room[0]) % 64 // 4]
        # Copies, which the compiler can keep in registers.
        cdef Rule rule = self.rule
        cdef Key rng = self.rng
        cdef const int64_t *offsets = &transitions.offsets[0]
        cdef const Outcome *outcomes = &transitions.outcomes[0]
        cdef const Outcome *outcome
        cdef int64_t first_start = offsets[self.states * rule.actions], done = 0, batch, i, action, pair
        cdef int64_t starts = transitions.outcomes.shape[0] - first_start
        cdef float reward
        cdef Watch watch
        memset(&watch, 0, sizeof(watch))
        with nogil:
            while done < steps and not interrupted(&watch, 0, BATCH * rule.actions):
                batch = min(steps - done, BATCH)
                if transitions.noise_std:
                    for i in range(batch):
                        draws[i] = <int32_t>(draw(&rng) >> 32)
                    kernels().normal_quantiles(
                        draws, batch, transitions.noise_std, transitions.noise_clip, noise
                    )
                for i in range(batch):
                    if state == OVER:
                        state, age = pick(outcomes + first_start, starts, &rng).next, 0
                    action = choose(&rule, state, &rng)
                    pair = state * rule.actions + action
                    outcome = pick(outcomes + offsets[pair], offsets[pair + 1] - offsets[pair], &rng)
                    reward = outcome.reward + noise[i] * transitions.noisy[state]
                    update(&rule, pair, reward, outcome.next)
                    if logging:
                        log[done + i, 0], log[done + i, 1] = state, action
                        log[done + i, 2], log[done + i, 3] = reward, outcome.next
                    # The time limit ends the episode only after the update, which has bootstrapped.
                    age += 1
                    state = OVER if age >= transitions.max_steps else outcome.next
                done += batch
        raise_if_stopped(&watch)
        self.rng = rng
        return state, age


cdef inline int check_index(str name, int64_t index, int64_t count) except -1:
    if not 0 <= index < count:
        raise ValueError(f"{name} must be between 0 and {count - 1}, got {index}")
    return 0
