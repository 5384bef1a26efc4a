/* The trimmed mean of some rows, entry by entry, and how often each row is trimmed. */
#pragma once
#include "lanes.h"

INLINE void exchange(float *low, float *high) {
    UNROLLED for (int j = 0; j < STRIDE; j += WIDTH) {
        Floats a = FLOATS(low + j), b = FLOATS(high + j);
        FLOATS(low + j) = smaller(b, a), FLOATS(high + j) = larger(a, b);
    }
}

/* Sort each column of `count` rows of STRIDE entries, by Batcher's merge exchange (Knuth, algorithm 5.2.2M). It
 * compares the same rows whatever they hold, so all the columns go through it at once. */
INLINE void sort_columns(float *rows, int64_t count) {
    int64_t top = count < 2 ? 0 : (int64_t)1 << (63 - __builtin_clzll(count - 1));
    for (int64_t p = top; p; p /= 2)
        for (int64_t q = top, r = 0, apart = p;; apart = q - p, q /= 2, r = p) {
            for (int64_t i = r; i + apart < count; i += (i + 1) & (p - 1) ? 1 : p + 1)
                exchange(rows + i * STRIDE, rows + (i + apart) * STRIDE);
            if (q == p) break;
        }
}

INLINE void mean_of_middle(const Trim *trim, const float *sorted, float *mean) {
    enum { HALVES = 2 * STRIDE / WIDTH };
    Doubles sums[HALVES] = {{0}};
    for (int64_t i = trim->cut; i < trim->count - trim->cut; i++)
        EACH_OF(h, HALVES) sums[h] += widen(FLOATS(sorted + i * STRIDE + h / 2 * WIDTH), h % 2);
    for (int j = 0; j < STRIDE; j++) mean[j] = ((const double *)sums)[j] / (trim->count - 2 * trim->cut);
}

/* Equal values on the edge of the cut share what is cut of them, so that a row's number plays no part. `sign` is 1
 * for the low end, and -1 for the high one. */
OUTLINED void share_ties(const Trim *trim, int64_t j, float sign, Floats edge, Mask split, int64_t *trimmed) {
    Ints beyond = {0}, not_tied = {0};
    for (int64_t i = 0; i < trim->count; i++) {
        Floats x = FLOATS(trim->rows[i] + j);
        beyond = tally(beyond, less(sign * x, sign * edge));
        not_tied = tally(not_tied, less(x, edge) | less(edge, x));
    }
    Floats share = to_floats((int32_t)trim->tallied - beyond) / to_floats((int32_t)trim->count - not_tied);
    Ints units = pick_ints(split, __builtin_convertvector(share * (float)TRIMMED_ENTRY + 0.5f, Ints), ints(0));
    for (int64_t i = 0; i < trim->count; i++) {
        Floats x = FLOATS(trim->rows[i] + j);
        trimmed[i] += lane_sum(pick_ints(less(x, edge) | less(edge, x), ints(0), units));
    }
}

INLINE int64_t tally_trimmed(const Trim *trim, int64_t first, const float *sorted, int64_t *trimmed) {
    const float *last = sorted + (trim->count - 1) * STRIDE;
    const float *low = sorted + trim->tallied * STRIDE, *high = last - trim->tallied * STRIDE;
    for (int64_t i = 0, count = trim->count; i < count; i++) {
        const float *row = trim->rows[i] + first;
        int64_t outside = 0;
        UNROLLED for (int j = 0; j < STRIDE; j += WIDTH) {
            Floats x = FLOATS(row + j);
            outside += __builtin_popcount(mask_bits(less(x, FLOATS(low + j)) | less(FLOATS(high + j), x)));
        }
        trimmed[i] += outside * TRIMMED_ENTRY;
    }
    int64_t disputed = 0;
    for (int j = 0; j < STRIDE; j += WIDTH) {
        Mask differ = less(FLOATS(sorted + j), FLOATS(last + j));
        Mask low_split = differ & ~less(FLOATS(low - STRIDE + j), FLOATS(low + j));
        Mask high_split = differ & ~less(FLOATS(high + j), FLOATS(high + STRIDE + j));
        if (mask_bits(low_split)) share_ties(trim, first + j, 1, FLOATS(low + j), low_split, trimmed);
        if (mask_bits(high_split)) share_ties(trim, first + j, -1, FLOATS(high + j), high_split, trimmed);
        disputed += __builtin_popcount(mask_bits(differ));
    }
    return disputed;
}

KERNEL int64_t trimmed_mean(const Trim *trim, Span span, float *work, float *mean, int64_t *trimmed) {
    int64_t disputed = 0;
    for (int64_t first = span.first; first < span.last; first += STRIDE) {
        for (int64_t i = 0; i < trim->count; i++) {
            UNROLLED for (int j = 0; j < STRIDE; j += WIDTH) FLOATS(work + i * STRIDE + j) = FLOATS(trim->rows[i] + first + j);
            UNROLLED for (int j = 0; j < STRIDE; j += LANES) __builtin_prefetch(trim->rows[i] + first + STRIDE + j, 0, 2);
        }
        if (trim->cut) sort_columns(work, trim->count);
        mean_of_middle(trim, work, mean + first);
        if (trim->tallied) disputed += tally_trimmed(trim, first, work, trimmed);
    }
    return disputed;
}
