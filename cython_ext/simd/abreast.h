/* Several local epochs of a block of agents who share a model, with one agent in each lane: the twin of epoch.h.
 *
 * After the first epoch each agent has values of its own, and on 8 lanes looking those up costs as much as all the
 * rest. With the agents abreast, an entry of the table is a whole vector: a lookup is one load, wherever the next
 * state lies, and the Bellman max needs no shuffle. Each agent gets the very draws that epoch() would give it.
 */
#pragma once
#include "noise.h"

#define HAS_ABREAST (WIDTH == 8)
#if HAS_ABREAST
_Static_assert(WIDTH == BLOCK, "an agent for each lane");
_Static_assert(sizeof(Floats) == 1 << PLACE_BITS, "a next state without its place is an offset in bytes");

/* Draws are made for a segment of the table at a time. In a stride, each generator gives at most MOST_DRAWS. */
enum { SEGMENT = 512, MOST_DRAWS = 2 * BATCH };
typedef Ints StrideDraws[MOST_DRAWS][LANES];

/* out[i * out_step + k] = in[k * in_step + i], for 8 x 8 numbers. */
INLINE void transpose(const void *in, int64_t in_step, void *out, int64_t out_step) {
    Floats x[8], y[8];
    EACH_OF(i, 8) {
        const float *half = (const float *)in + i % 4 * in_step + i / 4 * 4;
        x[i] = _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(half)), _mm_loadu_ps(half + 4 * in_step), 1);
    }
    EACH_OF(i, 4) y[2 * i] = evens(x[2 * i], x[2 * i + 1]), y[2 * i + 1] = odds(x[2 * i], x[2 * i + 1]);
    EACH_OF(i, 8) {
        const Floats *pair = y + i / 4 * 4 + i % 2;
        FLOATS((float *)out + i * out_step) = i & 2 ? odds(pair[0], pair[2]) : evens(pair[0], pair[2]);
    }
}

INLINE void values_abreast(int64_t actions, const float *penalty, int64_t states, const Floats *q, Floats *values) {
    for (int64_t s = 0, j = 0; s < states; s++, j += actions) {
        Floats best = penalty ? q[j] + penalty[j] : q[j];
        _Pragma("GCC unroll 4") for (int64_t a = 1; a < actions; a++)
            best = larger(best, penalty ? q[j + a] + penalty[j + a] : q[j + a]);
        values[s] = best;
    }
}

INLINE int noise_draws_of(NoiseKind kind) { return kind == FINE ? BATCH : kind == COARSE ? BATCH / 2 : 0; }

/* Let each lane's generators give `each` draws for each stride. Two go side by side, so that neither waits. */
INLINE void draw_abreast(int each, Generator generators[LANES], int64_t strides, StrideDraws *out) {
    for (int lane = 0; each && lane < LANES; lane += 2) {
        Generator one = generators[lane], other = generators[lane + 1];
        for (int64_t stride = 0; stride < strides; stride++)
            EACH_OF(i, each) out[stride][i][lane] = draw(&one), out[stride][i][lane + 1] = draw(&other);
        generators[lane] = one, generators[lane + 1] = other;
    }
}

/* The noise of four entries from `lane` on, in strip `strip` of a stride, and of the same four in the next strip.
 * In epoch(), the draws of four lanes hold eight coarse samples in this very order. */
INLINE void noise_abreast(NoiseKind kind, const Noise *noise, StrideDraws draws, int strip, int lane, Floats out[8]) {
    if (kind == COARSE) {
        Shorts z[4], fraction = shorts(COARSE_FRACTION);
        EACH_OF(i, 4) z[i] = (Shorts)draws[strip / 2][lane + i];
        coarse_normals(z, 4);
        EACH_OF(i, 4) {
            out[2 * i] = to_floats((Ints)_mm256_blend_epi16((__m256i)swap_halves((Ints)z[i]), (__m256i)fraction, 0x55));
            out[2 * i + 1] = to_floats((Ints)_mm256_blend_epi16((__m256i)z[i], (__m256i)fraction, 0x55));
        }
    } else {
        for (int i = 0; i < 8; i++) out[i] = fine_normal(draws[strip + i / 4][lane + i % 4]);
    }
    if (__builtin_expect(noise->needs_clamp, kind == FINE)) EACH_OF(i, 8) out[i] = clamp(out[i], noise->limit);
}

/* r + gamma V(s') of the outcome in the slot `at`. */
INLINE Floats target_abreast(const Epoch *e, const Outcomes *model, int64_t at) {
    uint32_t offset = model->next[at] >> PLACE_BITS << PLACE_BITS;
    return fused(floats(e->gamma), FLOATS((const char *)e->values + offset), floats(model->reward[at]));
}

/* Update four entries from `lane` on, in the strip that starts at entry `strip`. */
INLINE void step_abreast(int slots, NoiseKind kind, const Epoch *e, const Outcomes *model, const Noise *noise,
                         int64_t strip, int lane, const Ints *picks, Floats samples[4]) {
    Floats *q = (Floats *)e->out + strip + lane;
    unsigned quiet = ~model->noisy[(uint64_t)strip / LANES] >> lane & 15;
    if (kind != SILENT && __builtin_expect(quiet, 0)) EACH_OF(i, 4) if (quiet >> i & 1) samples[i] = floats(0);
    EACH_OF(i, 4) {
        int64_t at = strip * slots + lane + i;
        Floats target = target_abreast(e, model, at);
        for (int m = 1; m < slots; m++, at += LANES)
            target = pick(above(picks[i], ints(model->threshold[at])), target_abreast(e, model, at + LANES), target);
        Floats step = e->rate * (target - q[i]);
        q[i] += kind == SILENT ? step : fused(samples[i], noise->unit, step);
    }
}

/* Here `out` holds the tables and `values` their values, a vector for each entry or state. */
INLINE void epoch_abreast(int slots, NoiseKind kind, const Epoch *given, Generator generators[LANES]) {
    const Epoch e = *given;
    const Outcomes model = *e.model;
    const Noise noise = noise_of(kind, model.noise_std, model.noise_clip, e.rate);
    StrideDraws made[SEGMENT / STRIDE] __attribute__((aligned(64)));
    for (int64_t start = 0; start < model.padded; start += SEGMENT) {
        int64_t strides = (model.padded - start < SEGMENT ? model.padded - start : SEGMENT) / STRIDE;
        draw_abreast(noise_draws_of(kind) + (slots > 1 ? BATCH : 0), generators, strides, made);
        for (int64_t stride = 0; stride < strides; stride++) for (int strip = 0; strip < BATCH; strip += 2) {
            int64_t first = start + stride * STRIDE + strip * LANES;
            for (int lane = 0; lane < LANES && first + lane < model.size; lane += 4) {
                Floats samples[8];
                if (kind != SILENT) noise_abreast(kind, &noise, made[stride], strip, lane, samples);
                EACH_OF(i, 2) {
                    const Ints *picks = made[stride][noise_draws_of(kind) + strip + i] + lane;
                    step_abreast(slots, kind, &e, &model, &noise, first + i * LANES, lane, picks, samples + 4 * i);
                }
            }
        }
    }
}

/* As in epoch.h, this only turns run-time choices into constants. */
INLINE void abreast_with(NoiseKind kind, const Epoch *e, Generator generators[LANES]) {
    int slots = e->model->slots;
    if (slots == 1) epoch_abreast(1, kind, e, generators);
    else if (slots == 3 && kind != FINE) epoch_abreast(3, kind, e, generators);
    else if (slots > 1) epoch_abreast(slots, kind, e, generators);
}

KERNEL void epochs_abreast(const Epoch *first, int64_t epochs, const Stream *streams, float *work, float *tables) {
    const Outcomes *model = first->model;
    Floats *q = (Floats *)work, *values = (Floats *)tables; /* which are free until the end */
    const Epoch e = {.model = model, .values = tables, .gamma = first->gamma, .rate = first->rate, .out = work};
    Generator generators[LANES] __attribute__((aligned(64)));
    for (int word = 0; word < 4; word++) EACH_PART(part)
        transpose(streams->words[word] + part * WIDTH, 4 * LANES, (Words *)(generators + part * WIDTH) + word, 4 * WIDTH);
    for (int64_t j = 0; j < model->padded; j++) q[j] = floats(first->q[j]);
    values[model->states] = floats(0);
    while (epochs--) {
        if (!model->penalty && model->actions == 4) values_abreast(4, NULL, model->states, q, values);
        else values_abreast(model->actions, model->penalty, model->states, q, values);
        switch (noise_kind(model->noise_std, model->noise_clip)) {
        case SILENT: abreast_with(SILENT, &e, generators); break;
        case COARSE: abreast_with(COARSE, &e, generators); break;
        case FINE: abreast_with(FINE, &e, generators);
        }
    }
    for (int64_t j = 0; j < model->padded; j += WIDTH) transpose(q + j, WIDTH, tables + j, model->padded);
}
#endif
