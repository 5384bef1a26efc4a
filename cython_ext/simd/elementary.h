/* The logarithm and the exponential, to a few parts in 1e7, with the same bits on every processor. */
#pragma once
#include "lanes.h"

/* A minimax fit of log(1 + f) / f for 1 + f in [sqrt(1/2), sqrt(2)]. */
static const float LOG[] = {0.999999918f, -0.500003444f, 0.333356085f, -0.249715556f,
                            0.198842136f, -0.172124707f, 0.163383477f, -0.103788117f};
static const float EXP[] = {1, 1, 1 / 2.0f, 1 / 6.0f, 1 / 24.0f, 1 / 120.0f, 1 / 720.0f};

/* For x > 0: x = 2^e (1 + f), so log x = e log 2 + log(1 + f). */
INLINE Floats logarithm(Floats x) {
    const int32_t root_of_half = 0x3f3504f3;
    Ints exponent = ((Ints)x - root_of_half) >> 23;
    Floats f = (Floats)((Words)x - ((Words)exponent << 23)) - 1.0f;
    return fused(to_floats(exponent), floats(0.693147181f), f * POLYNOMIAL(f, LOG));
}

/* For x <= 0, and never below e^-80: x = n log 2 + f with |f| <= log(2) / 2, so e^x = 2^n e^f. */
INLINE Floats exponential(Floats x) {
    x = larger(x, floats(-80));
    Ints n = __builtin_convertvector(x * 1.44269504f - 0.5f, Ints);
    Floats f = x - to_floats(n) * 0.693147181f;
    return (Floats)((Words)POLYNOMIAL(f, EXP) + ((Words)n << 23));
}
