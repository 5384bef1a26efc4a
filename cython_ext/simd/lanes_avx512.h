/* The operations listed in lanes.h, with AVX-512. */
#pragma once
#include <immintrin.h>

typedef __mmask16 Mask;

INLINE Mask above(Ints a, Ints b) { return _mm512_cmpgt_epi32_mask((__m512i)a, (__m512i)b); }
INLINE Mask less(Floats a, Floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ); }
INLINE Floats pick(Mask mask, Floats a, Floats b) { return _mm512_mask_mov_ps(b, mask, a); }
INLINE Ints pick_ints(Mask mask, Ints a, Ints b) {
    return (Ints)_mm512_mask_mov_epi32((__m512i)b, mask, (__m512i)a);
}
INLINE unsigned mask_bits(Mask mask) { return mask; }
INLINE Mask from_bits(const uint16_t *bits, int part) { return *bits; }
INLINE Ints tally(Ints counts, Mask mask) {
    return (Ints)_mm512_mask_add_epi32((__m512i)counts, mask, (__m512i)counts, (__m512i)ints(1));
}
INLINE Floats add_where(Floats total, Mask mask, Floats x) { return _mm512_mask_add_ps(total, mask, total, x); }
INLINE void clear_where(float *at, Mask mask, Floats x) { _mm512_mask_storeu_ps(at, mask, floats(0)); }
INLINE Floats larger(Floats a, Floats b) { return _mm512_max_ps(a, b); }
INLINE Floats smaller(Floats a, Floats b) { return _mm512_min_ps(a, b); }
INLINE Floats fused(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
INLINE Floats clamp(Floats x, Floats limit) { return _mm512_range_ps(x, limit, 2); }
INLINE Floats root(Floats x) { return _mm512_sqrt_ps(x); }
INLINE Doubles widen(Floats x, int half) {
    return _mm512_cvtps_pd(half ? _mm512_extractf32x8_ps(x, 1) : _mm512_castps512_ps256(x));
}
INLINE Floats evens(Floats a, Floats b) {
    return SHUFFLE(a, b, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
}
INLINE Floats odds(Floats a, Floats b) {
    return SHUFFLE(a, b, 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31);
}
INLINE Floats in_order(Floats x, int halvings) { return x; }

INLINE Mask within(Ints x, Ints low, Ints high) {
    return _mm512_mask_cmpgt_epi32_mask(_mm512_cmple_epi32_mask((__m512i)x, (__m512i)high), (__m512i)x,
                                        (__m512i)low);
}

INLINE int append(int32_t *out, Ints x, Mask mask) {
    /* Merging into x itself avoids a false dependency that the zeroing form has on AMD processors. */
    INTS(out) = (Ints)_mm512_mask_compress_epi32((__m512i)x, mask, (__m512i)x);
    return __builtin_popcount(mask);
}

INLINE Words xor3(Words a, Words b, Words c) {
    return (Words)_mm512_ternarylogic_epi32((__m512i)a, (__m512i)b, (__m512i)c, 0x96);
}
INLINE Ints swap_halves(Ints x) { return (Ints)_mm512_rol_epi32((__m512i)x, 16); }
INLINE Shorts times(Shorts a, Shorts b) { return (Shorts)_mm512_mulhrs_epi16((__m512i)a, (__m512i)b); }
INLINE Shorts saturated_sum(Shorts a, Shorts b) { return (Shorts)_mm512_adds_epi16((__m512i)a, (__m512i)b); }
INLINE Ints interleave(Shorts a, Shorts b, int half) {
    return (Ints)(half ? _mm512_unpackhi_epi16((__m512i)a, (__m512i)b) : _mm512_unpacklo_epi16((__m512i)a, (__m512i)b));
}
INLINE Shorts narrow(Ints a, Ints b) { return (Shorts)_mm512_packs_epi32((__m512i)a, (__m512i)b); }

INLINE Floats gather(const float *table, Words index) { return _mm512_i32gather_ps((__m512i)index, table, 4); }

#define HAS_WINDOWS 1
INLINE Floats two_windows(const float *table, const int32_t *windows) {
    return _mm512_insertf32x8(_mm512_castps256_ps512(_mm256_loadu_ps(table + windows[0])),
                              _mm256_loadu_ps(table + windows[1]), 1);
}
INLINE Floats from_windows(const float *table, const int32_t *windows, Words place) {
    return _mm512_permutex2var_ps(two_windows(table, windows), (__m512i)place, two_windows(table, windows + 2));
}

/* For buckets.h. */
INLINE Bytes narrow_shorts(Shorts a, Shorts b) { return (Bytes)_mm512_packs_epi16((__m512i)a, (__m512i)b); }
INLINE Ints shift_down(Ints x, Ints bits) { return (Ints)_mm512_srav_epi32((__m512i)x, (__m512i)bits); }
INLINE Ints nearest(Floats x) { return (Ints)_mm512_cvtps_epi32(x); }
INLINE Bytes repeat_byte(Ints x, int byte) { return (Bytes)_mm512_shuffle_epi8((__m512i)x, _mm512_set1_epi8(byte)); }
INLINE Ints sums_of_eights(Bytes x) { return (Ints)_mm512_sad_epu8((__m512i)x, (__m512i){0}); }
INLINE Ints sums_of_pairs(Shorts x) { return (Ints)_mm512_madd_epi16((__m512i)x, (__m512i)shorts(1)); }
INLINE Ints sum_over_quads(Ints x) {
    x += (Ints)_mm512_shuffle_i32x4((__m512i)x, (__m512i)x, 0x4e);
    return x + (Ints)_mm512_shuffle_i32x4((__m512i)x, (__m512i)x, 0xb1);
}
INLINE Bytes tally_above(Bytes counts, Bytes x, Bytes bar) {
    __mmask64 higher = _mm512_cmplt_epi8_mask((__m512i)bar, (__m512i)x);
    return (Bytes)_mm512_mask_add_epi8((__m512i)counts, higher, (__m512i)counts, _mm512_set1_epi8(1));
}
INLINE uint64_t equal_bits(Bytes a, Bytes b) { return _mm512_cmpeq_epi8_mask((__m512i)a, (__m512i)b); }
INLINE Floats largest_of_four(Floats a, Floats b, Floats c, Floats d) {
    Floats ab = larger(_mm512_unpacklo_ps(a, b), _mm512_unpackhi_ps(a, b));
    Floats cd = larger(_mm512_unpacklo_ps(c, d), _mm512_unpackhi_ps(c, d));
    Floats x = larger(_mm512_shuffle_ps(ab, cd, 0x44), _mm512_shuffle_ps(ab, cd, 0xee));
    x = larger(x, _mm512_shuffle_f32x4(x, x, 0x4e));
    return larger(x, _mm512_shuffle_f32x4(x, x, 0xb1));
}
