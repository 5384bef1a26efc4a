/* Drawing many samples of one strip's pairs, and keeping only their counts and sums.
 *
 * Samples are drawn a batch at a time, first the noise and then the outcomes; the last batch may be used only in
 * part. Each lane adds up its samples in the order drawn, so the sums do not depend on WIDTH.
 */
#pragma once
#include "noise.h"
#include "outcomes.h"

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
    const Noise noise = noise_of(kind, model->noise_std, model->noise_clip, 1.0 / out->unit);
    Generators all = resume(stream);
    for (int part = 0; part < PARTS; part++) {
        const int32_t *threshold = slots > 1 ? model->threshold + first_slot(strip, part, slots) : NULL;
        Generator g = all.parts[part];
        Running running = {0};
        for (int first = 0; first < draws; first += BATCH) {
            Floats samples[BATCH] = {{0}};
            if (kind != SILENT) noise_samples(kind, &noise, draw_noise(kind, &g), samples);
            EACH_IN_BATCH(i) if (__builtin_expect(first + i < draws, 1)) {
                Ints outcome = draw_for(slots, &g);
                Floats drawn = samples[i] * noise.unit;
                if (kind != SILENT) running.squares += drawn * drawn;
                if (slots) note_in_slots(&running, threshold, slots, kind, outcome, drawn);
                else note_in_rows(model, strip, part, outcome, drawn, out);
            }
        }
        /* A copy, since hand_over() indexes it, which would keep the original out of registers. */
        Running finished = running;
        hand_over(&finished, part, slots, draws, out);
        all.parts[part] = g;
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
    case COARSE: tally_with(COARSE, model, strip, draws, stream, out); break;
    case FINE: tally_with(FINE, model, strip, draws, stream, out);
    }
}
