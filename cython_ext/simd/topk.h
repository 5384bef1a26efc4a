/* Top-K, equation (9): send the k largest magnitudes. Ties go to the lowest index. */
#pragma once
#include "message.h"
#include "sift.h"

/* One past the index of the last tied entry that is sent. */
INLINE int64_t end_of_ties(const float *v, Cut cut) {
    for (int64_t j = 0, left = cut.equal_taken;; j += WIDTH) {
        Ints x = magnitude(FLOATS(v + j));
        unsigned equal = mask_bits(above(x, ints(cut.magnitude - 1))) & ~mask_bits(above(x, ints(cut.magnitude)));
        if (__builtin_popcount(equal) >= left) {
            while (--left) equal &= equal - 1;
            return j + __builtin_ctz(equal) + 1;
        }
        left -= __builtin_popcount(equal);
    }
}

INLINE void send_above(const Message *message, int64_t j, Ints bar) {
    Floats v = FLOATS(message->v + j);
    Mask sent = above(magnitude(v), bar);
    emit(message, j, v, pick(sent, v, floats(0)), one_where(sent));
}

OUTLINED void send_from(const Message *given, int64_t padded, Cut cut) {
    const Message message = *given;
    /* Before `end`, an entry that equals the cut is sent; from there on it must exceed it. */
    int64_t j = 0, end = __builtin_expect(cut.tied, 0) ? end_of_ties(message.v, cut) : padded;
    for (; j + WIDTH <= end; j += WIDTH) send_above(&message, j, ints(cut.magnitude - 1));
    for (; j < padded; j += WIDTH) send_above(&message, j, cut.magnitude - one_where(before(j, end)));
}

KERNEL int64_t top_k(const Rule *rule, Message *message) {
    send_from(message, rule->padded, kth_largest(message->v, rule->padded, rule->k, &message->hint, message->work));
    return rule->k;
}

/* send_from() for `count` tables without ties. The sum is stored once for them all, and if `fresh` not read. */
enum { SIDE_BY_SIDE = 4 };
INLINE void send_side_by_side(int count, int fresh, float *const *tables, const Cut *cuts, int64_t padded, float *sum) {
    float *v[SIDE_BY_SIDE];
    Ints bars[SIDE_BY_SIDE];
    UNROLLED for (int i = 0; i < count; i++) v[i] = tables[i], bars[i] = ints(cuts[i].magnitude - 1);
    EACH_VECTOR(j, part, 0, padded) {
        Floats total = fresh ? floats(0) : FLOATS(sum + j), x[SIDE_BY_SIDE];
        UNROLLED for (int i = 0; i < count; i++) x[i] = FLOATS(v[i] + j);
        UNROLLED for (int i = 0; i < count; i++) {
            Mask sent = above(magnitude(x[i]), bars[i]);
            total = add_where(total, sent, x[i]);
            clear_where(v[i] + j, sent, x[i]);
        }
        FLOATS(sum + j) = total;
    }
}

KERNEL void top_k_together(const Rule *rule, Message *message, float *const *tables, int count, int apart) {
    Cut cuts[BLOCK];
    find_cuts(tables, count, rule, message, cuts);
    int64_t padded = rule->padded, i = 0, ties = 0;
    for (int table = 0; table < count; table++) ties += cuts[table].tied;
    for (; !ties && !apart && i + SIDE_BY_SIDE <= count; i += SIDE_BY_SIDE)
        send_side_by_side(SIDE_BY_SIDE, 0, tables + i, cuts + i, padded, message->sum);
    for (; i < count; i++) {
        Message one = {.v = tables[i], .sum = message->sum + (apart ? i * padded : 0), .feedback = 1};
        if (apart && !cuts[i].tied) {
            send_side_by_side(1, 1, tables + i, cuts + i, padded, one.sum);
            continue;
        }
        if (apart) memset(one.sum, 0, padded * sizeof(float));
        send_from(&one, padded, cuts[i]);
    }
}
