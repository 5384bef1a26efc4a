/* One local epoch of synchronous Q-learning: equations (6) and (7) of the paper, as
 *
 *     Q + (eta (r + gamma V(s') - Q) + eta noise),   V(s) = max_a Q(s, a).
 *
 * In a round's first epoch all agents hold the same Q, so the first term of each outcome is the same for
 * all, and slot_errors() works it out once. Each agent still draws its own outcomes and its own noise.
 */
#pragma once
#include "noise.h"
#include "outcomes.h"

/* Entries are fetched AHEAD of their turn: an agent's own always, and the shared ones unless they stay CACHED. */
enum { CACHED = 1 << 19, AHEAD = 1024 };

INLINE Floats td_error(const Epoch *e, const Outcomes *model, int64_t strip, int64_t j, int slots, Drawn drawn) {
    Floats value = lookup(model, e->values, strip, slots, drawn.next);
    return e->rate * (drawn.reward + e->gamma * value - FLOATS(e->q + j));
}

KERNEL void slot_errors(const Epoch *given, int64_t first, int64_t last, float *errors) {
    const Epoch e = *given;
    const Outcomes model = *e.model;
    EACH_VECTOR(j, part, first, last) for (int m = 0; m < model.slots; m++) {
        int64_t at = first_slot(strip, part, model.slots) + m * LANES;
        Drawn outcome = {WORDS(model.next + at), FLOATS(model.reward + at)};
        FLOATS(errors + at) = td_error(&e, &model, strip, j, model.slots, outcome);
    }
}

INLINE void epoch_as(int slots, int shared, NoiseKind kind, const Epoch *given, Span span, Stream *stream) {
    /* Local copies tell the compiler that the stores below change none of these. */
    const Epoch e = *given;
    const Outcomes model = *e.model;
    const Noise noise = noise_of(e.rate * model.noise_std, e.rate * model.noise_clip);
    const int each = (slots != 1) + (kind != SILENT); /* a deterministic model draws no outcome */
    Draws draws;
    for (int64_t start = span.first; start < span.last; start += STRETCH) {
        int64_t end = span.last - start < STRETCH ? span.last : start + STRETCH;
        if (PARTS > 1 && shared && slots == 1 && model.padded > CACHED)
            for (int64_t j = start; j < end; j += LANES) __builtin_prefetch(e.errors + j + AHEAD);
        begin_stretch(&draws, stream, end - start, each);
        for (int64_t first = start; first < end; first += BATCH * WIDTH) {
            Floats steps[BATCH];
            Ints x[BATCH];
            EACH_IN_BATCH(i) {
                int part = i % PARTS;
                int64_t strip = first + i / PARTS * LANES, at = first_slot(strip, part, slots);
                Ints picks = slots == 1 ? ints(0) : next_draw(&draws, strip - start, part, each, 0);
                steps[i] = shared ? (Floats)choose(e.errors, model.threshold, at, slots, picks)
                                  : td_error(&e, &model, strip, first + i * WIDTH, slots,
                                             draw_outcome(&model, strip, part, slots, picks));
                x[i] = kind == SILENT ? ints(0) : next_draw(&draws, strip - start, part, each, each - 1);
            }
            if (PARTS > 1) /* on wide vectors the shortlist fetches ahead */
                UNROLLED for (int j = 0; j < BATCH * WIDTH; j += LANES) __builtin_prefetch(e.base + first + j + AHEAD);
            add_noise(&model, first, x, kind, &noise, steps);
            EACH_IN_BATCH(i) steps[i] += FLOATS(e.base + first + i * WIDTH);
            EACH_IN_BATCH(i) FLOATS(e.out + first + i * WIDTH) = steps[i];
        }
        end_stretch(&draws, stream);
    }
}

/* The next three functions only turn run-time choices into constants, so that each case gets its own loop. */
INLINE void epoch_in_slots(int slots, NoiseKind kind, const Epoch *e, Span span, Stream *stream) {
    if (e->errors) epoch_as(slots, 1, kind, e, span, stream);
    else epoch_as(slots, 0, kind, e, span, stream);
}

INLINE void epoch_with(NoiseKind kind, const Epoch *e, Span span, Stream *stream) {
    int slots = e->model->slots;
    if (slots == 0) epoch_as(0, 0, kind, e, span, stream);
    else if (slots == 1) epoch_in_slots(1, kind, e, span, stream);
    else if (SPECIALISED && slots == 3) epoch_in_slots(3, kind, e, span, stream);
    else epoch_in_slots(slots, kind, e, span, stream);
}

KERNEL void epoch(const Epoch *e, Span span, Stream *stream) {
    switch (noise_kind(e->model->noise_std, e->model->noise_clip)) {
    case SILENT: epoch_with(SILENT, e, span, stream); break;
    case MIDDLE_ONLY: epoch_with(MIDDLE_ONLY, e, span, stream); break;
    case WHOLE_CURVE: epoch_with(WHOLE_CURVE, e, span, stream);
    }
}

KERNEL void add_progress(const float *q, const float *start, const float *base, int64_t count, float *out) {
    EACH_VECTOR(j, part, 0, count) FLOATS(out + j) = FLOATS(base + j) + (FLOATS(q + j) - FLOATS(start + j));
}
