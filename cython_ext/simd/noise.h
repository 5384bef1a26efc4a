/* Reward noise, clip(N(0, std^2), +-clip), by the inverse of the normal distribution function.
 *
 * A draw stands for a number u in (-1, 1), and z = sqrt(2) erfinv(u) is standard normal. There are two ways:
 *
 *   COARSE   For noise that is clipped at one deviation or less, as a NoisyGrid's is. A sample takes 16 random
 *            bits, and lies within 1e-4 deviations of its quantile.
 *   FINE     For all other noise. A sample takes 32 bits, lies within 1e-5 deviations, and reaches 6.3 of them.
 */
#pragma once
#include "elementary.h"
#include "random.h"

typedef enum { SILENT, COARSE, FINE } NoiseKind;

/* Samples are drawn in a unit of their own, and scaled as they are added. */
typedef struct {
    Floats unit, limit;
    int needs_clamp;
} Noise;

/* The COARSE unit is 2^-31 deviations, times a learning rate. It would underflow for the smallest deviations. */
INLINE NoiseKind noise_kind(float std, float clip) {
    if (std == 0 || clip == 0) return SILENT;
    return clip <= std && std > 1e-15f ? COARSE : FINE;
}

/* For samples that are to be multiplied by `scale`. */
INLINE Noise noise_of(NoiseKind kind, float std, float clip, double scale) {
    float deviation = kind == COARSE ? 0x1p31f : 1; /* in the unit */
    int needs_clamp = kind == FINE || clip < std;
    return (Noise){floats(scale * std / deviation), floats(needs_clamp ? clip / std * deviation : 0), needs_clamp};
}

/* Turn `count` vectors of draws u into z = u + u p(u^2), in fixed point where 2^15 is 1. The last addition saturates
 * at +-1, which is the clip. The cubic p was searched for the least error over all 65,536 draws: 7.4e-5. */
INLINE void coarse_normals(Shorts *u, int count) {
    Shorts square[BATCH], p[BATCH];
    EACH_OF(i, count) square[i] = times(u[i], shorts(22807));
    EACH_OF(i, count) square[i] = times(square[i], u[i]);
    EACH_OF(i, count) p[i] = times(square[i] + 5609, square[i]);
    EACH_OF(i, count) p[i] = times(saturated_sum(p[i], shorts(16150)), square[i]);
    EACH_OF(i, count) p[i] = times(p[i] + 8281, u[i]);
    EACH_OF(i, count) u[i] = saturated_sum(p[i], u[i]);
}

/* A short reaches further down than up, so the mean of those is -0.6586. This fraction of 2^16, in the low half
 * of each word, brings the mean to 0. */
enum { COARSE_FRACTION = (int16_t)43160 };

/* Two vectors of samples from one of coarse normals. */
INLINE void unpack_coarse(Shorts z, Floats out[2]) {
    Shorts fraction = shorts(COARSE_FRACTION);
    EACH_OF(half, 2) out[half] = to_floats(interleave(fraction, z, half));
}

/* Minimax fits of z / u. With w = -log(1 - u^2), the variable of Giles (2011), they are in w - 3 for w <= 6, and
 * in sqrt(w) - 3.5 above. */
static const float BODY[] = {2.29603515f,      0.341718311f,     -0.00811515409f, -0.00118468103f, 0.000276127716f,
                             -1.70522169e-05f, -2.59524987e-06f, 4.87521125e-07f, -1.08853314e-08f};
static const float TAIL[] = {4.71708842f,    1.4246306f,      0.00465537618f,  -0.00288018244f,
                             0.00144436272f, -0.00104849442f, 0.000779932055f, -0.000259845668f};

BULKY Floats fine_normal(Ints x) {
    /* t = 1 - |u| is taken from the integer, where it is still exact far out in the tails. */
    Floats u = to_floats(x) * 0x1p-31f;
    Floats t = (to_floats(INT32_MAX - (x ^ x >> 31)) + 0.5f) * 0x1p-31f;
    Floats w = -logarithm(t * (2.0f - t)), ratio = POLYNOMIAL(w - 3.0f, BODY);
    Mask far = less(floats(6), w);
    if (__builtin_expect(mask_bits(far), 0)) ratio = pick(far, POLYNOMIAL(root(w) - 3.5f, TAIL), ratio);
    return u * ratio;
}

/* The draws for a batch of samples. COARSE ones are shaped already, which takes long enough to be worth
 * beginning a batch early. */
typedef struct { Ints vectors[BATCH]; } NoiseDraws;

INLINE NoiseDraws draw_noise(NoiseKind kind, Generator *g) {
    NoiseDraws draws = {{{0}}};
    EACH_IN_BATCH(i) if (kind == FINE || (kind == COARSE && i < BATCH / 2)) draws.vectors[i] = draw(g);
    if (kind == COARSE) coarse_normals((Shorts *)draws.vectors, BATCH / 2);
    return draws;
}

/* The samples that they stand for, in the noise's unit. */
INLINE void noise_samples(NoiseKind kind, const Noise *noise, NoiseDraws draws, Floats out[BATCH]) {
    if (kind == COARSE) EACH_OF(i, BATCH / 2) unpack_coarse((Shorts)draws.vectors[i], out + 2 * i);
    else EACH_IN_BATCH(i) out[i] = fine_normal(draws.vectors[i]);
    if (__builtin_expect(noise->needs_clamp, kind == FINE)) EACH_IN_BATCH(i) out[i] = clamp(out[i], noise->limit);
}

/* Add the samples to one part of the stride that starts at entry `first`, for the pairs that get noise. */
INLINE void add_noise(NoiseKind kind, const Noise *noise, NoiseDraws draws, const Outcomes *model, int64_t first,
                      int part, Floats sums[BATCH]) {
    if (kind == SILENT) return;
    Floats samples[BATCH];
    noise_samples(kind, noise, draws, samples);
    const uint16_t *noisy = model->noisy + (uint64_t)first / LANES;
    uint64_t all_four;
    memcpy(&all_four, noisy, sizeof(all_four));
    if (__builtin_expect(all_four != UINT64_MAX, 0))
        EACH_IN_BATCH(i) samples[i] = pick(from_bits(noisy + i, part), samples[i], floats(0));
    EACH_IN_BATCH(i) sums[i] = fused(samples[i], noise->unit, sums[i]);
}

/* The noise that each uniform int32 stands for. COARSE noise takes its high half. */
KERNEL void normal_quantiles(const int32_t *draws, int64_t count, float std, float clip, float *out) {
    NoiseKind kind = noise_kind(std, clip);
    Noise noise = noise_of(kind, std, clip, 1);
    for (int64_t j = 0; j < count; j += BATCH * WIDTH) {
        const Ints *x = (const Ints *)(draws + j);
        NoiseDraws given = {{x[0], x[1], x[2], x[3]}};
        if (kind == COARSE) {
            EACH_OF(i, BATCH / 2) given.vectors[i] = (Ints)narrow(x[2 * i] >> 16, x[2 * i + 1] >> 16);
            coarse_normals((Shorts *)given.vectors, BATCH / 2);
        }
        Floats samples[BATCH] = {{0}};
        if (kind != SILENT) noise_samples(kind, &noise, given, samples);
        EACH_IN_BATCH(i) FLOATS(out + j + i * WIDTH) = samples[i] * noise.unit;
    }
}
