/* Summing messages that are lists of entries, to the same bits as if they were whole tables. */
#pragma once
#include "simd/kernels.h"

/* The first of k entries whose index is at least `index`. */
static inline const Entry *first_from(const Entry *list, int64_t k, int64_t index) {
    for (; k > 1; k -= k / 2) list += (list[k / 2 - 1].index < index) * (k / 2);
    return list + (list->index < index);
}

/* total += the sum of a block's lists, of k entries each, over the indices first..last.
 * `sum` has room for those and holds zeros, before and after. An index that comes again adds the 0 that it left behind. */
static inline void add_lists(const Entry *lists, int64_t count, int64_t k, int64_t first, int64_t last,
                             float *sum, float *total) {
    const Entry *from[count], *to[count];
    for (int64_t i = 0; i < count; i++) {
        from[i] = first_from(lists + i * k, k, first), to[i] = first_from(lists + i * k, k, last);
        for (const Entry *entry = from[i]; entry < to[i]; entry++)
            sum[entry->index - first] += entry->value;
    }
    for (int64_t i = 0; i < count; i++)
        for (const Entry *entry = from[i]; entry < to[i]; entry++)
            total[entry->index] += sum[entry->index - first], sum[entry->index - first] = 0;
}
