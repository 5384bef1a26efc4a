/* Fields whose width depends on their value, lowest bit first: writing, counting and reading them. */
#pragma once
#include <stdint.h>

enum { SPARE_BYTES = 16 }; /* the zeros that must follow any data, so that whole words can be taken */

/* It writes onto zeros. Without data it only counts. */
typedef struct {
    uint8_t *data;
    int64_t bits;
} Pen;

/* Past the end it reads zeros, and `at` goes on counting. */
typedef struct {
    const uint8_t *data;
    int64_t at, end;
} Cursor;

static inline uint64_t little_endian(uint64_t word) {
    return __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? word : __builtin_bswap64(word);
}

static inline uint64_t load_word(const uint8_t *bytes) {
    uint64_t word;
    __builtin_memcpy(&word, bytes, 8);
    return little_endian(word);
}

static inline void store_word(uint8_t *bytes, uint64_t word) {
    word = little_endian(word);
    __builtin_memcpy(bytes, &word, 8);
}

static inline int digits_after_first(uint64_t positive) { return 63 - __builtin_clzll(positive); }

/* The lowest `width` bits of `field`, at most 56. */
static inline void put(Pen *pen, uint64_t field, int width) {
    if (pen->data) {
        uint8_t *at = pen->data + (pen->bits >> 3);
        store_word(at, *at | (field & ((1ull << width) - 1)) << (pen->bits & 7));
    }
    pen->bits += width;
}

static inline uint64_t peek(const Cursor *cursor) {
    return cursor->at < cursor->end ? load_word(cursor->data + (cursor->at >> 3)) >> (cursor->at & 7) : 0;
}

static inline uint64_t take(Cursor *cursor, int width) {
    uint64_t field = peek(cursor) & ((1ull << width) - 1);
    cursor->at += width;
    return field;
}

/* The exponential Golomb code: n zeros and a one, then the n + order digits of number + 2^order after its first. */
static inline void put_golomb(Pen *pen, uint64_t number, int order) {
    number += 1ull << order;
    int digits = digits_after_first(number);
    put(pen, 1ull << (digits - order), digits - order + 1);
    put(pen, number, digits);
}

/* For an order up to 24. Too many zeros give a number of 2^32 - 1 or more. */
static inline int64_t take_golomb(Cursor *cursor, int order) {
    int zeros = __builtin_ctzll(peek(cursor) | 1ull << 32);
    cursor->at += zeros + 1;
    return (1ull << (zeros + order)) + take(cursor, zeros + order) - (1ull << order);
}

/* Elias's recursive code (omega), for numbers from 1. Each group is a one and then a number's digits after its
 * first; the number says how many such digits the next group has. A zero ends the code. */
static inline void put_elias(Pen *pen, uint32_t number) {
    uint64_t code = 0;
    int width = 1;
    for (int digits; number > 1; number = digits) {
        digits = digits_after_first(number);
        code = code << (digits + 1) | (uint64_t)(number ^ 1u << digits) << 1 | 1;
        width += digits + 1;
    }
    put(pen, code, width);
}

/* A code that goes on for too long gives 2^32. */
static inline int64_t take_elias(Cursor *cursor) {
    int64_t number = 1;
    while (take(cursor, 1)) {
        if (number > 31) return 1ll << 32;
        number = 1ll << number | take(cursor, number);
    }
    return number;
}

/* QSGD's code (Alistarh et al., 2017): for each entry that is not 0, the distance from the last such entry, the
 * sign and the level. The distance to one past the last entry ends the list. */
static inline void put_elias_list(Pen *pen, const int32_t *codes, int64_t size) {
    int64_t last = -1;
    for (int64_t j = 0; j < size; j++) {
        if (!codes[j]) continue;
        put_elias(pen, j - last);
        put(pen, codes[j] < 0, 1);
        put_elias(pen, codes[j] < 0 ? -codes[j] : codes[j]);
        last = j;
    }
    put_elias(pen, size - last);
}
