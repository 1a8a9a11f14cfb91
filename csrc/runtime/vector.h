// The vector layer: GCC and Clang vector extensions, which give SSE2, AVX2 and NEON from one
// source.
//
// `real` is the dtype being compiled, and `vec` holds LANES of them. `dvec` holds DLANES doubles,
// for geometry. Operators (+, *, <, &, ...) work on both, and a comparison gives a mask.
#pragma once

#include "runtime/tensor.h"

#include <float.h>
#include <string.h>

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

// Wider vectors than the hardware's would spill registers.
#ifdef __AVX2__
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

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

#define V(name) vec##name
#define ELEMENT_BITS REAL_BITS
#include "runtime/vector_ops.h"

#define V(name) dvec##name
#define ELEMENT_BITS 64
#include "runtime/vector_ops.h"

// As many lanes as a vec or a dvec, of another type.
typedef int32_t vec_int32 __attribute__((vector_size(LANES * sizeof(int32_t))));
typedef int32_t dvec_int32 __attribute__((vector_size(DLANES * sizeof(int32_t))));
typedef real dvec_real __attribute__((vector_size(DLANES * sizeof(real))));

INLINE dvec dvec_load_reals(const real *from) {
    dvec_real narrow;
    memcpy(&narrow, from, sizeof narrow);
#if defined(__AVX2__) && REAL_BITS == 32
    return _mm256_cvtps_pd(narrow); // GCC would convert the halves one by one
#else
    return __builtin_convertvector(narrow, dvec);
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
#ifdef __AVX2__
    if (stride == 1) {
        const vec_mask wanted = (vec_iota() >= (real)lanes.begin) & (vec_iota() < (real)lanes.end);
#if REAL_BITS == 32
        return _mm256_maskload_ps(base + offset, (__m256i)wanted);
#else
        return _mm256_maskload_pd(base + offset, (__m256i)wanted);
#endif
    }
#endif
    vec value = {0};
    UNROLL
    for (int lane = 0; lane < LANES; lane++)
        if (in_range(lane, lanes))
            value[lane] = base[offset + lane * stride];
    return value;
}

// The first `count` lanes, or all of them if there are fewer.
INLINE vec vec_load_first(const real *from, isize stride, isize count) {
    return vec_load_lanes(from, 0, stride, (range){0, imin(count, LANES)});
}

INLINE void vec_store_first(real *to, isize stride, isize count, vec value) {
    if (stride == 1 && count >= LANES) {
        vec_store(to, value);
    } else if (stride == 1) { // in halves: AVX's masked store is slow on AMD
        const char *from = (const char *)&value;
        UNROLL
        for (isize piece = LANES / 2; piece > 0; piece /= 2) {
            if (count & piece) {
                memcpy(to, from, (size_t)piece * sizeof(real));
                to += piece, from += (size_t)piece * sizeof(real);
            }
        }
    } else {
        UNROLL
        for (int lane = 0; lane < LANES; lane++)
            if (lane < count)
                to[lane * stride] = value[lane];
    }
}

// Rounds down. Every lane must lie within the range of int32.
INLINE vec vec_floor(vec value) {
    const vec whole = __builtin_convertvector(__builtin_convertvector(value, vec_int32), vec);
    return whole - vec_keep(whole > value, vec_splat(1));
}
