/* Top-K, equation (9): send the k largest magnitudes. Ties go to the lowest index. */
#pragma once
#include "message.h"
#include "select.h"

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

KERNEL int64_t top_k(const Rule *rule, Message *given) {
    const Message message = *given;
    int64_t padded = rule->padded, j = 0;
    Cut cut = kth_largest(message.v, padded, rule->k, &given->hint, message.work);
    /* Before `end`, an entry that equals the cut is sent; from there on it must exceed it. */
    int64_t end = __builtin_expect(cut.tied, 0) ? end_of_ties(message.v, cut) : padded;
    for (; j + WIDTH <= end; j += WIDTH) send_above(&message, j, ints(cut.magnitude - 1));
    for (; j < padded; j += WIDTH) send_above(&message, j, cut.magnitude - one_where(before(j, end)));
    return rule->k;
}
