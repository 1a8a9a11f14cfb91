// A GPU has no instruction for division. This divides numbers below 2^31 by a multiplication.
#pragma once

#include "runtime/gpu/kernel.h"

typedef struct {
    uint32_t value, factor, shift;
} divisor;

// 0 counts as 1.
static inline divisor divisor_of(isize value) {
    divisor d = {(uint32_t)iclamp(value, 1, INT32_MAX)};
    while ((uint64_t)1 << d.shift < d.value)
        d.shift++;
    d.factor = (uint32_t)(((((uint64_t)1 << d.shift) - d.value) << 32) / d.value + 1);
    return d;
}

// Leaves the quotient in `number`.
INLINE int take_remainder(unsigned *number, divisor d) {
    const unsigned whole = *number;
    *number = ((uint32_t)((uint64_t)whole * d.factor >> 32) + whole) >> d.shift;
    return (int)(whole - *number * d.value);
}
