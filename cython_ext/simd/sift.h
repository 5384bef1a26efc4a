/* The Top-K cuts of several short tables at once.
 *
 * On a short table, kth_largest() mostly waits for its own results. Here each magnitude becomes one byte: its
 * bucket among 256 around the last cuts. Bisection then counts 32 entries at a time, without a branch, and the
 * tables take turns. If no bucket's edge has exactly k entries above it, kth_largest() searches that one bucket.
 *
 * The code is for 256-bit vectors, also where there are wider ones.
 */
#pragma once
#include "select.h"

#if WIDTH >= 8
enum { BUCKET_VECTOR = 32, OUTERMOST = 127, MOST_MISSES = 12, REST = 50 };
typedef int32_t Eight __attribute__((vector_size(32), aligned(4)));
typedef int8_t Buckets __attribute__((vector_size(BUCKET_VECTOR)));

/* Bucket b holds the magnitudes from centre + (b << shift) on. Their order does not matter. */
INLINE void fill_buckets(const float *v, int64_t padded, int32_t centre, int shift, Buckets *out) {
    Eight shifts = shift + (Eight){0};
    for (int64_t j = 0; j < padded; j += BUCKET_VECTOR) {
        __m256i x[4];
        UNROLLED for (int i = 0; i < 4; i++)
            x[i] = _mm256_srav_epi32((__m256i)((((const Eight *)(v + j))[i] & INT32_MAX) - centre), (__m256i)shifts);
        *out++ = (Buckets)_mm256_packs_epi16(_mm256_packs_epi32(x[0], x[1]), _mm256_packs_epi32(x[2], x[3]));
    }
}

INLINE int count_above(const Buckets *buckets, int64_t padded, int8_t bar) {
    Buckets counts[2] = {{0}};
    _Pragma("GCC unroll 4") for (const Buckets *end = buckets + padded / BUCKET_VECTOR; buckets < end; buckets += 2)
        counts[0] -= buckets[0] > bar, counts[1] -= buckets[1] > bar;
    __m256i sums = _mm256_sad_epu8((__m256i)(counts[0] + counts[1]), (__m256i){0});
    __m128i half = _mm256_castsi256_si128(sums) + _mm256_extracti128_si256(sums, 1);
    return _mm_cvtsi128_si32(half + _mm_unpackhi_epi64(half, half));
}

INLINE void sift(float *const *tables, int count, int64_t padded, int64_t k, Message *message, Cut *cuts) {
    Buckets buckets[MOST_TOGETHER][LONGEST_TOGETHER / BUCKET_VECTOR];
    /* The buckets reach 4 to 8 times as far as the cuts tend to lie from their mean. */
    int32_t centre = message->hint.centre;
    int shift = 63 - __builtin_clzll(message->hint.spread / 16 | 1), bucket[MOST_TOGETHER], reached[MOST_TOGETHER];
    for (int i = 0; i < count; i++) {
        fill_buckets(tables[i], padded, centre, shift, buckets[i]);
        bucket[i] = -OUTERMOST - 1, reached[i] = -1;
    }
    for (int step = OUTERMOST + 1; step; step /= 2)
        for (int i = 0; i < count; i++) {
            int found = count_above(buckets[i], padded, bucket[i] + step - 1), enough = -(found >= k);
            bucket[i] += step & enough, reached[i] ^= (reached[i] ^ found) & enough;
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
