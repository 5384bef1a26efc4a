/* Several local epochs of eight agents who share a model, with an agent in each lane: the twin of epoch.h.
 *
 * After the first epoch each agent has values of its own, and on 8 lanes looking those up costs as much as all
 * the rest. With the agents abreast, a lookup is one load, and the Bellman max needs no shuffle.
 */
#pragma once
#include "noise.h"

#if WIDTH == 8
_Static_assert(WIDTH == MOST_TOGETHER, "an agent for each lane");

/* out[i * out_step + k] = in[k * in_step + i], for 8 x 8 numbers. */
INLINE void transpose(const void *in, int64_t in_step, void *out, int64_t out_step) {
    Floats x[8], y[8];
    UNROLLED for (int i = 0; i < 8; i++) {
        const float *half = (const float *)in + i % 4 * in_step + i / 4 * 4;
        x[i] = _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(half)), _mm_loadu_ps(half + 4 * in_step), 1);
    }
    UNROLLED for (int i = 0; i < 8; i += 2) y[i] = evens(x[i], x[i + 1]), y[i + 1] = odds(x[i], x[i + 1]);
    UNROLLED for (int i = 0; i < 8; i++) {
        const Floats *pair = y + i / 4 * 4 + i % 2;
        FLOATS((float *)out + i * out_step) = i & 2 ? odds(pair[0], pair[2]) : evens(pair[0], pair[2]);
    }
}

/* future[s] = gamma max_a q[s, a]. */
INLINE void future_as(int64_t actions, const float *penalty, int64_t states, const Floats *q, float gamma,
                      Floats *future) {
    for (int64_t s = 0; s < states; s++) {
        Floats best = penalty ? q[s * actions] + penalty[s * actions] : q[s * actions];
        for (int64_t j = s * actions + 1; j < (s + 1) * actions; j++)
            best = larger(best, penalty ? q[j] + penalty[j] : q[j]);
        future[s] = gamma * best;
    }
    future[states] = floats(0);
}

enum { ABREAST_STRETCH = 256 };

/* The next draws of each of a strip's LANES generators, in the order of the entries. */
OUTLINED void draw_abreast(Generator generators[LANES], int64_t strips, Ints *out) {
    for (int lane = 0; lane < LANES; lane += 2) {
        Generator one = generators[lane], other = generators[lane + 1];
        _Pragma("GCC unroll 4") for (Ints *at = out + lane; at < out + strips * LANES; at += LANES)
            at[0] = draw(&one), at[1] = draw(&other);
        generators[lane] = one, generators[lane + 1] = other;
    }
}

INLINE Floats target(const Outcomes *model, int64_t at, const Floats *future) {
    return model->reward[at] + future[model->next[at] >> PLACE_BITS];
}

INLINE void epoch_abreast(int slots, NoiseKind kind, const Epoch *e, const Floats *future,
                          Generator generators[LANES], Floats *q) {
    const Outcomes model = *e->model;
    const Floats rate = floats(e->rate);
    const Noise noise = noise_of(e->rate * model.noise_std, e->rate * model.noise_clip);
    const int each = (slots != 1) + (kind != SILENT);
    Ints made[2 * ABREAST_STRETCH] __attribute__((aligned(64)));
    for (int64_t start = 0; start < model.padded; start += ABREAST_STRETCH) {
        int64_t end = model.padded - start < ABREAST_STRETCH ? model.padded : start + ABREAST_STRETCH;
        draw_abreast(generators, (end - start) / LANES * each, made);
        for (int64_t first = start; first < end && first < model.size; first += BATCH) {
            int64_t lane = (uint64_t)first % LANES, strip = first - lane;
            const Ints *picks = made + (strip - start) * each + lane;
            Floats drawn[BATCH];
            if (kind != SILENT) {
                noise_from(picks + (each - 1) * LANES, BATCH, kind, &noise, drawn);
                unsigned quiet = ~model.noisy[(uint64_t)first / LANES] >> lane;
                if (__builtin_expect(quiet % (1 << BATCH), 0))
                    EACH_IN_BATCH(i) if (quiet >> i & 1) drawn[i] = floats(0);
            }
            EACH_IN_BATCH(i) {
                int64_t at = strip * slots + lane + i;
                Floats chosen = target(&model, at, future);
                for (int m = 1; m < slots; m++, at += LANES) {
                    Mask later = above(picks[i], ints(model.threshold[at]));
                    chosen = pick(later, target(&model, at + LANES, future), chosen);
                }
                Floats step = rate * (chosen - q[first + i]);
                q[first + i] += kind == SILENT ? step : step + drawn[i];
            }
        }
    }
}

INLINE void abreast_with(NoiseKind kind, const Epoch *e, const Floats *future, Generator *generators, Floats *q) {
    int slots = e->model->slots;
    if (slots == 1) epoch_abreast(1, kind, e, future, generators, q);
    else if (slots == 3 && kind != WHOLE_CURVE) epoch_abreast(3, kind, e, future, generators, q);
    else epoch_abreast(slots, kind, e, future, generators, q);
}

KERNEL void epochs_abreast(const Epoch *e, int64_t epochs, const Stream *streams, float *work, float *tables) {
    const Outcomes *model = e->model;
    Floats *q = (Floats *)work, *future = (Floats *)tables; /* which is free until the end */
    Generator generators[LANES] __attribute__((aligned(64)));
    for (int word = 0; word < 4; word++) EACH_PART(part)
        transpose(streams->words[word] + part * WIDTH, 4 * LANES, &generators[part * WIDTH].a + word, 4 * WIDTH);
    for (int64_t j = 0; j < model->padded; j++) q[j] = floats(e->q[j]);
    while (epochs--) {
        if (!model->penalty && model->actions == 4) future_as(4, NULL, model->states, q, e->gamma, future);
        else future_as(model->actions, model->penalty, model->states, q, e->gamma, future);
        switch (noise_kind(model->noise_std, model->noise_clip)) {
        case SILENT: abreast_with(SILENT, e, future, generators, q); break;
        case MIDDLE_ONLY: abreast_with(MIDDLE_ONLY, e, future, generators, q); break;
        case WHOLE_CURVE: abreast_with(WHOLE_CURVE, e, future, generators, q);
        }
    }
    for (int64_t j = 0; j < model->padded; j += WIDTH) transpose(q + j, WIDTH, tables + j, model->padded);
}
#endif
