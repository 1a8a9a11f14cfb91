// exp and log1p on vectors, over the ranges that a logistic function needs, to a few roundings.
#pragma once

#include "runtime/vector.h"

#if REAL_BITS == 32
typedef uint32_t vec_word __attribute__((vector_size(VECTOR_BYTES)));
enum { FRACTION_BITS = 23, EXPONENT_BIAS = 127, EXP_TERMS = 7, LOG_TERMS = 7 };
#else
typedef uint64_t vec_word __attribute__((vector_size(VECTOR_BYTES)));
enum { FRACTION_BITS = 52, EXPONENT_BIAS = 1023, EXP_TERMS = 13, LOG_TERMS = 16 };
#endif

// For x <= 0, as 2^n * exp(r) with |r| <= ln(2) / 2. A result that would be denormal is 0.
INLINE vec vec_exp_negative(vec x) {
    const vec lowest = vec_splat((real)(-0.693 * (EXPONENT_BIAS - 1)));
    const vec bounded = vec_max(lowest, x);
    // Adding this leaves a whole number, in the lowest bits.
    const vec rounder = vec_splat((real)(3 * ((uint64_t)1 << (FRACTION_BITS - 1))));
    const vec shifted = vec_fma(bounded, vec_splat((real)1.4426950408889634), rounder);
    const vec n = shifted - rounder;
    // ln(2) in two parts, of which the first times n is exact.
    const vec r = vec_fma(n, vec_splat((real)2.1219444005469058e-4),
                          vec_fma(n, vec_splat((real)-0.693359375), bounded));
    double factorial = 1;
    UNROLL
    for (int k = 2; k <= EXP_TERMS; k++)
        factorial *= k;
    vec series = vec_splat((real)(1 / factorial));
    UNROLL
    for (int k = EXP_TERMS; k > 0; k--) {
        factorial /= k;
        series = vec_fma(series, r, vec_splat((real)(1 / factorial)));
    }
    const vec power = (vec)(((vec_word)shifted + EXPONENT_BIAS) << FRACTION_BITS);
    return vec_keep(~(x < lowest), series * power);
}

// For x from 0 to 1, as 2 * atanh(s) with s = x / (2 + x), which is at most a third.
INLINE vec vec_log1p_fraction(vec x) {
    const vec s = x / (2 + x), square = s * s;
    vec series = vec_splat((real)(2.0 / (2 * LOG_TERMS - 1)));
    UNROLL
    for (int k = LOG_TERMS - 2; k >= 0; k--)
        series = vec_fma(series, square, vec_splat((real)(2.0 / (2 * k + 1))));
    return s * series;
}
