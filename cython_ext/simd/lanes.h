/* Vectors of WIDTH lanes, and the few operations on them that C's operators lack.
 *
 * A strip of LANES entries is PARTS vectors. Whatever depends on position (a random stream, a partial sum)
 * is kept for each lane of the strip, so results do not depend on WIDTH.
 */
#pragma once
#include <math.h>
#include <string.h>

#include "kernels.h"

#define PARTS (LANES / WIDTH)
#define KERNEL static TARGET
#define INLINE static inline __attribute__((always_inline)) TARGET
#define OUTLINED static __attribute__((noinline)) TARGET
/* On 4 lanes a strip takes so much code that a call costs little, and a copy for each case would only slow the
 * build. There, BULKY functions exist once, and common numbers of slots get no loops of their own. */
#define SPECIALISED (WIDTH > 4)
#if SPECIALISED
#define BULKY INLINE
#else
#define BULKY OUTLINED
#endif
#define UNROLLED _Pragma("GCC unroll 16")
#define EACH_PART(part) UNROLLED for (int part = 0; part < PARTS; part++)
/* Visit the vectors of entries first..last: `j` is a vector's first entry, `part` its place in the strip. */
#define EACH_VECTOR(j, part, first, last)                       \
    for (int64_t strip = (first); strip < (last); strip += LANES) \
        EACH_PART(part) for (int64_t j = strip + part * WIDTH, once = 1; once; once = 0)
/* Long chains of dependent operations choke a processor, so hot loops take each step on a batch of vectors: the
 * same part of each strip of a stride. */
#define BATCH (STRIDE / LANES)
#define EACH_OF(i, count) UNROLLED for (int i = 0; i < (count); i++)
#define EACH_IN_BATCH(i) EACH_OF(i, BATCH)

typedef float Floats __attribute__((vector_size(4 * WIDTH), aligned(4)));
typedef int32_t Ints __attribute__((vector_size(4 * WIDTH), aligned(4)));
typedef uint32_t Words __attribute__((vector_size(4 * WIDTH), aligned(4)));
typedef double Doubles __attribute__((vector_size(4 * WIDTH), aligned(8))); /* half as many lanes */
typedef int16_t Shorts __attribute__((vector_size(4 * WIDTH))); /* twice as many */
typedef int8_t Bytes __attribute__((vector_size(4 * WIDTH)));   /* four times as many */

#define FLOATS(address) (*(Floats *)(address))
#define INTS(address) (*(Ints *)(address))
#define WORDS(address) (*(Words *)(address))
#define DOUBLES(address) (*(Doubles *)(address))

#if defined(__clang__)
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (Ints){__VA_ARGS__})
#endif

enum { INFINITE_MAGNITUDE = 0x7f800000 };
static const int32_t LANE_NUMBERS[LANES] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

INLINE Floats floats(float x) { return x - (Floats){0}; }
INLINE Ints ints(int32_t x) { return x + (Ints){0}; }
INLINE Shorts shorts(int16_t x) { return x + (Shorts){0}; }
INLINE Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }
/* The bits of |x|. As integers they are ordered like the magnitudes, with NaN above infinity. */
INLINE Ints magnitude(Floats x) { return (Ints)x & INT32_MAX; }
INLINE Floats with_sign(Floats positive, Floats sign) {
    return (Floats)((Ints)positive | ((Ints)sign & INT32_MIN));
}

/* Each of these defines Mask and:
 *   above(a, b), less(a, b)   a > b on Ints, a < b on Floats
 *   pick(mask, a, b)          mask ? a : b;  pick_ints likewise
 *   mask_bits(mask)           one bit for each lane
 *   from_bits(bits, part)     the reverse, for one part of a strip
 *   tally(counts, mask)       counts + (mask ? 1 : 0)
 *   add_where(total, mask, x) total + (mask ? x : 0), for a total that is not -0
 *   clear_where(at, mask, x)  write 0 over the mask's lanes of x, which lies at `at`
 *   larger(a, b), smaller     a > b ? a : b, and a < b ? a : b
 *   fused(a, b, c)            a * b + c, rounded once
 *   clamp(x, limit)           x, cut off at +-limit
 *   root(x)                   square root
 *   widen(x, half)            one half of the lanes, as doubles
 *   evens(a, b), odds(a, b)   every second lane of a and of b, in an order of their own
 *   in_order(x, halvings)     puts the lanes right after one or two levels of those
 *   within(x, low, high)      low < x <= high
 *   append(out, x, mask)      store the mask's lanes of x in order, and count them
 *   gather(table, index)
 *   from_windows(table, windows, place)   if HAS_WINDOWS; see lookup()
 *   xor3(a, b, c)             on Words
 *   swap_halves(x)            of each of the Ints
 *   times(a, b)               a * b / 2^15 on Shorts, rounded; not both may be -2^15
 *   saturated_sum(a, b)       on Shorts
 *   interleave(a, b, half)    within each 16 bytes, one half of a's Shorts as the low halves of Ints, and b's as the high
 *   narrow(a, b)              within each 16 bytes, a's Ints and then b's as Shorts, saturated
 */
#if WIDTH == 16
#include "lanes_avx512.h"
#else
#include "lanes_narrow.h"
#endif

#if WIDTH == 16 /* the compiler does not find these instructions by itself */
INLINE Ints larger_ints(Ints a, Ints b) { return (Ints)_mm512_max_epi32((__m512i)a, (__m512i)b); }
INLINE Ints smaller_ints(Ints a, Ints b) { return (Ints)_mm512_min_epi32((__m512i)a, (__m512i)b); }
#elif WIDTH == 8
INLINE Ints larger_ints(Ints a, Ints b) { return (Ints)_mm256_max_epi32((__m256i)a, (__m256i)b); }
INLINE Ints smaller_ints(Ints a, Ints b) { return (Ints)_mm256_min_epi32((__m256i)a, (__m256i)b); }
#else
INLINE Ints larger_ints(Ints a, Ints b) { return pick_ints(above(a, b), a, b); }
INLINE Ints smaller_ints(Ints a, Ints b) { return pick_ints(above(a, b), b, a); }
#endif

INLINE int64_t lane_sum(Ints x) {
    int32_t sum = 0;
    for (int lane = 0; lane < WIDTH; lane++) sum += x[lane];
    return sum;
}

INLINE int32_t lane_max(Ints x) {
    int32_t best = INT32_MIN;
    for (int lane = 0; lane < WIDTH; lane++) best = x[lane] > best ? x[lane] : best;
    return best;
}

INLINE int32_t lane_min(Ints x) { return ~lane_max(~x); }

/* A sum in double precision, one partial sum for each lane of the strip. */
typedef union {
    Doubles halves[2 * PARTS];
    double lanes[LANES];
} Total;

INLINE void accumulate(Total *total, int part, Floats x) {
    total->halves[2 * part] += widen(x, 0);
    total->halves[2 * part + 1] += widen(x, 1);
}

INLINE double finish(Total total) {
    UNROLLED for (int span = LANES / 2; span > 0; span /= 2)
        UNROLLED for (int lane = 0; lane < span; lane++) total.lanes[lane] += total.lanes[lane + span];
    return total.lanes[0];
}

INLINE Floats polynomial(Floats x, const float *coefficients, int terms) {
    Floats y = floats(coefficients[terms - 1]);
    UNROLLED for (int power = terms - 2; power >= 0; power--) y = fused(y, x, floats(coefficients[power]));
    return y;
}
#define POLYNOMIAL(x, coefficients) polynomial(x, coefficients, sizeof(coefficients) / sizeof(float))
