/* An agent's arithmetic under a robust rule: the twin of cfrl/federation/tracking.py and robust/momentum.py. */
#pragma once
#include <float.h>

#include "lanes.h"

/* The running mean takes in the update v, which becomes the mean's distance from the tracked estimate, if any. */
KERNEL void follow_update(float weight, const float *tracked, int64_t count, float *momentum, float *v) {
    EACH_VECTOR(j, part, 0, count) {
        Floats mean = FLOATS(momentum + j) = (1 - weight) * FLOATS(momentum + j) + weight * FLOATS(v + j);
        FLOATS(v + j) = tracked ? mean - FLOATS(tracked + j) : mean;
    }
}

/* tracked += factor * sent, except that it stays finite, and 0 where infeasible. */
KERNEL void track_message(const float *sent, float factor, const float *penalty, int64_t count, float *tracked) {
    EACH_VECTOR(j, part, 0, count) {
        Floats moved = clamp(FLOATS(tracked + j) + factor * FLOATS(sent + j), floats(FLT_MAX));
        FLOATS(tracked + j) = penalty ? pick(less(FLOATS(penalty + j), floats(0)), floats(0), moved) : moved;
    }
}
