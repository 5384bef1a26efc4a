/* An epoch's draws on their own. */
#pragma once
#include "noise.h"
#include "outcomes.h"

/* The next states and rewards that epoch() would draw from this stream. */
KERNEL void sample(const Outcomes *model, Stream *stream, int32_t *next, float *reward) {
    Generators g = resume(stream);
    Noise noise = {model->noise_std, model->noise_clip};
    int slots = model->slots;
    EACH_VECTOR(j, part, 0, model->padded) {
        Drawn drawn = slots ? draw_from_slots(model, first_slot(strip, part, slots), slots, &g.parts[part])
                            : draw_from_rows(model, j, &g.parts[part]);
        WORDS(next + j) = drawn.next >> PLACE_BITS;
        FLOATS(reward + j) = add_noise(drawn.reward, model->noisy + j, &g.parts[part], noise_kind(noise), noise);
    }
    suspend(g, stream);
}

INLINE void burn_as(NoiseKind kind, Noise noise, int64_t count, Stream *stream, float *out) {
    Generators g = resume(stream);
    Floats sums[PARTS] = {0};
    EACH_VECTOR(j, part, 0, count) sums[part] += noise_from(draw(&g.parts[part]), kind, noise), (void)j;
    EACH_PART(part) FLOATS(out + part * WIDTH) += sums[part];
    suspend(g, stream);
}

/* Draw an epoch's noise and only add it up, into one strip: the least that any epoch can cost. */
KERNEL void burn(const Outcomes *model, Stream *stream, float *out) {
    Noise noise = {model->noise_std, model->noise_clip};
    if (noise_kind(noise) == MIDDLE_ONLY) burn_as(MIDDLE_ONLY, noise, model->padded, stream, out);
    else burn_as(WHOLE_CURVE, noise, model->padded, stream, out);
}
