/* A ConvLSTM with separable gates over whole windows [frames, count, side, side, width], keeping
   what its gradients need. The parameters are the depthwise weight, then the 1x1's two. */

#include "direct.h"

typedef struct {
    long side, width, floats; /* floats in one hidden state */
    Conv mix;
    float *taps;   /* [3, 3, 2 * width] */
    float *padded; /* [side + 2, side + 2, 2 * width] */
} Cell;

/* One step of one window: 2, 4 and 1 times the floats of a hidden state. */
typedef struct {
    float *both, *gates, *cell;
} Tape;

static Cell open_cell(Pool *pool, float *const *parameters, long side, long width) {
    Cell c = {side, width, side * side * width};
    c.mix = open_conv(pool, parameters + 1, side, 2 * width, 4 * width, 1, 1, 0);
    c.taps = take(pool, 18 * width), c.padded = zeros(pool, (side + 2) * (side + 2) * 2 * width);
    for (long i = 0; i < 18 * width; i++) c.taps[i % 9 * 2 * width + i / 9] = parameters[0][i];
    return c;
}

static Tape read_tape(float *tapes, long step, const Cell *c) {
    float *first = tapes + 7 * step * c->floats;
    return (Tape){first, first + 2 * c->floats, first + 6 * c->floats};
}

/* Two maps side by side inside the padding. Their pixels are `pitch` floats apart. */
static void join(const Cell *c, const float *left, const float *right, long pitch) {
    for (long y = 0, p = 0; y < c->side; y++)
        for (long x = 0; x < c->side; x++, p += pitch) {
            float *out = c->padded + ((y + 1) * (c->side + 2) + x + 1) * 2 * c->width;
            for (long k = 0; k < c->width; k += LANES)
                AT(out + k) = AT(left + p + k), AT(out + c->width + k) = AT(right + p + k);
        }
}

#define TAPS UNROLLED for (int tap = 0; tap < 9; tap++)
#define NEIGHBOUR AT(c->padded + ((y + tap / 3) * (c->side + 2) + x + tap % 3) * wide + k)

static void depthwise(const Cell *c, float *out, int mirrored) {
    long wide = 2 * c->width;
    for (long k = 0; k < wide; k += LANES) {
        vec taps[9];
        TAPS taps[tap] = AT(c->taps + (mirrored ? 8 - tap : tap) * wide + k);
        for (long y = 0; y < c->side; y++)
            for (long x = 0; x < c->side; x++) {
                vec sum = ZERO;
                TAPS sum += taps[tap] * NEIGHBOUR;
                AT(out + (y * c->side + x) * wide + k) = sum;
            }
    }
}

static void add_tap_gradients(const Cell *c, const float *d_out, float *gradient) {
    long wide = 2 * c->width;
    for (long k = 0; k < wide; k += LANES) {
        vec sums[9];
        TAPS sums[tap] = ZERO;
        for (long y = 0; y < c->side; y++)
            for (long x = 0; x < c->side; x++)
                TAPS sums[tap] += AT(d_out + (y * c->side + x) * wide + k) * NEIGHBOUR;
        TAPS for (int i = 0; i < LANES; i++) gradient[(k + i) * 9 + tap] += sums[tap][i];
    }
}

/* Loops over a state's vectors `i`, with `g` the place of the first of their four gates. */
#define STATE(i, g)                                                                               \
    for (long first = 0; first < c.floats; first += width)                                        \
        for (long i = first, g = 4 * first; i < first + width; i += LANES, g += LANES)

/* `tapes` has room for seven times the inputs. */
void lstm_windows(const float *inputs, float *const *parameters, float *states, float *tapes,
                  long frames, long count, long side, long width) {
    Pool pool = NULL;
    Cell c = open_cell(&pool, parameters, side, width);
    const float *nothing = zeros(&pool, c.floats);
    for (long n = 0; n < count; n++)
        for (long step = n; step < frames * count; step += count) {
            Tape t = read_tape(tapes, step, &c);
            const float *cell = step > n ? read_tape(tapes, step - count, &c).cell : nothing;
            float *state = states + step * c.floats, *gates = t.gates;
            join(&c, inputs + step * c.floats,
                 step > n ? state - count * c.floats : nothing, width);
            depthwise(&c, t.both, 0);
            apply_conv(&pool, &c.mix, t.both, gates, LINEAR);
            for (float *pixel = gates; pixel < gates + 4 * c.floats; pixel += 4 * width) {
                for (long k = 0; k < 3 * width; k += LANES) AT(pixel + k) = sigmoid(AT(pixel + k));
                for (long k = 3 * width; k < 4 * width; k += LANES)
                    AT(pixel + k) = hyperbolic_tangent(AT(pixel + k));
            }
            STATE(i, g) {
                vec added = AT(gates + g) * AT(gates + g + 3 * width);
                AT(t.cell + i) = AT(gates + g + width) * AT(cell + i) + added;
                AT(state + i) = AT(gates + g + 2 * width) * hyperbolic_tangent(AT(t.cell + i));
            }
        }
    release(pool);
}

void lstm_windows_backward(const float *inputs, float *const *parameters, const float *states,
                           float *tapes, const float *d_states, float *d_inputs,
                           float *const *gradients, long frames, long count, long side,
                           long width) {
    Pool pool = NULL;
    Cell c = open_cell(&pool, parameters, side, width);
    const float *nothing = zeros(&pool, c.floats);
    float *d_cell = take(&pool, c.floats), *d_later = take(&pool, c.floats);
    float *d_gates = take(&pool, 4 * c.floats), *d_both = take(&pool, 2 * c.floats);
    clear(gradients[0], 18 * width);
    for (long n = 0; n < count; n++) {
        clear(d_cell, c.floats), clear(d_later, c.floats);
        for (long step = (frames - 1) * count + n; step >= 0; step -= count) {
            Tape t = read_tape(tapes, step, &c);
            const float *cell = step > n ? read_tape(tapes, step - count, &c).cell : nothing;
            long at = step * c.floats;
            STATE(i, g) {
                vec enter = AT(t.gates + g), forget = AT(t.gates + g + width);
                vec emit = AT(t.gates + g + 2 * width), candidate = AT(t.gates + g + 3 * width);
                vec shown = hyperbolic_tangent(AT(t.cell + i));
                vec d_state = AT(d_states + at + i) + AT(d_later + i);
                vec d = AT(d_cell + i) + d_state * emit * (1 - shown * shown);
                AT(d_gates + g) = d * candidate * enter * (1 - enter);
                AT(d_gates + g + width) = d * AT(cell + i) * forget * (1 - forget);
                AT(d_gates + g + 2 * width) = d_state * shown * emit * (1 - emit);
                AT(d_gates + g + 3 * width) = d * enter * (1 - candidate * candidate);
                AT(d_cell + i) = d * forget;
            }
            clear(d_both, 2 * c.floats);
            add_both(&pool, &c.mix, t.both, d_gates, d_both);
            join(&c, inputs + at, step > n ? states + at - count * c.floats : nothing, width);
            add_tap_gradients(&c, d_both, gradients[0]);
            join(&c, d_both, d_both + width, 2 * width);
            depthwise(&c, d_both, 1);
            for (long first = 0; first < c.floats; first += width)
                for (long k = 0; k < width; k += LANES) {
                    AT(d_inputs + at + first + k) = AT(d_both + 2 * first + k);
                    AT(d_later + first + k) = AT(d_both + 2 * first + width + k);
                }
        }
    }
    store_gradients(&c.mix, gradients + 1);
    release(pool);
}
