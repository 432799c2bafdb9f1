/* Working memory that a kernel takes piece by piece and gives back at once. */

#pragma once

#include <stdlib.h>
#include <string.h>

typedef struct Piece {
    struct Piece *earlier;
} *Pool;

/* Room for `count` floats or ints, aligned to a cache line. */
static inline void *take(Pool *pool, long count) {
    struct Piece *piece = aligned_alloc(64, (count + 31) / 16 * 64);
    if (!piece) abort();
    piece->earlier = *pool, *pool = piece;
    return (char *)piece + 64;
}

static inline void clear(float *values, long count) { memset(values, 0, count * sizeof(float)); }

static inline void copy(float *to, const float *from, long count) {
    memcpy(to, from, count * sizeof(float));
}

static inline float *zeros(Pool *pool, long count) {
    float *values = take(pool, count);
    clear(values, count);
    return values;
}

static inline void release(Pool pool) {
    for (Pool earlier; pool; pool = earlier) earlier = pool->earlier, free(pool);
}
