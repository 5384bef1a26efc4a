/* The server's arithmetic: line 21 of Algorithm 1, and the distances that a run records. */
#pragma once
#include "lanes.h"

/* For any count, and without touching the padding. */
KERNEL int all_finite(const float *v, int64_t count) {
    Ints largest = {0};
    int64_t j = 0;
    _Pragma("GCC unroll 4") for (; j + WIDTH <= count; j += WIDTH)
        largest = larger_ints(largest, magnitude(FLOATS(v + j)));
    int finite = !mask_bits(above(largest, ints(INFINITE_MAGNITUDE - 1)));
    for (; j < count; j++) finite &= isfinite(v[j]) != 0;
    return finite;
}

/* total += terms, for any count, and without touching the padding. Returns whether all the terms are finite. */
KERNEL int add(const float *terms, int64_t count, float *total) {
    Ints largest = {0};
    int64_t j = 0;
    for (; j + WIDTH <= count; j += WIDTH)
        largest = larger_ints(largest, magnitude(FLOATS(terms + j))), FLOATS(total + j) += FLOATS(terms + j);
    int finite = !mask_bits(above(largest, ints(INFINITE_MAGNITUDE - 1)));
    for (; j < count; j++) finite &= isfinite(terms[j]) != 0, total[j] += terms[j];
    return finite;
}

KERNEL void add_tables(const float *start, const float *terms, int64_t step, int64_t tables, int64_t count, float *total) {
    for (int64_t j = 0; j < count; j += BATCH * WIDTH) {
        Floats sums[BATCH];
        EACH_IN_BATCH(i) sums[i] = FLOATS(start + j + i * WIDTH);
        for (int64_t table = 0; table < tables; table++)
            EACH_IN_BATCH(i) sums[i] += FLOATS(terms + table * step + j + i * WIDTH);
        EACH_IN_BATCH(i) FLOATS(total + j + i * WIDTH) = sums[i];
    }
}

/* total = q + scale * total, except that infeasible pairs stay 0. */
KERNEL void server_step(const float *q, const float *penalty, float scale, int64_t count, float *total) {
    EACH_VECTOR(j, part, 0, count) {
        Floats stepped = FLOATS(q + j) + scale * FLOATS(total + j);
        FLOATS(total + j) = penalty ? pick(less(FLOATS(penalty + j), floats(0)), floats(0), stepped) : stepped;
    }
}

/* In doubles no float's square overflows, so change_squares is finite exactly if both tables are. */
KERNEL Distances measure(const float *q, const float *before, const double *q_star, int64_t count) {
    Total errors = {0}, changes = {0}, largest = {0};
    EACH_VECTOR(j, part, 0, count) UNROLLED for (int half = 0; half < 2; half++) {
        int at = 2 * part + half;
        Doubles now = widen(FLOATS(q + j), half), change = now - widen(FLOATS(before + j), half);
        changes.halves[at] += change * change;
        if (!q_star) continue;
        Doubles error = now - DOUBLES(q_star + j + half * WIDTH / 2), square = error * error;
        square = (Doubles)((Ints)(square == square) & (Ints)square); /* a NaN is not judged */
        errors.halves[at] += square;
        Ints grown = (Ints)(square > largest.halves[at]);
        largest.halves[at] = (Doubles)((grown & (Ints)square) | (~grown & (Ints)largest.halves[at]));
    }
    double most = 0;
    for (int lane = 0; lane < LANES; lane++) most = largest.lanes[lane] > most ? largest.lanes[lane] : most;
    return (Distances){finish(errors), sqrt(most), finish(changes)};
}
