/* The key of each random stream, from (seed, purpose, agent, round), by Philox4x64-10 (Salmon et al., 2011).
 *
 * It equals the first 128 bits that NumPy's Philox(key=seed, counter=[0, purpose, agent, round]) gives,
 * so Python code and the kernels agree on every stream.
 */
#pragma once
#include "simd/kernels.h"

typedef enum { SAMPLING, COMPRESSION, PARTICIPATION } Purpose;

static inline Key philox(Key seed, uint64_t position, uint64_t purpose, uint64_t agent, uint64_t round) {
    uint64_t a = position, b = purpose, c = agent, d = round;
    _Pragma("GCC unroll 10") for (int step = 0; step < 10; step++) {
        __uint128_t left = (__uint128_t)a * 0xD2E7470EE14C6C93u, right = (__uint128_t)c * 0xCA5A826395121157u;
        a = (uint64_t)(right >> 64) ^ b ^ seed.low, b = (uint64_t)right;
        c = (uint64_t)(left >> 64) ^ d ^ seed.high, d = (uint64_t)left;
        seed.low += 0x9E3779B97F4A7C15u, seed.high += 0xBB67AE8584CAA73Bu;
    }
    return (Key){a, b};
}

/* NumPy steps the counter before its first draw, hence position 1. */
static inline Key stream_key(Key seed, Purpose purpose, uint64_t agent, uint64_t round) {
    return philox(seed, 1, purpose, agent, round);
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
