/* Summing messages that are lists of entries, to the same bits as if they were whole tables. */
#pragma once
#include "simd/kernels.h"

/* What is left to add of a list. */
typedef struct { const Entry *next, *end; } Unread;

/* Those of k entries whose index is at least `index`. */
static inline Unread entries_from(const Entry *list, int64_t k, int64_t index) {
    const Entry *end = list + k;
    for (; k > 1; k -= k / 2) list += (list[k / 2 - 1].index < index) * (k / 2);
    return (Unread){list + (list->index < index), end};
}

/* total += the sum of a block's lists over the indices first..last, which are the next that they hold.
 * `sum` has room for those and holds zeros, before and after. An index that comes again adds the 0 that it left behind. */
static inline void add_lists(Unread *lists, int64_t count, int64_t first, int64_t last, float *sum, float *total) {
    const Entry *from[count];
    for (int64_t i = 0; i < count; i++) {
        const Entry *entry = from[i] = lists[i].next;
        for (; entry < lists[i].end && entry->index < last; entry++) {
            __builtin_prefetch(total + entry->index, 1); /* a long table has left the cache since the last wave */
            sum[entry->index - first] += entry->value;
        }
        lists[i].next = entry;
    }
    for (int64_t i = 0; i < count; i++)
        for (const Entry *entry = from[i]; entry < lists[i].next; entry++)
            total[entry->index] += sum[entry->index - first], sum[entry->index - first] = 0;
}
