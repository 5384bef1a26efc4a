/* One epoch and uniform Sparsified-K in one, for agents who share a deterministic model and keep no memory.
 *
 * The coins do not depend on the table, so they are tossed first. Every entry still gets its draws, but only
 * those of the entries that are sent are turned into noise. The bits are those of epoch() followed by
 * sparsify_uniform(). Where outcomes are drawn too, picking them one by one costs more than this saves.
 */
#pragma once
#include "noise.h"
#include "sparsify.h"

#if WIDTH == 8
typedef uint16_t Places __attribute__((vector_size(2 * WIDTH), aligned(2)));

/* The numbers of a mask's set lanes, 16 bits each. */
#define WIDE_ORDER(m) ORDER_AS(__uint128_t, 16, m)
static const __uint128_t WIDE_ORDERS[256] = FOR_MASKS(WIDE_ORDER);

/* What a block of agents sends of one stretch, agent after agent. Places are counted from the stretch's start. */
enum { MOST_PICKED = MOST_TOGETHER * STRETCH + BATCH * WIDTH };
typedef struct {
    float steps[MOST_PICKED] __attribute__((aligned(64)));
    int32_t draws[MOST_PICKED];
    uint16_t places[MOST_PICKED];
} Picked;

/* Toss the coins of two strips, and append the places of those that come up and have a bit in `valid`. */
INLINE uint16_t *toss_pair(Generators *all, Ints bar, uint32_t valid, Places *first, uint16_t *next) {
    Ints x[PARTS];
    EACH_PART(part) x[part] = draw(&all->parts[part]);
    EACH_OF(i, 2) EACH_PART(part) {
        uint64_t sent = mask_bits(above(bar, i ? second_coin(x[part]) : x[part]));
        if (~valid) sent &= valid >> (i * LANES + part * WIDTH);
        *(Places *)next = (Places)WIDE_ORDERS[sent] + *first;
        next += __builtin_popcountll(sent), *first += WIDTH;
    }
    return next;
}

/* Write the places of those of the next entries whose coins come up, and count them. */
OUTLINED int64_t toss_places(Stream *coins, uint64_t entries, Ints bar, uint16_t *places) {
    Generators all = resume(coins);
    Places first = {0};
    uint16_t *next = places;
    _Pragma("GCC unroll 2") for (uint64_t pairs = entries / (2 * LANES); pairs; pairs--)
        next = toss_pair(&all, bar, UINT32_MAX, &first, next);
    if (entries % (2 * LANES)) next = toss_pair(&all, bar, (1u << entries % (2 * LANES)) - 1, &first, next);
    suspend(all, coins);
    *(Places *)next = (Places){0}; /* pick_out() goes on to a whole group */
    return next - places;
}

/* For the places from..to, fetch the error and the draw. Both are copied as volatile integers, or the compiler
 * would gather them into vectors, which takes longer. */
OUTLINED void pick_out(const float *errors, const int32_t *made, int64_t from, int64_t to, Picked *picked) {
    volatile int32_t *steps = (int32_t *)picked->steps + from, *draws = picked->draws + from;
    for (const uint16_t *at = picked->places + from; at < picked->places + to; at += WIDTH) EACH_OF(i, WIDTH) {
        uint64_t place = at[i];
        *steps++ = ((const int32_t *)errors)[place], *draws++ = made[place];
    }
}

OUTLINED void send_picked(Picked *picked, int64_t count, NoiseKind kind, Noise noise, Floats gain, float *sum) {
    EACH_IN_BATCH(i) INTS(picked->draws + count + i * WIDTH) = INTS(picked->steps + count + i * WIDTH) = ints(0);
    for (int64_t first = 0; first < count; first += BATCH * WIDTH) {
        Floats drawn[BATCH], *steps = (Floats *)(picked->steps + first);
        noise_from((const Ints *)(picked->draws + first), BATCH, kind, &noise, drawn);
        EACH_IN_BATCH(i) steps[i] = (steps[i] + drawn[i]) * gain;
    }
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; i++) sum[picked->places[i]] += picked->steps[i];
}

/* Whether no error and its noise can add up to infinity, which would have to reach the sum even if not sent. */
INLINE int stays_finite(const Epoch *e) {
    Ints largest = {0};
    EACH_VECTOR(j, part, 0, e->model->padded) largest = larger_ints(largest, magnitude(FLOATS(e->errors + j)));
    return !mask_bits(above(largest, (Ints)floats(1e38f))) && fabsf(e->rate * e->model->noise_std) < 1e36f;
}

KERNEL int thinned_epoch(const Epoch *e, const Rule *rule, Stream *sampling, Stream *coins, int count, float *sum,
                         int64_t *sent) {
    const Outcomes *model = e->model;
    const NoiseKind kind = noise_kind(model->noise_std, model->noise_clip);
    if (model->slots != 1 || kind == SILENT || !stays_finite(e)) return 0;
    const Noise noise = noise_of(e->rate * model->noise_std, e->rate * model->noise_clip);
    const Ints bar = uniform_bar(rule);
    Picked picked;
    Draws draws;
    memset(sent, 0, count * sizeof *sent);
    for (int64_t start = 0; start < model->padded; start += STRETCH) {
        int64_t entries = model->padded - start < STRETCH ? model->padded - start : STRETCH, total = 0;
        int64_t real = rule->size - start < STRETCH ? rule->size - start : STRETCH; /* without the padding */
        const uint16_t *noisy = model->noisy + start / LANES;
        uint32_t quiet = 0; /* the strips in which some pair gets no noise */
        _Static_assert(STRETCH / LANES <= 32, "a bit for each strip");
        for (int strip = 0; strip < entries / LANES; strip++) quiet |= (uint32_t)(noisy[strip] != UINT16_MAX) << strip;
        for (int agent = 0; agent < count; agent++) {
            int64_t found = toss_places(coins + agent, real, bar, picked.places + total);
            begin_stretch(&draws, sampling + agent, entries, 1);
            for (uint32_t left = quiet; left; left &= left - 1) EACH_PART(part) { /* a draw of 0 is a noise of 0 */
                int strip = __builtin_ctz(left);
                INTS(draws.made + strip * LANES + part * WIDTH) &= from_bits(noisy + strip, part);
            }
            pick_out(e->errors + start, draws.made, total, total + found, &picked);
            total += found, sent[agent] += found;
        }
        send_picked(&picked, total, kind, noise, uniform_gain(rule), sum + start);
    }
    return 1;
}
#endif
