// AVX-512 F, DQ, BW and VL. generic.h says what each operation means. Masks stay vectors, as on
// the other instruction sets; the compiler folds most of them back into mask registers.
#include <immintrin.h>

_Static_assert(VECTOR_BYTES == 64, "AVX-512 has 512-bit vectors");

#define AVX512(op) BY_ELEMENT(_mm512_##op##_ps, _mm512_##op##_pd)

INLINE unsigned V(_bits)(V(_mask) mask) {
    return BY_ELEMENT(_mm512_movepi32_mask, _mm512_movepi64_mask)((__m512i)mask);
}

INLINE V() V(_select)(V(_mask) mask, V() yes, V() no) {
    return AVX512(mask_blend)(V(_bits)(mask), no, yes);
}

INLINE V() V(_min)(V() a, V() b) {
    return AVX512(min)(a, b);
}

INLINE V() V(_max)(V() a, V() b) {
    return AVX512(max)(a, b);
}

INLINE V() V(_sqrt)(V() value) {
    return AVX512(sqrt)(value);
}

INLINE V() V(_fma)(V() a, V() b, V() c) {
    return AVX512(fmadd)(a, b, c);
}

INLINE V() V(_load_range)(const ELEMENT *from, range lanes) {
    return AVX512(maskz_loadu)((1U << lanes.end) - (1U << lanes.begin), from);
}

INLINE void V(_store_some)(ELEMENT *to, isize count, V() value) {
    AVX512(mask_storeu)(to, (1U << count) - 1, value);
}

INLINE V() V(_load_floats)(const float *from) {
    return BY_ELEMENT(V(_load)(from), _mm512_cvtps_pd(_mm256_loadu_ps(from)));
}

#undef AVX512
