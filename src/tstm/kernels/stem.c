/* The trunk's first layer: an unpadded 3x3 with stride 2 from [N, C, H, W] to [N, H, W, 32].

   A masked frame is mostly zero, so each of its rows is visited only from its first non-zero
   pixel to its last. Kernels are [C, 3, 3, 32]. */

#define WIDEST_VECTORS

#include "vectors.h"

#define OUTPUTS 32
#define VECTORS (OUTPUTS / LANES)

/* Whether eight pixels are all zero. */
INLINE int blank(const float *pixels) {
    unsigned long long words[4];
    memcpy(words, pixels, sizeof words);
    return !(words[0] | words[1] | words[2] | words[3]);
}

/* The output columns [*from, *to) that see anything of this row. */
INLINE void span(const float *row, long width, long *from, long *to) {
    long start = 0, stop = width;
    while (start + 8 <= stop && blank(row + start)) start += 8;
    while (start < stop && row[start] == 0) start++;
    while (stop - 8 >= start && blank(row + stop - 8)) stop -= 8;
    while (start < stop && row[stop - 1] == 0) stop--;
    *from = start < 2 ? 0 : (start - 1) / 2;
    *to = start == stop ? 0 : least((stop + 1) / 2, (width - 1) / 2);
}

/* y = relu(conv(x) + bias) */
void stem(const float *x, const float *kernel, const float *bias, float *y, long count,
          long channels, long height, long width, long threads) {
    long rows = (height - 1) / 2, columns = (width - 1) / 2;
#pragma omp parallel for num_threads(threads) schedule(static)
    for (long line = 0; line < count * rows; line++) {
        const float *top = x + (line / rows * channels * height + line % rows * 2) * width;
        float *out = y + line * columns * OUTPUTS;
        for (long j = 0; j < columns; j++) memcpy(out + j * OUTPUTS, bias, OUTPUTS * sizeof(float));
        for (long tap = 0; tap < 3 * channels; tap++) {
            const float *row = top + (tap / 3 * height + tap % 3) * width;
            long from, to;
            span(row, width, &from, &to);
            vec w[3 * VECTORS];
            UNROLLED for (int i = 0; i < 3 * VECTORS; i++)
                w[i] = AT(kernel + 3 * tap * OUTPUTS + i * LANES);
            for (long j = from; j < to; j++) {
                float a = row[2 * j], b = row[2 * j + 1], c = row[2 * j + 2];
                UNROLLED for (int i = 0; i < VECTORS; i++) {
                    float *sum = out + j * OUTPUTS + i * LANES;
                    vec total = AT(sum) + a * w[i] + b * w[VECTORS + i] + c * w[2 * VECTORS + i];
                    PIN(total);
                    AT(sum) = total;
                }
            }
        }
        for (long i = 0; i < columns * OUTPUTS; i += LANES)
            AT(out + i) = at_least(AT(out + i), ZERO);
    }
}

/* dy is the gradient before the ReLU. Each thread adds to its own row of `dkernel`: the gradient
   of the kernel, and then of the bias. */
void stem_backward(const float *x, const float *dy, float *dkernel, long count, long channels,
                   long height, long width, long threads) {
    long rows = (height - 1) / 2, columns = (width - 1) / 2;
#pragma omp parallel for num_threads(threads) schedule(static)
    for (long line = 0; line < count * rows; line++) {
        const float *top = x + (line / rows * channels * height + line % rows * 2) * width;
        const float *gradient = dy + line * columns * OUTPUTS;
        float *dw = dkernel + omp_get_thread_num() * (9 * channels + 1) * OUTPUTS;
        for (long tap = 0; tap < 3 * channels; tap++) {
            const float *row = top + (tap / 3 * height + tap % 3) * width;
            long from, to;
            span(row, width, &from, &to);
            if (from >= to) continue;
            vec sums[3 * VECTORS] = {0};
            for (long j = from; j < to; j++)
                UNROLLED for (int i = 0; i < VECTORS; i++) UNROLLED for (int x = 0; x < 3; x++) {
                    sums[x * VECTORS + i] +=
                        row[2 * j + x] * AT(gradient + j * OUTPUTS + i * LANES);
                    PIN(sums[x * VECTORS + i]);
                }
            UNROLLED for (int i = 0; i < 3 * VECTORS; i++)
                AT(dw + 3 * tap * OUTPUTS + i * LANES) += sums[i];
        }
        for (int i = 0; i < OUTPUTS; i += LANES) {
            vec sum = ZERO;
            for (long j = 0; j < columns; j++) sum += AT(gradient + j * OUTPUTS + i);
            AT(dw + 9 * channels * OUTPUTS + i) += sum;
        }
    }
}
