/* Random bits: one xoshiro128+ generator (Blackman and Vigna, 2021) for each lane of a strip.
 *
 * Its authors recommend it for floats: only its lowest bits are weak, and every use here rests on the
 * highest, through a conversion to float or a comparison.
 */
#pragma once
#include "lanes.h"

typedef struct { Words a, b, c, d; } Generator;
typedef struct { Generator parts[PARTS]; } Generators;

/* MurmurHash3's finaliser: a bijection in which every input bit flips every output bit half the time. */
INLINE Words scramble(Words x) {
    x = (x ^ x >> 16) * 0x85ebca6bu;
    x = (x ^ x >> 13) * 0xc2b2ae35u;
    return x ^ x >> 16;
}

INLINE Generators resume(const Stream *stream) {
    Generators all;
    EACH_PART(part) {
        int at = part * WIDTH;
        all.parts[part] = (Generator){WORDS(stream->words[0] + at), WORDS(stream->words[1] + at),
                                      WORDS(stream->words[2] + at), WORDS(stream->words[3] + at)};
    }
    return all;
}

INLINE void suspend(Generators all, Stream *stream) {
    EACH_PART(part) {
        int at = part * WIDTH;
        WORDS(stream->words[0] + at) = all.parts[part].a;
        WORDS(stream->words[1] + at) = all.parts[part].b;
        WORDS(stream->words[2] + at) = all.parts[part].c;
        WORDS(stream->words[3] + at) = all.parts[part].d;
    }
}

/* Each word of a key is spread over the lanes. Two lanes, of any keys, coincide only if all four do. */
KERNEL void seed(const Key *keys, int count, Stream *streams) {
    for (int i = 0; i < count; i++) {
        uint32_t words[4] = {keys[i].low, keys[i].low >> 32, keys[i].high, keys[i].high >> 32};
        UNROLLED for (int w = 0; w < 4; w++) EACH_PART(part)
            WORDS(streams[i].words[w] + part * WIDTH) =
                scramble(WORDS(LANE_NUMBERS + part * WIDTH) * 0x9e3779b9u + words[w]);
    }
}

INLINE Words xor3(Words a, Words b, Words c) {
#if WIDTH == 16
    return (Words)_mm512_ternarylogic_epi32((__m512i)a, (__m512i)b, (__m512i)c, 0x96);
#else
    return a ^ b ^ c;
#endif
}

/* Uniform over all of int32. */
INLINE Ints draw(Generator *g) {
    Generator old = *g;
    Words turned = old.d ^ old.b;
    *g = (Generator){old.a ^ turned, xor3(old.a, old.c, old.b), xor3(old.a, old.c, old.b << 9),
                     turned << 11 | turned >> 21};
    return (Ints)(old.a + old.d);
}

/* A stream for a hot loop, which takes `each` draws for every entry, a stretch of entries at a time.
 *
 * With 32 registers, the generators run beside the loop's arithmetic. With 16 they would crowd it out, so there
 * the stretch's draws are made beforehand. Lane for lane, they are the same. They must be taken in their order;
 * `strip` is counted from the start of the stretch, and `turn` is below `each`.
 */
#if WIDTH == 16
enum { STRETCH = INT32_MAX / STRIDE * STRIDE };
typedef struct { Generators all; } Draws;

INLINE void begin_stretch(Draws *draws, Stream *stream, int64_t entries, int each) { draws->all = resume(stream); }
INLINE Ints next_draw(Draws *draws, int64_t strip, int part, int each, int turn) { return draw(draws->all.parts); }
INLINE void end_stretch(Draws *draws, Stream *stream) { suspend(draws->all, stream); }
#else
enum { STRETCH = 512, MOST_DRAWS_EACH = 2 };
typedef struct { int32_t made[MOST_DRAWS_EACH * STRETCH] __attribute__((aligned(64))); } Draws;

OUTLINED void begin_stretch(Draws *draws, Stream *stream, int64_t entries, int each) {
    Generators all = resume(stream);
    _Pragma("GCC unroll 4") for (int64_t strip = 0; strip < entries * each; strip += LANES)
        EACH_PART(part) INTS(draws->made + strip + part * WIDTH) = draw(&all.parts[part]);
    suspend(all, stream);
}
INLINE Ints next_draw(Draws *draws, int64_t strip, int part, int each, int turn) {
    return INTS(draws->made + strip * each + turn * LANES + part * WIDTH);
}
INLINE void end_stretch(Draws *draws, Stream *stream) {}
#endif

/* Uniform on (0, 1], and as fine as 2^-31 near 0. */
INLINE Floats draw_unit(Generator *g) { return to_floats((Ints)((Words)draw(g) >> 1) | 1) * 0x1p-31f; }
