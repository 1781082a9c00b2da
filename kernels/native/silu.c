// A site with SiLU after it, forwards or backwards. Arithmetic limits it, so wide vectors pay.

#include <immintrin.h>
#include <stdbool.h>
#include <string.h>

#include "site.h"

#define STEEPEST 60.0f  // a smaller sigmoid would lead to subnormal products, which are slow
// A sum with it has no bits for a fraction, and its lowest ones are a float's biased exponent.
#define ROUNDER (0x1.8p23f + 127)

#define WIDTH 8
#define TARGET __attribute__((target("avx2,fma")))
#define NAMED(name) narrow_##name
#define INTRINSIC(name) _mm256_##name
#define VECTOR __m256
#include "silu_lanes.h"

#define WIDTH 16
#define TARGET __attribute__((target("avx512f")))
#define NAMED(name) wide_##name
#define INTRINSIC(name) _mm512_##name
#define VECTOR __m512
#include "silu_lanes.h"

void sweep_silu_block(void* data, size_t index) {
    const Site* site = data;
    bool wide = site->block == 16 && __builtin_cpu_supports("avx512f");
    (wide ? wide_sweep_block : narrow_sweep_block)(site, index);
}
