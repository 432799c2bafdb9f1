/* Several floats at a time, and the matrix product that the paper's networks use. */

#pragma once

#include <omp.h>
#include <stddef.h>
#include <string.h>

/* A file that defines WIDEST_VECTORS first gets sixteen lanes where the processor has them. */
#if defined(WIDEST_VECTORS) && defined(__AVX512F__)
#define LANES 16
#else
#define LANES 8
#endif
#define INLINE static inline __attribute__((always_inline))
#define APART static __attribute__((noinline, unused)) /* keeps all registers to itself */
#define UNROLLED _Pragma("GCC unroll 16")
#define AT(pointer) (*(vec *)(pointer))

/* Finish a sum here, in a register. Otherwise gcc hoists loads until it runs out of registers. */
#ifdef __AVX__
#define PIN(sum) __asm__ volatile("" : "+v"(sum))
#else
#define PIN(sum)
#endif

typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));
typedef int lanes __attribute__((vector_size(4 * LANES)));

static const vec ZERO = {0};

/* sum += factor * values. Left to itself, gcc copies the sums from register to register. */
#if defined(__FMA__) && defined(__x86_64__)
#define ADD_PRODUCT(sum, factor, values)                                                          \
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"((factor) - ZERO), "v"(values))
#else
#define ADD_PRODUCT(sum, factor, values) (sum) += (factor) * (values)
#endif

INLINE vec choose(lanes where, vec yes, vec no) {
    return (vec)((where & (lanes)yes) | (~where & (lanes)no));
}

/* Keeps a NaN in `value`, so that a diverged network is still noticed. */
INLINE vec at_least(vec value, vec floor) {
#if LANES == 8 && defined(__AVX__)
    return __builtin_ia32_maxps256(floor, value);
#else
    return choose(value < floor, floor, value);
#endif
}

INLINE long least(long a, long b) { return a < b ? a : b; }

INLINE long round_up(long count, long unit) { return (count + unit - 1) / unit * unit; }

/* Store the first `count` lanes, or all if there are fewer. */
INLINE void put(float *out, vec value, long count) {
#if LANES == 16
    int kept = count >= 16 ? -1 : count > 0 ? (1 << count) - 1 : 0;
    __builtin_ia32_storeups512_mask(out, value, kept);
#else
    if (count >= LANES) AT(out) = value;
    else if (count == 4) *(quad *)out = (quad){value[0], value[1], value[2], value[3]};
    else for (long i = 0; i < count; i++) out[i] = value[i];
#endif
}

/* To about one unit in the last place: 2^n times a series on what is left. */
INLINE vec exponential(vec x) {
    const float rounder = 12582912; /* 1.5 * 2^23: adding it leaves an integer in the low bits */
    x = -at_least(-at_least(x, ZERO - 30), ZERO - 30); /* products of gates stay normal numbers */
    vec shifted = x * 1.44269504f + rounder, n = shifted - rounder;
    vec r = x - n * 0.693359375f + n * 2.12194440e-4f;
    vec tail = 1.f / 24 + r * (1.f / 120 + r * (1.f / 720 + r * (1.f / 5040)));
    vec series = 1 + r * (1 + r * (.5f + r * (1.f / 6 + r * tail)));
    return series * (vec)(((lanes)shifted + 127) << 23);
}

INLINE vec sigmoid(vec x) { return 1 / (1 + exponential(-x)); }

INLINE vec hyperbolic_tangent(vec x) {
    vec grown = exponential(2 * x);
    return (grown - 1) / (grown + 1);
}

INLINE void product_columns(const float *a, long row, long step, const float *b, float *c,
                            long rows, long depth, long width, const int height,
                            const int vectors, const int add) {
    for (long i = 0; i < rows; i += height) {
        vec sums[8][4], line[4];
        float *out = c + i * width;
        UNROLLED for (int r = 0; r < height; r++) UNROLLED for (int v = 0; v < vectors; v++) {
            sums[r][v] = ZERO;
            if (add) sums[r][v] = AT(out + r * width + v * LANES);
        }
        _Pragma("GCC unroll 2") for (long k = 0; k < depth; k++) {
            UNROLLED for (int v = 0; v < vectors; v++) line[v] = AT(b + k * width + v * LANES);
            UNROLLED for (int r = 0; r < height; r++) UNROLLED for (int v = 0; v < vectors; v++)
                ADD_PRODUCT(sums[r][v], a[(i + r) * row + k * step], line[v]);
        }
        UNROLLED for (int r = 0; r < height; r++) UNROLLED for (int v = 0; v < vectors; v++)
            AT(out + r * width + v * LANES) = sums[r][v];
    }
}

/* c[rows, width] = a[rows, depth] b[depth, width], or += with `add`. Entry (i, k) of a lies at
   i * row + k * step. `rows` is a multiple of `height`, and `width` of 16. */
INLINE void product(const float *a, long row, long step, const float *b, float *c, long rows,
                    long depth, long width, const int height, const int add) {
    long j = 0;
    for (; LANES == 16 && height <= 6 && j + 4 * LANES <= width; j += 4 * LANES)
        product_columns(a, row, step, b + j, c + j, rows, depth, width, height, 4, add);
    for (; j + 2 * LANES <= width; j += 2 * LANES)
        product_columns(a, row, step, b + j, c + j, rows, depth, width, height, 2, add);
    if (LANES == 16 && j < width)
        product_columns(a, row, step, b + j, c + j, rows, depth, width, height, 1, add);
}

/* c = a b, where the rows of a are `row` floats apart. */
APART void multiply(const float *a, long row, const float *b, float *c, long rows, long depth,
                    long width) {
    /* Constant sizes spare the commonest products their address arithmetic. */
    if (row == 32 && depth == 32 && width == 32) product(a, 32, 1, b, c, rows, 32, 32, 6, 0);
    else if (row == 32 && depth == 32 && width == 16) product(a, 32, 1, b, c, rows, 32, 16, 6, 0);
    else product(a, row, 1, b, c, rows, depth, width, 6, 0);
}
