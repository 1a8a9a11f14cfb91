// SSE2, which every x86-64 CPU has. generic.h says what each operation means.
#include <emmintrin.h>

_Static_assert(VECTOR_BYTES == 16, "SSE2 has 128-bit vectors");

#define SSE(op) BY_ELEMENT(_mm_##op##_ps, _mm_##op##_pd)

INLINE V() V(_select)(V(_mask) mask, V() yes, V() no) {
    return SSE(or)(SSE (and)((V())mask, yes), SSE(andnot)((V())mask, no));
}

INLINE unsigned V(_bits)(V(_mask) mask) {
    return (unsigned)SSE(movemask)((V())mask);
}

INLINE V() V(_min)(V() a, V() b) {
    return SSE(min)(a, b);
}

INLINE V() V(_max)(V() a, V() b) {
    return SSE(max)(a, b);
}

INLINE V() V(_sqrt)(V() value) {
    return SSE(sqrt)(value);
}

INLINE V() V(_fma)(V() a, V() b, V() c) {
    return a * b + c;
}

INLINE V() V(_load_range)(const ELEMENT *from, range lanes) {
    return V(_load_one_by_one)(from, 1, lanes);
}

INLINE void V(_store_some)(ELEMENT *to, isize count, V() value) {
    V(_store_in_halves)(to, count, value);
}

INLINE V() V(_load_floats)(const float *from) {
    return V(_convert_floats)(from);
}

#undef SSE
