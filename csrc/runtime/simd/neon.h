// NEON, which every aarch64 CPU has. generic.h says what each operation means.
#include <arm_neon.h>

_Static_assert(VECTOR_BYTES == 16, "NEON has 128-bit vectors");

#define NEON(op) BY_ELEMENT(v##op##q_f32, v##op##q_f64)
#define UNSIGNED BY_ELEMENT(uint32x4_t, uint64x2_t)

INLINE V() V(_select)(V(_mask) mask, V() yes, V() no) {
    return NEON(bsl)((UNSIGNED)mask, yes, no);
}

INLINE unsigned V(_bits)(V(_mask) mask) {
    const UNSIGNED bit = BY_ELEMENT(((UNSIGNED){1, 2, 4, 8}), ((UNSIGNED){1, 2}));
    return (unsigned)BY_ELEMENT(vaddvq_u32, vaddvq_u64)((UNSIGNED)mask & bit);
}

// NEON's own minimum and maximum have another rule for NaN.
INLINE V() V(_min)(V() a, V() b) {
    return V(_select)(a < b, a, b);
}

INLINE V() V(_max)(V() a, V() b) {
    return V(_select)(a > b, a, b);
}

INLINE V() V(_sqrt)(V() value) {
    return NEON(sqrt)(value);
}

INLINE V() V(_fma)(V() a, V() b, V() c) {
    return NEON(fma)(c, a, b);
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

#undef NEON
#undef UNSIGNED
