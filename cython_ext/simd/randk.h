/* Rand-K: send k entries, every subset equally likely, times d / k. The choice does not depend on v. */
#pragma once
#include "message.h"
#include "random.h"

/* A stream, one word at a time. */
typedef struct {
    Generators all;
    uint32_t words[LANES];
    int used;
} Dealer;

/* Uniform on 0..count, exactly: the high word of a product, with rejection (Lemire, 2019). */
INLINE uint32_t deal(Dealer *dealer, uint32_t count) {
    for (;;) {
        if (dealer->used == LANES) {
            EACH_PART(part) INTS(dealer->words + part * WIDTH) = draw(&dealer->all.parts[part]);
            dealer->used = 0;
        }
        uint64_t product = (uint64_t)dealer->words[dealer->used++] * count;
        if ((uint32_t)product >= count || (uint32_t)product >= -count % count) return product >> 32;
    }
}

KERNEL int64_t rand_k(const Rule *rule, Message *given) {
    const Message message = *given;
    int64_t size = rule->size, padded = rule->padded;
    int32_t *chosen = memset(message.work, 0, padded * sizeof(int32_t));
    Dealer dealer = {resume(message.stream), {0}, LANES};
    /* Floyd's algorithm: pick from 0..top, and take top itself if the pick is already taken. */
    for (int64_t top = size - rule->k; top < size; top++) {
        uint32_t picked = deal(&dealer, top + 1);
        chosen[top] = chosen[picked];
        chosen[picked] = 1;
    }
    Floats gain = floats((double)size / rule->k);
    EACH_VECTOR(j, part, 0, padded) send_scaled(&message, j, above(INTS(chosen + j), ints(0)), gain);
    return rule->k;
}
