/* The first epochs of several agents who share a deterministic model with coarse noise, as on the paper's maps.
 *
 * Each step is then a known error plus noise, so nearly all the time goes into drawing. A generator's draws wait
 * for each other, so two generators run side by side here: those of two agents.
 */
#pragma once
#include "noise.h"
#include "norms.h"
#include "sparsify.h"

/* On narrow vectors one part of the strips is finished before the next, so many entries at a time. */
enum { STRETCH = PARTS > 1 ? 1024 : 1 << 30, PAIR = 2 };

KERNEL int is_noise_alone(const Outcomes *model) {
    return model->slots == 1 && noise_kind(model->noise_std, model->noise_clip) == COARSE;
}

/* One part of the steps of the stride at `first`, from two vectors of coarse normals. */
INLINE void noisy_steps(const Outcomes *model, const Noise *noise, const float *errors, const Shorts z[2], int64_t first,
                        int part, Floats steps[BATCH]) {
    EACH_IN_BATCH(i) steps[i] = FLOATS(errors + first + i * LANES + part * WIDTH);
    add_noise(COARSE, noise, (NoiseDraws){{(Ints)z[0], (Ints)z[1]}}, model, first, part, steps);
}

INLINE void add_batch(float *table, int64_t first, int part, Floats steps[BATCH]) {
    EACH_IN_BATCH(i) FLOATS(table + first + i * LANES + part * WIDTH) += steps[i];
}

INLINE void add_noisy_steps(int agents, const Outcomes *model, const Noise *noise, const float *errors, Span span,
                            int part, Stream *streams, float *const *tables) {
    Generator g[PAIR];
    Shorts next[2 * PAIR], z[2 * PAIR];
    float *own[PAIR];
    EACH_OF(a, agents) g[a] = resume_part(streams + a, part), own[a] = tables[a];
    EACH_OF(i, 2) EACH_OF(a, agents) next[2 * a + i] = (Shorts)draw(g + a);
    for (int64_t first = span.first; first < span.last; first += STRIDE) {
        EACH_OF(i, 2 * agents) z[i] = next[i];
        coarse_normals(z, 2 * agents);
        if (first + STRIDE < span.last) EACH_OF(i, 2) EACH_OF(a, agents) next[2 * a + i] = (Shorts)draw(g + a);
        EACH_OF(a, agents) {
            Floats steps[BATCH];
            noisy_steps(model, noise, errors, z + 2 * a, first, part, steps);
            add_batch(own[a], first, part, steps);
        }
    }
    EACH_OF(a, agents) suspend_part(g[a], streams + a, part);
}

INLINE Span stretch_at(int64_t start, int64_t padded) {
    return (Span){start, padded - start < STRETCH ? padded : start + STRETCH};
}

KERNEL void noisy_epochs(const Epoch *e, int count, Stream *streams, float *const *tables) {
    const Outcomes model = *e->model;
    const Noise noise = noise_of(COARSE, model.noise_std, model.noise_clip, e->rate);
    for (int agent = 0; agent < count; agent += PAIR)
        for (int64_t start = 0; start < model.padded; start += STRETCH) for (int part = 0; part < PARTS; part++) {
            Span span = stretch_at(start, model.padded);
            if (agent + PAIR <= count)
                add_noisy_steps(PAIR, &model, &noise, e->errors, span, part, streams + agent, tables + agent);
            else add_noisy_steps(1, &model, &noise, e->errors, span, part, streams + agent, tables + agent);
        }
}

/* Coins are tossed for so many entries before their noise is drawn, since the registers cannot hold both. */
enum { TOSSED = 512 };
typedef Mask Tosses[TOSSED / WIDTH];

/* Toss an agent's coins for a span, note in `sent` which come up, and return how many do in each lane. */
INLINE Ints toss_span(const Chance *chance, Span span, Stream *coins, Mask *sent) {
    Generators all = resume(coins);
    Ints count = {0};
    for (int64_t first = span.first; first < span.last; first += STRIDE) EACH_PART(part) {
        Mask batch[BATCH];
        toss(chance, &all.parts[part], first, part, batch);
        EACH_IN_BATCH(i) *sent++ = batch[i], count = tally(count, batch[i]);
    }
    suspend(all, coins);
    return count;
}

INLINE void add_sparse_steps(int agents, const Outcomes *model, const Noise *noise, Floats gain, const float *errors,
                             Span span, int part, Stream *streams, Tosses *sent, float *sum) {
    Generator g[PAIR];
    EACH_OF(a, agents) g[a] = resume_part(streams + a, part);
    for (int64_t first = span.first, at = part * BATCH; first < span.last; first += STRIDE, at += PARTS * BATCH) {
        Shorts z[2 * PAIR];
        EACH_OF(i, 2) EACH_OF(a, agents) z[2 * a + i] = (Shorts)draw(g + a);
        coarse_normals(z, 2 * agents);
        EACH_OF(a, agents) {
            Floats steps[BATCH], *total = (Floats *)(sum + first) + part;
            noisy_steps(model, noise, errors, z + 2 * a, first, part, steps);
            EACH_IN_BATCH(i) total[i * PARTS] = add_where(total[i * PARTS], sent[a][at + i], steps[i] * gain);
        }
    }
    EACH_OF(a, agents) suspend_part(g[a], streams + a, part);
}

/* Whether no error and its noise can add up to infinity, which would have to reach the sum even if not sent. */
INLINE int stays_finite(const Epoch *e) {
    return largest_magnitude(e->errors, e->model->padded) < 1e38f && fabsf(e->rate * e->model->noise_std) < 1e38f;
}

KERNEL int sparsified_epochs(const Epoch *e, const Rule *rule, int count, Stream *sampling, Stream *coins, float *sum,
                             int64_t *sent) {
    if (!stays_finite(e)) return 0;
    const Outcomes model = *e->model;
    const Noise noise = noise_of(COARSE, model.noise_std, model.noise_clip, e->rate);
    const Chance chance = chance_of(rule);
    Tosses tosses[PAIR] __attribute__((aligned(64)));
    memset(sent, 0, count * sizeof(*sent));
    for (int agent = 0; agent < count; agent += PAIR) for (int64_t start = 0; start < model.padded; start += TOSSED) {
        Span span = {start, model.padded - start < TOSSED ? model.padded : start + TOSSED};
        int agents = agent + PAIR <= count ? PAIR : 1;
        for (int a = 0; a < agents; a++) sent[agent + a] += lane_sum(toss_span(&chance, span, coins + agent + a, tosses[a]));
        for (int part = 0; part < PARTS; part++)
            if (agents == PAIR)
                add_sparse_steps(PAIR, &model, &noise, chance.gain, e->errors, span, part, sampling + agent, tosses, sum);
            else add_sparse_steps(1, &model, &noise, chance.gain, e->errors, span, part, sampling + agent, tosses, sum);
    }
    return 1;
}
