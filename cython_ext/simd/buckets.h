/* Searching several short tables at once for the entry of some rank, to within one of 256 buckets.
 *
 * On a short table an exact search mostly waits for its own results. Here each entry becomes one byte: its bucket,
 * among those around the last answers. Bisection then counts a vector of bytes at a time, without a branch, and the
 * tables keep step. They go in quads: each four lanes of a vector hold one number for each table of a quad.
 *
 * The operations on bytes exist only for AVX2 and AVX-512:
 *   narrow_shorts(a, b)           like narrow(), from Shorts to Bytes
 *   shift_down(x, bits)           x >> bits
 *   nearest(x)                    the Ints nearest to Floats
 *   repeat_byte(x, byte)          fill each 16 bytes with one of their own
 *   sums_of_eights(x)             the sum of each 8 Bytes, in every second of the Ints
 *   sums_of_pairs(x)              the sum of each 2 Shorts
 *   sum_over_quads(x)             in each lane, the sum of those that are a multiple of 4 away
 *   largest_of_four(a, b, c, d)   the largest lane of each, in the first four lanes
 *   tally_above(counts, x, bar)   counts + (x > bar ? 1 : 0)
 *   equal_bits(a, b)              a bit for each byte
 */
#pragma once
#include "lanes.h"

#define HAS_BUCKETS (WIDTH >= 8)
#if HAS_BUCKETS
enum {
    BYTES = 4 * WIDTH,
    QUAD = 4,
    QUADS = BLOCK / QUAD,
    LOWEST = -128, /* this bucket and the highest also hold all that lies beyond them */
    HIGHEST = 127,
};

/* A row holds the buckets of BYTES entries of each table. */
typedef Bytes Buckets[LONGEST_TOGETHER / BYTES][BLOCK];

/* Four vectors of Ints, saturated, in the order that entry_of_byte() undoes. */
INLINE Bytes as_bytes(const Ints x[4]) { return narrow_shorts(narrow(x[0], x[1]), narrow(x[2], x[3])); }

INLINE int64_t entry_of_byte(int64_t row, unsigned byte) {
    return row * BYTES + byte / 4 % 4 * WIDTH + byte / 16 * 4 + byte % 4;
}

/* The sum of each of four vectors' bytes. */
INLINE Ints sums_of_quad(const Bytes counts[QUAD]) {
    Ints sums[QUAD];
    EACH_OF(i, QUAD) sums[i] = sums_of_eights(counts[i]);
    return sum_over_quads(sums_of_pairs(narrow((Ints)narrow(sums[0], sums[1]), (Ints)narrow(sums[2], sums[3]))));
}

/* For each table of a quad, how many of its buckets are above its bar. */
INLINE Ints count_above(Buckets buckets, int quad, int64_t rows, Ints bars) {
    Bytes counts[QUAD] = {{0}}, bar[QUAD];
    EACH_OF(i, QUAD) bar[i] = repeat_byte(bars, 4 * i);
    _Pragma("GCC unroll 2") for (int64_t row = 0; row < rows; row++)
        EACH_OF(i, QUAD) counts[i] = tally_above(counts[i], buckets[row][QUAD * quad + i], bar[i]);
    return sums_of_quad(counts);
}

/* For each table, the highest bucket that has at least `rank` entries in or above it, and how many it has. */
typedef struct { int32_t bucket[BLOCK], reached[BLOCK]; } Found;

INLINE Found find_buckets(Buckets buckets, int count, int64_t rows, int32_t rank) {
    for (int i = count; i % QUAD; i++)
        for (int64_t row = 0; row < rows; row++) buckets[row][i] = (Bytes){0};
    Ints bucket[QUADS], reached[QUADS];
    EACH_OF(quad, QUADS) bucket[quad] = ints(LOWEST), reached[quad] = ints(0);
    for (int step = -LOWEST; step; step /= 2) EACH_OF(quad, QUADS) if (QUAD * quad < count) {
        Ints counted = count_above(buckets, quad, rows, bucket[quad] + (step - 1));
        Mask enough = above(counted, ints(rank - 1));
        bucket[quad] = pick_ints(enough, bucket[quad] + step, bucket[quad]);
        reached[quad] = pick_ints(enough, counted, reached[quad]);
    }
    Found found;
    EACH_OF(quad, QUADS) {
        memcpy(found.bucket + QUAD * quad, bucket + quad, QUAD * sizeof(int32_t));
        memcpy(found.reached + QUAD * quad, reached + quad, QUAD * sizeof(int32_t));
    }
    return found;
}

/* Where entries tie or crowd together, buckets are in vain. After too many misses they are left out for a while. */
enum { MOST_MISSES = 12, REST = 50 };

INLINE int is_resting(Message *message) {
    if (!message->rest) return 0;
    message->rest--;
    return 1;
}

INLINE void note_misses(Message *message, int misses, int count) {
    message->misses += 2 * misses - count;
    if (message->misses > MOST_MISSES) message->misses = 0, message->rest = REST;
    if (message->misses < 0) message->misses = 0;
}
#endif
