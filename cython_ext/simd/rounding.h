/* Rounding: the median m, and each entry of v - m as the nearest multiple of |v - m|_inf / levels. */
#pragma once
#include "../frequencies.h"
#include "median.h"

enum { MOST_SYMBOLS = 2 * MOST_ROUNDING_LEVELS + 1, FEW_LEVELS = 3, COPIES = 4 };

#if HAS_BUCKETS
/* With few levels, count how many codes exceed each, as bytes. */
INLINE void count_few(const int32_t *codes, int64_t padded, int64_t levels, int32_t *counts) {
    enum { MOST_ROWS = 127 };
    int32_t higher[2 * QUAD] = {0};
    for (int64_t j = 0; j < padded;) {
        Bytes some[2 * QUAD] = {{0}};
        for (int row = 0; row < MOST_ROWS && j < padded; row++, j += BYTES) {
            Bytes x = as_bytes((const Ints *)(codes + j)) + (int8_t)levels;
            EACH_OF(s, 2 * FEW_LEVELS) some[s] = tally_above(some[s], x, (int8_t)s + (Bytes){0});
        }
        Ints sums[2] = {sums_of_quad(some), sums_of_quad(some + QUAD)};
        EACH_OF(s, 2 * FEW_LEVELS) higher[s] += sums[s / QUAD][s % QUAD];
    }
    EACH_OF(s, 2 * FEW_LEVELS + 1) counts[s] = (s ? higher[s - 1] : padded) - higher[s];
}
#endif

/* Neighbours count in copies of their own where there is room, or equal codes would wait for each other. */
INLINE void count_many(const int32_t *codes, int64_t padded, int64_t levels, int32_t *counts) {
    int64_t symbols = 2 * levels + 1, apart = COPIES * symbols <= MOST_SYMBOLS ? symbols : 0;
    memset(counts, 0, (symbols + (COPIES - 1) * apart) * sizeof(int32_t));
    for (int64_t j = 0; j < padded; j += COPIES)
        UNROLLED for (int copy = 0; copy < COPIES; copy++) (counts + copy * apart + levels)[codes[j + copy]]++;
    for (int64_t s = 0; s < apart; s++)
        UNROLLED for (int copy = 1; copy < COPIES; copy++) counts[s] += counts[copy * apart + s];
}

/* The nearest level to each entry of a batch, as a float. Adding 1.5 2^23 leaves no room for a fraction. */
INLINE void nearest_levels(const Floats v[BATCH], float centre, Floats divisor, float levels, Floats out[BATCH]) {
    EACH_IN_BATCH(i) out[i] = (v[i] - centre) / divisor;
    EACH_IN_BATCH(i) out[i] = out[i] * levels + 0x1.8p23f - 0x1.8p23f;
}

/* Send the message, and count its codes. Returns whether they have to be sent: a constant vector needs none. */
INLINE int send_rounded(const Rule *rule, Message *given, Spread spread, int32_t *counts) {
    const Message message = *given;
    int64_t size = rule->size, padded = rule->padded;
    float centre = spread.median, up = fabsf(spread.most - centre), down = fabsf(spread.least - centre);
    float scale = up > down ? up : down, levels = rule->levels;
    given->centre = centre, given->scale = scale;
    if (!isfinite(scale)) return spoil(&message);
    Floats divisor = floats(scale > 0 ? scale : 1), step = floats(scale / levels);
    /* The divisions take long, so all levels are found before any is sent. */
    for (int64_t j = 0; j < padded; j += BATCH * WIDTH) {
        Floats level[BATCH];
        nearest_levels((const Floats *)(message.v + j), centre, divisor, levels, level);
        EACH_IN_BATCH(i) INTS(message.work + j + i * WIDTH) = __builtin_convertvector(level[i], Ints);
    }
    int64_t j = 0;
    _Pragma("GCC unroll 2") for (; j + WIDTH <= size; j += WIDTH) {
        Ints code = INTS(message.work + j);
        emit(&message, j, FLOATS(message.v + j), centre + to_floats(code) * step, code);
    }
    for (; j < padded; j += WIDTH) {
        Mask real = before(j, size);
        Ints code = INTS(message.work + j) = pick_ints(real, INTS(message.work + j), ints(0));
        emit(&message, j, FLOATS(message.v + j), pick(real, centre + to_floats(code) * step, floats(0)), code);
    }
#if HAS_BUCKETS
    if (rule->levels <= FEW_LEVELS) count_few(message.work, padded, rule->levels, counts);
    else
#endif
        count_many(message.work, padded, rule->levels, counts);
    counts[rule->levels] -= padded - size;
    return scale > 0;
}

OUTLINED int64_t round_around(const Rule *rule, Message *message, Spread spread) {
    int32_t counts[MOST_SYMBOLS];
    return send_rounded(rule, message, spread, counts) ? entropy_code_bits(counts, 2 * rule->levels + 1) : 0;
}

/* Returns the bits of the entropy code. */
KERNEL int64_t round_to_levels(const Rule *rule, Message *message) {
    return round_around(rule, message, spread_of(message->v, rule->size, message->work));
}

KERNEL void round_together(const Rule *rule, Message *message, float *const *tables, int count, int64_t *bits) {
    Spread spreads[BLOCK];
    spreads_together(tables, count, rule, message, spreads);
    for (int i = 0; i < count; i++) {
        message->v = tables[i];
        bits[i] = round_around(rule, message, spreads[i]);
    }
}
