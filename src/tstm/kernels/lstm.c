/* One step of a ConvLSTM, on [N, H, W, C] floats. */

#define WIDEST_VECTORS

#include "vectors.h"

#define PIXELS 24 /* whose gates are computed together */
#define WIDEST 256 /* channels of the hidden state */

/* sigmoid(gate) * tanh(value), with one division. */
INLINE vec gated(vec gate, vec value) {
    vec grown = exponential(2 * value);
    return (grown - 1) / ((grown + 1) * (1 + exponential(-gate)));
}

/* Gates are (i, f, o, g) for each pixel. The cell is updated in place. Separate short loops let
   the processor overlap the long chains of neighbouring vectors. */
INLINE void advance(const float *gates, float *cell, float *hidden, long pixels, long width) {
    for (long p = 0; p < pixels; p++)
        for (long c = 0; c < width; c += LANES)
            AT(cell + p * width + c) /= 1 + exponential(-AT(gates + (4 * p + 1) * width + c));
    for (long p = 0; p < pixels; p++)
        for (long c = 0; c < width; c += LANES) {
            const float *gate = gates + 4 * p * width + c;
            AT(cell + p * width + c) += gated(AT(gate), AT(gate + 3 * width));
        }
    for (long p = 0; p < pixels; p++)
        for (long c = 0; c < width; c += LANES)
            AT(hidden + p * width + c) =
                gated(AT(gates + (4 * p + 2) * width + c), AT(cell + p * width + c));
}

void lstm_from_gates(const float *gates, float *cell, float *hidden, long pixels, long width,
                     long threads) {
#pragma omp parallel for num_threads(threads) schedule(static)
    for (long p = 0; p < pixels; p += PIXELS)
        advance(gates + 4 * p * width, cell + p * width, hidden + p * width,
                least(PIXELS, pixels - p), width);
}

/* A padded depthwise 3x3 at one pixel. `taps` has rows of 2 * width. */
INLINE void depthwise(const float *pixel, const float *taps, float *out, long y, long x,
                      long height, long side, long width) {
    int inner = y > 0 && x > 0 && y + 1 < height && x + 1 < side;
    for (long c = 0; c < width; c += 16) {
        vec sums[16 / LANES] = {0};
        UNROLLED for (int i = -1; i < 2; i++) UNROLLED for (int j = -1; j < 2; j++) {
            if (!inner && ((size_t)(y + i) >= (size_t)height || (size_t)(x + j) >= (size_t)side))
                continue;
            const float *in = pixel + (i * side + j) * width + c;
            const float *tap = taps + (3 * i + j + 4) * 2 * width + c;
            UNROLLED for (int k = 0; k < 16; k += LANES)
                sums[k / LANES] += AT(in + k) * AT(tap + k);
        }
        UNROLLED for (int k = 0; k < 16; k += LANES) AT(out + c + k) = sums[k / LANES];
    }
}

/* The whole step with separable gates: taps [3, 3, 2 * width], then mix [2 * width, 4 * width].
   `before` is the last hidden state, or null at the first step, when it is zero. */
void lstm_separable(const float *input, const float *before, const float *taps, const float *mix,
                    const float *bias, float *cell, float *hidden, long count, long height,
                    long side, long width, long threads) {
    long pixels = count * height * side;
#pragma omp parallel for num_threads(threads) schedule(static)
    for (long first = 0; first < pixels; first += PIXELS) {
        float both[PIXELS * 2 * WIDEST] __attribute__((aligned(64)));
        float gates[PIXELS * 4 * WIDEST] __attribute__((aligned(64)));
        long used = least(PIXELS, pixels - first), y = first / side % height, x = first % side;
        for (long t = 0; t < used; t++) {
            long at = (first + t) * width;
            float *out = both + 2 * t * width;
            depthwise(input + at, taps, out, y, x, height, side, width);
            if (before)
                depthwise(before + at, taps + width, out + width, y, x, height, side, width);
            if (++x == side) x = 0, y = y + 1 == height ? 0 : y + 1;
        }
        memset(both + 2 * used * width, 0, 2 * (PIXELS - used) * width * sizeof(float));
        multiply(both, 2 * width, mix, gates, PIXELS, before ? 2 * width : width, 4 * width);
        for (long t = 0; t < used; t++)
            for (long c = 0; c < 4 * width; c += LANES)
                AT(gates + 4 * t * width + c) += AT(bias + c);
        advance(gates, cell + first * width, hidden + first * width, used, width);
    }
}
