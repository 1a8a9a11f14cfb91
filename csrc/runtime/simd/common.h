// The operations of vec and dvec. vector.h includes this once for each, with V(_min) standing for
// vec_min or dvec_min.

#define COUNT (VECTOR_BYTES * 8 / ELEMENT_BITS)
#if ELEMENT_BITS == 32
#define BY_ELEMENT(for_float, for_double) for_float
#else
#define BY_ELEMENT(for_float, for_double) for_double
#endif
#define ELEMENT BY_ELEMENT(float, double)

typedef ELEMENT V() __attribute__((vector_size(VECTOR_BYTES)));
typedef BY_ELEMENT(int32_t, int64_t) V(_mask) __attribute__((vector_size(VECTOR_BYTES)));

INLINE V() V(_splat)(ELEMENT value) {
    return value - (V()){0};
}

// 0, 1, 2, ...
INLINE V() V(_iota)(void) {
    V() value = {0};
    UNROLL
    for (int lane = 0; lane < COUNT; lane++)
        value[lane] = (ELEMENT)lane;
    return value;
}

INLINE V() V(_load)(const ELEMENT *from) {
    typedef V() unaligned __attribute__((aligned(sizeof(ELEMENT))));
    return *(const unaligned *)from;
}

INLINE void V(_store)(ELEMENT *to, V() value) {
    typedef V() unaligned __attribute__((aligned(sizeof(ELEMENT))));
    *(unaligned *)to = value;
}

INLINE V(_mask) V(_lanes_in)(range lanes) {
    return (V(_iota)() >= (ELEMENT)lanes.begin) & (V(_iota)() < (ELEMENT)lanes.end);
}

// The next three serve instruction sets that have nothing better.
INLINE V() V(_load_one_by_one)(const ELEMENT *from, isize stride, range lanes) {
    V() value = {0};
    UNROLL
    for (int lane = 0; lane < COUNT; lane++)
        if (in_range(lane, lanes))
            value[lane] = from[lane * stride];
    return value;
}

INLINE void V(_store_in_halves)(ELEMENT *to, isize count, V() value) {
    const char *from = (const char *)&value;
    UNROLL
    for (isize piece = COUNT / 2; piece > 0; piece /= 2) {
        if (count & piece) {
            memcpy(to, from, (size_t)piece * sizeof(ELEMENT));
            to += piece;
            from += (size_t)piece * sizeof(ELEMENT);
        }
    }
}

INLINE V() V(_convert_floats)(const float *from) {
    float narrow __attribute__((vector_size(COUNT * sizeof(float))));
    memcpy(&narrow, from, sizeof narrow);
    return __builtin_convertvector(narrow, V());
}

#if VECTOR_BYTES == 64 && defined(__AVX512F__)
#include "runtime/simd/avx512.h"
#elif VECTOR_BYTES == 32 && defined(__AVX2__)
#include "runtime/simd/avx2.h"
#elif VECTOR_BYTES == 16 && defined(__SSE2__)
#include "runtime/simd/sse2.h"
#elif VECTOR_BYTES == 16 && defined(__aarch64__)
#include "runtime/simd/neon.h"
#else
#include "runtime/simd/generic.h"
#endif

#if COUNT > 1
#include "runtime/simd/shuffles.h"
#else // a dvec on a GPU
INLINE V() V(_load_alternate)(const ELEMENT *from) {
    return V(_load)(from);
}

INLINE void V(_transpose)(V() rows[1]) {
}
#endif

// `value` where the mask is set and 0 elsewhere, even if `value` is NaN there.
INLINE V() V(_keep)(V(_mask) mask, V() value) {
    return (V())(mask & (V(_mask))value);
}

// Exchanges the lanes where the mask is set.
INLINE void V(_swap)(V(_mask) mask, V() * a, V() * b) {
    const V() first = *a;
    *a = V(_select)(mask, *b, first);
    *b = V(_select)(mask, first, *b);
}

// Where `value` replaces a running maximum: it is larger, or it is the first NaN.
INLINE V(_mask) V(_beats)(V() value, V() best) {
    return ~(value <= best) & (best == best); // NOLINT(misc-redundant-expression)
}

// NaN becomes `low`.
INLINE V() V(_clamp)(V() value, V() low, V() high) {
    return V(_min)(V(_max)(value, low), high);
}

INLINE V() V(_abs)(V() value) {
    return V(_keep)(~(V(_mask))V(_splat)((ELEMENT)-0.0), value);
}

// `value`, negated where the sign bit of `sign` is set.
INLINE V() V(_times_sign)(V() value, V() sign) {
    return (V())((V(_mask))value ^ ((V(_mask))sign & (V(_mask))V(_splat)((ELEMENT)-0.0)));
}

#undef V
#undef ELEMENT_BITS
#undef ELEMENT
#undef BY_ELEMENT
#undef COUNT
