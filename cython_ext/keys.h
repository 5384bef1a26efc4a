/* The key of each random stream, from (seed, purpose, agent, round), by Philox4x64-10 (Salmon et al., 2011).
 *
 * It equals the first 128 bits that NumPy's Philox(key=seed, counter=[0, purpose, agent, round]) gives,
 * so Python code and the kernels agree on every stream.
 */
#pragma once
#include "simd/kernels.h"

typedef enum { SAMPLING, COMPRESSION, PARTICIPATION } Purpose;

enum { KEYS_AT_ONCE = MOST_TOGETHER };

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

static inline Key stream_key(Key seed, Purpose purpose, uint64_t agent, uint64_t round) {
    PhiloxBlock x = philox_counter(purpose, agent, round);
    _Pragma("GCC unroll 10") for (int step = 0; step < 10; step++) x = philox_step(x, seed, step);
    return (Key){x.a, x.b};
}

/* The same for KEYS_AT_ONCE agents. Out of line, their chains of multiplications overlap in the registers. */
static __attribute__((noinline, unused)) void stream_keys(Key seed, Purpose purpose, const int64_t *agents,
                                                          uint64_t round, Key *keys) {
    _Pragma("GCC unroll 1") for (int i = 0; i < KEYS_AT_ONCE; i++)
        keys[i] = stream_key(seed, purpose, agents[i], round);
}

/* Fill `chosen` with `count` of the agents, in order, every subset equally likely: each agent in turn is
 * taken with probability (places left) / (agents left). */
static inline void choose_agents(Key seed, uint64_t round, int64_t agents, int64_t count, int32_t *chosen) {
    for (int64_t agent = 0, taken = 0; taken < count; agent++) {
        uint64_t bits = stream_key(seed, PARTICIPATION, agent, round).low;
        chosen[taken] = agent;
        taken += (int64_t)((__uint128_t)bits * (agents - agent) >> 64) < count - taken;
    }
}
