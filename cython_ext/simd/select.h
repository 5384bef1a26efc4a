/* The k-th largest magnitude of a table, exactly, without sorting.
 *
 * One agent's cut lies close to the last one's. So a single pass counts the magnitudes above a band around
 * that guess, and copies out the few inside it. Bisection shrinks those to a handful, which are ranked by
 * comparing all with all. A wrong guess costs a pass with a wider band, and nothing else.
 */
#pragma once
#include "lanes.h"

enum { HANDFUL = 32 };

/* The k-th largest magnitude; how many entries that equal it are among the k largest; and if more do. */
typedef struct {
    int32_t magnitude;
    int64_t equal_taken;
    int tied;
} Cut;

/* The `count` candidates in low < x <= high, of which the `rank`-th largest is sought. */
typedef struct { int64_t low, high, count, rank; } Band;

INLINE int64_t clamp_magnitude(int64_t x) { return x < -1 ? -1 : x > INT32_MAX ? INT32_MAX : x; }

INLINE Band find_band(const float *v, int64_t padded, int64_t k, Hint hint, int32_t *candidates) {
    int64_t reach = hint.spread < 0 ? INT32_MAX : 3 * hint.spread;
    Band band = {clamp_magnitude(hint.centre - reach - 1), clamp_magnitude(hint.centre + reach), 0, 0};
    for (;;) {
        Ints low = ints(band.low), high = ints(band.high), higher[2] = {0};
        band.count = 0;
        _Pragma("GCC unroll 2") for (int64_t j = 0; j < padded; j += WIDTH) {
            Ints x = magnitude(FLOATS(v + j)), counted = tally(higher[0], above(x, high));
            higher[0] = higher[1], higher[1] = counted; /* two chains of additions, taken in turn */
            band.count += append(candidates + band.count, x, within(x, low, high));
        }
        band.rank = k - lane_sum(higher[0] + higher[1]);
        if (band.rank > 0 && band.rank <= band.count) return band;
        reach = reach < 1 << 12 ? 1 << 16 : hint.spread ? reach : 16 * reach;
        hint.spread = 0; /* so that only the first retry keeps the width */
        if (band.rank <= 0) band.low = band.high, band.high = clamp_magnitude(band.high + reach);
        else band.high = band.low, band.low = clamp_magnitude(band.low - reach);
    }
}

/* Fill the vectors after the last candidate with -1, which is below every magnitude. */
INLINE void seal(int32_t *candidates, int64_t count) {
    UNROLLED for (int j = 0; j < HANDFUL; j += WIDTH) INTS(candidates + count + j) = ints(-1);
}

/* Keep the half of the band that holds the answer, and draw its top down to the largest candidate left,
 * so that a crowd of equal magnitudes ends the search at once. */
INLINE Band bisect(Band band, int32_t *candidates) {
    int64_t middle = (band.low + band.high) >> 1, count = 0;
    Ints higher = {0}, least_above = ints(INT32_MAX), most_below = ints(-1);
    for (int64_t j = 0; j < band.count; j += WIDTH) {
        Ints x = INTS(candidates + j);
        Mask upper = above(x, ints(middle));
        higher = tally(higher, upper);
        least_above = smaller_ints(least_above, pick_ints(upper, x, ints(INT32_MAX)));
        most_below = larger_ints(most_below, pick_ints(upper, ints(-1), x));
    }
    int64_t upper_count = lane_sum(higher);
    if (band.rank <= upper_count) band.low = lane_min(least_above) - 1;
    else band.high = lane_max(most_below), band.rank -= upper_count;
    if (upper_count == 0 || upper_count == band.count) return band;
    for (int64_t j = 0; j < band.count; j += WIDTH) {
        Ints x = INTS(candidates + j);
        count += append(candidates + count, x, within(x, ints(band.low), ints(band.high)));
    }
    band.count = count;
    seal(candidates, count);
    return band;
}

/* The answer is the smallest candidate that fewer than `rank` others exceed. */
OUTLINED Cut rank_handful(const int32_t *candidates, int64_t rank) {
    enum { VECTORS = HANDFUL / WIDTH, CHAINS = WIDTH == 16 ? 4 : 1 };
    Ints exceeded[VECTORS][CHAINS] = {0}, best = ints(INT32_MAX);
    for (int other = 0; other < HANDFUL; other += CHAINS)
        UNROLLED for (int chain = 0; chain < CHAINS; chain++) UNROLLED for (int i = 0; i < VECTORS; i++)
            exceeded[i][chain] =
                tally(exceeded[i][chain], above(ints(candidates[other + chain]), INTS(candidates + i * WIDTH)));
    UNROLLED for (int i = 0; i < VECTORS; i++) {
        UNROLLED for (int chain = 1; chain < CHAINS; chain++) exceeded[i][0] += exceeded[i][chain];
        best = smaller_ints(best, pick_ints(above(ints(rank), exceeded[i][0]), INTS(candidates + i * WIDTH), best));
    }
    int32_t answer = lane_min(best);
    uint32_t higher = 0, not_lower = 0;
    UNROLLED for (int i = 0; i < VECTORS; i++) {
        higher |= mask_bits(above(INTS(candidates + i * WIDTH), ints(answer))) << i * WIDTH;
        not_lower |= mask_bits(above(INTS(candidates + i * WIDTH), ints(answer - 1))) << i * WIDTH;
    }
    return (Cut){answer, rank - __builtin_popcount(higher), __builtin_popcount(not_lower) > rank};
}

/* Keep running means of the cut and of its distance from the guess. */
INLINE void follow(Hint *hint, int32_t cut) {
    int64_t miss = cut - hint->centre, distance = miss < 0 ? -miss : miss;
    if (hint->spread < 0) *hint = (Hint){cut, 1 << 16};
    else if (distance > 8 * hint->spread) *hint = (Hint){cut, 2 * hint->spread + 1};
    else *hint = (Hint){hint->centre + miss / 8, hint->spread + ((distance - hint->spread) >> 4)};
}

OUTLINED Cut kth_largest(const float *v, int64_t padded, int64_t k, Hint *hint, int32_t *candidates) {
    Band band = find_band(v, padded, k, *hint, candidates);
    seal(candidates, band.count);
    while (band.count > HANDFUL && band.low + 1 < band.high) band = bisect(band, candidates);
    Cut cut = band.count > HANDFUL ? (Cut){band.high, band.rank, band.count > band.rank}
                                   : rank_handful(candidates, band.rank);
    follow(hint, cut.magnitude);
    return cut;
}
