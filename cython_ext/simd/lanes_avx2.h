/* The rest of the operations listed in lanes.h, with AVX2. */
#pragma once
#include <immintrin.h>

INLINE unsigned mask_bits(Mask mask) { return _mm256_movemask_ps((__m256)mask); }
INLINE Floats larger(Floats a, Floats b) { return _mm256_max_ps(a, b); }
INLINE Floats smaller(Floats a, Floats b) { return _mm256_min_ps(a, b); }
INLINE Floats fused(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
INLINE Floats root(Floats x) { return _mm256_sqrt_ps(x); }
INLINE Doubles widen(Floats x, int half) {
    return _mm256_cvtps_pd(half ? _mm256_extractf128_ps(x, 1) : _mm256_castps256_ps128(x));
}
INLINE Floats evens(Floats a, Floats b) { return SHUFFLE(a, b, 0, 2, 4, 6, 8, 10, 12, 14); }
INLINE Floats odds(Floats a, Floats b) { return SHUFFLE(a, b, 1, 3, 5, 7, 9, 11, 13, 15); }

/* For each mask of 8 lanes, the numbers of its set lanes, a nibble each. Lane i, if set, goes after the
 * set lanes below it. */
#define PLACED(mask, i) (((mask) >> (i) & 1u) * (i) << 4 * __builtin_popcount((mask) & ((1u << (i)) - 1)))
#define ORDER(m) \
    (PLACED(m, 1) | PLACED(m, 2) | PLACED(m, 3) | PLACED(m, 4) | PLACED(m, 5) | PLACED(m, 6) | PLACED(m, 7))
#define ORDERS_4(m) ORDER(m), ORDER(m + 1), ORDER(m + 2), ORDER(m + 3)
#define ORDERS_16(m) ORDERS_4(m), ORDERS_4(m + 4), ORDERS_4(m + 8), ORDERS_4(m + 12)
#define ORDERS_64(m) ORDERS_16(m), ORDERS_16(m + 16), ORDERS_16(m + 32), ORDERS_16(m + 48)
static const uint32_t ORDERS[256] = {ORDERS_64(0), ORDERS_64(64), ORDERS_64(128), ORDERS_64(192)};

INLINE int append(int32_t *out, Ints x, Mask lanes) {
    unsigned mask = mask_bits(lanes);
    Words order = (ORDERS[mask] + (Words){0}) >> (4 * WORDS(LANE_NUMBERS));
    INTS(out) = (Ints)_mm256_permutevar8x32_epi32((__m256i)x, (__m256i)order);
    return __builtin_popcount(mask);
}

#define HAS_WINDOWS 1
INLINE Floats from_windows(const float *table, const int32_t *windows, Words place) {
    __m256 found[WINDOWS], odd = (__m256)(place << 28), upper = (__m256)(place << 27);
    UNROLLED for (int w = 0; w < WINDOWS; w++)
        found[w] = _mm256_permutevar8x32_ps(FLOATS(table + windows[w]), (__m256i)place);
    return _mm256_blendv_ps(_mm256_blendv_ps(found[0], found[1], odd), _mm256_blendv_ps(found[2], found[3], odd),
                            upper);
}
