/* The Top-K cuts of several short tables at once, through buckets of their magnitudes.
 *
 * Mostly some bucket's edge has exactly k entries above it. If none has, the few in the cut's bucket are ranked.
 */
#pragma once
#include "buckets.h"
#include "select.h"

#if HAS_BUCKETS
enum { MOST_IN_BUCKET = 8 };

/* Bucket b holds the magnitudes from centre + (b << shift) on. */
typedef struct {
    int32_t centre;
    int shift;
} Scale;

INLINE void bucket_magnitudes(const float *v, int64_t rows, Scale scale, Buckets buckets, int table) {
    _Pragma("GCC unroll 2") for (int64_t row = 0; row < rows; row++, v += BYTES) {
        Ints x[4];
        EACH_OF(i, 4) x[i] = shift_down(magnitude(FLOATS(v + i * WIDTH)) - scale.centre, ints(scale.shift));
        buckets[row][table] = as_bytes(x);
    }
}

/* Find the cut among a bucket's entries, of which the `excess` smallest are not sent. Returns 0 for a crowd. */
INLINE int cut_in_bucket(const float *v, Buckets buckets, int table, int64_t rows, int8_t bucket, int excess, Cut *cut) {
    _Static_assert(LONGEST_TOGETHER / BYTES <= 64, "a bit for each row");
    uint64_t places[LONGEST_TOGETHER / BYTES], rows_left = 0;
    for (int64_t row = 0; row < rows; row++) {
        places[row] = equal_bits(buckets[row][table], bucket + (Bytes){0});
        rows_left |= (uint64_t)(places[row] != 0) << row;
    }
    int32_t magnitudes[MOST_IN_BUCKET];
    Ints found = ints(INT32_MAX);
    int count = 0;
    for (; rows_left; count++) {
        if (count == MOST_IN_BUCKET) return 0;
        int row = __builtin_ctzll(rows_left);
        magnitudes[count] = ((const int32_t *)v)[entry_of_byte(row, __builtin_ctzll(places[row]))] & INT32_MAX;
        found = pick_ints(above(ints(count), INTS(LANE_NUMBERS)), found, ints(magnitudes[count]));
        places[row] &= places[row] - 1;
        rows_left ^= (uint64_t)(places[row] == 0) << row;
    }
    /* The cut is the largest magnitude that has at most `excess` below it. */
    unsigned used = (1u << count) - 1;
    int32_t best = 0;
    for (int i = 0; i < count; i++) {
        int below = __builtin_popcount(mask_bits(above(ints(magnitudes[i]), found)) & used);
        int32_t candidate = magnitudes[i] & -(below <= excess);
        best = candidate > best ? candidate : best;
    }
    int below = __builtin_popcount(mask_bits(above(ints(best), found)) & used);
    int higher = __builtin_popcount(mask_bits(above(found, ints(best))) & used);
    *cut = (Cut){best, count - excess - higher, below < excess};
    return 1;
}

INLINE void sift(float *const *tables, int count, int64_t padded, int32_t k, Message *message, Cut *cuts) {
    Buckets buckets;
    int64_t rows = padded / BYTES;
    /* The buckets reach 4 to 8 times as far as the cuts tend to lie from their mean. */
    Scale scale = {message->hint.centre, 63 - __builtin_clzll(message->hint.spread / 16 | 1)};
    for (int i = 0; i < count; i++) bucket_magnitudes(tables[i], rows, scale, buckets, i);
    Found found = find_buckets(buckets, count, rows, k);
    int misses = 0;
    for (int i = 0; i < count; i++) {
        int own = found.bucket[i], excess = found.reached[i] - k;
        int64_t width = (int64_t)1 << scale.shift, edge = scale.centre + own * width;
        int inside = own > LOWEST && own < HIGHEST;
        if (__builtin_expect(inside && excess == 0 && edge > 0, 1)) {
            cuts[i] = (Cut){edge, 0, 0};
        } else if (!inside || !cut_in_bucket(tables[i], buckets, i, rows, own, excess, cuts + i)) {
            Hint near = inside ? (Hint){edge + width / 2, width / 4 + 1} : message->hint;
            cuts[i] = kth_largest(tables[i], padded, k, &near, message->work);
            misses++;
        }
        follow(&message->hint, cuts[i].magnitude);
    }
    note_misses(message, misses, count);
}
#endif

/* A cut may lie below the k-th largest magnitude, as long as it is above the next. */
INLINE void find_cuts(float *const *tables, int count, const Rule *rule, Message *message, Cut *cuts) {
#if HAS_BUCKETS
    if (message->hint.spread >= 0 && !is_resting(message))
        return sift(tables, count, rule->padded, rule->k, message, cuts);
#endif
    for (int i = 0; i < count; i++)
        cuts[i] = kth_largest(tables[i], rule->padded, rule->k, &message->hint, message->work);
}
