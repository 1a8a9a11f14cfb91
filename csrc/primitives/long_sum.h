// Sums of very many terms. In float32, a million equal terms add up to 1% too much or too little.
// So a sum takes about LONG_SUM terms at a time, and is then carried into a total in double. Usual
// sums end before that, and cost nothing more.
#pragma once

#include "runtime/vector.h"

enum { LONG_SUM = 2048 };

// As many doubles as a vec has lanes. It is aligned like a double, to lie in any array of them.
typedef double vec_wide __attribute__((vector_size(LANES * sizeof(double)), aligned(8)));

#define WIDENED(value) __builtin_convertvector(value, vec_wide)
#define NARROWED(value) __builtin_convertvector(value, vec)

// For one vector of sums, after the term of this number.
INLINE void carry_now_and_then(vec_wide *total, vec *sum, isize term) {
    if (__builtin_expect((size_t)term % LONG_SUM == LONG_SUM - 1, false)) {
        *total += WIDENED(*sum);
        *sum = (vec){0};
    }
}

INLINE vec settled(const vec_wide *total, vec sum, isize terms) {
    return terms < LONG_SUM ? sum : NARROWED(*total + WIDENED(sum));
}

// Moves the sums into their totals.
static inline void carry_sums(double *restrict totals, real *restrict sums, isize count) {
    for (isize i = 0; i < count; i++) {
        totals[i] += sums[i];
        sums[i] = 0;
    }
}

// At the end: moves the totals back.
static inline void settle_sums(double *restrict totals, real *restrict sums, isize count) {
    for (isize i = 0; i < count; i++) {
        sums[i] = (real)(totals[i] + sums[i]);
        totals[i] = 0;
    }
}

// An array of sums with room for its totals, which are untouched until they are needed.
typedef struct {
    real *sums;
    double *totals;
    isize count;
    bool has_carried;
} long_sums;

static inline void start_carrying(long_sums *s) {
    if (!s->has_carried)
        memset(s->totals, 0, (size_t)s->count * sizeof *s->totals);
    s->has_carried = true;
}

static inline void carry(long_sums *s) {
    start_carrying(s);
    carry_sums(s->totals, s->sums, s->count);
}

static inline void settle(long_sums *s) {
    if (s->has_carried)
        settle_sums(s->totals, s->sums, s->count);
}
