// The vector layer: GCC and Clang vector extensions, which give every instruction set from one
// source. The build sets VECTOR_BYTES, and simd/ has a header for each instruction set.
//
// `real` is the dtype being compiled, and `vec` holds LANES of them. `dvec` holds DLANES doubles,
// for geometry. Operators (+, *, <, &, ...) work on both, and a comparison gives a mask.
#pragma once

#include "runtime/tensor.h"

#include <float.h>
#include <string.h>

#if REAL_BITS == 32
typedef float real;
#define REAL_MAX FLT_MAX
#define REAL_MIN FLT_MIN
#define REAL_EPSILON FLT_EPSILON
#else
typedef double real;
#define REAL_MAX DBL_MAX
#define REAL_MIN DBL_MIN
#define REAL_EPSILON DBL_EPSILON
#endif

enum { LANES = VECTOR_BYTES / sizeof(real), DLANES = VECTOR_BYTES / sizeof(double) };

// Together these keep small arrays of vectors in registers.
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

_Static_assert(LANES <= 16, "UNROLL must cover a loop over the lanes");
_Static_assert((LANES & (LANES - 1)) == 0, "ragged ends are stored in halves");
_Static_assert(VECTOR_BYTES <= CACHE_LINE, "scratch memory must be aligned for vectors");

#define V(name) vec##name
#define ELEMENT_BITS REAL_BITS
#include "runtime/simd/common.h"

#define V(name) dvec##name
#define ELEMENT_BITS 64
#include "runtime/simd/common.h"

// As many lanes as a vec or a dvec, of another type.
typedef int32_t vec_int32 __attribute__((vector_size(LANES * sizeof(int32_t))));
typedef int32_t dvec_int32 __attribute__((vector_size(DLANES * sizeof(int32_t))));
typedef real dvec_real __attribute__((vector_size(DLANES * sizeof(real))));

INLINE dvec dvec_load_reals(const real *from) {
#if REAL_BITS == 32
    return dvec_load_floats(from);
#else
    return dvec_load(from);
#endif
}

INLINE void dvec_store_reals(real *to, dvec value) {
    const dvec_real narrow = __builtin_convertvector(value, dvec_real);
    memcpy(to, &narrow, sizeof narrow);
}

INLINE vec vec_load_strided(const real *from, isize stride) {
    if (stride == 1)
        return vec_load(from);
    if (stride == 2)
        return vec_load_alternate(from);
    vec value = {0};
    UNROLL
    for (int lane = 0; lane < LANES; lane++)
        value[lane] = from[lane * stride];
    return value;
}

// Lane l is base[offset + l * stride] if l is in `lanes`, and otherwise 0, with nothing read.
INLINE vec vec_load_lanes(const real *base, isize offset, isize stride, range lanes) {
    if (range_size(lanes) == LANES)
        return vec_load_strided(base + offset, stride);
    if (stride == 1)
        return vec_load_range(base + offset, lanes);
    return vec_load_one_by_one(base + offset, stride, lanes);
}

// The first `count` lanes, or all of them if there are fewer.
INLINE vec vec_load_first(const real *from, isize stride, isize count) {
    return vec_load_lanes(from, 0, stride, clip_range(0, count, LANES));
}

INLINE void vec_store_first(real *to, isize stride, isize count, vec value) {
    if (stride == 1 && count >= LANES) {
        vec_store(to, value);
    } else if (stride == 1) {
        vec_store_some(to, count, value);
    } else {
        UNROLL
        for (int lane = 0; lane < LANES; lane++)
            if (lane < count)
                to[lane * stride] = value[lane];
    }
}

// Unlike fmin and fmax these are one instruction, and give `b` if either is NaN.
INLINE double lesser(double a, double b) {
    return a < b ? a : b;
}

INLINE double greater(double a, double b) {
    return a > b ? a : b;
}

// Rounds down. Every lane must lie within the range of int32.
INLINE vec vec_floor(vec value) {
    const vec whole = __builtin_convertvector(__builtin_convertvector(value, vec_int32), vec);
    return whole - vec_keep(whole > value, vec_splat(1));
}

// Removes the lowest set bit, such as of vec_bits, and returns its position.
INLINE int pop_bit(unsigned *bits) {
    const int position = __builtin_ctz(*bits);
    *bits &= *bits - 1;
    return position;
}

// The bits of the first `count` lanes, or of all if there are fewer.
INLINE unsigned first_lanes(isize count) {
    return (1U << imin(count, LANES)) - 1;
}
