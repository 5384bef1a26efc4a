/* Reward noise, clip(N(0, std^2), +-clip), by the inverse of the normal distribution function.
 *
 * A draw x stands for u = x / 2^31 in (-1, 1), and z = sqrt(2) erfinv(u) is standard normal. The polynomials
 * are minimax fits of z / u, each within 1e-6 of z on its range. 32 bits reach 6.3 deviations.
 */
#pragma once
#include "elementary.h"
#include "random.h"

/* In u^2, for |z| <= 1. Beyond, it keeps growing, so clipping still lands on +-clip. */
static const float MIDDLE[] = {1.2533019f, 0.328799603f, 0.16961058f, 0.193729277f, -0.126224972f, 0.352464278f};
/* With w = -log(1 - u^2), the variable of Giles (2011): in w - 3 for w <= 6, and in sqrt(w) - 3.5 above. */
static const float BODY[] = {2.29603515f,      0.341718311f,     -0.00811515409f, -0.00118468103f, 0.000276127716f,
                             -1.70522169e-05f, -2.59524987e-06f, 4.87521125e-07f, -1.08853314e-08f};
static const float TAIL[] = {4.71708842f,    1.4246306f,      0.00465537618f,  -0.00288018244f,
                             0.00144436272f, -0.00104849442f, 0.000779932055f, -0.000259845668f};

typedef enum { SILENT, MIDDLE_ONLY, WHOLE_CURVE } NoiseKind;
enum { MIDDLE_TERMS = sizeof(MIDDLE) / sizeof(float) };
typedef struct { Floats std, clip, middle[MIDDLE_TERMS]; } Noise;

INLINE NoiseKind noise_kind(float std, float clip) {
    return std == 0 || clip == 0 ? SILENT : clip <= std ? MIDDLE_ONLY : WHOLE_CURVE;
}

INLINE Noise noise_of(float std, float clip) {
    Noise noise = {floats(std), floats(clip), {{0}}};
    UNROLLED for (int power = 0; power < MIDDLE_TERMS; power++) noise.middle[power] = noise.std * MIDDLE[power];
    return noise;
}

BULKY Floats standard_normal(Ints x) {
    /* t = 1 - |u| is taken from the integer, where it is still exact far out in the tails. */
    Floats u = to_floats(x) * 0x1p-31f;
    Floats t = (to_floats(INT32_MAX - (x ^ x >> 31)) + 0.5f) * 0x1p-31f;
    Floats w = -logarithm(t * (2.0f - t)), ratio = POLYNOMIAL(w - 3.0f, BODY);
    Mask far = less(floats(6), w);
    if (__builtin_expect(mask_bits(far), 0)) ratio = pick(far, POLYNOMIAL(root(w) - 3.5f, TAIL), ratio);
    return u * ratio;
}

/* The noise that `count` vectors of draws stand for, at most a batch. */
BULKY void noise_from(const Ints *x, int count, NoiseKind kind, const Noise *noise, Floats *out) {
    if (kind == MIDDLE_ONLY) {
        Floats u[BATCH], square[BATCH];
        EACH_OF(i, count) u[i] = to_floats(x[i]) * 0x1p-31f;
        EACH_OF(i, count) square[i] = u[i] * u[i], out[i] = noise->middle[MIDDLE_TERMS - 1];
        UNROLLED for (int power = MIDDLE_TERMS - 2; power >= 0; power--)
            EACH_OF(i, count) out[i] = fused(out[i], square[i], noise->middle[power]);
        EACH_OF(i, count) out[i] *= u[i];
    } else {
        EACH_OF(i, count) out[i] = standard_normal(x[i]) * noise->std;
    }
    EACH_OF(i, count) out[i] = clamp(out[i], noise->clip);
}

/* Add the noise of these draws to the batch that starts at entry `first`, for the pairs that get noise. */
INLINE void add_noise(const Outcomes *model, int64_t first, const Ints x[BATCH], NoiseKind kind,
                      const Noise *noise, Floats sums[BATCH]) {
    if (kind == SILENT) return;
    Floats drawn[BATCH];
    noise_from(x, BATCH, kind, noise, drawn);
    const uint16_t *noisy = model->noisy + (uint64_t)first / LANES;
    if (WIDTH != 8 || __builtin_expect((noisy[0] & noisy[1]) != UINT16_MAX, 0)) /* there a mask costs a step */
        EACH_IN_BATCH(i) drawn[i] = pick(from_bits(noisy + i / PARTS, i % PARTS), drawn[i], floats(0));
    EACH_IN_BATCH(i) sums[i] += drawn[i];
}

/* The noise that given draws stand for, so that the fits can be checked point by point. */
KERNEL void normal_quantiles(const int32_t *draws, int64_t count, float std, float clip, float *out) {
    Noise noise = noise_of(std, clip);
    for (int64_t j = 0; j < count; j += BATCH * WIDTH)
        noise_from((const Ints *)(draws + j), BATCH, noise_kind(std, clip), &noise, (Floats *)(out + j));
}
