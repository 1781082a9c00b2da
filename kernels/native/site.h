// All that a learning step wants from one site, in one pass over its activations.
#pragma once

#include <stddef.h>

enum { LANES = 8, LARGEST_BLOCK = 16 };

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
} Site;

// Does one block of a Site's channels. It needs AVX.
void sweep_block(void* site, size_t index);
