/* In a channels-last map, one row of a patch is a run of consecutive floats. All three products
   walk such runs in place, so no patch is ever copied. */

#define WIDEST_VECTORS

#include "direct.h"

#define TALLEST 8 /* rows of the tallest tile */
#define STRETCH 96 /* places whose patches stay in the nearest cache */

Conv open_conv(Pool *pool, float *const *weight_and_bias, long side, long inputs, long outputs,
               long kernel, long stride, long pad) {
    Conv conv = {side, inputs, outputs, kernel, stride, pad,
                 weight_and_bias[0], weight_and_bias[1]};
    long across = (side + 2 * pad - kernel) / stride + 1;
    conv.places = across * across, conv.pitch = (side + 2 * pad) * inputs;
    conv.run = kernel * inputs, conv.wide_run = round_up(conv.run, LANES);
    conv.corners = (int *)zeros(pool, conv.places + TALLEST);
    for (long y = 0; y < across; y++)
        for (long x = 0; x < across; x++)
            conv.corners[y * across + x] = stride * (y * conv.pitch + x * inputs);
    return conv;
}

static long padded_floats(const Conv *conv) {
    return (conv->side + 2 * conv->pad) * conv->pitch + LANES;
}

static const float *padded(Pool *pool, Conv *conv, const float *x) {
    if (!conv->pad && conv->run == conv->wide_run) return x;
    if (!conv->padded) conv->padded = zeros(pool, padded_floats(conv));
    long row = conv->side * conv->inputs, first = conv->pad * (conv->pitch + conv->inputs);
    for (long y = 0; y < conv->side; y++)
        copy(conv->padded + first + y * conv->pitch, x + y * row, row);
    return conv->padded;
}

/* The innermost step of every product: sums[r] += the factor of row r * the vectors at `line`. */
#define STEP(factor, line)                                                                        \
    {                                                                                             \
        vec loaded[3];                                                                            \
        UNROLLED for (int v = 0; v < vectors; v++) loaded[v] = AT((line) + v * LANES);            \
        TILE ADD_PRODUCT(sums[r][v], factor, loaded[v]);                                          \
    }
#define TILE UNROLLED for (int r = 0; r < height; r++) UNROLLED for (int v = 0; v < vectors; v++)

/* Call tiles(..., first column, height, vectors) across `width`, as tall as the registers allow. */
#define ACROSS(width, tiles, ...)                                                                 \
    for (long j = 0, left; (left = ((width) - j) / LANES);)                                       \
        if (left == 1) tiles(__VA_ARGS__, j, 8, 1), j += LANES;                                   \
        else if (left == 2 || left == 4)                                                          \
            tiles(__VA_ARGS__, j, LANES == 16 ? 8 : 6, 2), j += 2 * LANES;                        \
        else tiles(__VA_ARGS__, j, LANES == 16 ? 8 : 4, 3), j += 3 * LANES

INLINE void forward_tiles(const Conv *conv, const float *x, float *y, int finish, long o,
                          const int height, const int vectors) {
    long outputs = conv->outputs, width = round_up(outputs, LANES), run = conv->run;
    long places = conv->places, pitch = conv->pitch, end = conv->kernel * pitch;
    const int *corners = conv->corners;
    const float *first = conv->by_input + o;
    vec floor = ZERO - (finish == RECTIFIED ? 0 : __builtin_inff());
    for (long p = 0; p < places; p += height) {
        const float *line = first, *patch[TALLEST];
        vec sums[TALLEST][3];
        TILE sums[r][v] = AT(line + v * LANES), patch[r] = x + corners[p + r];
        for (long start = 0; start < end; start += pitch)
            for (long k = start; k < start + run; k++) {
                line += width;
                STEP(patch[r][k], line);
            }
        TILE if (p + r < places)
            put(y + (p + r) * outputs + o + v * LANES, at_least(sums[r][v], floor),
                outputs - o - v * LANES);
    }
}

void apply_conv(Pool *pool, Conv *conv, const float *x, float *y, int finish) {
    long width = round_up(conv->outputs, LANES), depth = conv->kernel * conv->run;
    if (!conv->by_input) { /* the bias, then a row for each input of a patch */
        conv->by_input = zeros(pool, (1 + depth) * width);
        if (conv->bias) copy(conv->by_input, conv->bias, conv->outputs);
        for (long k = 0; k < depth; k++)
            for (long o = 0; o < conv->outputs; o++)
                conv->by_input[(1 + k) * width + o] = conv->weight[o * depth + k];
    }
    if (conv->pad) x = padded(pool, conv, x);
    ACROSS(width, forward_tiles, conv, x, y, finish);
}

INLINE void transposed_tiles(const Conv *conv, const float *dy, long row, long j, const int height,
                             const int vectors) {
    long outputs = conv->outputs, width = conv->kernel * conv->wide_run, places = conv->places;
    const int *corners = conv->corners;
    const float *first = conv->by_output + row * conv->wide_run + j;
    float *out = conv->spilled + row * conv->pitch + j;
    for (long p = 0; p < places; p += height) {
        const float *line = first, *pixel[TALLEST];
        vec sums[TALLEST][3];
        TILE sums[r][v] = ZERO, pixel[r] = dy + least(p + r, places - 1) * outputs;
        for (long o = 0; o < outputs; o++, line += width) STEP(pixel[r][o], line);
        if (p + height <= places) TILE AT(out + corners[p + r] + v * LANES) += sums[r][v];
        else TILE if (p + r < places) AT(out + corners[p + r] + v * LANES) += sums[r][v];
    }
}

void add_transposed(Pool *pool, Conv *conv, const float *dy, float *dx) {
    if (!conv->by_output) {
        conv->by_output = zeros(pool, conv->outputs * conv->kernel * conv->wide_run);
        for (long i = 0; i < conv->outputs * conv->kernel; i++)
            copy(conv->by_output + i * conv->wide_run, conv->weight + i * conv->run, conv->run);
    }
    int in_place = !conv->pad && conv->run == conv->wide_run;
    if (in_place) conv->spilled = dx;
    else if (conv->spilled) clear(conv->spilled, padded_floats(conv));
    else conv->spilled = zeros(pool, padded_floats(conv));
    for (long row = 0; row < conv->kernel; row++)
        ACROSS(conv->wide_run, transposed_tiles, conv, dy, row);
    if (in_place) return;
    long row = conv->side * conv->inputs, first = conv->pad * (conv->pitch + conv->inputs);
    for (long y = 0; y < conv->side; y++) {
        const float *inside = conv->spilled + first + y * conv->pitch;
        EACH(i, row) dx[y * row + i] += inside[i];
    }
}

INLINE void gradient_tile(const Conv *conv, const float *runs, const float *dy, float *out,
                          long first, long last, const int height, const int vectors) {
    long outputs = conv->outputs, width = conv->kernel * conv->wide_run;
    const int *corners = conv->corners;
    vec sums[TALLEST][3];
    TILE sums[r][v] = ZERO;
    dy += first * outputs;
    for (long p = first; p < last; p++, dy += outputs) STEP(dy[r], runs + corners[p]);
    TILE AT(out + r * width + v * LANES) += sums[r][v];
}

INLINE void gradient_tiles(const Conv *conv, const float *x, const float *dy, long first, long row,
                           long j, const int tallest, const int vectors) {
    long last = least(first + STRETCH, conv->places), width = conv->kernel * conv->wide_run, o = 0;
    const float *runs = x + row * conv->pitch + j;
    float *out = conv->sums + row * conv->wide_run + j;
    for (; tallest == 8 && o + 8 <= conv->outputs; o += 8)
        gradient_tile(conv, runs, dy + o, out + o * width, first, last, 8, vectors);
    for (; o < conv->outputs; o += 4)
        gradient_tile(conv, runs, dy + o, out + o * width, first, last, 4, vectors);
}

void add_gradients(Pool *pool, Conv *conv, const float *x, const float *dy) {
    long outputs = conv->outputs;
    if (!conv->sums) {
        conv->sums = zeros(pool, outputs * conv->kernel * conv->wide_run);
        conv->bias_sums = zeros(pool, outputs);
    }
    x = padded(pool, conv, x);
    for (long first = 0; first < conv->places; first += STRETCH)
        for (long row = 0; row < conv->kernel; row++)
            ACROSS(conv->wide_run, gradient_tiles, conv, x, dy, first, row);
    long o = 0;
    for (; o + LANES <= outputs; o += LANES) {
        vec sum = ZERO;
        for (long p = 0; p < conv->places; p++) sum += AT(dy + p * outputs + o);
        AT(conv->bias_sums + o) += sum;
    }
    for (; o < outputs; o += 4) {
        quad sum = {0};
        for (long p = 0; p < conv->places; p++) sum += *(quad *)(dy + p * outputs + o);
        *(quad *)(conv->bias_sums + o) += sum;
    }
}

void store_gradients(const Conv *conv, float *const *weight_and_bias) {
    for (long i = 0; i < conv->outputs * conv->kernel; i++)
        copy(weight_and_bias[0] + i * conv->run, conv->sums + i * conv->wide_run, conv->run);
    if (weight_and_bias[1]) copy(weight_and_bias[1], conv->bias_sums, conv->outputs);
}
