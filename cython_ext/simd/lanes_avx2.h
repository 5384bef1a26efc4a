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
/* A shuffle across the two halves of a vector is slow, so only in_order() makes one. */
INLINE Floats evens(Floats a, Floats b) { return SHUFFLE(a, b, 0, 2, 8, 10, 4, 6, 12, 14); }
INLINE Floats odds(Floats a, Floats b) { return SHUFFLE(a, b, 1, 3, 9, 11, 5, 7, 13, 15); }
INLINE Floats in_order(Floats x, int halvings) {
    return halvings == 1 ? SHUFFLE(x, x, 0, 1, 4, 5, 2, 3, 6, 7) : SHUFFLE(x, x, 0, 4, 1, 5, 2, 6, 3, 7);
}

/* Tables with an element for each mask of 8 lanes. */
#define FOR_4(f, m) f(m), f(m + 1), f(m + 2), f(m + 3)
#define FOR_16(f, m) FOR_4(f, m), FOR_4(f, m + 4), FOR_4(f, m + 8), FOR_4(f, m + 12)
#define FOR_64(f, m) FOR_16(f, m), FOR_16(f, m + 16), FOR_16(f, m + 32), FOR_16(f, m + 48)
#define FOR_MASKS(f) {FOR_64(f, 0), FOR_64(f, 64), FOR_64(f, 128), FOR_64(f, 192)}

#define LANE(m, i) -((m) >> (i) & 1)
#define AS_VECTOR(m) {LANE(m, 0), LANE(m, 1), LANE(m, 2), LANE(m, 3), LANE(m, 4), LANE(m, 5), LANE(m, 6), LANE(m, 7)}
static const int32_t MASKS[256][WIDTH] __attribute__((aligned(32))) = FOR_MASKS(AS_VECTOR);
INLINE Mask from_bits(const uint16_t *bits, int part) { return INTS(MASKS[((const uint8_t *)bits)[part]]); }

/* The numbers of a mask's set lanes, so many bits each. Lane i, if set, goes after the set lanes below it. */
#define PLACED(type, bits, m, i) ((type)(((m) >> i & 1) * i) << bits * __builtin_popcount((m) & ((1 << i) - 1)))
#define ORDER_AS(...)                                                                                    \
    (PLACED(__VA_ARGS__, 1) | PLACED(__VA_ARGS__, 2) | PLACED(__VA_ARGS__, 3) | PLACED(__VA_ARGS__, 4) | \
     PLACED(__VA_ARGS__, 5) | PLACED(__VA_ARGS__, 6) | PLACED(__VA_ARGS__, 7))
#define ORDER(m) ORDER_AS(uint32_t, 4, m)
static const uint32_t ORDERS[256] = FOR_MASKS(ORDER);

INLINE int append(int32_t *out, Ints x, Mask lanes) {
    unsigned mask = mask_bits(lanes);
    Words order = (ORDERS[mask] + (Words){0}) >> (4 * WORDS(LANE_NUMBERS));
    INTS(out) = (Ints)_mm256_permutevar8x32_epi32((__m256i)x, (__m256i)order);
    return __builtin_popcount(mask);
}

#define HAS_WINDOWS 1
INLINE Floats from_window(const float *table, int32_t window, Words place) {
    return _mm256_permutevar8x32_ps(FLOATS(table + window), (__m256i)place);
}
INLINE Floats from_windows(const float *table, const int32_t *windows, Words place) {
    __m256 odd = (__m256)(place << 28), later = from_window(table, windows[2], place);
    if (__builtin_expect(windows[3], 0)) /* a grid needs only three */
        later = _mm256_blendv_ps(later, from_window(table, windows[3], place), odd);
    __m256 early = _mm256_blendv_ps(from_window(table, windows[0], place), from_window(table, windows[1], place), odd);
    return _mm256_blendv_ps(early, later, (__m256)(place << 27));
}
