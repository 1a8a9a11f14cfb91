// A GPU has no libm. These stand in for what shared code calls, over the ranges that it needs: the
// logarithms and powers of losses, and the sine and cosine of angles beyond 1e6. They are within a
// few roundings.
#pragma once

#include "runtime/vector.h"

#include <math.h>

typedef union {
    double number;
    uint64_t bits;
} double_bits;

// The sine of angle + quarter_turns * pi / 2, for |angle| >= 1. Of the digits of 1 / (2 pi), the
// earlier ones only add whole turns to the product, and the later ones too little to matter.
INLINE double sine_of_huge(double angle, uint64_t quarter_turns) {
    static const uint64_t turns_per_radian[] = {
        // from the word before the point
        0x0000000000000000, 0x28be60db9391054a, 0x7f09d5f47d4d3770, 0x36d8a5664f10e410,
        0x7f9458eaf7aef158, 0x6dc91b8e909374b8, 0x01924bba82746487, 0x3f877ac72c4a69cf,
        0xba208d7d4baed121, 0x3a671c09ad17df90, 0x4e64758e60d4ce7d, 0x272117e2ef7e4a0e,
        0xc7fe25fff7816603, 0xfbcbc462d6829b47, 0xdb4d9fb3c9f2c26d, 0xd3d18fd9a797fa8b,
        0x5d49eeb1faf97c5e, 0xcf41ce7de294a4ba, 0x9afed7ec47e35742};
    const uint64_t bits = (double_bits){angle}.bits, one = (uint64_t)1 << 52,
                   mantissa = bits % one + one;
    const unsigned first_digit = (bits >> 52 & 0x7ff) - 1075 + 64, shift = first_digit % 64;
    const uint64_t *digits = turns_per_radian + first_digit / 64;
    const uint64_t high = digits[0] << shift | digits[1] >> 1 >> (63 - shift);
    const uint64_t low = digits[1] << shift | digits[2] >> 1 >> (63 - shift);
    uint64_t turn =
        mantissa * high + (uint64_t)((unsigned __int128)mantissa * low >> 64); // 2^64 is a turn
    turn = (angle < 0 ? -turn : turn) + (quarter_turns << 62);
    if ((turn ^ turn << 1) >> 63) // mirrored into [-pi / 2, pi / 2]
        turn = ((uint64_t)1 << 63) - turn;
    const double reduced = (double)(int64_t)turn * 0x1.921fb54442d18p-62;
    double series = 1;
    _Pragma("GCC unroll 1") for (int n = 22; n > 0; n -= 2) series =
        __builtin_fma(-reduced * reduced / (n * (n + 1)), series, 1);
    return reduced * series + 0 * angle; // NaN for an infinite angle
}

// For a positive normal number: 2 atanh((m - 1) / (m + 1)) of its mantissa, taken in [sqrt(1 / 2),
// sqrt(2)).
INLINE double logarithm(double value) {
    const uint64_t bits = (double_bits){value}.bits;
    const int64_t exponent = (int64_t)(bits - (double_bits){0x1.6a09e667f3bcdp-1}.bits) >> 52;
    const double mantissa = (double_bits){.bits = bits - ((uint64_t)exponent << 52)}.number;
    const double ratio = (mantissa - 1) / (mantissa + 1);
    double series = 0;
    UNROLL
    for (int n = 21; n > 0; n -= 2)
        series = __builtin_fma(series, ratio * ratio, 2. / n);
    return __builtin_fma((double)exponent, 0x1.62e42fefa39efp-1, ratio * series);
}

// For x >= 0. The quotient makes up for the rounding of the sum.
INLINE double logarithm_of_one_plus(double x) {
    const double sum = 1 + x;
    return sum == 1 ? x : logarithm(sum) * (x / (sum - 1));
}

// For x <= 0, as 2^n * exp(r) with |r| <= ln(2) / 2. A result that would be denormal is 0.
INLINE double exponential(double x) {
    const double n = __builtin_rint(x * 0x1.71547652b82fep0);
    const double r =
        __builtin_fma(n, -0x1.abc9e3b39803fp-56, __builtin_fma(n, -0x1.62e42fefa39efp-1, x));
    double series = 1;
    UNROLL
    for (int k = 14; k > 0; k--)
        series = __builtin_fma(series, r * (1. / k), 1);
    if (!(x >= -708))
        return x < 0 ? 0 : x;
    return series * (double_bits){.bits = (uint64_t)((int64_t)n + 1023) << 52}.number;
}

// For a base from 0 to 1, and an exponent of at least 0.
INLINE double power_of_fraction(double base, double exponent) {
    return exponent == 0 ? 1 : base > 0 ? exponential(exponent * logarithm(base)) : base;
}

#define sin(angle) sine_of_huge(angle, 0)
#define cos(angle) sine_of_huge(angle, 1)
#define log(value) logarithm(value)
#define log1p(value) logarithm_of_one_plus(value)
#define exp(value) exponential(value)
#define pow(base, exponent) power_of_fraction(base, exponent)
