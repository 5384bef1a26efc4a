/* Random bits: one xoshiro128+ generator (Blackman and Vigna, 2021) for each lane of a strip.
 *
 * Only its lowest few bits are weak. They become the lowest bits of a number that is compared or scaled, where they
 * hardly count. A compressor's draws are part of what hosts store and send: Rand-K's decoder draws its indices again,
 * and a hub that restarts makes its last broadcast again. So they must stay the same from release to release.
 */
#pragma once
#include "lanes.h"

/* The generators of one vector, and those of a whole strip. A loop keeps them in registers. */
typedef struct { Words a, b, c, d; } Generator;
typedef struct { Generator parts[PARTS]; } Generators;

INLINE Generator resume_part(const Stream *stream, int part) {
    int at = part * WIDTH;
    return (Generator){WORDS(stream->words[0] + at), WORDS(stream->words[1] + at), WORDS(stream->words[2] + at),
                       WORDS(stream->words[3] + at)};
}

INLINE void suspend_part(Generator g, Stream *stream, int part) {
    int at = part * WIDTH;
    WORDS(stream->words[0] + at) = g.a, WORDS(stream->words[1] + at) = g.b;
    WORDS(stream->words[2] + at) = g.c, WORDS(stream->words[3] + at) = g.d;
}

INLINE Generators resume(const Stream *stream) {
    Generators all;
    EACH_PART(part) all.parts[part] = resume_part(stream, part);
    return all;
}

INLINE void suspend(Generators all, Stream *stream) { EACH_PART(part) suspend_part(all.parts[part], stream, part); }

/* MurmurHash3's finaliser: a bijection in which every input bit flips every output bit half the time. */
INLINE Words scramble(Words x) {
    x = (x ^ x >> 16) * 0x85ebca6bu;
    x = (x ^ x >> 13) * 0xc2b2ae35u;
    return x ^ x >> 16;
}

/* Each word of a key is spread over the lanes. Two lanes, of any keys, coincide only if all four do. */
KERNEL void seed(const Key *keys, int count, Stream *streams) {
    for (int i = 0; i < count; i++) {
        uint32_t words[4] = {keys[i].low, keys[i].low >> 32, keys[i].high, keys[i].high >> 32};
        EACH_OF(w, 4) EACH_PART(part)
            WORDS(streams[i].words[w] + part * WIDTH) =
                scramble(WORDS(LANE_NUMBERS + part * WIDTH) * 0x9e3779b9u + words[w]);
    }
}

/* Uniform over all of int32. */
INLINE Ints draw(Generator *g) {
    Generator old = *g;
    Words turned = old.d ^ old.b;
    *g = (Generator){old.a ^ turned, xor3(old.a, old.c, old.b), xor3(old.a, old.c, old.b << 9),
                     turned << 11 | turned >> 21};
    return (Ints)(old.a + old.d);
}

/* Uniform on (0, 1], and as fine as 2^-31 near 0. */
INLINE Floats draw_unit(Generator *g) { return to_floats((Ints)((Words)draw(g) >> 1) | 1) * 0x1p-31f; }
