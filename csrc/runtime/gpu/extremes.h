// The least of a warp's values, in every lane. Since Ampere that is one instruction, so a source
// that includes this is compiled for Ampere as well as for Turing.
#pragma once

#include "runtime/gpu/together.h"

INLINE int warp_least(int value) {
#if GPU_ARCH >= 80 && defined(EMULATED)
    return emulated_least(value);
#elif GPU_ARCH >= 80
    return __nvvm_redux_sync_min(value, ~0U);
#else
    UNROLL_ALL
    for (int bit = 1; bit < WARP; bit *= 2)
        value = least(value, warp_swap(value, bit));
    return value;
#endif
}

// These two skip a NaN.
INLINE real real_min(real a, real b) {
    return REAL_BITS == 32 ? __builtin_fminf((float)a, (float)b) : (real)__builtin_fmin(a, b);
}

INLINE real real_max(real a, real b) {
    return REAL_BITS == 32 ? __builtin_fmaxf((float)a, (float)b) : (real)__builtin_fmax(a, b);
}

// Of values that are not NaN.
INLINE real warp_least_real(real value) {
#if REAL_BITS == 32 // with its other bits flipped, a negative float has the order of an integer too
    const int bits = (real_words){value}.words[0];
    const int found = warp_least(bits ^ (bits >> 31 & INT32_MAX));
    return (real_words){.words = {found ^ (found >> 31 & INT32_MAX)}}.number;
#else
    UNROLL_ALL
    for (int bit = 1; bit < WARP; bit *= 2)
        value = real_min(value, warp_swap_real(value, bit));
    return value;
#endif
}

// Of values that are squares, or -1.
INLINE real warp_greatest_square(real value) {
#if REAL_BITS == 32
    return (real_words){.words = {~warp_least(~(real_words){value}.words[0])}}.number;
#else
    return -warp_least_real(-value);
#endif
}
