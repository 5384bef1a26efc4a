/* The entropy code for symbols in -levels..levels: its table, and its exact length from the counts alone.
 *
 * The table gives each symbol the root of its count, rounded. That is as fine as pays: a finer table would
 * cost more bits than it saves. A range coder then takes the squares of the roots as weights. It writes as
 * many bits as range_code_bits() says, so a run can count a message without making it.
 */
#pragma once
#include <math.h>
#include <string.h>

#include "fields.h"

/* For x >= 1, to about 1e-15. Unlike the C library's, it has the same bits on every system. */
static inline double binary_logarithm(double x) {
    int64_t bits;
    memcpy(&bits, &x, sizeof(x));
    int64_t exponent = (bits - 0x3fe6a09e667f3bcd) >> 52; /* x = 2^exponent m, with m within sqrt(2) of 1 */
    bits -= exponent << 52;
    memcpy(&x, &bits, sizeof(x));
    double z = (x - 1) / (x + 1), series = 0; /* log m = 2 atanh z */
    _Pragma("GCC unroll 9") for (int power = 17; power > 0; power -= 2) series = series * (z * z) + 1.0 / power;
    return exponent + 2.8853900817779268 * z * series;
}

/* On a short vector, roots and logarithms would cost as much as the rounding, so the small ones are looked up. */
enum { SMALL_ROOTS = 48, SMALL_COUNTS = 2049 };
static uint8_t small_roots[SMALL_COUNTS];
static double small_logarithms[SMALL_ROOTS];

static inline int64_t rounded_root(int64_t count) { return sqrt((double)count) + 0.5; }

__attribute__((constructor)) static void tabulate_roots(void) {
    for (int count = 0; count < SMALL_COUNTS; count++) small_roots[count] = rounded_root(count);
    for (int root = 2; root < SMALL_ROOTS; root++) small_logarithms[root] = binary_logarithm(root);
}

static inline int64_t root_of(int64_t count) { return count < SMALL_COUNTS ? small_roots[count] : rounded_root(count); }
static inline double log_of_root(int64_t root) {
    return root < SMALL_ROOTS ? small_logarithms[root] : binary_logarithm(root);
}

/* Each change of the root is expected to be as long as the last one. */
static inline int order_after(uint64_t change) { return digits_after_first(change | 1); }

/* For each symbol in turn: the change of the root, folded as 0, 1, -1, 2, ...; and after a root of 0, how many
 * more symbols in a row have it. */
static inline void put_table(Pen *pen, const int32_t *counts, int64_t symbols) {
    for (int64_t s = 0, last = 0, order = 0; s < symbols;) {
        int64_t root = root_of(counts[s]), first = s++;
        uint64_t change = root > last ? 2 * (root - last) - 1 : 2 * (last - root);
        put_golomb(pen, change, order);
        last = root, order = order_after(change);
        if (root) continue;
        while (s < symbols && !counts[s]) s++;
        put_golomb(pen, s - first - 1, 0);
    }
}

/* An interval of width 2^(1-n) holds all the numbers that start with some n binary digits, so no message is the
 * start of another. The margin covers the coder's rounding, under 2^-46 total bits a symbol, and this sum's. */
static inline int64_t range_code_bits(const int32_t *counts, int64_t symbols) {
    double size = 0, total = 0, saved = 0;
    for (int64_t s = 0; s < symbols; s++) {
        if (!counts[s]) continue;
        int64_t root = root_of(counts[s]);
        size += counts[s], total += root * root;
        saved += 2.0 * counts[s] * log_of_root(root);
    }
    return 2 + (int64_t)(size * (binary_logarithm(total) + 0x1p-46 * total + 0x1p-30) - saved);
}

static inline int64_t entropy_code_bits(const int32_t *counts, int64_t symbols) {
    Pen dry = {0};
    put_table(&dry, counts, symbols);
    return dry.bits + range_code_bits(counts, symbols);
}
