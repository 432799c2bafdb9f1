/* 3x3 convolutions by Winograd's F(4x4, 3x3) (Lavin and Gray 2016), on [N, H, W, C] floats.

   A 6x6 tile d gives 4x4 outputs A'[(G g G') . (B' d B)]A: 36 products where the definition has
   144. Summed over input channels, each of the 36 points is one small matrix product, taken over
   a block of tiles that stays in cache. */

#define WIDEST_VECTORS

#include "vectors.h"

#define BLOCK 12 /* tiles */
#define TRUNK 32 /* channels */
#define WIDEST 1024 /* channels */
#define SKEW 16 /* floats between points, which spreads them over the cache's sets */

enum finish { PLAIN, RELU, POOL, HEAD };

static const float NOTHING[WIDEST];

/* Each transform in one dimension reads and writes every `s`-th vector. */

INLINE void times_g(const vec *g, vec *u, int s) {
    vec outer = (g[0] + g[2 * s]) * (-1.f / 6), middle = g[s] * (1.f / 6);
    vec wide = g[0] * (1.f / 24) + g[2 * s] * (1.f / 6);
    u[0] = g[0] * .25f, u[s] = outer - middle, u[2 * s] = outer + middle;
    u[3 * s] = wide + .5f * middle, u[4 * s] = wide - .5f * middle, u[5 * s] = g[2 * s];
}

INLINE void times_bt(const vec *d, vec *v, int s) {
    vec a = d[4 * s] - 4 * d[2 * s], b = d[3 * s] - 4 * d[s];
    vec c = d[4 * s] - d[2 * s], e = d[3 * s] - d[s];
    v[0] = 4 * (d[0] - d[2 * s]) + c, v[s] = a + b, v[2 * s] = a - b;
    v[3 * s] = c + 2 * e, v[4 * s] = c - 2 * e, v[5 * s] = (d[5 * s] - d[3 * s]) - 4 * e;
}

INLINE void times_b(const vec *v, vec *d, int s) {
    vec a = v[s] + v[2 * s], b = v[s] - v[2 * s], c = v[3 * s] + v[4 * s], e = v[3 * s] - v[4 * s];
    d[0] = 4 * v[0], d[s] = 4 * (v[5 * s] - b) - 2 * e, d[2 * s] = -5 * v[0] - (4 * a + c);
    d[3 * s] = (b + 2 * e) - 5 * v[5 * s], d[4 * s] = v[0] + a + c, d[5 * s] = v[5 * s];
}

INLINE void times_at(const vec *m, vec *y, int s) {
    vec a = m[s] + m[2 * s], b = m[s] - m[2 * s], c = m[3 * s] + m[4 * s], e = m[3 * s] - m[4 * s];
    y[0] = m[0] + a + c, y[s] = b + 2 * e, y[2 * s] = a + 4 * c, y[3 * s] = b + 8 * e + m[5 * s];
}

INLINE void times_a(const vec *y, vec *m, int s) {
    vec a = y[0] + y[2 * s], b = y[s] + y[3 * s], c = y[0] + 4 * y[2 * s], e = y[s] + 4 * y[3 * s];
    m[0] = y[0], m[s] = a + b, m[2 * s] = a - b;
    m[3 * s] = c + 2 * e, m[4 * s] = c - 2 * e, m[5 * s] = y[3 * s];
}

/* A tile of a picture that was doubled by repetition is zero at the third point of each axis. */
INLINE int vanishes(int i, int j, int doubled) { return doubled && (i == 2 || j == 2); }

/* Where each pixel of a square lies, or zeros where it falls outside the picture. */
INLINE void locate(const float **pixels, const float *picture, long top, long left, const int side,
                   long height, long width, long channels, const int doubled) {
    top >>= doubled, left >>= doubled; /* a doubled tile has 4x4 distinct pixels */
    const float *corner = picture + (top * width + left) * channels;
    UNROLLED for (int i = 0; i < side; i++) UNROLLED for (int j = 0; j < side; j++)
        pixels[side * i + j] = corner + (i * width + j) * channels;
    if (top >= 0 && left >= 0 && top + side <= height && left + side <= width) return;
    for (int i = 0; i < side; i++) {
        int row = top + i < 0 || top + i >= height, column = left + i < 0 || left + i >= width;
        if (row) UNROLLED for (int j = 0; j < side; j++) pixels[side * i + j] = NOTHING;
        if (column) UNROLLED for (int j = 0; j < side; j++) pixels[side * j + i] = NOTHING;
    }
}

/* B' d B of one tile. Its points are `gap` floats apart. */
INLINE void spread_input(const float **pixels, long channels, float *points, long gap) {
    for (long c = 0; c < channels; c += LANES) {
        vec half[36], in[6], out[6];
        UNROLLED for (int j = 0; j < 6; j++) {
            UNROLLED for (int i = 0; i < 6; i++) in[i] = AT(pixels[6 * i + j] + c);
            times_bt(in, out, 1);
            UNROLLED for (int i = 0; i < 6; i++) half[6 * i + j] = out[i];
        }
        float *point = points + c;
        UNROLLED for (int i = 0; i < 6; i++) {
            times_bt(half + 6 * i, out, 1);
            UNROLLED for (int j = 0; j < 6; j++, point += gap) AT(point) = out[j];
        }
    }
}

/* The same for a doubled tile (a, b, b, c, c, d), from its distinct pixels. */
INLINE void times_bt_doubled(const vec *d, vec *v, int s) {
    vec step = d[2 * s] - d[s];
    v[0] = 4 * (d[0] - d[s]) + step, v[s] = 2 * (d[2 * s] - 4 * d[s]);
    v[3 * s] = 3 * step, v[4 * s] = -step, v[5 * s] = (d[3 * s] - d[2 * s]) - 4 * step;
}

INLINE void spread_doubled(const float **pixels, long channels, float *points, long gap) {
    for (long c = 0; c < channels; c += LANES) {
        vec in[16], half[24], out[6];
        UNROLLED for (int i = 0; i < 16; i++) in[i] = AT(pixels[i] + c);
        UNROLLED for (int j = 0; j < 4; j++) times_bt_doubled(in + j, half + j, 4);
        UNROLLED for (int i = 0; i < 6; i++) {
            if (i == 2) continue;
            times_bt_doubled(half + 4 * i, out, 1);
            UNROLLED for (int j = 0; j < 6; j++)
                if (j != 2) AT(points + (6 * i + j) * gap + c) = out[j];
        }
    }
}

/* A' m A of one tile and one vector of channels: y[4][4]. */
INLINE void gather_output(const float *point, long gap, vec *y, const int doubled) {
    vec half[36], in[6];
    UNROLLED for (int i = 0; i < 6; i++) {
        UNROLLED for (int j = 0; j < 6; j++, point += gap)
            if (vanishes(i, j, doubled)) in[j] = ZERO;
            else in[j] = AT(point);
        times_at(in, half + 6 * i, 1);
    }
    UNROLLED for (int j = 0; j < 4; j++) {
        vec out[4];
        UNROLLED for (int i = 0; i < 6; i++) in[i] = half[6 * i + j];
        times_at(in, out, 1);
        UNROLLED for (int i = 0; i < 4; i++) y[4 * i + j] = out[i];
    }
}

/* Kernels [3, 3, count] to their points G g G', [36, count]. */
void spread_kernels(const float *kernels, float *points, long count) {
    for (long c = 0; c < count; c += LANES) {
        vec g[9], half[18], u[6];
        UNROLLED for (int i = 0; i < 9; i++) g[i] = AT(kernels + i * count + c);
        UNROLLED for (int j = 0; j < 3; j++) times_g(g + j, half + j, 3);
        UNROLLED for (int i = 0; i < 6; i++) {
            times_g(half + 3 * i, u, 1);
            UNROLLED for (int j = 0; j < 6; j++) AT(points + (6 * i + j) * count + c) = u[j];
        }
    }
}

/* Floats of scratch space that one thread needs, forward or backward. */
long scratch_floats(long inputs, long outputs) {
    return 36 * (BLOCK * (inputs + outputs) + 2 * SKEW);
}

INLINE vec pair_sums(vec a, vec b) {
    lanes even;
    UNROLLED for (int i = 0; i < LANES; i++) even[i] = 2 * i;
    return __builtin_shuffle(a, b, even) + __builtin_shuffle(a, b, even + 1);
}

/* Bias and `finish` for one tile, whose corner is at (top, left) of the output `y`. */
INLINE void finish_tile(const float *points, long gap, const float *bias, const float *head,
                        float *y, long top, long left, long rows, long columns, long outputs,
                        long finish, const int doubled) {
    long high = least(4, rows - top), wide = least(4, columns - left);
    vec tile[16], sums[16];
    if (finish == HEAD) UNROLLED for (int i = 0; i < 16; i++) sums[i] = ZERO;
    for (long c = 0; c < outputs; c += LANES) {
        gather_output(points + c, gap, tile, doubled);
        vec offset = AT(bias + c);
        UNROLLED for (int i = 0; i < 4; i++) UNROLLED for (int j = 0; j < 4; j++) {
            vec *at = tile + 4 * i + j;
            if (finish == HEAD) {
                sums[4 * i + j] += at_least(*at + offset, ZERO) * AT(head + c);
            } else if (finish == POOL) {
                if (i % 2 || j % 2 || i + 1 >= high || j + 1 >= wide) continue;
                vec most = at_least(at_least(at[0], at[1]), at_least(at[4], at[5]));
                long pixel = (top + i) / 2 * (columns / 2) + (left + j) / 2;
                AT(y + pixel * outputs + c) = at_least(most + offset, ZERO);
            } else if (i < high && j < wide) {
                vec value = *at + offset;
                if (finish == RELU) value = at_least(value, ZERO);
                AT(y + ((top + i) * columns + left + j) * outputs + c) = value;
            }
        }
    }
    if (finish != HEAD) return;
    UNROLLED for (int count = 8; count >= 16 / LANES; count /= 2) /* leaves 16 totals in a row */
        UNROLLED for (int i = 0; i < count; i++) sums[i] = pair_sums(sums[2 * i], sums[2 * i + 1]);
    vec totals[2] = {sums[0] + head[outputs], sums[1] + head[outputs]};
    for (int i = 0; i < high; i++) {
        float *out = y + (top + i) * columns + left, *row = (float *)totals + 4 * i;
        if (wide == 4) memcpy(out, row, 4 * sizeof(float));
        else memcpy(out, row, wide * sizeof(float));
    }
}

/* y = finish(conv(x) + bias), with x first doubled in size if asked. RELU follows with a ReLU,
   POOL with a ReLU and a 2x2 maximum, and HEAD with a ReLU and a 1x1 convolution to one channel,
   whose weights and then bias are in `head`. Doubling goes with a `pad` of 1 and with RELU or
   HEAD, and HEAD only with doubling. */
void convolve(const float *x, const float *kernel, const float *bias, const float *head, float *y,
              float *scratch, long count, long height, long width, long inputs, long outputs,
              long pad, long doubled, long finish, long threads) {
    long rows = (height << doubled) + 2 * pad - 2, columns = (width << doubled) + 2 * pad - 2;
    long across = (columns + 3) / 4, each = (rows + 3) / 4 * across, tiles = count * each;
    long in_gap = BLOCK * inputs + SKEW, out_gap = BLOCK * outputs + SKEW;
    long size = finish == HEAD   ? rows * columns
                : finish == POOL ? (rows / 2) * (columns / 2) * outputs
                                 : rows * columns * outputs;
#pragma omp parallel for num_threads(threads) schedule(static)
    for (long first = 0; first < tiles; first += BLOCK) {
        float *v = scratch + omp_get_thread_num() * scratch_floats(inputs, outputs);
        float *m = v + 36 * in_gap;
        long used = least(BLOCK, tiles - first), rounded = (used + 5) / 6 * 6;
        for (long t = 0; t < rounded; t++) { /* the last tile stands in for missing ones */
            long tile = least(first + t, tiles - 1), place = tile % each;
            long top = place / across * 4 - pad, left = place % across * 4 - pad;
            const float *pixels[36], *picture = x + tile / each * height * width * inputs;
            if (doubled) {
                locate(pixels, picture, top, left, 4, height, width, inputs, 1);
                spread_doubled(pixels, inputs, v + t * inputs, in_gap);
            } else {
                locate(pixels, picture, top, left, 6, height, width, inputs, 0);
                spread_input(pixels, inputs, v + t * inputs, in_gap);
            }
        }
        for (int p = 0; p < 36; p++)
            if (!vanishes(p / 6, p % 6, doubled))
                multiply(v + p * in_gap, inputs, kernel + p * inputs * outputs, m + p * out_gap,
                         rounded, inputs, outputs);
        for (long t = 0; t < used; t++) {
            long place = (first + t) % each, top = place / across * 4, left = place % across * 4;
            float *out = y + (first + t) / each * size, *points = m + t * outputs;
#define FINISH(how, doubled) \
    finish_tile(points, out_gap, bias, head, out, top, left, rows, columns, outputs, how, doubled)
            /* Constant arguments give each common case code of its own. */
            if (doubled && finish == HEAD) FINISH(HEAD, 1);
            else if (doubled) FINISH(RELU, 1);
            else if (finish == RELU) FINISH(RELU, 0);
            else if (finish == POOL) FINISH(POOL, 0);
            else FINISH(PLAIN, 0);
        }
    }
}

/* A dy A' of one tile. */
INLINE void spread_gradient(const float **pixels, long channels, float *points, long gap) {
    for (long c = 0; c < channels; c += LANES) {
        vec half[24], in[4], out[6];
        UNROLLED for (int j = 0; j < 4; j++) {
            UNROLLED for (int i = 0; i < 4; i++) in[i] = AT(pixels[4 * i + j] + c);
            times_a(in, out, 1);
            UNROLLED for (int i = 0; i < 6; i++) half[4 * i + j] = out[i];
        }
        float *point = points + c;
        UNROLLED for (int i = 0; i < 6; i++) {
            times_a(half + 4 * i, out, 1);
            UNROLLED for (int j = 0; j < 6; j++, point += gap) AT(point) = out[j];
        }
    }
}

/* Add B dv B' of one tile to dx, of which `high` rows and `wide` columns exist. */
INLINE void gather_gradient(const float *points, long gap, float *dx, long high, long wide,
                            long width, long channels) {
    for (long c = 0; c < channels; c += LANES) {
        vec half[36], in[6], out[6];
        const float *point = points + c;
        UNROLLED for (int i = 0; i < 6; i++) {
            UNROLLED for (int j = 0; j < 6; j++, point += gap) in[j] = AT(point);
            times_b(in, half + 6 * i, 1);
        }
        UNROLLED for (int j = 0; j < 6; j++) {
            if (j >= wide) break;
            UNROLLED for (int i = 0; i < 6; i++) in[i] = half[6 * i + j];
            times_b(in, out, 1);
            UNROLLED for (int i = 0; i < 6; i++)
                if (i < high) AT(dx + (i * width + j) * channels + c) += out[i];
        }
    }
}

/* du += v' dm, over the tiles. */
APART void add_outer_products(const float *v, const float *dm, float *du, long tiles) {
    product(v, 1, TRUNK, dm, du, TRUNK, tiles, TRUNK, LANES / 2, 1);
}

/* The gradients of an unpadded convolution of the trunk's width, whose input x
   came out of a ReLU; dx is the gradient before that ReLU. `turned` holds the kernel's points as
   [36, outputs, inputs]. Each thread adds to its own row of `dpoints`: the gradient of the
   points, [36, inputs, outputs], and then of the bias. */
void convolve_backward(const float *x, const float *turned, const float *dy, float *dx,
                       float *dpoints, float *scratch, long count, long height, long width,
                       long threads) {
    enum { channels = TRUNK, gap = BLOCK * TRUNK + SKEW, square = TRUNK * TRUNK };
    long rows = height - 2, columns = width - 2, size = height * width * channels;
    long across = (columns + 3) / 4, tiles = (rows + 3) / 4 * across;
#pragma omp parallel for num_threads(threads) schedule(static)
    for (long n = 0; n < count; n++) {
        float *v = scratch + omp_get_thread_num() * scratch_floats(channels, channels);
        float *dm = v + 36 * gap, *du = dpoints + omp_get_thread_num() * (36 * square + channels);
        const float *picture = x + n * size, *gradient = dy + n * rows * columns * channels;
        float *out = dx + n * size;
        long cleared = 0, masked = 0;
        for (long first = 0; first < tiles; first += BLOCK) {
            long used = least(BLOCK, tiles - first), rounded = (used + 5) / 6 * 6;
            for (long t = 0; t < rounded; t++) { /* tiles past the last have no gradient */
                long top = (first + t) / across * 4, left = (first + t) % across * 4;
                const float *pixels[36];
                locate(pixels, gradient, top, left, 4, rows, columns, channels, 0);
                spread_gradient(pixels, channels, dm + t * channels, gap);
                if (t >= used) continue;
                locate(pixels, picture, top, left, 6, height, width, channels, 0);
                spread_input(pixels, channels, v + t * channels, gap);
            }
            for (long c = 0; c < channels; c += LANES) { /* point (1, 1) is the tile's sum */
                vec sum = ZERO;
                for (long t = 0; t < used; t++) sum += AT(dm + 7 * gap + t * channels + c);
                AT(du + 36 * square + c) += sum;
            }
            for (int p = 0; p < 36; p++) { /* dv takes the place of v */
                float *in = v + p * gap, *back = dm + p * gap;
                add_outer_products(in, back, du + p * square, used);
                multiply(back, channels, turned + p * square, in, rounded, channels, channels);
            }
            long reached = least((first + used - 1) / across * 4 + 6, height) * width * channels;
            memset(out + cleared, 0, (reached - cleared) * sizeof(float));
            cleared = reached;
            for (long t = 0; t < used; t++) {
                long top = (first + t) / across * 4, left = (first + t) % across * 4;
                gather_gradient(v + t * channels, gap, out + (top * width + left) * channels,
                                height - top, width - left, width, channels);
            }
            long whole = (first + used) / across * 4 * width * channels;
            for (long end = first + used == tiles ? size : whole; masked < end; masked += LANES)
                AT(out + masked) = choose(AT(picture + masked) > 0, AT(out + masked), ZERO);
        }
    }
}
