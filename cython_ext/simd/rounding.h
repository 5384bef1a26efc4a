/* Rounding: the median m, and each entry of v - m as the nearest multiple of |v - m|_inf / levels. */
#pragma once
#include "../frequencies.h"
#include "median.h"

enum { MOST_SYMBOLS = 2 * MOST_ROUNDING_LEVELS + 1, FEW_LEVELS = 3, COPIES = 4 };

/* With few levels, count how many codes exceed each. */
INLINE void count_few(const int32_t *codes, int64_t padded, int64_t levels, int32_t *counts) {
    Ints higher[2 * FEW_LEVELS] = {{0}};
    for (int64_t j = 0; j < padded; j += WIDTH) UNROLLED for (int s = 0; s < 2 * FEW_LEVELS; s++)
        higher[s] = tally(higher[s], above(INTS(codes + j), ints(s - levels)));
    int64_t left = padded;
    UNROLLED for (int s = 0; s < 2 * FEW_LEVELS; s++) {
        counts[s] = left - lane_sum(higher[s]);
        left -= counts[s];
    }
    counts[2 * FEW_LEVELS] = left;
}

/* Neighbours count in copies of their own where there is room, or equal codes would wait for each other. */
INLINE void count_many(const int32_t *codes, int64_t padded, int64_t levels, int32_t *counts) {
    int64_t symbols = 2 * levels + 1, apart = COPIES * symbols <= MOST_SYMBOLS ? symbols : 0;
    memset(counts, 0, (symbols + (COPIES - 1) * apart) * sizeof(int32_t));
    for (int64_t j = 0; j < padded; j += COPIES)
        UNROLLED for (int copy = 0; copy < COPIES; copy++) (counts + copy * apart + levels)[codes[j + copy]]++;
    for (int64_t s = 0; s < apart; s++)
        UNROLLED for (int copy = 1; copy < COPIES; copy++) counts[s] += counts[copy * apart + s];
}

/* Returns the bits of the entropy code. A constant vector needs none. */
KERNEL int64_t round_to_levels(const Rule *rule, Message *given) {
    const Message message = *given;
    int64_t size = rule->size, padded = rule->padded;
    Spread spread = spread_of(message.v, size, message.work);
    float centre = spread.median, up = fabsf(spread.most - centre), down = fabsf(spread.least - centre);
    float scale = up > down ? up : down, levels = rule->levels;
    given->centre = centre, given->scale = scale;
    if (!isfinite(scale)) return spoil(&message);
    Floats divisor = floats(scale > 0 ? scale : 1), step = floats(scale / levels);
    for (int64_t j = 0; j < padded; j += WIDTH) {
        /* Adding 1.5 2^23 leaves no room for a fraction. */
        Floats v = FLOATS(message.v + j), level = (v - centre) / divisor * levels + 0x1.8p23f - 0x1.8p23f;
        Floats h = centre + level * step;
        if (j + WIDTH > size)
            level = pick(before(j, size), level, floats(0)), h = pick(before(j, size), h, floats(0));
        Ints code = INTS(message.work + j) = __builtin_convertvector(level, Ints);
        emit(&message, j, v, h, code);
    }
    if (scale == 0) return 0;
    int32_t counts[MOST_SYMBOLS];
    if (rule->levels <= FEW_LEVELS) count_few(message.work, padded, rule->levels, counts);
    else count_many(message.work, padded, rule->levels, counts);
    counts[rule->levels] -= padded - size;
    return entropy_code_bits(counts, 2 * rule->levels + 1);
}
