/* Asking the system for a table's memory before it is read.
 *
 * Fresh zeros that are read first, and written later, fault twice on each page, and the second fault interrupts
 * every core that the process runs on. A write that changes nothing gets the page in one fault, and in peace.
 */
#pragma once
#include <stdint.h>

static inline void claim_pages(float *table, int64_t count) {
    enum { PAGE = 4096 / sizeof(float) };
    for (int64_t j = 0; j < count; j += PAGE) __atomic_fetch_or((volatile int32_t *)(table + j), 0, __ATOMIC_RELAXED);
}
