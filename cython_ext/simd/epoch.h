/* One local epoch of synchronous Q-learning: equations (6) and (7) of the paper, as
 *
 *     Q + (eta (r + gamma V(s') - Q) + eta noise),   V(s) = max_a Q(s, a).
 *
 * In a round's first epoch all agents hold the same Q, so the first term of each outcome is the same for
 * all, and slot_errors() works it out once. Each agent still draws its own outcomes and its own noise.
 *
 * For each stride, a stream gives first the noise and then the outcomes. A deterministic model draws no outcomes.
 */
#pragma once
#include "noise.h"
#include "outcomes.h"

/* Entries are fetched AHEAD of their turn: an agent's own always, and the shared ones unless they stay CACHED. */
enum { CACHED = 1 << 19, AHEAD = 1024 };

/* What each copy of the loop knows when it is compiled. */
typedef struct {
    int slots;
    int shared; /* whether the errors are known */
    NoiseKind kind;
} Case;

INLINE Floats td_error(const Epoch *e, const Outcomes *model, int64_t strip, int part, int slots, Drawn drawn) {
    Floats value = lookup(model, e->values, strip, slots, drawn.next);
    return e->rate * (fused(floats(e->gamma), value, drawn.reward) - FLOATS(e->q + strip + part * WIDTH));
}

KERNEL void slot_errors(const Epoch *given, int64_t first, int64_t last, float *errors) {
    const Epoch e = *given;
    const Outcomes model = *e.model;
    for (int64_t strip = first; strip < last; strip += LANES) EACH_PART(part) for (int m = 0; m < model.slots; m++) {
        int64_t at = first_slot(strip, part, model.slots) + m * LANES;
        Drawn outcome = {WORDS(model.next + at), FLOATS(model.reward + at)};
        FLOATS(errors + at) = td_error(&e, &model, strip, part, model.slots, outcome);
    }
}

/* The steps of one part of the stride at `first`, before noise. */
INLINE void draw_errors(Case c, const Epoch *e, const Outcomes *model, int64_t first, int part, Generator *g,
                        Floats steps[BATCH]) {
    EACH_IN_BATCH(i) {
        int64_t strip = first + i * LANES;
        Ints x = draw_for(c.slots, g);
        if (c.shared) steps[i] = (Floats)choose(e->errors, model->threshold, first_slot(strip, part, c.slots), c.slots, x);
        else steps[i] = td_error(e, model, strip, part, c.slots, draw_outcome(model, strip, part, c.slots, x));
    }
}

INLINE void epoch_as(Case c, const Epoch *given, Span span, Stream *stream) {
    /* Local copies tell the compiler that the stores below change none of these. */
    const Epoch e = *given;
    const Outcomes model = *e.model;
    const Noise noise = noise_of(c.kind, model.noise_std, model.noise_clip, e.rate);
    Generators all = resume(stream);
    NoiseDraws next[PARTS];
    EACH_PART(part) next[part] = draw_noise(c.kind, &all.parts[part]);
    for (int64_t first = span.first; first < span.last; first += STRIDE) {
        if (PARTS > 1) UNROLLED for (int j = 0; j < STRIDE; j += LANES) { /* on wide vectors the shortlist does it */
            __builtin_prefetch(e.base + first + j + AHEAD);
            if (c.shared && c.slots == 1 && model.padded > CACHED) __builtin_prefetch(e.errors + first + j + AHEAD);
        }
        EACH_PART(part) {
            Floats steps[BATCH];
            NoiseDraws draws = next[part];
            draw_errors(c, &e, &model, first, part, &all.parts[part], steps);
            if (first + STRIDE < span.last) next[part] = draw_noise(c.kind, &all.parts[part]);
            add_noise(c.kind, &noise, draws, &model, first, part, steps);
            int64_t j = first + part * WIDTH;
            EACH_IN_BATCH(i) steps[i] += FLOATS(e.base + j + i * LANES);
            EACH_IN_BATCH(i) FLOATS(e.out + j + i * LANES) = steps[i];
        }
    }
    suspend(all, stream);
}

/* The next three functions only turn run-time choices into constants, so that each case gets its own loop. */
INLINE void epoch_in_slots(int slots, NoiseKind kind, const Epoch *e, Span span, Stream *stream) {
    if (e->errors) epoch_as((Case){slots, 1, kind}, e, span, stream);
    else epoch_as((Case){slots, 0, kind}, e, span, stream);
}

INLINE void epoch_with(NoiseKind kind, const Epoch *e, Span span, Stream *stream) {
    int slots = e->model->slots;
    if (slots == 0) epoch_as((Case){0, 0, kind}, e, span, stream);
    else if (slots == 1) epoch_in_slots(1, kind, e, span, stream);
    else if (SPECIALISED && slots == 3) epoch_in_slots(3, kind, e, span, stream);
    else epoch_in_slots(slots, kind, e, span, stream);
}

KERNEL void epoch(const Epoch *e, Span span, Stream *stream) {
    switch (noise_kind(e->model->noise_std, e->model->noise_clip)) {
    case SILENT: epoch_with(SILENT, e, span, stream); break;
    case COARSE: epoch_with(COARSE, e, span, stream); break;
    case FINE: epoch_with(FINE, e, span, stream);
    }
}

KERNEL void add_progress(const float *q, const float *start, const float *base, int64_t count, float *out) {
    EACH_VECTOR(j, part, 0, count) FLOATS(out + j) = FLOATS(base + j) + (FLOATS(q + j) - FLOATS(start + j));
}
