// All that a learning step wants from one site, in one pass over its activations.
#pragma once

#include <stddef.h>

#define INLINE static inline __attribute__((always_inline))

enum { LANES = 8, LARGEST_BLOCK = 16 };

// Short sums round less, and the processor can work on several at once.
enum { TILE = 64 };

// An activation's slope at y: 0 up to `low`, `beyond` from `high` on, and gain y + bias between.
typedef struct {
    float low, high, gain, bias, beyond;
} Slope;

// The site is activation(scale x + shift). Activations are [channels / block, area, block], with
// the last block padded. The rest has one value to a channel, and no padding.
typedef struct {
    size_t block, channels, area;
    const float* x;
    float *sums, *squares;

    const float* dy;  // if null, what follows is unused
    const float *scale, *shift;
    Slope slope;
    float *dx, *scale_gradient, *shift_gradient;

    // If not null, y is clip(scale x + shift + residual), and the slope is taken there.
    const float* y;
    float* dresidual;

    float* result;  // of a forward pass, which reads only x, the scale and the shift
} Site;

// Does one block of a Site's channels. It needs AVX.
void sweep_block(void* site, size_t index);

// The same with SiLU as the activation, which needs AVX2 and FMA. Without dy it is a forward pass.
void sweep_silu_block(void* site, size_t index);
