/* The median of a table, exactly: by quickselect on whole vectors, or for several short tables through buckets.
 *
 * For quickselect, floats are turned into integers of the same order. Each pivot comes from a sample, a little
 * beyond the place of the answer, so that the side that is kept is the short one.
 */
#pragma once
#include "buckets.h"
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

/* Of an even number of entries, the median is the mean of the middle two. It is never -0. */
INLINE float mean_of_two(float lower, float upper) { return (float)(((double)lower + upper) / 2) + 0.0f; }

/* The median is NaN unless all entries are finite. */
OUTLINED Spread spread_of(const float *v, int64_t size, int32_t *keys) {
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
    spread.median = mean_of_two(float_of(lower), float_of(upper));
    return spread;
}

#if HAS_BUCKETS
enum { MOST_STEPS = 4, BUCKETS_A_SPREAD = 24 };

/* Bucket b holds the entries nearest to centre + b * width. The padding goes to the lowest. */
INLINE void bucket_values(const float *v, const Rule *rule, float centre, float width, Buckets buckets, int table) {
    Floats slope = floats(1 / width), offset = floats(-centre / width);
    for (int64_t first = 0, size = rule->size, padded = rule->padded; first < padded; first += BYTES) {
        Ints x[4];
        EACH_OF(i, 4) x[i] = nearest(fused(FLOATS(v + first + i * WIDTH), slope, offset));
        if (first + BYTES > size) EACH_OF(i, 4) x[i] = pick_ints(before(first + i * WIDTH, size), x[i], ints(LOWEST));
        buckets[(uint64_t)first / BYTES][table] = as_bytes(x);
    }
}

/* A table, split at some bar: how many entries are above it, the two on either side of it, and the extremes.
 * The sum tells whether any is NaN. */
typedef struct {
    Ints higher;
    Floats least, under, over, most, sum;
} Split;

INLINE void split_vector(Split *split, Floats x, Floats bar) {
    Mask high = less(bar, x);
    split->higher = tally(split->higher, high);
    split->over = smaller(split->over, pick(high, x, floats(INFINITY)));
    split->under = larger(split->under, pick(high, floats(-INFINITY), x));
    split->least = smaller(split->least, x), split->most = larger(split->most, x);
    split->sum += x;
}

/* The same for all lanes together, with `higher` as a number. */
typedef struct {
    int64_t higher;
    float least, under, over, most;
    int has_nan;
} Sides;

INLINE Sides sides_of(const float *v, int64_t size, float bar) {
    Split split = {ints(0), floats(INFINITY), floats(-INFINITY), floats(INFINITY), floats(-INFINITY), floats(0)};
    int64_t j = 0, repeated = 0;
    _Pragma("GCC unroll 2") for (; j + WIDTH <= size; j += WIDTH) split_vector(&split, FLOATS(v + j), floats(bar));
    if (j < size) { /* the first entry stands in for the padding */
        split_vector(&split, pick(before(j, size), FLOATS(v + j), floats(v[0])), floats(bar));
        repeated = (j + WIDTH - size) * (v[0] > bar);
    }
    Floats ends = largest_of_four(-split.least, split.under, -split.over, split.most);
    int has_nan = mask_bits(above(magnitude(split.sum), ints(INFINITE_MAGNITUDE))) != 0;
    return (Sides){lane_sum(split.higher) - repeated, -ends[0], ends[1], -ends[2], ends[3], has_nan};
}

/* From a bar just under the median, step up over the entries in between. Returns 0 if the bar was a poor one. */
INLINE int spread_from_bar(const float *v, int64_t size, float bar, Spread *spread) {
    for (int step = 0; step < MOST_STEPS; step++) {
        Sides sides = sides_of(v, size, bar);
        if (sides.has_nan || (step == 0 && sides.higher < size / 2)) return 0;
        if (sides.higher <= size / 2) {
            float upper = 2 * sides.higher == size ? sides.over : sides.under;
            *spread = (Spread){sides.least, mean_of_two(sides.under, upper), sides.most};
            return 1;
        }
        bar = sides.over;
    }
    return 0;
}

INLINE void spreads_together(float *const *tables, int count, const Rule *rule, Message *message, Spread *spreads) {
    Buckets buckets;
    Found found = {{0}};
    MedianHint hint = message->median;
    float width = hint.spread / BUCKETS_A_SPREAD;
    int bucketed = width > 0 && !is_resting(message), misses = 0;
    if (bucketed) {
        for (int i = 0; i < count; i++) bucket_values(tables[i], rule, hint.centre, width, buckets, i);
        found = find_buckets(buckets, count, rule->padded / BYTES, rule->size / 2);
    }
    for (int i = 0; i < count; i++) {
        float bar = hint.centre + (found.bucket[i] - 0.5f) * width;
        if (!bucketed || !spread_from_bar(tables[i], rule->size, bar, spreads + i)) {
            spreads[i] = spread_of(tables[i], rule->size, message->work);
            misses++;
        }
        float miss = spreads[i].median - message->median.centre;
        message->median.centre += miss / 8;
        message->median.spread += (fabsf(miss) - message->median.spread) / 16;
    }
    if (bucketed) note_misses(message, misses, count);
}
#else
INLINE void spreads_together(float *const *tables, int count, const Rule *rule, Message *message, Spread *spreads) {
    for (int i = 0; i < count; i++) spreads[i] = spread_of(tables[i], rule->size, message->work);
}
#endif
