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

KERNEL int64_t send_all(const Rule *rule, Message *given) {
    const Message message = *given;
    EACH_VECTOR(j, part, 0, rule->padded) emit(&message, j, FLOATS(message.v + j), FLOATS(message.v + j), ints(1));
    return rule->size;
}
