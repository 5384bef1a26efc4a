/* values[s] = max over feasible a of q[s, a], for the states first..last. */
#pragma once
#include "lanes.h"

/* The larger of each two neighbouring lanes: it halves the number of actions. */
INLINE Floats halve(Floats a, Floats b) { return larger(evens(a, b), odds(a, b)); }

/* Whole vectors may run past the last state. The zeros there give zeros, as the extra state S needs. */
KERNEL void bellman_max(const float *q, const float *penalty, int64_t actions, int64_t first, int64_t last,
                        float *values) {
    if (!penalty && actions == 4) {
        for (int64_t s = first; s < last; s += WIDTH) {
            const Floats *rows = (const Floats *)(q + 4 * s);
            FLOATS(values + s) = in_order(halve(halve(rows[0], rows[1]), halve(rows[2], rows[3])), 2);
        }
    } else if (!penalty && actions == 2) {
        for (int64_t s = first; s < last; s += WIDTH)
            FLOATS(values + s) = in_order(halve(FLOATS(q + 2 * s), FLOATS(q + 2 * s + WIDTH)), 1);
    } else {
        for (int64_t s = first; s < last; s++) {
            float best = -INFINITY;
            for (int64_t j = s * actions; j < (s + 1) * actions; j++) {
                float value = penalty ? q[j] + penalty[j] : q[j];
                best = best > value ? best : value;
            }
            values[s] = best;
        }
    }
}
