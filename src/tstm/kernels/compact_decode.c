/* `CompactNetwork.decode` and its gradients, a frame at a time. */

#include "direct.h"

enum { UP_WEIGHT, UP_BIAS, HEAD }; /* places in the list of parameters */

/* The transposed convolution is `add_transposed` of an ordinary one with the same weight. */
static Conv open_up(Pool *pool, float *const *parameters, long half, long fine, long hidden) {
    return open_conv(pool, (float *[]){parameters[UP_WEIGHT], NULL}, half, fine, hidden, 2, 2, 0);
}

/* Where the head's channel k at pixel (y, x) lies among the logits. */
INLINE long unfolded(long half, long y, long x, int k) {
    return (2 * y + k / 2) * 2 * half + 2 * x + k % 2;
}

/* `tapes` has the shape of `fines`, or is null if no backward pass will follow. */
void compact_decode(const float *states, const float *fines, float *const *parameters,
                    float *logits, float *tapes, long count, long half, long fine, long hidden) {
    Pool pool = NULL;
    Conv up = open_up(&pool, parameters, half, fine, hidden);
    Conv head = open_conv(&pool, parameters + HEAD, half, fine, 4, 3, 1, 1);
    long floats = half * half * fine;
    float *spare = tapes ? NULL : take(&pool, floats), *folded = take(&pool, 4 * half * half);
    const float *bias = parameters[UP_BIAS];
    for (long n = 0; n < count; n++, logits += 4 * half * half) {
        float *joined = tapes ? tapes + n * floats : spare;
        for (long at = 0; at < floats; at += fine)
            for (long c = 0; c < fine; c += LANES)
                AT(joined + at + c) = AT(fines + n * floats + at + c) + AT(bias + c);
        add_transposed(&pool, &up, states + n * up.places * hidden, joined);
        EACH(i, floats) joined[i] = rectified(joined[i]);
        apply_conv(&pool, &head, joined, folded, LINEAR);
        for (long y = 0, i = 0; y < half; y++)
            for (long x = 0; x < half; x++)
                UNROLLED for (int k = 0; k < 4; k++) logits[unfolded(half, y, x, k)] = folded[i++];
    }
    release(pool);
}

void compact_decode_backward(const float *states, const float *tapes, float *const *parameters,
                             const float *d_logits, float *d_states, float *d_fines,
                             float *const *gradients, long count, long half, long fine,
                             long hidden) {
    Pool pool = NULL;
    Conv up = open_up(&pool, parameters, half, fine, hidden);
    Conv head = open_conv(&pool, parameters + HEAD, half, fine, 4, 3, 1, 1);
    long floats = half * half * fine;
    float *d_folded = take(&pool, 4 * half * half), *d_bias = gradients[UP_BIAS];
    clear(d_bias, fine);
    for (long n = 0; n < count; n++, d_logits += 4 * half * half) {
        const float *joined = tapes + n * floats;
        float *d_joined = d_fines + n * floats;
        for (long y = 0, i = 0; y < half; y++)
            for (long x = 0; x < half; x++)
                UNROLLED for (int k = 0; k < 4; k++)
                    d_folded[i++] = d_logits[unfolded(half, y, x, k)];
        clear(d_joined, floats);
        add_both(&pool, &head, joined, d_folded, d_joined);
        through_relu(d_joined, d_joined, joined, floats);
        for (long c = 0; c < fine; c += LANES) {
            vec sum = ZERO;
            for (long at = 0; at < floats; at += fine) sum += AT(d_joined + at + c);
            AT(d_bias + c) += sum;
        }
        apply_conv(&pool, &up, d_joined, d_states + n * up.places * hidden, LINEAR);
        add_gradients(&pool, &up, d_joined, states + n * up.places * hidden);
    }
    store_gradients(&up, (float *[]){gradients[UP_WEIGHT], NULL});
    store_gradients(&head, gradients + HEAD);
    release(pool);
}
