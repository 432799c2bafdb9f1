/* Eight floats at a time, and the one matrix product that every kernel uses. */

#pragma once

#include <omp.h>
#include <stddef.h>
#include <string.h>

#define LANES 8
#define INLINE static inline __attribute__((always_inline))
#define APART static __attribute__((noinline, unused)) /* keeps all registers to itself */
#define UNROLLED _Pragma("GCC unroll 16")
#define AT(pointer) (*(vec *)(pointer))

/* Finish a sum here, in a register. Otherwise gcc hoists loads until it runs out of registers. */
#ifdef __AVX__
#define PIN(sum) __asm__ volatile("" : "+x"(sum))
#else
#define PIN(sum)
#endif

typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int lanes __attribute__((vector_size(4 * LANES)));

static const vec ZERO = {0};

INLINE vec choose(lanes where, vec yes, vec no) {
    return (vec)((where & (lanes)yes) | (~where & (lanes)no));
}

/* Keeps a NaN in `value`, so that a diverged network is still noticed. */
INLINE vec at_least(vec value, vec floor) {
#ifdef __AVX__
    return __builtin_ia32_maxps256(floor, value);
#else
    return choose(value < floor, floor, value);
#endif
}

INLINE long least(long a, long b) { return a < b ? a : b; }

/* c[rows, width] = a[rows, depth] b[depth, width], or += with `add`. Entry (i, k) of a lies at
   i * row + k * step. `rows` is a multiple of `height` (at most 6), and `width` of 16. */
INLINE void product(const float *a, long row, long step, const float *b, float *c, long rows,
                    long depth, long width, const int height, const int add) {
    for (long j = 0; j < width; j += 2 * LANES)
        for (long i = 0; i < rows; i += height) {
            vec left[6], right[6];
            float *out = c + i * width + j;
            UNROLLED for (int r = 0; r < height; r++) {
                left[r] = right[r] = ZERO;
                if (add) left[r] = AT(out + r * width), right[r] = AT(out + r * width + LANES);
            }
            _Pragma("GCC unroll 2") for (long k = 0; k < depth; k++) {
                vec first = AT(b + k * width + j), second = AT(b + k * width + j + LANES);
                UNROLLED for (int r = 0; r < height; r++) {
                    float factor = a[(i + r) * row + k * step];
                    left[r] += factor * first;
                    right[r] += factor * second;
                    PIN(left[r]);
                    PIN(right[r]);
                }
            }
            UNROLLED for (int r = 0; r < height; r++)
                AT(out + r * width) = left[r], AT(out + r * width + LANES) = right[r];
        }
}

/* c = a b, where the rows of a are `row` floats apart. */
APART void multiply(const float *a, long row, const float *b, float *c, long rows, long depth,
                    long width) {
    product(a, row, 1, b, c, rows, depth, width, 6, 0);
}
