/* The median of a table, exactly, by quickselect on whole vectors.
 *
 * Floats are turned into integers of the same order. Each pivot comes from a sample, a little beyond the place
 * of the answer, so that the side that is kept is the short one.
 */
#pragma once
#include "message.h"
#include "select.h"

enum { SAMPLED_PIVOTS = 12 }; /* after these the range is halved instead, so no input takes long */

/* Its own inverse. NaNs lie beyond the infinities. */
INLINE Ints ordered(Ints bits) { return bits ^ (bits >> 31 & INT32_MAX); }
INLINE float float_of(int32_t key) { return ((Floats)ordered(ints(key)))[0]; }

/* Fill the vectors after the last key with the least integer, which exceeds nothing. */
INLINE void seal_keys(int32_t *keys, int64_t count) {
    UNROLLED for (int j = 0; j < HANDFUL; j += WIDTH) INTS(keys + count + j) = ints(INT32_MIN);
}

INLINE int32_t sampled_pivot(const int32_t *keys, int64_t count, int64_t rank) {
    int32_t sample[HANDFUL];
    for (uint32_t i = 0; i < HANDFUL; i++) sample[i] = keys[(uint64_t)(i * 0x9e3779b9u) * count >> 32];
    int64_t place = 1 + HANDFUL * (rank - 1) / count;
    place += place < HANDFUL / 2 - 2 ? 2 : place > HANDFUL / 2 + 3 ? -2 : 0;
    return rank_handful(sample, place).magnitude;
}

/* The rank-th largest of `count` sealed keys in low..high, all of finite floats. It overwrites them. */
INLINE int32_t ranked_key(int32_t *keys, int64_t count, int64_t rank, int64_t low, int64_t high) {
    for (int pass = 0; count > HANDFUL; pass++) {
        int32_t pivot = pass < SAMPLED_PIVOTS ? sampled_pivot(keys, count, rank) : (low + high) >> 1;
        Ints higher = {0}, not_lower = {0};
        for (int64_t j = 0; j < count; j += WIDTH) {
            higher = tally(higher, above(INTS(keys + j), ints(pivot)));
            not_lower = tally(not_lower, above(INTS(keys + j), ints(pivot - 1)));
        }
        if (rank <= lane_sum(higher)) low = pivot + 1;
        else if (rank <= lane_sum(not_lower)) return pivot;
        else high = pivot - 1, rank -= lane_sum(not_lower);
        int64_t kept = 0;
        for (int64_t j = 0; j < count; j += WIDTH)
            kept += append(keys + kept, INTS(keys + j), within(INTS(keys + j), ints(low - 1), ints(high)));
        seal_keys(keys, count = kept);
    }
    return rank_handful(keys, rank).magnitude;
}

typedef struct { float least, median, most; } Spread;

/* Of an even number of entries, the median is the mean of the middle two. It is NaN unless all are finite. */
INLINE Spread spread_of(const float *v, int64_t size, int32_t *keys) {
    Ints least = ints(INT32_MAX), most = ints(INT32_MIN), first = ordered(ints(*(const int32_t *)v));
    for (int64_t j = 0; j < size; j += WIDTH) {
        Ints key = ordered(INTS(v + j));
        if (j + WIDTH > size) key = pick_ints(before(j, size), key, first);
        INTS(keys + j) = key, least = smaller_ints(least, key), most = larger_ints(most, key);
    }
    seal_keys(keys, size);
    Spread spread = {float_of(lane_min(least)), NAN, float_of(lane_max(most))};
    if (!isfinite(spread.least) || !isfinite(spread.most)) return spread;
    int32_t lower = ranked_key(keys, size, size / 2 + 1, lane_min(least), lane_max(most)), upper = lower;
    if (size % 2 == 0) {
        Ints higher = {0}, next = ints(INT32_MAX);
        for (int64_t j = 0; j < size; j += WIDTH) {
            Ints key = ordered(INTS(v + j));
            if (j + WIDTH > size) key = pick_ints(before(j, size), key, ints(lower));
            higher = tally(higher, above(key, ints(lower)));
            next = smaller_ints(next, pick_ints(above(key, ints(lower)), key, ints(INT32_MAX)));
        }
        if (lane_sum(higher) == size / 2) upper = lane_min(next);
    }
    spread.median = (float)(((double)float_of(lower) + float_of(upper)) / 2) + 0.0f; /* never -0 */
    return spread;
}
