// Arithmetic is in `real`, but a source that is BUILT_FOR(HALVES_TOO) keeps its features as
// `stored`. That is `real` too, or the bits of a float16 or a bfloat16.
#pragma once

#include "runtime/gpu/kernel.h"

#if defined(STORES_F16)
typedef uint16_t stored;

#ifdef __NVPTX__
INLINE float from_float16(stored bits) {
    float value;
    __asm__("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

INLINE stored to_float16(float value) {
    stored bits;
    __asm__("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
#endif
#define widen from_float16
#define narrow to_float16

#elif defined(STORES_BF16)
typedef uint16_t stored;

typedef union {
    float number;
    uint32_t bits;
} float_bits;

INLINE real widen(stored bits) {
    return (float_bits){.bits = (uint32_t)bits << 16}.number;
}

// To the nearest, with ties to even. Turing has no instruction for it.
INLINE stored narrow(real value) {
    const uint32_t bits = (float_bits){value}.bits;
    return __builtin_isnan(value) ? 0x7fff : (stored)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

#else
typedef real stored;

INLINE real widen(stored value) {
    return value;
}

INLINE stored narrow(real value) {
    return value;
}
#endif

enum { QUAD_ALIGNMENT = sizeof(stored) == 2 ? 8 : 16 };

typedef stored stored4 __attribute__((vector_size(4 * sizeof(stored)), aligned(QUAD_ALIGNMENT)));

INLINE real4 widen4(stored4 values) {
    return (real4){widen(values[0]), widen(values[1]), widen(values[2]), widen(values[3])};
}

// The part of a tensor of `stored` that has these indices along an axis. No data stays so.
static inline tensor stored_part(tensor t, int axis, range indices) {
    if (t.data)
        t.data = (stored *)t.data + indices.begin * t.stride[axis];
    t.shape[axis] = range_size(indices);
    return t;
}
