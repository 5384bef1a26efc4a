/* Sparsified-K, equation (8): send v_j / p_j with probability p_j, where the p_j add up to k. */
#pragma once
#include "message.h"
#include "random.h"

/* Uniform Sparsified-K, for k < d. With p = k / d, a coin comes up below the bar, and what is sent is multiplied by
 * the gain. */
typedef struct {
    Ints bar;
    Floats gain;
    int64_t size;
} Chance;

INLINE Chance chance_of(const Rule *rule) {
    int32_t bar = (int64_t)(0x1p32 * rule->k / rule->size + 0.5) + INT32_MIN;
    return (Chance){ints(bar), floats((double)rule->size / rule->k), rule->size};
}

/* Toss the coins of one part of the stride at `first`; none comes up in the padding.
 *
 * A draw serves two strips, the second with its halves swapped. Each coin is exact to 2^-32, and the two have
 * a covariance below 2^-32. */
INLINE void toss(const Chance *chance, Generator *g, int64_t first, int part, Mask sent[BATCH]) {
    Ints x[BATCH];
    EACH_OF(i, BATCH / 2) x[2 * i] = draw(g), x[2 * i + 1] = swap_halves(x[2 * i]);
    if (__builtin_expect(first + STRIDE > chance->size, 0))
        EACH_IN_BATCH(i) x[i] = pick_ints(before(first + i * LANES + part * WIDTH, chance->size), x[i], ints(INT32_MAX));
    EACH_IN_BATCH(i) sent[i] = above(chance->bar, x[i]);
}

KERNEL int64_t sparsify_uniform(const Rule *rule, Message *given) {
    if (rule->k == rule->size) return send_all(rule, given);
    const Message message = *given;
    const Chance chance = chance_of(rule);
    Generators all = resume(message.stream);
    Ints count = {0};
    for (int64_t first = 0, padded = rule->padded; first < padded; first += STRIDE) EACH_PART(part) {
        Mask sent[BATCH];
        toss(&chance, &all.parts[part], first, part, sent);
        EACH_IN_BATCH(i) count = tally(count, sent[i]);
        EACH_IN_BATCH(i) send_scaled(&message, first + i * LANES + part * WIDTH, sent[i], chance.gain);
    }
    return lane_sum(count);
}

/* The level t at which p_j = min(1, |v_j| / t) adds up to k; 0 if at most k entries are not zero.
 *
 * If c entries exceed t and the others add up to s, then c + s / t = k. Starting from c = 0, each solution
 * t = s / (k - c) is lower than the last and can only add to c, until c stays as it is. */
INLINE float saturation_level(const float *v, int64_t padded, int64_t k) {
    Total all = {0};
    Ints not_zero = {0}, largest = {0};
    EACH_VECTOR(j, part, 0, padded) {
        Ints x = magnitude(FLOATS(v + j));
        accumulate(&all, part, (Floats)x);
        not_zero = tally(not_zero, above(x, ints(0)));
        largest = larger_ints(largest, x);
    }
    if (mask_bits(above(largest, ints(INFINITE_MAGNITUDE - 1)))) return NAN;
    if (lane_sum(not_zero) <= k) return 0;
    float level = finish(all) / k;
    for (int64_t certain = 0; mask_bits(above(largest, (Ints)floats(level)));) {
        Total rest = {0};
        Ints count = {0};
        largest = ints(0); /* of the rest: if the new level is not below it, c stays as it is */
        EACH_VECTOR(j, part, 0, padded) {
            Ints x = magnitude(FLOATS(v + j));
            Mask over = above(x, (Ints)floats(level));
            x = pick_ints(over, ints(0), x);
            accumulate(&rest, part, (Floats)x);
            count = tally(count, over);
            largest = larger_ints(largest, x);
        }
        int64_t found = lane_sum(count);
        if (found <= certain || found >= k) break; /* only through rounding */
        certain = found;
        level = finish(rest) / (k - certain);
    }
    return level;
}

/* v_j / p_j is v_j where p_j = 1 and sign(v_j) t elsewhere: the larger of the two, with no division. */
KERNEL int64_t sparsify_proportional(const Rule *rule, Message *given) {
    const Message message = *given;
    int64_t padded = rule->padded;
    Generators g = resume(message.stream);
    Floats level = floats(saturation_level(message.v, padded, rule->k));
    if (!isfinite(level[0])) return spoil(&message);
    /* The float just below t, so that |v_j| = t is sent even when the coin shows 1. */
    Floats highest_bar = level[0] > 0 ? (Floats)((Ints)level - 1) : level;
    Ints count = {0};
    EACH_VECTOR(j, part, 0, padded) {
        Floats v = FLOATS(message.v + j), size = (Floats)magnitude(v);
        Mask sent = less(draw_unit(&g.parts[part]) * highest_bar, size);
        count = tally(count, sent);
        emit(&message, j, v, pick(sent, with_sign(larger(size, level), v), floats(0)), one_where(sent));
    }
    return lane_sum(count);
}
