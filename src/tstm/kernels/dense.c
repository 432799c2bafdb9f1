/* A chain of linear layers, each with an optional LayerNorm and activation, and its gradients.

   Activations are kept as blocks [features, BLOCK rows]. With the rows along the vectors, weights
   need no packing, any width fits, and LayerNorm sums no lanes. */

#define WIDEST_VECTORS

#include <math.h>

#include "pool.h"
#include "vectors.h"

#define BLOCK (2 * LANES)
#define HEIGHT (LANES == 16 ? 8 : 6) /* rows of a tile, as the registers allow */

enum { NONE, RELU, ELU, TANH };

typedef struct {
    long inputs, outputs, normed, activation;
} Layer;

typedef struct {
    float *weight, *bias, *scale, *shift; /* the last two are null without LayerNorm */
} Parameters;

typedef int picks __attribute__((vector_size(16)));

/* to[j][i] = from[i][j] for i < rows and j < columns. */
static void transpose(const float *from, long pitch, float *to, long to_pitch, long rows,
                      long columns) {
    long whole_rows = rows / 4 * 4, whole_columns = columns / 4 * 4;
    for (long i = 0; i < whole_rows; i += 4)
        for (long j = 0; j < whole_columns; j += 4) {
            quad q[4];
            UNROLLED for (int r = 0; r < 4; r++) q[r] = *(quad *)(from + (i + r) * pitch + j);
            UNROLLED for (int twice = 0; twice < 2; twice++) {
                const picks low = {0, 4, 1, 5}, high = {2, 6, 3, 7};
                quad a = q[0], b = q[1], c = q[2], d = q[3];
                q[0] = __builtin_shuffle(a, c, low), q[1] = __builtin_shuffle(a, c, high);
                q[2] = __builtin_shuffle(b, d, low), q[3] = __builtin_shuffle(b, d, high);
            }
            UNROLLED for (int r = 0; r < 4; r++) *(quad *)(to + (j + r) * to_pitch + i) = q[r];
        }
    for (long i = 0; i < rows; i++)
        for (long j = i < whole_rows ? whole_columns : 0; j < columns; j++)
            to[j * to_pitch + i] = from[i * pitch + j];
}

static void to_block(const float *rows, long count, long features, float *block) {
    if (count < BLOCK) clear(block, features * BLOCK);
    transpose(rows, features, block, BLOCK, least(count, BLOCK), features);
}

/* c[i][0..width) = start[i] + the sum over k of a(i, k) b[k][0..BLOCK), for i < count. The depth
   comes in `parts`, which lie `jump` apart in a. Within one, a(i, k) is at i * row + k * step. */
APART void block_product(const float *a, long row, long step, long jump, long parts, long depth,
                         const float *b, const float *start, float *c, long pitch, long count,
                         long width) {
    for (long i = 0; i < count; i += HEIGHT) {
        vec left[HEIGHT], right[HEIGHT];
        const float *factors[HEIGHT], *line = b;
        UNROLLED for (int r = 0; r < HEIGHT; r++) {
            long own = least(i + r, count - 1);
            factors[r] = a + own * row, left[r] = right[r] = ZERO + (start ? start[own] : 0);
        }
        for (long part = 0; part < parts; part++)
            _Pragma("GCC unroll 2") for (long k = 0, at = part * jump; k < depth; k++, at += step) {
                vec first = AT(line), second = AT(line + LANES);
                UNROLLED for (int r = 0; r < HEIGHT; r++) {
                    ADD_PRODUCT(left[r], factors[r][at], first);
                    ADD_PRODUCT(right[r], factors[r][at], second);
                }
                line += BLOCK;
            }
        UNROLLED for (int r = 0; r < HEIGHT; r++) if (i + r < count) {
            put(c + (i + r) * pitch, left[r], width);
            put(c + (i + r) * pitch + LANES, right[r], width - LANES);
        }
    }
}

/* A block's tape: its input, then for each layer its normalised values, the inverse of their
   deviation, and its output. */
static long layer_floats(const Layer *layer) {
    return (layer->outputs + layer->normed * (layer->outputs + 1)) * BLOCK;
}

static long block_floats(const Layer *layers, long depth) {
    long floats = layers[0].inputs * BLOCK;
    for (long l = 0; l < depth; l++) floats += layer_floats(&layers[l]);
    return floats;
}

/* Floats of tape that `dense` needs for each 32 rows. */
int dense_tape_floats(const Layer *layers, long depth) {
    return 32 / BLOCK * block_floats(layers, depth);
}

INLINE vec activate(vec x, long activation) {
    if (activation == RELU) return at_least(x, ZERO);
    if (activation == ELU) return choose(x < 0, exponential(x) - 1, x);
    if (activation == TANH) return hyperbolic_tangent(x);
    return x;
}

INLINE vec through(vec gradient, vec output, long activation) {
    if (activation == RELU) return choose(output > 0, gradient, ZERO);
    if (activation == ELU) return choose(output < 0, gradient * (output + 1), gradient);
    if (activation == TANH) return gradient * (1 - output * output);
    return gradient;
}

static void normalise(float *values, const Parameters *p, const Layer *layer, float *output) {
    long count = layer->outputs;
    for (long half = 0; half < BLOCK; half += LANES) {
        float *column = values + half;
        vec mean = ZERO, spread = ZERO;
        for (long o = 0; o < count; o++) mean += AT(column + o * BLOCK);
        mean /= (float)count;
        for (long o = 0; o < count; o++) {
            vec gap = AT(column + o * BLOCK) - mean;
            spread += gap * gap;
        }
        for (int i = 0; i < LANES; i++) spread[i] = 1 / sqrtf(spread[i] / count + 1e-5f);
        AT(column + count * BLOCK) = spread;
        for (long o = 0; o < count; o++) {
            vec unit = AT(column + o * BLOCK) = (AT(column + o * BLOCK) - mean) * spread;
            AT(output + o * BLOCK + half) =
                activate(unit * p->scale[o] + p->shift[o], layer->activation);
        }
    }
}

/* x [rows, inputs] to y [rows, outputs]. `tapes` is null if no backward pass will follow. */
void dense(const float *x, const Layer *layers, const Parameters *parameters, float *y,
           float *tapes, long rows, long depth) {
    Pool pool = NULL;
    long floats = block_floats(layers, depth), inputs = layers[0].inputs;
    long outputs = layers[depth - 1].outputs;
    float *spare = tapes ? NULL : take(&pool, floats);
    for (long first = 0; first < rows; first += BLOCK) {
        float *before = tapes ? tapes + first / BLOCK * floats : spare;
        to_block(x + first * inputs, rows - first, inputs, before);
        for (long l = 0; l < depth; l++) {
            const Layer *layer = &layers[l];
            const Parameters *p = &parameters[l];
            long size = layer->outputs * BLOCK;
            float *sums = before + layer->inputs * BLOCK;
            float *after = sums + layer_floats(layer) - size;
            block_product(p->weight, layer->inputs, 1, 0, 1, layer->inputs, before, p->bias, sums,
                          BLOCK, layer->outputs, BLOCK);
            if (layer->normed) normalise(sums, p, layer, after);
            else for (long i = 0; i < size; i += LANES)
                AT(sums + i) = activate(AT(sums + i), layer->activation);
            before = after;
        }
        transpose(before, BLOCK, y + first * outputs, outputs, outputs, least(rows - first, BLOCK));
    }
    release(pool);
}

/* Turn a block's gradient after the activation into that after the linear layer, in place. `sums`
   gathers, lane by lane, the gradients of bias, scale and shift. */
static void back_to_linear(float *d, const float *tape, const Parameters *p, const Layer *layer,
                           vec *sums) {
    long count = layer->outputs;
    const float *output = tape + layer_floats(layer) - count * BLOCK;
    for (long half = 0; half < BLOCK; half += LANES) {
        vec mean = ZERO, along = ZERO;
        for (long o = 0, i = half; o < count; o++, i += BLOCK) {
            vec g = through(AT(d + i), AT(output + i), layer->activation);
            if (layer->normed) {
                sums[3 * o + 1] += g * AT(tape + i), sums[3 * o + 2] += g;
                g *= p->scale[o], mean += g, along += g * AT(tape + i);
            } else sums[3 * o] += g;
            AT(d + i) = g;
        }
        if (!layer->normed) continue;
        vec inverse = AT(tape + count * BLOCK + half);
        mean /= (float)count, along /= (float)count;
        for (long o = 0, i = half; o < count; o++, i += BLOCK)
            sums[3 * o] += AT(d + i) = (AT(d + i) - mean - AT(tape + i) * along) * inverse;
    }
}

static float total(vec values) {
    float sum = 0;
    UNROLLED for (int i = 0; i < LANES; i++) sum += values[i];
    return sum;
}

/* `dx` and `gradients` may each be null. */
void dense_backward(const float *dy, const Layer *layers, const Parameters *parameters,
                    const float *tapes, float *dx, const Parameters *gradients, long rows,
                    long depth) {
    Pool pool = NULL;
    long floats = block_floats(layers, depth), blocks = (rows + BLOCK - 1) / BLOCK, widest = 0;
    for (long l = 0; l < depth; l++)
        if (layers[l].outputs > widest) widest = layers[l].outputs;
    long jump = (widest > layers[0].inputs ? widest : layers[0].inputs) * BLOCK;
    float *d = take(&pool, blocks * jump), *d_before = take(&pool, jump);
    float *panel = zeros(&pool, blocks * BLOCK * BLOCK);
    vec *sums = take(&pool, 3 * widest * LANES);
    long outputs = layers[depth - 1].outputs, offset = floats;
    for (long b = 0; b < blocks; b++)
        to_block(dy + b * BLOCK * outputs, rows - b * BLOCK, outputs, d + b * jump);

    for (long l = depth - 1; l >= 0; l--) {
        const Layer *layer = &layers[l];
        long inputs = layer->inputs;
        outputs = layer->outputs, offset -= layer_floats(layer);
        clear((float *)sums, 3 * outputs * LANES);
        for (long b = 0; b < blocks; b++)
            back_to_linear(d + b * jump, tapes + b * floats + offset, &parameters[l], layer, sums);
        for (long o = 0; gradients && o < outputs; o++) {
            gradients[l].bias[o] = total(sums[3 * o]);
            if (!layer->normed) continue;
            gradients[l].scale[o] = total(sums[3 * o + 1]);
            gradients[l].shift[o] = total(sums[3 * o + 2]);
        }
        for (long j = 0; gradients && j < inputs; j += BLOCK) {
            long width = least(inputs - j, BLOCK);
            for (long b = 0; b < blocks; b++)
                transpose(tapes + b * floats + offset - (inputs - j) * BLOCK, BLOCK,
                          panel + b * BLOCK * BLOCK, BLOCK, width, BLOCK);
            block_product(d, BLOCK, 1, jump, blocks, BLOCK, panel, NULL, gradients[l].weight + j,
                          inputs, outputs, width);
        }
        for (long b = 0; (l || dx) && b < blocks; b++) {
            block_product(parameters[l].weight, 1, inputs, 0, 1, outputs, d + b * jump, NULL,
                          d_before, BLOCK, inputs, BLOCK);
            if (l) copy(d + b * jump, d_before, inputs * BLOCK);
            else transpose(d_before, BLOCK, dx + b * BLOCK * inputs, inputs, inputs,
                           least(rows - b * BLOCK, BLOCK));
        }
    }
    release(pool);
}
