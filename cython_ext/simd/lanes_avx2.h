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

INLINE Ints swap_halves(Ints x) {
    return (Ints)_mm256_shuffle_epi8((__m256i)x, (__m256i)(0x01000302 + 0x04040404 * (INTS(LANE_NUMBERS) & 3)));
}
INLINE Shorts times(Shorts a, Shorts b) { return (Shorts)_mm256_mulhrs_epi16((__m256i)a, (__m256i)b); }
INLINE Shorts saturated_sum(Shorts a, Shorts b) { return (Shorts)_mm256_adds_epi16((__m256i)a, (__m256i)b); }
INLINE Ints interleave(Shorts a, Shorts b, int half) {
    return (Ints)(half ? _mm256_unpackhi_epi16((__m256i)a, (__m256i)b) : _mm256_unpacklo_epi16((__m256i)a, (__m256i)b));
}
INLINE Shorts narrow(Ints a, Ints b) { return (Shorts)_mm256_packs_epi32((__m256i)a, (__m256i)b); }

/* Tables with an element for each mask of 8 lanes. */
#define FOR_4(f, m) f(m), f(m + 1), f(m + 2), f(m + 3)
#define FOR_16(f, m) FOR_4(f, m), FOR_4(f, m + 4), FOR_4(f, m + 8), FOR_4(f, m + 12)
#define FOR_64(f, m) FOR_16(f, m), FOR_16(f, m + 16), FOR_16(f, m + 32), FOR_16(f, m + 48)
#define FOR_MASKS(f) {FOR_64(f, 0), FOR_64(f, 64), FOR_64(f, 128), FOR_64(f, 192)}

#define LANE(m, i) -((m) >> (i) & 1)
#define AS_VECTOR(m) {LANE(m, 0), LANE(m, 1), LANE(m, 2), LANE(m, 3), LANE(m, 4), LANE(m, 5), LANE(m, 6), LANE(m, 7)}
static const int32_t MASKS[256][WIDTH] __attribute__((aligned(32))) = FOR_MASKS(AS_VECTOR);
INLINE Mask from_bits(const uint16_t *bits, int part) { return INTS(MASKS[((const uint8_t *)bits)[part]]); }

/* The numbers of a mask's set lanes, 4 bits each. Lane i, if set, goes after the set lanes below it. */
#define PLACED(m, i) ((uint32_t)(((m) >> i & 1) * i) << 4 * __builtin_popcount((m) & ((1 << i) - 1)))
#define ORDER(m) \
    (PLACED(m, 1) | PLACED(m, 2) | PLACED(m, 3) | PLACED(m, 4) | PLACED(m, 5) | PLACED(m, 6) | PLACED(m, 7))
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

/* For buckets.h. */
INLINE Bytes narrow_shorts(Shorts a, Shorts b) { return (Bytes)_mm256_packs_epi16((__m256i)a, (__m256i)b); }
INLINE Ints shift_down(Ints x, Ints bits) { return (Ints)_mm256_srav_epi32((__m256i)x, (__m256i)bits); }
INLINE Ints nearest(Floats x) { return (Ints)_mm256_cvtps_epi32(x); }
INLINE Bytes repeat_byte(Ints x, int byte) { return (Bytes)_mm256_shuffle_epi8((__m256i)x, _mm256_set1_epi8(byte)); }
INLINE Ints sums_of_eights(Bytes x) { return (Ints)_mm256_sad_epu8((__m256i)x, (__m256i){0}); }
INLINE Ints sums_of_pairs(Shorts x) { return (Ints)_mm256_madd_epi16((__m256i)x, (__m256i)shorts(1)); }
INLINE Ints sum_over_quads(Ints x) { return x + (Ints)_mm256_permute2x128_si256((__m256i)x, (__m256i)x, 1); }
INLINE Bytes tally_above(Bytes counts, Bytes x, Bytes bar) { return counts - (x > bar); }
INLINE uint64_t equal_bits(Bytes a, Bytes b) { return (uint32_t)_mm256_movemask_epi8((__m256i)(a == b)); }
INLINE Floats largest_of_four(Floats a, Floats b, Floats c, Floats d) {
    Floats ab = larger(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
    Floats cd = larger(_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
    Floats x = larger(_mm256_shuffle_ps(ab, cd, 0x44), _mm256_shuffle_ps(ab, cd, 0xee));
    return larger(x, _mm256_permute2f128_ps(x, x, 1));
}
