/* Who is asked in a round, and whose answers arrive: the twin of `participants` and `dropped` in
 * cfrl/federation/setup.py. */
#pragma once
#include "keys.h"

typedef struct {
    Key seed;
    int64_t agents, asked, quorum;
    double dropout;
    int32_t *chosen; /* the agents who are asked, in order; NULL if all are */
    /* With dropout, the asked are split into these two lists, in order. Without, they are NULL. */
    int32_t *arrived, *lost;
    int32_t *lost_before; /* for each place among the arrived, and one more: how many of the lost come before it */
} Attendance;

/* Fill `chosen` with `count` of the agents, in order, every subset equally likely: each agent in turn is
 * taken with probability (places left) / (agents left). */
static inline void choose_agents(Key seed, uint64_t round, int64_t agents, int64_t count, int32_t *chosen) {
    for (int64_t agent = 0, taken = 0; taken < count; agent++) {
        uint64_t bits = stream_key(seed, PARTICIPATION, agent, round).low;
        chosen[taken] = agent;
        taken += (int64_t)((__uint128_t)bits * (agents - agent) >> 64) < count - taken;
    }
}

static inline int64_t asked_at(const Attendance *a, int64_t place) { return a->chosen ? a->chosen[place] : place; }
static inline int64_t arrived_at(const Attendance *a, int64_t place) {
    return a->arrived ? a->arrived[place] : asked_at(a, place);
}

/* Fill the lists for a round, and return how many answers arrive. If too few would, none does. */
static inline int64_t take_attendance(const Attendance *a, uint64_t round) {
    if (a->chosen) choose_agents(a->seed, round, a->agents, a->asked, a->chosen);
    if (!a->arrived) return a->asked;
    int64_t arrivals = 0, losses = 0;
    for (int64_t place = 0; place < a->asked; place++) {
        int64_t agent = asked_at(a, place);
        int is_lost = unit_of(stream_key(a->seed, DROPOUT, agent, round)) < a->dropout;
        a->arrived[arrivals] = a->lost[losses] = agent, a->lost_before[arrivals] = losses;
        arrivals += !is_lost, losses += is_lost;
    }
    if (arrivals < a->quorum) {
        for (int64_t place = 0; place < a->asked; place++) a->lost[place] = asked_at(a, place);
        return 0;
    }
    a->lost_before[0] = 0, a->lost_before[arrivals] = losses;
    return arrivals;
}
