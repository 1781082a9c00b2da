#include "site.h"

#include <immintrin.h>
#include <stdbool.h>
#include <string.h>

#define AVX __attribute__((target("avx")))

typedef __m256 Vector;
typedef Vector Block[LARGEST_BLOCK / LANES];

AVX INLINE Vector slope_at(Vector y, Slope slope) {
    Vector started = _mm256_cmp_ps(y, _mm256_set1_ps(slope.low), _CMP_GT_OQ);
    Vector ended = _mm256_cmp_ps(y, _mm256_set1_ps(slope.high), _CMP_GE_OQ);
    Vector line = _mm256_and_ps(started, y * slope.gain + slope.bias);
    // Not blendv, which GCC 12 turns into a branch for each value unless it may use AVX2.
    Vector beyond = _mm256_and_ps(ended, _mm256_set1_ps(slope.beyond));
    return _mm256_or_ps(_mm256_andnot_ps(ended, line), beyond);
}

// One body for all uses, so that the moments come out the same to the bit.
AVX INLINE void sweep(const Site site, size_t index, bool backward, bool residual) {
    size_t first = index * site.block, left = site.channels - first;
    size_t bytes = sizeof(float) * (left < site.block ? left : site.block);
    Block scale = {0}, shift = {0}, sums = {0}, squares = {0}, of_scale = {0}, of_shift = {0};
    if (backward) {
        memcpy(scale, site.scale + first, bytes);
        memcpy(shift, site.shift + first, bytes);
    }

    size_t end = (first + site.block) * site.area, span = TILE * site.block;
    for (size_t start = first * site.area; start < end; start += span) {
        size_t stop = start + span < end ? start + span : end;
        for (size_t part = 0; part < site.block / LANES; part++) {
            Vector sum = {0}, square = {0}, along_x = {0}, along_one = {0};
            for (size_t at = start + part * LANES; at < stop; at += site.block) {
                Vector x = _mm256_loadu_ps(site.x + at);
                sum += x;
                square += x * x;
                if (backward) {
                    Vector y = x * scale[part] + shift[part];
                    if (residual) y = _mm256_loadu_ps(site.y + at);
                    Vector gradient = _mm256_loadu_ps(site.dy + at) * slope_at(y, site.slope);
                    along_x += gradient * x;
                    along_one += gradient;
                    _mm256_storeu_ps(site.dx + at, gradient * scale[part]);
                    if (residual) _mm256_storeu_ps(site.dresidual + at, gradient);
                }
            }
            sums[part] += sum;
            squares[part] += square;
            of_scale[part] += along_x;
            of_shift[part] += along_one;
        }
    }

    memcpy(site.sums + first, sums, bytes);
    memcpy(site.squares + first, squares, bytes);
    if (backward) {
        memcpy(site.scale_gradient + first, of_scale, bytes);
        memcpy(site.shift_gradient + first, of_shift, bytes);
    }
}

AVX void sweep_block(void* data, size_t index) {
    const Site* site = data;
    if (site->y) {
        sweep(*site, index, true, true);
    } else if (site->dy) {
        sweep(*site, index, true, false);
    } else {
        sweep(*site, index, false, false);
    }
}
