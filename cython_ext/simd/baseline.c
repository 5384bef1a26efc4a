/* The kernels on 4 floats at a time, for any processor: SSE2 on x86-64, NEON on ARM. */
#include "kernels.h"

#define NAME "baseline"
#define WIDTH 4
#define TARGET
#include "table.h"

const Kernels *baseline_kernels(void) { return &table; }
