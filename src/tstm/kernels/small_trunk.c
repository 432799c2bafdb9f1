/* `CompactTrunk` and its parameters' gradients, a picture at a time. Each of the three layers is
   described by its outputs, kernel and stride. */

#include "direct.h"

#define LAYERS 3

typedef struct {
    long frames, channels, side, layers[LAYERS][3];
} Sizes;

static void open_layers(Pool *pool, Conv *convs, float *const *parameters, const Sizes *s) {
    long side = s->side, inputs = s->frames * s->channels;
    for (int i = 0; i < LAYERS; i++) {
        const long *layer = s->layers[i];
        convs[i] =
            open_conv(pool, parameters + 2 * i, side, inputs, layer[0], layer[1], layer[2], 0);
        side = (side - layer[1]) / layer[2] + 1, inputs = layer[0];
    }
}

static long floats_of(const Conv *conv) { return conv->places * conv->outputs; }

/* One view [frames, channels, side, side] to the channels-last input of the first layer. */
static void interleave(const float *view, float *input, const Sizes *s, float gain) {
    long area = s->side * s->side, planes = s->frames * s->channels;
    for (long c = 0; c < planes; c++) {
        const float *plane = view + c * area, *next = plane + s->channels * area;
        if (c + s->channels < planes)
            for (long p = 0; p < area; p++)
                input[p * planes + c] = gain / 128 * (next[p] - plane[p]);
        else
            for (long p = 0; p < area; p++) input[p * planes + c] = plane[p] / 128;
    }
}

/* `maps` holds each layer's outputs for all pictures. */
void small_trunk(const float *views, const float *gain, float *const *parameters, const Sizes *s,
                 float *const *maps, long count) {
    Pool pool = NULL;
    Conv convs[LAYERS];
    open_layers(&pool, convs, parameters, s);
    long floats = s->frames * s->channels * s->side * s->side;
    float *input = take(&pool, floats);
    for (long n = 0; n < count; n++) {
        interleave(views + n * floats, input, s, *gain);
        float *before = input;
        for (int i = 0; i < LAYERS; i++) {
            float *after = maps[i] + n * floats_of(&convs[i]);
            apply_conv(&pool, &convs[i], before, after, RECTIFIED);
            before = after;
        }
    }
    release(pool);
}

void small_trunk_backward(const float *views, const float *gain, float *const *parameters,
                          const Sizes *s, float *const *maps, const float *d_outputs,
                          float *const *gradients, long count) {
    Pool pool = NULL;
    Conv convs[LAYERS];
    open_layers(&pool, convs, parameters, s);
    long floats = s->frames * s->channels * s->side * s->side;
    float *input = take(&pool, floats), *d_maps[LAYERS];
    for (int i = 0; i < LAYERS; i++) d_maps[i] = take(&pool, floats_of(&convs[i]));
    for (long n = 0; n < count; n++) {
        const float *d_after = d_outputs + n * floats_of(&convs[LAYERS - 1]);
        for (int i = LAYERS - 1; i >= 0; i--) {
            long size = floats_of(&convs[i]);
            through_relu(d_maps[i], d_after, maps[i] + n * size, size);
            if (!i) break;
            size = floats_of(&convs[i - 1]), d_after = d_maps[i - 1];
            clear(d_maps[i - 1], size);
            add_both(&pool, &convs[i], maps[i - 1] + n * size, d_maps[i], d_maps[i - 1]);
        }
        interleave(views + n * floats, input, s, *gain);
        add_gradients(&pool, &convs[0], input, d_maps[0]);
    }
    for (int i = 0; i < LAYERS; i++) store_gradients(&convs[i], gradients + 2 * i);
    release(pool);
}
