/* `CompactNetwork.encode` and its gradients, a frame at a time, while its maps are in cache. */

#include "direct.h"

#define MOST_BLOCKS 8

/* Places in the list of parameters. Each layer has a weight and a bias; the blocks come last. */
enum { PLACE, STEM = 1, DOWN1 = 3, DOWN2 = 5, OVERALL = 7, CONTEXT = 9, MERGE = 11, BLOCKS = 13 };

typedef struct {
    long size, fine, middle, coarse, merged, blocks;
} Sizes;

typedef struct {
    Conv stem, down1, down2, overall, context, merge, block[MOST_BLOCKS];
    long half, quarter, eighth;
    long fine, middle, coarse, merged; /* floats in each map */
} Encoder;

/* What the backward pass needs of a frame. `coarse` holds blocks + 1 maps, and `grown` blocks. */
typedef struct {
    float *folded, *middle, *down, *coarse, *grown, *peak, *last, *joined;
} Tape;

static Encoder open_encoder(Pool *pool, float *const *p, const Sizes *s) {
    long half = s->size / 2, quarter = half / 2, eighth = (quarter + 1) / 2;
    Encoder e = {
        open_conv(pool, p + STEM, half, 12, s->fine, 1, 1, 0),
        open_conv(pool, p + DOWN1, half, s->fine, s->middle, 3, 2, 1),
        open_conv(pool, p + DOWN2, quarter, s->middle, s->coarse, 3, 2, 1),
        open_conv(pool, p + OVERALL, 1, s->coarse, s->coarse, 1, 1, 0),
        open_conv(pool, p + CONTEXT, eighth, s->coarse, s->middle, 1, 1, 0),
        open_conv(pool, p + MERGE, quarter, s->middle, s->merged, 3, 1, 1),
    };
    for (long b = 0; b < s->blocks; b++)
        e.block[b] = open_conv(pool, p + BLOCKS + 2 * b, eighth, s->coarse, s->coarse, 3, 1, 1);
    e.half = half, e.quarter = quarter, e.eighth = eighth;
    e.fine = half * half * s->fine, e.middle = quarter * quarter * s->middle;
    e.coarse = eighth * eighth * s->coarse, e.merged = quarter * quarter * s->merged;
    return e;
}

int encoder_tape_floats(const Sizes *s) {
    long quarter = s->size / 4, eighth = (quarter + 1) / 2;
    return 3 * s->size * s->size + 2 * quarter * quarter * s->middle +
           (3 + 2 * s->blocks) * eighth * eighth * s->coarse + s->coarse;
}

static Tape read_tape(float *floats, const Encoder *e, const Sizes *s) {
    Tape t = {floats};
    t.middle = t.folded + 3 * s->size * s->size, t.down = t.middle + e->middle;
    t.coarse = t.down + e->coarse, t.grown = t.coarse + (s->blocks + 1) * e->coarse;
    t.peak = t.grown + s->blocks * e->coarse, t.last = t.peak + s->coarse;
    t.joined = t.last + e->coarse;
    return t;
}

/* The pixel at 1/8 that `F.interpolate` repeats at pixel (y, x) of the map at 1/4. */
static long source_of(const Encoder *e, long y, long x) {
    float scale = (float)e->eighth / e->quarter;
    return (long)(y * scale) * e->eighth + (long)(x * scale);
}

/* `pixel_unshuffle(frame - 0.5, 2)` of a channels-last frame. */
static void fold(const float *frame, float *folded, long size) {
    for (long y = 0; y < size; y += 2)
        for (long x = 0; x < size; x += 2, folded += 12)
            UNROLLED for (int k = 0; k < 12; k++)
                folded[k] = frame[((y + k / 2 % 2) * size + x + k % 2) * 3 + k / 4] - .5f;
}

/* `tapes` has room for every frame, or is null if no backward pass will follow. */
void compact_encode(const float *frames, float *const *parameters, const Sizes *s, float *fines,
                    float *mergeds, float *tapes, long count) {
    Pool pool = NULL;
    Encoder e = open_encoder(&pool, parameters, s);
    long wide = s->coarse, cells = e.eighth * e.eighth, floats = encoder_tape_floats(s);
    float *overall = take(&pool, wide), *context = take(&pool, cells * s->middle);
    float *spare = tapes ? NULL : take(&pool, floats), *place = parameters[PLACE];
    for (long n = 0; n < count; n++) {
        Tape t = read_tape(tapes ? tapes + n * floats : spare, &e, s);
        float *fine = fines + n * e.fine, *coarse = t.coarse;
        fold(frames + n * 3 * s->size * s->size, t.folded, s->size);
        apply_conv(&pool, &e.stem, t.folded, fine, RECTIFIED);
        apply_conv(&pool, &e.down1, fine, t.middle, RECTIFIED);
        apply_conv(&pool, &e.down2, t.middle, t.down, RECTIFIED);
        for (long y = 0, i = 0; y < e.eighth; y++)
            for (long x = 0; x < e.eighth; x++)
                for (long c = 0; c < wide; c++, i++)
                    coarse[i] =
                        t.down[i] + (place[c * e.eighth + y] + place[(wide + c) * e.eighth + x]);
        for (long b = 0; b < s->blocks; b++, coarse += e.coarse) {
            float *grown = t.grown + b * e.coarse;
            apply_conv(&pool, &e.block[b], coarse, grown, RECTIFIED);
            EACH(i, e.coarse) coarse[e.coarse + i] = coarse[i] + grown[i];
        }
        copy(t.peak, coarse, wide);
        for (long p = 0; p < cells; p++)
            for (long c = 0; c < wide; c += LANES)
                AT(t.peak + c) = at_least(AT(coarse + p * wide + c), AT(t.peak + c));
        apply_conv(&pool, &e.overall, t.peak, overall, LINEAR);
        for (long p = 0; p < cells; p++)
            EACH(c, wide) t.last[p * wide + c] = rectified(coarse[p * wide + c] + overall[c]);
        apply_conv(&pool, &e.context, t.last, context, LINEAR);
        for (long y = 0, at = 0; y < e.quarter; y++)
            for (long x = 0; x < e.quarter; x++, at += s->middle) {
                const float *repeated = context + source_of(&e, y, x) * s->middle;
                EACH(c, s->middle) t.joined[at + c] = t.middle[at + c] + repeated[c];
            }
        apply_conv(&pool, &e.merge, t.joined, mergeds + n * e.merged, RECTIFIED);
    }
    release(pool);
}

/* As `amax` does, share each channel's gradient among the pixels that equal its peak. */
static void add_at_peaks(float *d_map, const float *map, const float *peak, const float *d_peak,
                         long cells, long wide) {
    for (long c = 0; c < wide; c += LANES) {
        vec top = AT(peak + c), ties = ZERO;
        for (long p = 0; p < cells; p++)
            ties += choose(AT(map + p * wide + c) == top, ZERO + 1, ZERO);
        vec share = AT(d_peak + c) / ties;
        for (long p = 0; p < cells; p++)
            AT(d_map + p * wide + c) += choose(AT(map + p * wide + c) == top, share, ZERO);
    }
}

void compact_encode_backward(float *const *parameters, const Sizes *s, const float *fines,
                             const float *mergeds, float *tapes, const float *d_fines,
                             const float *d_mergeds, float *const *gradients, long count) {
    Pool pool = NULL;
    Encoder e = open_encoder(&pool, parameters, s);
    long wide = s->coarse, cells = e.eighth * e.eighth, floats = encoder_tape_floats(s);
    float *d_merged = take(&pool, e.merged), *d_middle = take(&pool, e.middle);
    float *d_context = take(&pool, cells * s->middle), *d_coarse = take(&pool, e.coarse);
    float *d_overall = take(&pool, wide), *d_peak = take(&pool, wide);
    float *d_layer = take(&pool, e.coarse), *d_fine = take(&pool, e.fine);
    float *d_places = zeros(&pool, e.coarse);
    for (long n = 0; n < count; n++) {
        Tape t = read_tape(tapes + n * floats, &e, s);
        const float *fine = fines + n * e.fine;
        through_relu(d_merged, d_mergeds + n * e.merged, mergeds + n * e.merged, e.merged);
        clear(d_middle, e.middle), clear(d_context, cells * s->middle), clear(d_coarse, e.coarse);
        clear(d_overall, wide), clear(d_peak, wide);
        add_both(&pool, &e.merge, t.joined, d_merged, d_middle);
        for (long y = 0, at = 0; y < e.quarter; y++)
            for (long x = 0; x < e.quarter; x++, at += s->middle) {
                float *repeated = d_context + source_of(&e, y, x) * s->middle;
                EACH(c, s->middle) repeated[c] += d_middle[at + c];
            }
        add_both(&pool, &e.context, t.last, d_context, d_coarse);
        through_relu(d_coarse, d_coarse, t.last, e.coarse);
        for (long p = 0; p < cells; p++) EACH(c, wide) d_overall[c] += d_coarse[p * wide + c];
        add_both(&pool, &e.overall, t.peak, d_overall, d_peak);
        add_at_peaks(d_coarse, t.coarse + s->blocks * e.coarse, t.peak, d_peak, cells, wide);
        for (long b = s->blocks - 1; b >= 0; b--) {
            through_relu(d_layer, d_coarse, t.grown + b * e.coarse, e.coarse);
            add_both(&pool, &e.block[b], t.coarse + b * e.coarse, d_layer, d_coarse);
        }
        EACH(i, e.coarse) d_places[i] += d_coarse[i];
        through_relu(d_layer, d_coarse, t.down, e.coarse);
        add_both(&pool, &e.down2, t.middle, d_layer, d_middle);
        through_relu(d_middle, d_middle, t.middle, e.middle);
        copy(d_fine, d_fines + n * e.fine, e.fine);
        add_both(&pool, &e.down1, fine, d_middle, d_fine);
        through_relu(d_fine, d_fine, fine, e.fine);
        add_gradients(&pool, &e.stem, t.folded, d_fine);
    }

    float *d_place = gradients[PLACE];
    clear(d_place, 2 * wide * e.eighth);
    for (long y = 0, i = 0; y < e.eighth; y++)
        for (long x = 0; x < e.eighth; x++)
            for (long c = 0; c < wide; c++, i++)
                d_place[c * e.eighth + y] += d_places[i],
                    d_place[(wide + c) * e.eighth + x] += d_places[i];
    const Conv *layers[] = {&e.stem, &e.down1, &e.down2, &e.overall, &e.context, &e.merge};
    for (int i = 0; i < 6; i++) store_gradients(layers[i], gradients + STEM + 2 * i);
    for (long b = 0; b < s->blocks; b++) store_gradients(&e.block[b], gradients + BLOCKS + 2 * b);
    release(pool);
}
