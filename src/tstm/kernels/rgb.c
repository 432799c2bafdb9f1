/* The segmenter's first layer: a padded 3x3 on three channels, a ReLU and a 2x2 maximum.

   Three channels are too few to repay Winograd's transforms, so this follows the definition. */

#define WIDEST_VECTORS

#include "vectors.h"

#define ROW (512 + 8) /* floats in a padded row of the largest frame */

/* Two rows of `width` pixels, a multiple of 4, to a pooled row. Kernels: [3, 3, 3, outputs]. */
APART void pooled_row(const float *rows, const float *kernel, const float *bias, float *y,
                      long width, long outputs) {
    for (long c = 0; c < outputs; c += LANES)
        for (long x = 0; x < width; x += 4) {
            vec sums[8] = {0};
            for (int channel = 0; channel < 3; channel++)
                UNROLLED for (int j = 0; j < 3; j++) {
                    const float *taps = kernel + (9 * channel + j) * outputs + c;
                    vec w[3] = {AT(taps), AT(taps + 3 * outputs), AT(taps + 6 * outputs)};
                    UNROLLED for (int i = 0; i < 4; i++) UNROLLED for (int p = 0; p < 4; p++) {
                        float pixel = rows[(4 * channel + i) * ROW + x + p + j];
                        if (i < 3) sums[p] += pixel * w[i];
                        if (i > 0) sums[4 + p] += pixel * w[i - 1];
                    }
                    __asm__ volatile("" ::: "memory"); /* or gcc keeps pixels and spills sums */
                }
            UNROLLED for (int p = 0; p < 4; p += 2) {
                vec most = at_least(at_least(sums[p], sums[p + 1]),
                                    at_least(sums[p + 4], sums[p + 5]));
                AT(y + (x + p) / 2 * outputs + c) = at_least(most + AT(bias + c), ZERO);
            }
        }
}

/* x is [N, 3, H, W] with the given strides, and y is [N, H / 2, W / 2, outputs]. */
void convolve_rgb(const float *x, const float *kernel, const float *bias, float *y, long count,
                  long height, long width, long outputs, long picture_stride, long channel_stride,
                  long row_stride, long pixel_stride, long threads) {
#pragma omp parallel for num_threads(threads) schedule(static)
    for (long line = 0; line < count * (height / 2); line++) {
        float rows[3 * 4 * ROW];
        const float *picture = x + line / (height / 2) * picture_stride;
        for (long i = 0; i < 3 * 4; i++) {
            long source = line % (height / 2) * 2 - 1 + i % 4;
            const float *from = picture + i / 4 * channel_stride + source * row_stride;
            float *row = rows + i * ROW;
            row[0] = row[width + 1] = 0;
            if (source < 0 || source >= height) memset(row + 1, 0, width * sizeof(float));
            else if (pixel_stride == 1) memcpy(row + 1, from, width * sizeof(float));
            else for (long j = 0; j < width; j++) row[j + 1] = from[j * pixel_stride];
        }
        pooled_row(rows, kernel, bias, y + line * (width / 2) * outputs, width, outputs);
    }
}
