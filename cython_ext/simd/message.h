/* What every compressor does with the entries that it has chosen. */
#pragma once
#include "lanes.h"

/* Send h in place of v: the server's sum gains h, and the error memory keeps v - h (line 18). */
INLINE void emit(const Message *message, int64_t j, Floats v, Floats h, Ints code) {
    FLOATS(message->sum + j) += h;
    if (message->feedback) FLOATS(message->v + j) = v - h;
    if (message->codes) INTS(message->codes + j) = code;
}

/* The lanes of the vector at j whose entries come before `end`. */
INLINE Mask before(int64_t j, int64_t end) { return above(ints(end - j), INTS(LANE_NUMBERS)); }

INLINE Ints one_where(Mask mask) { return tally(ints(0), mask); }

/* An entry that stays home is multiplied by 0, not skipped, so that a NaN in it reaches the sum. */
INLINE Floats scaled(Floats v, Mask sent, Floats gain) { return v * pick(sent, gain, floats(0)); }

INLINE void send_scaled(const Message *message, int64_t j, Mask sent, Floats gain) {
    Floats v = FLOATS(message->v + j);
    emit(message, j, v, scaled(v, sent, gain), one_where(sent));
}

/* Give up on a v that is not finite, or whose scale is not. */
INLINE int64_t spoil(const Message *message) {
    message->sum[0] = NAN;
    return 0;
}

KERNEL int64_t send_all(const Rule *rule, Message *given) {
    const Message message = *given;
    EACH_VECTOR(j, part, 0, rule->padded) emit(&message, j, FLOATS(message.v + j), FLOATS(message.v + j), ints(1));
    return rule->size;
}
