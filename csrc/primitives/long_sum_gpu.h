// A thread's long sums: see long_sum.h. Usual sums never touch their totals, so those are volatile,
// which keeps them out of the registers. They are floats too, as doubles made the usual path spill.
// That keeps millions of terms within 1e-4.
#pragma once

#include "primitives/long_sum.h"
#include "runtime/gpu/kernel.h"

typedef volatile real rare_total;

// Of sums that take their terms together. It starts as 0, and stays at LONG_SUM or more once they
// have been carried.
typedef int term_count;

// After some more terms. There are `count` sums, `step` apart, and as many totals.
INLINE void carry_if_long(term_count *terms, int more, real *sums, const int step,
                          rare_total *totals, const int count) {
    const bool has_carried = *terms >= LONG_SUM;
    *terms += REAL_BITS == 32 ? more : 0;
    if (__builtin_expect(*terms < LONG_SUM * (1 + has_carried), true))
        return;
    UNROLL_NONE
    for (int i = has_carried * count; i < count; i++)
        totals[i] = 0;
    UNROLL_ALL
    for (int i = 0; i < count; i++) {
        totals[i] += sums[i * step];
        sums[i * step] = 0;
    }
    *terms = LONG_SUM;
}

INLINE void settle_if_long(term_count terms, real *sums, const int step, const rare_total *totals,
                           const int count) {
    if (REAL_BITS == 64 || __builtin_expect(terms < LONG_SUM, true))
        return;
    UNROLL_ALL
    for (int i = 0; i < count; i++)
        sums[i * step] = totals[i] + sums[i * step];
}
