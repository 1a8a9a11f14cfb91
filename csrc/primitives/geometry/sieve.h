// Finds which of a few hundred cuboids may touch another, in six loads. Each axis is cut into equal
// bins, and each bin has two sets of members, as bits: those that begin in it or before, and those
// that end in it or after. An outlier makes the bins coarse, and the answer only less selective.
#pragma once

#include "runtime/vector.h"

#include <math.h>

enum { SIEVE_WORDS = 4, SIEVE_SIZE = 64 * SIEVE_WORDS, SIEVE_BINS = 128 };

typedef struct {
    double low[3], high[3];
} cuboid;

typedef uint64_t sieve_members __attribute__((vector_size(8 * SIEVE_WORDS)));

typedef struct {
    sieve_members begun[3][SIEVE_BINS], unfinished[3][SIEVE_BINS];
    double origin[3], scale[3];
} sieve;

// Never falls as the position rises, even if the scale is 0, infinite or NaN.
INLINE int sieve_bin(const sieve *s, int axis, double position) {
    const double bin = (position - s->origin[axis]) * s->scale[axis];
    return (int)dvec_clamp(dvec_splat(bin), dvec_splat(0), dvec_splat(SIEVE_BINS - 1))[0];
}

// Members with a NaN are left out.
INLINE void build_sieve(sieve *s, const cuboid *members, isize count) {
    memset(s, 0, sizeof *s);
    for (int axis = 0; axis < 3; axis++) {
        double low = INFINITY, high = -INFINITY;
        for (isize i = 0; i < count; i++) {
            low = members[i].low[axis] < low ? members[i].low[axis] : low;
            high = members[i].high[axis] > high ? members[i].high[axis] : high;
        }
        s->origin[axis] = low;
        s->scale[axis] = SIEVE_BINS / (high - low);
        for (isize i = 0; i < count; i++) {
            const uint64_t bit = (uint64_t)!__builtin_isnan(members[i].low[axis]) << i % 64;
            s->begun[axis][sieve_bin(s, axis, members[i].low[axis])][i / 64] |= bit;
            s->unfinished[axis][sieve_bin(s, axis, members[i].high[axis])][i / 64] |= bit;
        }
        for (int bin = 1, back = SIEVE_BINS - 2; bin < SIEVE_BINS; bin++, back--) {
            s->begun[axis][bin] |= s->begun[axis][bin - 1];
            s->unfinished[axis][back] |= s->unfinished[axis][back + 1];
        }
    }
}

INLINE void sift(const sieve *s, cuboid query, sieve_members *found) {
    *found = ~(sieve_members){0};
    UNROLL
    for (int axis = 0; axis < 3; axis++)
        *found &= s->begun[axis][sieve_bin(s, axis, query.high[axis])] &
                  s->unfinished[axis][sieve_bin(s, axis, query.low[axis])];
}
