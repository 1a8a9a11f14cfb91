// AVX2 with FMA. generic.h says what each operation means.
#include <immintrin.h>

_Static_assert(VECTOR_BYTES == 32, "AVX2 has 256-bit vectors");

#define AVX(op) BY_ELEMENT(_mm256_##op##_ps, _mm256_##op##_pd)

INLINE V() V(_select)(V(_mask) mask, V() yes, V() no) {
    return AVX(blendv)(no, yes, (V())mask);
}

INLINE unsigned V(_bits)(V(_mask) mask) {
    return (unsigned)AVX(movemask)((V())mask);
}

INLINE V() V(_min)(V() a, V() b) {
    return AVX(min)(a, b);
}

INLINE V() V(_max)(V() a, V() b) {
    return AVX(max)(a, b);
}

INLINE V() V(_sqrt)(V() value) {
    return AVX(sqrt)(value);
}

INLINE V() V(_fma)(V() a, V() b, V() c) {
    return AVX(fmadd)(a, b, c);
}

INLINE V() V(_load_range)(const ELEMENT *from, range lanes) {
    return AVX(maskload)(from, (__m256i)V(_lanes_in)(lanes));
}

// The masked store is slow on AMD.
INLINE void V(_store_some)(ELEMENT *to, isize count, V() value) {
    V(_store_in_halves)(to, count, value);
}

// GCC would convert the halves one by one.
INLINE V() V(_load_floats)(const float *from) {
    return BY_ELEMENT(V(_load)(from), _mm256_cvtps_pd(_mm_loadu_ps(from)));
}

#undef AVX
