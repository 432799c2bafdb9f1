/* Direct convolution of one small square map [side, side, channels], with its gradients. */

#pragma once

#include "pool.h"
#include "vectors.h"

#define EACH(i, count) _Pragma("omp simd") for (long i = 0; i < (count); i++)

typedef struct {
    long side, inputs, outputs, kernel, stride, pad; /* outputs is a multiple of 4 */
    const float *weight, *bias; /* [outputs, kernel, kernel, inputs]; the bias may be null */
    long places, pitch;         /* pixels of the output; floats in a row of the padded input */
    long run, wide_run;         /* floats in a row of a kernel, and those rounded up to vectors */
    int *corners;               /* where each place's patch starts in the padded input */
    float *padded, *spilled;    /* the padded input, and its gradient */
    float *by_input, *by_output, *sums, *bias_sums;
} Conv;

enum { LINEAR, RECTIFIED };

Conv open_conv(Pool *pool, float *const *weight_and_bias, long side, long inputs, long outputs,
               long kernel, long stride, long pad);

/* y = conv(x) + bias, then a ReLU if `finish` is RECTIFIED. */
void apply_conv(Pool *pool, Conv *conv, const float *x, float *y, int finish);

/* dx += the transposed convolution of dy. */
void add_transposed(Pool *pool, Conv *conv, const float *dy, float *dx);

/* Add one map's share to the gradients of weight and bias. */
void add_gradients(Pool *pool, Conv *conv, const float *x, const float *dy);

/* Write out what `add_gradients` has summed. */
void store_gradients(const Conv *conv, float *const *weight_and_bias);

INLINE void add_both(Pool *pool, Conv *conv, const float *x, const float *dy, float *dx) {
    add_gradients(pool, conv, x, dy);
    add_transposed(pool, conv, dy, dx);
}

/* The gradient before a ReLU, from that after it and the ReLU's output. */
INLINE void through_relu(float *before, const float *after, const float *output, long count) {
    EACH(i, count) {
        float passed = after[i];
        before[i] = output[i] > 0 ? passed : 0;
    }
}

INLINE float rectified(float value) { return value < 0 ? 0 : value; }
