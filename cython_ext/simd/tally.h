/* Drawing many samples of one strip's pairs, and keeping only their counts and sums.
 *
 * Every sample takes its own draws, for the outcome and then for the noise. Each lane adds up its samples in
 * the order drawn, so the sums do not depend on WIDTH.
 */
#pragma once
#include "noise.h"
#include "outcomes.h"

/* Samples are drawn in groups of this many, in every variant; the last group may be used only in part. */
enum { SAMPLE_GROUP = 4 };
/* The vectors that take each step together. With 16 registers, the running sums leave room for only one strip. */
enum { AT_ONCE = WIDTH == 16 ? BATCH : PARTS };

/* What one vector has drawn. Element m is for the samples that fell on slot m or a later one. */
typedef struct {
    Ints counts[MOST_SLOTS];
    Floats sums[MOST_SLOTS], squares;
} Running;

INLINE void note_in_slots(Running *r, const int32_t *threshold, int slots, NoiseKind kind, Ints x, Floats noise) {
    if (kind != SILENT) r->sums[0] += noise;
    UNROLLED for (int m = 1; m < MOST_SLOTS; m++) if (m < slots) {
        Mask later = above(x, INTS(threshold + (m - 1) * LANES));
        r->counts[m] = tally(r->counts[m], later);
        if (kind != SILENT) r->sums[m] = pick(later, r->sums[m] + noise, r->sums[m]);
    }
}

OUTLINED void note_in_rows(const Outcomes *model, int64_t strip, int part, Ints x, Floats noise, Tally *out) {
    for (int lane = 0; lane < WIDTH; lane++) {
        int64_t j = strip + part * WIDTH + lane;
        if (model->offsets[j] == model->offsets[j + 1]) continue;
        int64_t place = search_row(model, j, x[lane]) - model->offsets[strip];
        out->counts[place] += 1;
        out->sums[place] += noise[lane];
    }
}

OUTLINED void hand_over(const Running *r, int part, int slots, int draws, Tally *out) {
    for (int lane = 0; lane < WIDTH; lane++) {
        double count = 0, sum = 0; /* of the later slots */
        for (int m = slots - 1; m >= 0; m--) {
            int place = m * LANES + part * WIDTH + lane, reached = m ? r->counts[m][lane] : draws;
            out->counts[place] += reached - count;
            out->sums[place] += r->sums[m][lane] - sum;
            count = reached, sum = r->sums[m][lane];
        }
        out->squares[part * WIDTH + lane] += r->squares[lane];
    }
}

INLINE void tally_as(int slots, NoiseKind kind, const Outcomes *model, int64_t strip, int draws, Stream *stream,
                     Tally *out) {
    const Noise noise = noise_of(model->noise_std / out->unit, model->noise_clip / out->unit);
    const int32_t *threshold = slots > 1 ? model->threshold + first_slot(strip, 0, slots) : NULL;
    Generators all = resume(stream);
    Running running[PARTS] = {0};
    int last = (draws + SAMPLE_GROUP - 1) / SAMPLE_GROUP * SAMPLE_GROUP;
    for (int first = 0; first < last; first += AT_ONCE / PARTS) {
        Ints outcome[AT_ONCE], x[AT_ONCE];
        Floats drawn[AT_ONCE] = {0};
        EACH_OF(i, AT_ONCE) {
            outcome[i] = draw_for(slots, &all.parts[i % PARTS]);
            x[i] = kind == SILENT ? ints(0) : draw(&all.parts[i % PARTS]);
        }
        if (kind != SILENT) noise_from(x, AT_ONCE, kind, &noise, drawn);
        EACH_OF(i, AT_ONCE) if (__builtin_expect(first + i / PARTS < draws, 1)) {
            int part = i % PARTS;
            if (kind != SILENT) running[part].squares += drawn[i] * drawn[i];
            if (slots) note_in_slots(&running[part], threshold + part * WIDTH, slots, kind, outcome[i], drawn[i]);
            else note_in_rows(model, strip, part, outcome[i], drawn[i], out);
        }
    }
    /* A copy, since hand_over() indexes it, which would keep the original out of registers. */
    EACH_PART(part) {
        Running finished = running[part];
        hand_over(&finished, part, slots, draws, out);
    }
    suspend(all, stream);
}

/* As in epoch.h, these two only turn run-time choices into constants. */
INLINE void tally_with(NoiseKind kind, const Outcomes *model, int64_t strip, int draws, Stream *stream, Tally *out) {
    if (model->slots == 0) tally_as(0, kind, model, strip, draws, stream, out);
    else if (model->slots == 1) tally_as(1, kind, model, strip, draws, stream, out);
    else if (SPECIALISED && model->slots == 3) tally_as(3, kind, model, strip, draws, stream, out);
    else tally_as(model->slots, kind, model, strip, draws, stream, out);
}

KERNEL void tally_strip(const Outcomes *model, int64_t strip, int draws, Stream *stream, Tally *out) {
    switch (noise_kind(model->noise_std, model->noise_clip)) {
    case SILENT: tally_with(SILENT, model, strip, draws, stream, out); break;
    case MIDDLE_ONLY: tally_with(MIDDLE_ONLY, model, strip, draws, stream, out); break;
    case WHOLE_CURVE: tally_with(WHOLE_CURVE, model, strip, draws, stream, out);
    }
}
