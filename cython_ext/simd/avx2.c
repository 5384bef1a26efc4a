/* The kernels on 8 floats at a time, for x86-64 processors with AVX2. */
#include <stddef.h>

#include "kernels.h"

#if defined(__x86_64__)
#define NAME "avx2"
#define WIDTH 8
#define TARGET __attribute__((target("avx2,fma,bmi2,popcnt")))
#include "table.h"

const Kernels *avx2_kernels(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2")
               ? &table
               : NULL;
}
#else
const Kernels *avx2_kernels(void) { return NULL; }
#endif
