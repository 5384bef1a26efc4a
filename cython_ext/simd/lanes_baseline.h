/* The rest of the operations listed in lanes.h, on 4 lanes and for any processor. */
#pragma once

#define HAS_WINDOWS 0

INLINE Mask from_bits(const uint16_t *bits, int part) {
    Ints own = ints(1) << INTS(LANE_NUMBERS + part * WIDTH);
    return (ints(*bits) & own) == own;
}
INLINE Floats evens(Floats a, Floats b) { return SHUFFLE(a, b, 0, 2, 4, 6); }
INLINE Floats odds(Floats a, Floats b) { return SHUFFLE(a, b, 1, 3, 5, 7); }
INLINE Floats in_order(Floats x, int halvings) { return x; }
INLINE Floats root(Floats x) { return (Floats){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])}; }

INLINE Ints swap_halves(Ints x) { return (Ints)((Words)x << 16 | (Words)x >> 16); }

INLINE int append(int32_t *out, Ints x, Mask mask) {
    int count = 0;
    UNROLLED for (int lane = 0; lane < WIDTH; lane++) {
        out[count] = x[lane];
        count -= mask[lane];
    }
    return count;
}

INLINE Floats fused_by_lane(Floats a, Floats b, Floats c) {
    UNROLLED for (int lane = 0; lane < WIDTH; lane++) c[lane] = fmaf(a[lane], b[lane], c[lane]);
    return c;
}

#if defined(__x86_64__)
#include <emmintrin.h>

INLINE unsigned mask_bits(Mask mask) { return _mm_movemask_ps((__m128)mask); }
INLINE Floats larger(Floats a, Floats b) { return _mm_max_ps(a, b); }
INLINE Floats smaller(Floats a, Floats b) { return _mm_min_ps(a, b); }
INLINE Doubles widen(Floats x, int half) { return _mm_cvtps_pd(half ? _mm_movehl_ps(x, x) : (__m128)x); }

/* SSE2 lacks the rounded product, so it is put together from the two halves of the whole one. */
INLINE Shorts times(Shorts a, Shorts b) {
    __m128i high = _mm_mulhi_epi16((__m128i)a, (__m128i)b), low = _mm_mullo_epi16((__m128i)a, (__m128i)b);
    return (Shorts)_mm_add_epi16(_mm_add_epi16(high, high), _mm_avg_epu16(_mm_srli_epi16(low, 14), (__m128i){0}));
}
INLINE Shorts saturated_sum(Shorts a, Shorts b) { return (Shorts)_mm_adds_epi16((__m128i)a, (__m128i)b); }
INLINE Ints interleave(Shorts a, Shorts b, int half) {
    return (Ints)(half ? _mm_unpackhi_epi16((__m128i)a, (__m128i)b) : _mm_unpacklo_epi16((__m128i)a, (__m128i)b));
}
INLINE Shorts narrow(Ints a, Ints b) { return (Shorts)_mm_packs_epi32((__m128i)a, (__m128i)b); }

static __attribute__((noinline, cold)) Floats fused_slowly(Floats a, Floats b, Floats c) {
    return fused_by_lane(a, b, c);
}

/* SSE2 cannot fuse. In doubles the product is exact, and rounding the sum twice is the same as rounding it
 * once unless the double lies exactly half-way between two floats: its low 29 bits are then 100...0.
 * A subnormal float drops more bits than those. */
INLINE Floats fused(Floats a, Floats b, Floats c) {
    Doubles low = widen(a, 0) * widen(b, 0) + widen(c, 0), high = widen(a, 1) * widen(b, 1) + widen(c, 1);
    Ints dropped = (Ints)evens((Floats)low, (Floats)high) & 0x1fffffff;
    Floats rounded = _mm_movelh_ps(_mm_cvtpd_ps(low), _mm_cvtpd_ps(high));
    Mask subnormal = within(magnitude(rounded), ints(0), (Ints)floats(0x1p-126f));
    return mask_bits((dropped == 0x10000000) | subnormal) ? fused_slowly(a, b, c) : rounded;
}
#else
INLINE unsigned mask_bits(Mask mask) { return (mask[0] & 1) | (mask[1] & 2) | (mask[2] & 4) | (mask[3] & 8); }
INLINE Floats larger(Floats a, Floats b) { return pick(a > b, a, b); }
INLINE Floats smaller(Floats a, Floats b) { return pick(a < b, a, b); }
INLINE Doubles widen(Floats x, int half) { return (Doubles){x[2 * half], x[2 * half + 1]}; }
#if defined(__aarch64__)
#include <arm_neon.h>
INLINE Floats fused(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
INLINE Shorts times(Shorts a, Shorts b) { return vqrdmulhq_s16(a, b); }
INLINE Shorts saturated_sum(Shorts a, Shorts b) { return vqaddq_s16(a, b); }
INLINE Ints interleave(Shorts a, Shorts b, int half) { return (Ints)(half ? vzip2q_s16(a, b) : vzip1q_s16(a, b)); }
INLINE Shorts narrow(Ints a, Ints b) { return vcombine_s16(vqmovn_s32(a), vqmovn_s32(b)); }
#else
INLINE Floats fused(Floats a, Floats b, Floats c) { return fused_by_lane(a, b, c); }
INLINE int16_t saturated(int32_t x) { return x < INT16_MIN ? INT16_MIN : x > INT16_MAX ? INT16_MAX : x; }
INLINE Shorts times(Shorts a, Shorts b) {
    for (int lane = 0; lane < 2 * WIDTH; lane++) a[lane] = (a[lane] * b[lane] + (1 << 14)) >> 15;
    return a;
}
INLINE Shorts saturated_sum(Shorts a, Shorts b) {
    for (int lane = 0; lane < 2 * WIDTH; lane++) a[lane] = saturated(a[lane] + b[lane]);
    return a;
}
INLINE Ints interleave(Shorts a, Shorts b, int half) {
    Ints both = {0};
    for (int lane = 0; lane < WIDTH; lane++) both[lane] = b[half * WIDTH + lane] * 65536 + (uint16_t)a[half * WIDTH + lane];
    return both;
}
INLINE Shorts narrow(Ints a, Ints b) {
    Shorts both = {0};
    for (int lane = 0; lane < WIDTH; lane++) both[lane] = saturated(a[lane]), both[WIDTH + lane] = saturated(b[lane]);
    return both;
}
#endif
#endif
