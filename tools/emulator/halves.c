// A GPU converts float16 in one instruction. These round as it does: to the nearest, ties to even.
#include "emulator.h"

#include <math.h>

enum { SIGN = 0x8000, INFINITE = 0x7c00, NOT_A_NUMBER = 0x7fff, FRACTION_BITS = 10, BIAS = 15 };
enum { ONE = 1 << FRACTION_BITS };

float from_float16(unsigned short bits) {
    const int exponent = (bits & INFINITE) >> FRACTION_BITS, fraction = bits % ONE;
    float size =
        ldexpf((float)(exponent ? ONE + fraction : 2 * fraction), exponent - BIAS - FRACTION_BITS);
    if ((bits & INFINITE) == INFINITE)
        size = fraction ? NAN : INFINITY;
    return bits & SIGN ? -size : size;
}

unsigned short to_float16(float value) {
    if (isnan(value))
        return NOT_A_NUMBER;
    const float size = fminf(fabsf(value), 0x1p16F);
    const int exponent = ilogbf(fmaxf(size, 0x1p-14F));
    // The leading bit adds 1 to the exponent's field, and so does a fraction that rounds up to 2.
    const int digits = (int)rintf(ldexpf(size, FRACTION_BITS - exponent));
    return (unsigned short)((signbit(value) ? SIGN : 0) + (exponent + BIAS - 1) * ONE + digits);
}
