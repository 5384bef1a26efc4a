/* Drawing an outcome for each pair of a vector, and finding the value of where it leads. */
#pragma once
#include "random.h"

typedef struct {
    Words next;
    Floats reward;
} Drawn;

/* Where slot 0 of entry j is; each further slot is LANES on. */
INLINE int64_t first_slot(int64_t strip, int part, int slots) { return strip * slots + part * WIDTH; }

/* The element of `table`, laid out in slots, that the draw x picks. */
INLINE Ints choose(const void *table, const int32_t *threshold, int64_t at, int slots, Ints x) {
    const int32_t *options = (const int32_t *)table + at;
    Ints chosen = INTS(options);
    for (int m = 1; m < slots; m++)
        chosen = pick_ints(above(x, INTS(threshold + at + (m - 1) * LANES)), INTS(options + m * LANES), chosen);
    return chosen;
}

/* A deterministic model takes nothing from the stream. */
INLINE Ints draw_for(int slots, Generator *g) { return slots == 1 ? ints(0) : draw(g); }

INLINE Drawn draw_from_slots(const Outcomes *model, int64_t at, int slots, Ints x) {
    return (Drawn){(Words)choose(model->next, model->threshold, at, slots, x),
                   (Floats)choose(model->reward, model->threshold, at, slots, x)};
}

/* The outcome of pair j that the draw x picks, by bisection without a branch on the data. */
INLINE int64_t search_row(const Outcomes *model, int64_t j, int32_t x) {
    int64_t at = model->offsets[j];
    for (int64_t left = model->offsets[j + 1] - at; left > 1; left -= left / 2)
        at += (x > model->threshold[at + left / 2 - 1]) * (left / 2);
    return at;
}

OUTLINED Drawn pick_from_rows(const Outcomes *model, int64_t j, Ints x) {
    Drawn drawn = {((uint32_t)model->states << PLACE_BITS) + (Words){0}, {0}};
    for (int lane = 0; lane < WIDTH; lane++) {
        if (model->offsets[j + lane] == model->offsets[j + lane + 1]) continue;
        int64_t at = search_row(model, j + lane, x[lane]);
        drawn.next[lane] = model->next[at];
        drawn.reward[lane] = model->reward[at];
    }
    return drawn;
}

INLINE Drawn draw_outcome(const Outcomes *model, int64_t strip, int part, int slots, Ints x) {
    return slots ? draw_from_slots(model, first_slot(strip, part, slots), slots, x)
                 : pick_from_rows(model, strip + part * WIDTH, x);
}

/* values[next]. A gather is slow, but in a grid or a chain the next states of a strip lie within a few
 * short windows of consecutive states. Loading those and permuting them takes a handful of instructions. */
INLINE Floats lookup(const Outcomes *model, const float *values, int64_t strip, int slots, Words next) {
#if HAS_WINDOWS
    if (slots) {
        const int32_t *windows = model->windows + (uint64_t)strip / (LANES / WINDOWS);
        if (__builtin_expect(windows[0] >= 0, 1)) return from_windows(values, windows, next);
    }
#endif
    return gather(values, next >> PLACE_BITS);
}
