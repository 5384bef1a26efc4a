/* An epoch's draws on their own. */
#pragma once
#include "noise.h"
#include "outcomes.h"

/* The next states and rewards that epoch() would draw from this stream. */
KERNEL void sample(const Outcomes *model, Stream *stream, int32_t *next, float *reward) {
    Generators all = resume(stream);
    NoiseKind kind = noise_kind(model->noise_std, model->noise_clip);
    Noise noise = noise_of(kind, model->noise_std, model->noise_clip, 1);
    for (int64_t first = 0; first < model->padded; first += STRIDE) for (int part = 0; part < PARTS; part++) {
        Generator *g = &all.parts[part];
        NoiseDraws draws = draw_noise(kind, g);
        Floats rewards[BATCH];
        EACH_IN_BATCH(i) {
            int64_t strip = first + i * LANES;
            Drawn drawn = draw_outcome(model, strip, part, model->slots, draw_for(model->slots, g));
            WORDS(next + strip + part * WIDTH) = drawn.next >> PLACE_BITS;
            rewards[i] = drawn.reward;
        }
        add_noise(kind, &noise, draws, model, first, part, rewards);
        EACH_IN_BATCH(i) FLOATS(reward + first + i * LANES + part * WIDTH) = rewards[i];
    }
    suspend(all, stream);
}

/* A stream's bits as they come, for a statistical battery. */
KERNEL void raw_draws(Stream *stream, int64_t count, int32_t *out) {
    Generators all = resume(stream);
    EACH_VECTOR(j, part, 0, count) INTS(out + j) = draw(&all.parts[part]);
    suspend(all, stream);
}
