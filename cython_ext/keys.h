/* The key of each random stream, from (seed, purpose, agent, round), by Philox4x64-10 (Salmon et al., 2011).
 *
 * It equals the first 128 bits that NumPy's Philox(key=seed, counter=[0, purpose, agent, round]) gives,
 * so Python code and the kernels agree on it. Only SAMPLING differs, since on a small table Philox would cost a
 * tenth of an epoch: there it runs once for the round, and its key is split into one for each agent.
 */
#pragma once
#include "simd/kernels.h"

typedef enum { SAMPLING, COMPRESSION, PARTICIPATION, DOWNLINK, DROPOUT } Purpose;

typedef struct { uint64_t a, b, c, d; } PhiloxBlock;

/* NumPy steps the counter before its first draw, hence the 1. */
static inline PhiloxBlock philox_counter(Purpose purpose, uint64_t agent, uint64_t round) {
    return (PhiloxBlock){1, purpose, agent, round};
}

static inline PhiloxBlock philox_step(PhiloxBlock x, Key seed, uint64_t step) {
    __uint128_t left = (__uint128_t)x.a * 0xD2E7470EE14C6C93u, right = (__uint128_t)x.c * 0xCA5A826395121157u;
    return (PhiloxBlock){(uint64_t)(right >> 64) ^ x.b ^ (seed.low + step * 0x9E3779B97F4A7C15u), right,
                         (uint64_t)(left >> 64) ^ x.d ^ (seed.high + step * 0xBB67AE8584CAA73Bu), left};
}

static inline Key philox_key(Key seed, Purpose purpose, uint64_t agent, uint64_t round) {
    PhiloxBlock x = philox_counter(purpose, agent, round);
    _Pragma("GCC unroll 10") for (int step = 0; step < 10; step++) x = philox_step(x, seed, step);
    return (Key){x.a, x.b};
}

/* The output of SplitMix64 (Steele, Lea and Flood, 2014) that has this number. */
static inline uint64_t split_mix(uint64_t state, uint64_t number) {
    uint64_t x = state + number * 0x9E3779B97F4A7C15u;
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9u;
    x = (x ^ x >> 27) * 0x94D049BB133111EBu;
    return x ^ x >> 31;
}

static inline Key round_key(Key seed, Purpose purpose, uint64_t round) { return philox_key(seed, purpose, 0, round); }

static inline Key split_key(Key of_round, uint64_t agent) {
    return (Key){split_mix(of_round.low, agent), split_mix(of_round.high, agent)};
}

/* Each further batch of samples in a round has a purpose of its own, a multiple of this. */
enum { FURTHER_SAMPLING = 256 };

static inline int is_split(Purpose purpose) { return (int)purpose % FURTHER_SAMPLING == SAMPLING; }

static inline Key stream_key(Key seed, Purpose purpose, uint64_t agent, uint64_t round) {
    if (is_split(purpose)) return split_key(round_key(seed, purpose, round), agent);
    return philox_key(seed, purpose, agent, round);
}

/* The same for several agents. Out of line, their chains of multiplications overlap in the registers. */
static __attribute__((noinline, unused)) void stream_keys(Key seed, Purpose purpose, const int32_t *agents, int count,
                                                          uint64_t round, Key *keys) {
    if (is_split(purpose)) {
        Key of_round = round_key(seed, purpose, round);
        for (int i = 0; i < count; i++) keys[i] = split_key(of_round, agents[i]);
        return;
    }
    _Pragma("GCC unroll 1") for (int i = 0; i < count; i++) keys[i] = philox_key(seed, purpose, agents[i], round);
}

/* The number in [0, 1) that a key stands for. */
static inline double unit_of(Key key) { return (key.low >> 11) * 0x1p-53; }
