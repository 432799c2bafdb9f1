/* `tensors.swap.compose`, a window at a time. Windows, pictures and result are channels-last. */

#include <math.h>

#include "pool.h"

typedef float rgb __attribute__((vector_size(16), aligned(4))); /* the fourth lane is unused */
typedef int mask4 __attribute__((vector_size(16)));

/* The fields of `Draws`, in its order. */
typedef struct {
    float gain[3], rate[2][3], brightness, contrast, pull, refill, colour[3], bleed, loss, growth;
    float keep, angle, reach, scene_gain[3], scene_offset[3];
} Draws;

static inline rgb read_rgb(const float *pixel) { return (rgb){pixel[0], pixel[1], pixel[2]}; }

static inline float at_most(float value, float top) { return value > top ? top : value; }

static inline rgb capped(rgb colour) {
    mask4 over = colour > 255;
    return (rgb)((over & (mask4)((rgb){0} + 255)) | (~over & (mask4)colour));
}

static inline rgb recoloured(const float *pixel, const float *gain) {
    return capped(read_rgb(pixel) * read_rgb(gain));
}

/* Evenly spaced coordinates, reflected at the picture's edges as `grid_sample` does, as whole
   pixels and fractions. */
static void trace(float start, float step, int count, float side, int *whole, float *fraction) {
#pragma omp simd
    for (int x = 0; x < count; x++) {
        float place = fabsf(start + x * step + .5f);
        place -= 2 * side * (int)(place * (.5f / side));
        place = side - fabsf(side - place) - .5f;
        place = place > 0 ? at_most(place, side - 1) : 0;
        whole[x] = place, fraction[x] = place - (int)place;
    }
}

/* The moving picture. `picture` has a spare row and column. Returns the sum of its light. */
static double pan(const rgb *picture, long side, const Draws *d, rgb *seen, long frames,
                  long height, long width) {
    int whole[2][width];
    float fraction[2][width];
    double light = 0;
    for (long t = 0; t < frames; t++)
        for (long y = 0; y < height; y++) {
            float time = t - frames / 2.f;
            for (int a = 0; a < 2; a++) {
                float by_x = (a == 0) + time * d->rate[a][0];
                float by_y = (a == 1) + time * d->rate[a][1];
                float first = by_x * (1.f / width - 1) + by_y * ((2.f * y + 1) / height - 1);
                float start = ((first + time * d->rate[a][2] + 1) * side - 1) / 2;
                trace(start, by_x * side / width, width, side, whole[a], fraction[a]);
            }
            rgb sum = {0};
            for (long x = 0; x < width; x++) {
                const rgb *top = picture + whole[1][x] * (side + 1) + whole[0][x];
                const rgb *bottom = top + side + 1;
                rgb upper = top[0] + fraction[0][x] * (top[1] - top[0]);
                rgb lower = bottom[0] + fraction[0][x] * (bottom[1] - bottom[0]);
                sum += *seen++ = upper + fraction[1][x] * (lower - upper);
            }
            light += sum[0] + sum[1] + sum[2] + width;
        }
    return light;
}

/* The share of each pixel's 3x3 neighbourhood that the mask covers. */
static void find_nearby(const float *mask, float *nearby, long height, long width) {
    clear(nearby, height * width);
    for (long y = 0; y < height; y++)
        for (long x = 0; x < width; x++) {
            if (mask[y * width + x] == 0) continue;
            for (long i = y ? y - 1 : 0; i <= y + 1 && i < height; i++)
                for (long j = x ? x - 1 : 0; j <= x + 1 && j < width; j++)
                    nearby[i * width + j] += mask[y * width + x];
        }
#pragma omp simd
    for (long p = 0; p < height * width; p++) nearby[p] /= 9;
}

/* The agent's colour around (y, x), weighted toward the pixels deepest inside it. */
static rgb inner_colour(const float *frame, const float *mask, const float *nearby,
                        const float *gain, long y, long x, long height, long width) {
    rgb sum = {0};
    float weight = 1e-9f;
    for (long i = y ? y - 1 : 0; i <= y + 1 && i < height; i++)
        for (long j = x ? x - 1 : 0; j <= x + 1 && j < width; j++) {
            long p = i * width + j;
            float square = nearby[p] * nearby[p], depth = mask[p] * square * square;
            sum += depth * recoloured(frame + 3 * p, gain), weight += depth;
        }
    return sum / weight;
}

static rgb mean_colour(const float *frame, const float *mask, const float *gain, long area) {
    rgb sum = {0};
    float weight = 0;
    for (long p = 0; p < area; p++)
        if (mask[p] != 0) sum += mask[p] * recoloured(frame + 3 * p, gain), weight += mask[p];
    return sum / (weight < 1 ? 1 : weight);
}

/* The background of one frame: camouflaged, or the old one recoloured. */
static void paint_background(rgb *picture, const float *frame, const Draws *d, rgb hue, float dim,
                             long height, long width) {
    rgb flat = d->pull * (d->brightness + d->contrast * (dim - 1)) * hue;
    rgb shaded = d->pull * d->contrast * dim * hue, offset = read_rgb(d->scene_offset);
    float own = 1 - d->pull, down = sinf(d->angle), across = cosf(d->angle);
    for (rgb *pixel = picture; d->pull && pixel < picture + height * width; pixel++)
        *pixel = own * *pixel + flat + ((*pixel)[0] + (*pixel)[1] + (*pixel)[2]) * shaded;
    float row_step = 2 * down / (height - 1), column_step = 2 * across / (width - 1);
    for (long y = 0, p = 0; d->keep && y < height; y++)
        for (long x = 0; x < width; x++, p++)
            if (y * row_step + x * column_step - down - across < d->reach)
                picture[p] = recoloured(frame + 3 * p, d->scene_gain) + offset;
}

/* The recoloured agent, with its edge frayed. */
static void paint_agent(rgb *picture, const float *frame, const float *mask, const float *nearby,
                        const float *luck, const Draws *d, long height, long width) {
    for (long y = 0, p = 0; y < height; y++)
        for (long x = 0; x < width; x++, p++) {
            if (nearby[p] == 0) continue;
            float exposure = at_most(3 * (1 - nearby[p]), 1), fray = exposure * luck[p];
            if (mask[p] > 0 ? fray > 1 - d->loss : 1 - luck[p] >= d->growth * nearby[p]) continue;
            float refill = 1 - at_most(mask[p], 1 - exposure * d->refill);
            rgb colour = recoloured(frame + 3 * p, d->gain);
            if (refill > 0) {
                rgb inner = inner_colour(frame, mask, nearby, d->gain, y, x, height, width);
                colour += refill * (inner - colour);
            }
            picture[p] = colour + d->bleed * fray * (read_rgb(d->colour) - colour);
        }
}

void swap_windows(const float *frame, const float *mask, const float *luck, const float *pictures,
                  const Draws *draws, float *out, long count, long frames, long height, long width,
                  long side) {
    Pool pool = NULL;
    long area = height * width;
    rgb *source = (rgb *)zeros(&pool, 4 * (side + 1) * (side + 1));
    rgb *window = take(&pool, 4 * frames * area);
    float *nearby = take(&pool, area);
    for (const Draws *d = draws; d < draws + count; d++) {
        for (long y = 0; y < side; y++)
            for (long x = 0; x < side; x++, pictures += 3)
                source[y * (side + 1) + x] = read_rgb(pictures);
        float dim = frames * area / pan(source, side, d, window, frames, height, width);
        rgb hue = mean_colour(frame, mask, d->gain, area);
        for (rgb *picture = window; picture < window + frames * area; picture += area) {
            paint_background(picture, frame, d, hue, dim, height, width);
            find_nearby(mask, nearby, height, width);
            paint_agent(picture, frame, mask, nearby, luck, d, height, width);
            for (long p = 0; p < area; p++) memcpy(out + 3 * p, picture + p, 3 * sizeof(float));
#pragma omp simd
            for (long i = 0; i < 3 * area; i++) out[i] = out[i] < 0 ? 0 : at_most(out[i], 255);
            frame += 3 * area, out += 3 * area, mask += area, luck += area;
        }
    }
    release(pool);
}
