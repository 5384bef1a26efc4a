/* Top-K as a list of entries, for a long table of which little is sent.
 *
 * Such a table does not stay in the cache, so passes over it are what costs. One pass notes where the
 * magnitudes exceed a bar just below the last cut. The exact cut is then found among those few alone.
 */
#pragma once
#include "topk.h"

/* Note the indices of the magnitudes above `bar`, and before `end` also of those that equal it.
 * Return how many there are, or give up at some number beyond `most`. */
INLINE int64_t note_above(const float *v, int64_t padded, int32_t bar, int64_t end, int64_t most, int32_t *out) {
    int64_t count = 0;
    Ints index = INTS(LANE_NUMBERS);
    for (int64_t j = 0; j < padded && count <= most; j += WIDTH, index += WIDTH) {
        Ints lowered = end ? bar - one_where(before(j, end)) : ints(bar);
        count += append(out + count, index, above(magnitude(FLOATS(v + j)), lowered));
    }
    return count;
}

/* Write the k entries to `list`, by rising index. The message's sum, stream and codes are not used. */
KERNEL void list_top_k(const Rule *rule, Message *message, Entry *list) {
    float *v = message->v;
    int64_t k = rule->k, padded = rule->padded, most = padded / 4;
    int32_t *noted = message->work, *candidates = noted + most + SLACK;
    float *values = (float *)candidates + most + SLACK;
    Hint hint = message->hint;
    int64_t bar = clamp_magnitude(hint.centre - 6 * hint.spread - 1);
    int64_t count = hint.spread < 0 ? 0 : note_above(v, padded, bar, 0, most, noted);
    if (count < k || count > most) { /* a wrong guess: find the cut in the whole table first */
        Cut cut = kth_largest(v, padded, k, &hint, noted);
        count = note_above(v, padded, cut.magnitude, cut.tied ? end_of_ties(v, cut) : padded, k, noted);
    }
    for (int64_t i = 0; i < count; i++) values[i] = v[noted[i]];
    FLOATS(values + count) = floats(0);
    Cut cut = kth_largest(values, count, k, &message->hint, candidates);
    int64_t end = cut.tied ? end_of_ties(values, cut) : count;
    for (int64_t i = 0, sent = 0; sent < k; i++) {
        list[sent] = (Entry){noted[i], values[i]};
        sent += (((int32_t *)values)[i] & INT32_MAX) > cut.magnitude - (i < end);
    }
    if (message->feedback) for (int64_t i = 0; i < k; i++) v[list[i].index] = 0;
}
