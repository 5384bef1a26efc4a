/* Sorting each column of some rows, by Batcher's merge exchange (Knuth, algorithm 5.2.2M). It compares the same
 * rows whatever they hold, so STRIDE columns go through it at once. */
#pragma once
#include "lanes.h"

INLINE void exchange(float *low, float *high) {
    UNROLLED for (int j = 0; j < STRIDE; j += WIDTH) {
        Floats a = FLOATS(low + j), b = FLOATS(high + j);
        FLOATS(low + j) = smaller(b, a), FLOATS(high + j) = larger(a, b);
    }
}

KERNEL void sort_columns(float *rows, int64_t count) {
    int64_t top = count < 2 ? 0 : (int64_t)1 << (63 - __builtin_clzll(count - 1));
    for (int64_t p = top; p; p /= 2)
        for (int64_t q = top, r = 0, apart = p;; apart = q - p, q /= 2, r = p) {
            for (int64_t i = r; i + apart < count; i += (i + 1) & (p - 1) ? 1 : p + 1)
                exchange(rows + i * STRIDE, rows + (i + apart) * STRIDE);
            if (q == p) break;
        }
}
