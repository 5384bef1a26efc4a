/* Top-K as a list of entries, for a long table of which little is sent.
 *
 * Such a table does not stay in the cache, so passes over it are what costs. While each span is still fresh,
 * its entries above a bar just below the last cut go on a shortlist. The exact cut is found among those alone.
 * With feedback they are cleared on the spot too, and the few that are not sent are put back.
 */
#pragma once
#include "topk.h"

/* It lies in the message's scratch space. */
typedef struct {
    int64_t most;
    int32_t *indices, *candidates;
    float *values;
} Shortlist;

INLINE Shortlist shortlist_of(const Rule *rule, const Message *message) {
    int64_t most = rule->padded / 4, room = most + SLACK;
    return (Shortlist){most, message->work, message->work + room, (float *)message->work + 2 * room};
}

/* Lengthen the shortlist to `count` indices, which are there already. */
INLINE void take_out(Shortlist noted, Message *message, int64_t count) {
    float *v = message->v;
    for (int64_t i = message->noted, feedback = message->feedback; i < count; i++) {
        noted.values[i] = v[noted.indices[i]];
        if (feedback) v[noted.indices[i]] = 0;
    }
    message->noted = count;
}

/* Note the entries whose magnitude is above `bar`, and before `end` also those that equal it.
 * Once there are too many, the rest are left out. */
INLINE void note_above(Shortlist noted, Message *message, Span span, int32_t bar, int64_t end) {
    const float *v = message->v;
    int64_t count = message->noted;
    Ints index = INTS(LANE_NUMBERS) + (int32_t)span.first;
    for (int64_t j = span.first; j < span.last && count <= noted.most; j += WIDTH, index += WIDTH) {
        if (!end) __builtin_prefetch(v + j + (span.last - span.first), 0, 2); /* the next span */
        Ints lowered = end ? bar - one_where(before(j, end)) : ints(bar);
        count += append(noted.indices + count, index, above(magnitude(FLOATS(v + j)), lowered));
    }
    take_out(noted, message, count);
}

/* The same without an `end`, for narrow vectors, on which append() is slow. Each entry becomes a bit. A word of
 * STRIDE bits seldom has more than FEW set, and those are taken out without a branch. */
INLINE void note_sparsely(Shortlist noted, Message *message, Span span, int32_t bar) {
    enum { FEW = 3 };
    const float *v = message->v;
    int64_t count = message->noted, words = (span.last - span.first) / STRIDE;
    uint64_t found[LONGEST_SPAN / STRIDE];
    for (int64_t i = 0; i < words; i++) {
        uint64_t bits = 0;
        UNROLLED for (int j = 0; j < STRIDE; j += WIDTH)
            bits |= (uint64_t)mask_bits(above(magnitude(FLOATS(v + span.first + i * STRIDE + j)), ints(bar))) << j;
        found[i] = bits;
    }
    for (int64_t i = 0; i < words && count <= noted.most; i++) {
        int32_t *next = noted.indices + count, first = span.first + i * STRIDE;
        uint64_t bits = found[i];
        count += __builtin_popcountll(bits);
        UNROLLED for (int n = 0; n < FEW; n++, bits &= bits - 1) *next++ = first + __builtin_ctzll(bits | 1ull << 63);
        for (; __builtin_expect(bits != 0, 0); bits &= bits - 1) *next++ = first + __builtin_ctzll(bits);
    }
    take_out(noted, message, count);
}

/* To be called for each span of the table in turn, before list_top_k(). */
KERNEL void shortlist(const Rule *rule, Message *message, Span span) {
    if (span.first == 0) message->noted = 0;
    if (message->hint.spread < 0) return;
    int32_t bar = clamp_magnitude(message->hint.centre - 6 * message->hint.spread - 1);
    /* Where a crowd ties at the cut, none of it can be sent once k entries have come before. */
    if (message->crowded) bar = message->last_cut - (message->noted < rule->k);
    if (PARTS > 1) note_sparsely(shortlist_of(rule, message), message, span, bar);
    else note_above(shortlist_of(rule, message), message, span, bar, 0);
}

/* Write the k entries to `list`, by rising index. The message's sum, stream and codes are not used. */
KERNEL void list_top_k(const Rule *rule, Message *message, Entry *list) {
    Shortlist noted = shortlist_of(rule, message);
    float *v = message->v;
    int64_t k = rule->k, padded = rule->padded;
    if (message->noted < k || message->noted > noted.most) { /* a wrong guess: search the whole table */
        Hint hint = message->hint;
        for (int64_t i = 0; i < message->noted; i++) v[noted.indices[i]] = noted.values[i];
        Cut cut = kth_largest(v, padded, k, &hint, message->work);
        message->noted = 0;
        note_above(noted, message, (Span){0, padded}, cut.magnitude, cut.tied ? end_of_ties(v, cut) : padded);
    }
    FLOATS(noted.values + message->noted) = floats(0);
    Cut cut = kth_largest(noted.values, message->noted, k, &message->hint, noted.candidates);
    int64_t end = cut.tied ? end_of_ties(noted.values, cut) : message->noted;
    message->crowded = message->last_cut == cut.magnitude, message->last_cut = cut.magnitude;
    int64_t sent = 0, left = 0;
    int32_t *unsent = noted.candidates;
    for (int64_t i = 0; i < message->noted; i++) {
        int goes = (((int32_t *)noted.values)[i] & INT32_MAX) > cut.magnitude - (i < end);
        if (sent < k) list[sent] = (Entry){noted.indices[i], noted.values[i]};
        unsent[left] = i;
        sent += goes, left += !goes;
    }
    if (message->feedback) for (int64_t i = 0; i < left; i++) v[noted.indices[unsent[i]]] = noted.values[unsent[i]];
}
