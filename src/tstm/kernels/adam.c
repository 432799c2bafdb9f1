/* One step of Adam on a list of tensors. */

#include <math.h>

typedef struct {
    float *weights, *gradients, *mean, *square, *steps;
    long count;
} Entry;

typedef struct {
    double rate, beta1, beta2, epsilon, decay;
} Settings;

/* The moments of a dead unit decay into the denormal range, where processors crawl. */
static inline float flushed(float value) { return fabsf(value) < 1e-34f ? 0 : value; }

void adam_step(const Entry *entries, long count, const Settings *s) {
    float first = 1 - s->beta1, kept = s->beta2, second = 1 - s->beta2;
    float epsilon = s->epsilon, decay = s->decay;
    for (const Entry *e = entries; e < entries + count; e++) {
        double steps = ++*e->steps;
        float rate = s->rate / (1 - pow(s->beta1, steps));
        float scale = 1 / sqrt(1 - pow(s->beta2, steps));
        float *weights = e->weights, *gradients = e->gradients;
        float *mean = e->mean, *square = e->square;
#pragma omp simd
        for (long i = 0; i < e->count; i++) {
            float gradient = gradients[i] + decay * weights[i];
            float m = mean[i] = flushed(mean[i] + first * (gradient - mean[i]));
            float v = square[i] = flushed(kept * square[i] + second * gradient * gradient);
            weights[i] -= rate * m / (sqrtf(v) * scale + epsilon);
        }
    }
}
