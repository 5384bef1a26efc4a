/* The operations listed in lanes.h, on 8 or 4 lanes, where a mask is a vector of 0 and -1. */
#pragma once

typedef Ints Mask;

INLINE Mask above(Ints a, Ints b) { return a > b; }
INLINE Mask within(Ints x, Ints low, Ints high) { return (x > low) & ~(x > high); }
INLINE Mask less(Floats a, Floats b) { return a < b; }
INLINE Ints pick_ints(Mask mask, Ints a, Ints b) { return (mask & a) | (~mask & b); }
INLINE Floats pick(Mask mask, Floats a, Floats b) { return (Floats)pick_ints(mask, (Ints)a, (Ints)b); }
INLINE Ints tally(Ints counts, Mask mask) { return counts - mask; }

INLINE Floats add_where(Floats total, Mask mask, Floats x) { return total + (Floats)(mask & (Ints)x); }
INLINE void clear_where(float *at, Mask mask, Floats x) { INTS(at) = ~mask & (Ints)x; }
INLINE Words xor3(Words a, Words b, Words c) { return a ^ b ^ c; }

INLINE Floats gather(const float *table, Words index) {
    Floats x = {0};
    UNROLLED for (int lane = 0; lane < WIDTH; lane++) x[lane] = table[index[lane]];
    return x;
}

#if WIDTH == 8
#include "lanes_avx2.h"
#else
#include "lanes_baseline.h"
#endif

INLINE Floats clamp(Floats x, Floats limit) { return larger(smaller(x, limit), -limit); }
