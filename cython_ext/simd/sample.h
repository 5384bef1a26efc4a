/* An epoch's draws on their own. */
#pragma once
#include "noise.h"
#include "outcomes.h"

/* The next states and rewards that epoch() would draw from this stream. */
KERNEL void sample(const Outcomes *model, Stream *stream, int32_t *next, float *reward) {
    Generators all = resume(stream);
    NoiseKind kind = noise_kind(model->noise_std, model->noise_clip);
    Noise noise = noise_of(model->noise_std, model->noise_clip);
    for (int64_t first = 0; first < model->padded; first += BATCH * WIDTH) {
        Ints x[BATCH];
        EACH_IN_BATCH(i) {
            Generator *g = &all.parts[i % PARTS];
            Drawn drawn = draw_outcome(model, first + i / PARTS * LANES, i % PARTS, model->slots,
                                       draw_for(model->slots, g));
            WORDS(next + first + i * WIDTH) = drawn.next >> PLACE_BITS;
            FLOATS(reward + first + i * WIDTH) = drawn.reward;
            x[i] = kind == SILENT ? ints(0) : draw(g);
        }
        add_noise(model, first, x, kind, &noise, (Floats *)(reward + first));
    }
    suspend(all, stream);
}

INLINE void burn_as(NoiseKind kind, const Outcomes *model, Stream *stream, float *out) {
    Noise noise = noise_of(model->noise_std, model->noise_clip);
    Draws draws;
    for (int64_t left = model->padded; left > 0; left -= STRETCH) {
        int64_t entries = left < STRETCH ? left : STRETCH;
        begin_stretch(&draws, stream, entries, 1);
        for (int64_t first = 0; first < entries; first += BATCH * WIDTH) {
            Ints x[BATCH];
            Floats drawn[BATCH];
            EACH_IN_BATCH(i) x[i] = next_draw(&draws, first + i / PARTS * LANES, i % PARTS, 1, 0);
            noise_from(x, BATCH, kind, &noise, drawn);
            EACH_IN_BATCH(i) *(volatile Floats *)(out + i * WIDTH) = drawn[i];
        }
        end_stretch(&draws, stream);
    }
}

/* Draw an epoch's noise, over and over into STRIDE floats: the least that any epoch can cost. */
KERNEL void burn(const Outcomes *model, Stream *stream, float *out) {
    if (noise_kind(model->noise_std, model->noise_clip) == MIDDLE_ONLY) burn_as(MIDDLE_ONLY, model, stream, out);
    else burn_as(WHOLE_CURVE, model, stream, out);
}
