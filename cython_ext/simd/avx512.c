/* The kernels on 16 floats at a time, for x86-64 processors with AVX-512. */
#include <stddef.h>

#include "kernels.h"

#if defined(__x86_64__)
#define NAME "avx512"
#define WIDTH 16
#define TARGET __attribute__((target("avx512f,avx512dq,avx512vl,avx512bw,avx2,fma,bmi2,popcnt")))
#include "table.h"

const Kernels *avx512_kernels(void) {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                   __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") && avx2_kernels()
               ? &table
               : NULL;
}
#else
const Kernels *avx512_kernels(void) { return NULL; }
#endif
