/* Norms of a table, summed in doubles, lane by lane. A table that is not finite gives no finite norm. */
#pragma once
#include <float.h>

#include "elementary.h"

INLINE float largest_magnitude(const float *v, int64_t padded) {
    Ints largest[BATCH] = {{0}};
    for (int64_t j = 0; j < padded; j += BATCH * WIDTH)
        EACH_IN_BATCH(i) largest[i] = larger_ints(largest[i], magnitude(FLOATS(v + j + i * WIDTH)));
    EACH_IN_BATCH(i) largest[0] = larger_ints(largest[0], largest[i]);
    return ((Floats)ints(lane_max(largest[0])))[0];
}

INLINE double sum_of_magnitudes(const float *v, int64_t padded) {
    Total total = {0};
    EACH_VECTOR(j, part, 0, padded) accumulate(&total, part, (Floats)magnitude(FLOATS(v + j)));
    return finish(total);
}

INLINE double sum_of_squares(const float *v, int64_t padded) {
    Total total = {0};
    EACH_VECTOR(j, part, 0, padded) UNROLLED for (int half = 0; half < 2; half++) {
        Doubles x = widen(FLOATS(v + j), half);
        total.halves[2 * part + half] += x * x;
    }
    return finish(total);
}

/* The lq norm, never below the largest magnitude m. In general it is m (sum (|v_j| / m)^q)^(1 / q). */
INLINE float norm(const float *v, int64_t padded, double q) {
    if (q == 1) return sum_of_magnitudes(v, padded);
    if (q == 2) return sqrt(sum_of_squares(v, padded));
    float largest = largest_magnitude(v, padded);
    if (q > FLT_MAX || largest == 0 || !isfinite(largest)) return largest;
    Total total = {0};
    EACH_VECTOR(j, part, 0, padded) {
        Floats ratio = (Floats)magnitude(FLOATS(v + j)) / largest;
        Floats power = exponential((float)q * logarithm(larger(ratio, floats(FLT_MIN))));
        accumulate(&total, part, pick(less(floats(0), ratio), power, floats(0)));
    }
    return largest * pow(fmax(finish(total), 1), 1 / q);
}
