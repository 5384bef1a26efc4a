/* One epoch and uniform Sparsified-K in one, for agents who share a deterministic model and keep no memory.
 *
 * The coins do not depend on the table, so they are tossed first. Every entry still gets its draws, but only
 * those of the entries that are sent are turned into noise. The bits are those of epoch() followed by
 * sparsify_uniform(). Where outcomes are drawn too, picking them one by one costs more than this saves.
 */
#pragma once
#include "noise.h"
#include "sparsify.h"

/* thin_stretch() adds what a block of agents sends of `real` entries from `start` on, at most THIN_STRETCH. */
enum { THIN_STRETCH = 512 };

#if WIDTH == 8
_Static_assert((int)THIN_STRETCH == STRETCH, "the draws are made a stretch at a time");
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

INLINE void thin_stretch(const Epoch *e, const Rule *rule, int64_t start, uint64_t real, NoiseKind kind,
                         const Noise *noise, Stream *sampling, Stream *coins, int count, float *sum, int64_t *sent) {
    const Outcomes *model = e->model;
    const Ints bar = uniform_bar(rule);
    Picked picked;
    Draws draws;
    int64_t entries = (real + STRIDE - 1) / STRIDE * STRIDE, total = 0; /* with the padding */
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
    send_picked(&picked, total, kind, *noise, uniform_gain(rule), sum + start);
}

#elif WIDTH == 16
/* Toss the coins of two strips, and append the draws of the entries that are sent and have a bit in `valid`. */
INLINE int32_t *toss_pair(Generator *coin, Generator *sample, Ints bar, uint32_t valid, Mask *sent, int32_t *next) {
    Ints x = draw(coin);
    EACH_OF(i, 2) {
        Mask mask = above(bar, i ? second_coin(x) : x) & valid >> i * LANES;
        sent[i] = mask, next += append(next, draw(sample), mask);
    }
    return next;
}

/* No places are needed here: the coins' masks pack the draws, and later spread their noise out again. */
INLINE void thin_stretch(const Epoch *e, const Rule *rule, int64_t start, uint64_t real, NoiseKind kind,
                         const Noise *noise, Stream *sampling, Stream *coins, int count, float *sum, int64_t *sent) {
    const Ints bar = uniform_bar(rule);
    const Floats gain = uniform_gain(rule);
    const float *errors = e->errors + start;
    const uint16_t *noisy = e->model->noisy + start / LANES;
    int32_t packed[MOST_TOGETHER * THIN_STRETCH + BATCH * WIDTH] __attribute__((aligned(64))), *next = packed;
    const int32_t *unread[MOST_TOGETHER] = {0};
    Mask masks[MOST_TOGETHER][THIN_STRETCH / LANES];
    for (int agent = 0; agent < count; agent++) {
        Generators coin = resume(coins + agent), sample = resume(sampling + agent);
        Mask *mask = masks[agent];
        unread[agent] = next;
        for (uint64_t pairs = real / (2 * LANES); pairs; pairs--, mask += 2)
            next = toss_pair(coin.parts, sample.parts, bar, UINT32_MAX, mask, next);
        if (real % (2 * LANES))
            next = toss_pair(coin.parts, sample.parts, bar, (1u << real % (2 * LANES)) - 1, mask, next);
        sent[agent] += next - unread[agent];
        suspend(coin, coins + agent), suspend(sample, sampling + agent);
    }
    EACH_IN_BATCH(i) INTS(next + i * WIDTH) = ints(0);
    for (int32_t *at = packed; at < next; at += BATCH * WIDTH) {
        Floats drawn[BATCH];
        noise_from((const Ints *)at, BATCH, kind, noise, drawn);
        EACH_IN_BATCH(i) INTS(at + i * WIDTH) = (Ints)drawn[i];
    }
    for (uint64_t strip = 0; strip * LANES < real; strip++) {
        Floats error = FLOATS(errors + strip * LANES), total = FLOATS(sum + start + strip * LANES);
        EACH_OF(agent, MOST_TOGETHER) if (agent < count) {
            Mask mask = masks[agent][strip];
            Floats drawn = (Floats)INTS(unread[agent]);
            drawn = _mm512_mask_expand_ps(drawn, mask, drawn);
            total = pick(mask, total + pick(noisy[strip], error + drawn, error) * gain, total);
            unread[agent] += __builtin_popcount(mask);
        }
        FLOATS(sum + start + strip * LANES) = total;
    }
}
#endif

#if WIDTH >= 8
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
    memset(sent, 0, count * sizeof *sent);
    for (int64_t start = 0; start < rule->size; start += THIN_STRETCH) {
        int64_t real = rule->size - start < THIN_STRETCH ? rule->size - start : THIN_STRETCH;
        thin_stretch(e, rule, start, real, kind, &noise, sampling, coins, count, sum, sent);
    }
    return 1;
}
#endif
