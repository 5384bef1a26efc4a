/* The Top-K cuts of several short tables at once.
 *
 * On a short table, kth_largest() mostly waits for its own results. Here each magnitude becomes one byte: its
 * bucket among 256 around the last cuts. Bisection then counts 32 entries at a time, without a branch, and the
 * tables keep step. If no bucket's edge has exactly k entries above it, kth_largest() searches that one bucket.
 *
 * The code is for 256-bit vectors, also where there are wider ones.
 */
#pragma once
#include "select.h"

#if WIDTH >= 8
_Static_assert(MOST_TOGETHER == 8, "a table for each lane");
enum { BUCKET_VECTOR = 32, OUTERMOST = 127, MOST_MISSES = 12, REST = 50 };
typedef int32_t Eight __attribute__((vector_size(32), aligned(4)));
typedef int8_t Buckets __attribute__((vector_size(BUCKET_VECTOR)));

/* Bucket b holds the magnitudes from centre + (b << shift) on. Their order does not matter.
 * The tables' vectors of buckets lie in turn. */
INLINE void fill_buckets(const float *v, int64_t padded, int32_t centre, int shift, Buckets *out) {
    Eight shifts = shift + (Eight){0};
    for (int64_t j = 0; j < padded; j += BUCKET_VECTOR, out += MOST_TOGETHER) {
        __m256i x[4];
        UNROLLED for (int i = 0; i < 4; i++)
            x[i] = _mm256_srav_epi32((__m256i)((((const Eight *)(v + j))[i] & INT32_MAX) - centre), (__m256i)shifts);
        *out = (Buckets)_mm256_packs_epi16(_mm256_packs_epi32(x[0], x[1]), _mm256_packs_epi32(x[2], x[3]));
    }
}

/* For each table, how many of its buckets are above its bar. The tables go in fours. */
INLINE Eight count_above(Buckets buckets[][MOST_TOGETHER], int count, int64_t padded, Eight bars) {
    __m256i sums[MOST_TOGETHER / 2];
    UNROLLED for (int half = 0; half < 2; half++) {
        Buckets counts[4] = {{0}}, bar[4];
        __m256i four = half ? _mm256_permute4x64_epi64((__m256i)bars, 0xee)
                            : _mm256_permute4x64_epi64((__m256i)bars, 0x44);
        EACH_OF(i, 4) bar[i] = (Buckets)_mm256_shuffle_epi8(four, _mm256_set1_epi8(4 * i));
        for (int64_t j = 0; 4 * half < count && j < padded / BUCKET_VECTOR; j += 2)
            EACH_OF(next, 2) EACH_OF(i, 4) counts[i] -= buckets[j + next][4 * half + i] > bar[i];
        EACH_OF(i, 4) counts[i] = (Buckets)_mm256_sad_epu8((__m256i)counts[i], (__m256i){0});
        EACH_OF(i, 2) sums[2 * half + i] = (__m256i)counts[2 * i] | (__m256i)counts[2 * i + 1] << 32;
    }
    Eight low = (Eight)(_mm256_unpacklo_epi64(sums[0], sums[1]) + _mm256_unpackhi_epi64(sums[0], sums[1]));
    Eight high = (Eight)(_mm256_unpacklo_epi64(sums[2], sums[3]) + _mm256_unpackhi_epi64(sums[2], sums[3]));
    return (Eight)_mm256_blend_epi32((__m256i)low, (__m256i)high, 0xf0) +
           (Eight)_mm256_permute2x128_si256((__m256i)low, (__m256i)high, 0x21);
}

INLINE void sift(float *const *tables, int count, int64_t padded, int64_t k, Message *message, Cut *cuts) {
    Buckets buckets[LONGEST_TOGETHER / BUCKET_VECTOR][MOST_TOGETHER];
    /* The buckets reach 4 to 8 times as far as the cuts tend to lie from their mean. */
    int32_t centre = message->hint.centre;
    int shift = 63 - __builtin_clzll(message->hint.spread / 16 | 1);
    for (int i = 0; i < count; i++) fill_buckets(tables[i], padded, centre, shift, &buckets[0][i]);
    for (int i = count; i % 4; i++)
        for (int64_t j = 0; j < padded / BUCKET_VECTOR; j++) buckets[j][i] = (Buckets){0};
    Eight bucket = -OUTERMOST - 1 + (Eight){0}, reached = -1 + (Eight){0};
    for (int step = OUTERMOST + 1; step; step /= 2) {
        Eight found = count_above(buckets, count, padded, bucket + (step - 1)), enough = found >= (int32_t)k;
        bucket += step & enough, reached ^= (reached ^ found) & enough;
    }
    int misses = 0;
    for (int i = 0; i < count; i++) {
        int64_t width = (int64_t)1 << shift, edge = centre + bucket[i] * width;
        int inside = bucket[i] > -OUTERMOST - 1 && bucket[i] < OUTERMOST;
        if (__builtin_expect(inside && reached[i] == k && edge > 0, 1)) {
            cuts[i] = (Cut){edge, 0, 0};
            follow(&message->hint, edge);
        } else {
            Hint near = inside ? (Hint){edge + width / 2, width / 4 + 1} : message->hint;
            cuts[i] = kth_largest(tables[i], padded, k, &near, message->work);
            follow(&message->hint, cuts[i].magnitude);
            misses++;
        }
    }
    /* Where magnitudes tie or crowd together, sifting is in vain, and is left out for a while. */
    message->misses += 2 * misses - count;
    if (message->misses > MOST_MISSES) message->misses = 0, message->rest = REST;
    if (message->misses < 0) message->misses = 0;
}
#endif

/* A cut may lie below the k-th largest magnitude, as long as it is above the next. */
INLINE void find_cuts(float *const *tables, int count, const Rule *rule, Message *message, Cut *cuts) {
#if WIDTH >= 8
    if (message->rest) message->rest--;
    else if (message->hint.spread >= 0) return sift(tables, count, rule->padded, rule->k, message, cuts);
#endif
    for (int i = 0; i < count; i++)
        cuts[i] = kth_largest(tables[i], rule->padded, rule->k, &message->hint, message->work);
}
