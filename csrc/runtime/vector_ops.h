// The operations common to vec and dvec. vector.h includes this once for each, with V(_min)
// standing for vec_min or dvec_min.

#define COUNT (VECTOR_BYTES * 8 / ELEMENT_BITS)
#if ELEMENT_BITS == 32
#define ELEMENT float
#define ELEMENT_MASK int32_t
#define SSE(op) _mm_##op##_ps
#define AVX(op) _mm256_##op##_ps
#define NEON(op) v##op##q_f32
#else
#define ELEMENT double
#define ELEMENT_MASK int64_t
#define SSE(op) _mm_##op##_pd
#define AVX(op) _mm256_##op##_pd
#define NEON(op) v##op##q_f64
#endif

#if defined(__AVX2__)
#define X86(op) AVX(op)
#elif defined(__SSE2__)
#define X86(op) SSE(op)
#endif

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (V(_mask)){__VA_ARGS__})
#endif

typedef ELEMENT V() __attribute__((vector_size(VECTOR_BYTES)));
typedef ELEMENT_MASK V(_mask) __attribute__((vector_size(VECTOR_BYTES)));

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

// from[0], from[2], ... The two loads overlap by one, so that none passes the last of them.
INLINE V() V(_load_alternate)(const ELEMENT *from) {
    const V() low = V(_load)(from), high = V(_load)(from + COUNT - 1);
#if COUNT == 2
    return SHUFFLE(low, high, 0, 3);
#elif COUNT == 4
    return SHUFFLE(low, high, 0, 2, 5, 7);
#else
    return SHUFFLE(low, high, 0, 2, 4, 6, 9, 11, 13, 15);
#endif
}

// `value` where the mask is set and 0 elsewhere, even if `value` is NaN there.
INLINE V() V(_keep)(V(_mask) mask, V() value) {
    return (V())(mask & (V(_mask))value);
}

INLINE V() V(_select)(V(_mask) mask, V() yes, V() no) {
#ifdef __AVX2__
    return AVX(blendv)(no, yes, (V())mask);
#else
    return (V())((mask & (V(_mask))yes) | (~mask & (V(_mask))no));
#endif
}

// Exchanges the lanes where the mask is set.
INLINE void V(_swap)(V(_mask) mask, V() * a, V() * b) {
    const V() first = *a;
    *a = V(_select)(mask, *b, first);
    *b = V(_select)(mask, first, *b);
}

// Bit l is set if lane l is.
INLINE unsigned V(_bits)(V(_mask) mask) {
#ifdef X86
    return (unsigned)X86(movemask)((V())mask);
#else
    unsigned bits = 0;
    UNROLL
    for (int lane = 0; lane < COUNT; lane++)
        bits |= (unsigned)mask[lane] & (1U << lane);
    return bits;
#endif
}

// Both give `b` if either is NaN.
INLINE V() V(_min)(V() a, V() b) {
#ifdef X86
    return X86(min)(a, b);
#else
    return V(_select)(a < b, a, b);
#endif
}

INLINE V() V(_max)(V() a, V() b) {
#ifdef X86
    return X86(max)(a, b);
#else
    return V(_select)(a > b, a, b);
#endif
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

// a * b + c, rounded once where the instruction set can.
INLINE V() V(_fma)(V() a, V() b, V() c) {
#if defined(__AVX2__)
    return AVX(fmadd)(a, b, c);
#elif defined(__aarch64__)
    return NEON(fma)(c, a, b);
#else
    return a * b + c;
#endif
}

// Transposes a square block. Shuffles stay within 128-bit halves for as long as they can.
INLINE void V(_transpose)(V() rows[COUNT]) {
#if COUNT == 2
    const V() first = SHUFFLE(rows[0], rows[1], 0, 2);
    rows[1] = SHUFFLE(rows[0], rows[1], 1, 3);
    rows[0] = first;
#elif COUNT == 4
    V() pairs[4];
    UNROLL
    for (int i = 0; i < 4; i += 2) {
        pairs[i] = SHUFFLE(rows[i], rows[i + 1], 0, 4, 2, 6);
        pairs[i + 1] = SHUFFLE(rows[i], rows[i + 1], 1, 5, 3, 7);
    }
    UNROLL
    for (int i = 0; i < 2; i++) {
        rows[i] = SHUFFLE(pairs[i], pairs[i + 2], 0, 1, 4, 5);
        rows[i + 2] = SHUFFLE(pairs[i], pairs[i + 2], 2, 3, 6, 7);
    }
#else
    V() quads[8];
    UNROLL
    for (int i = 0; i < 8; i += 4) {
        const V() a = SHUFFLE(rows[i], rows[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
        const V() b = SHUFFLE(rows[i], rows[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
        const V() c = SHUFFLE(rows[i + 2], rows[i + 3], 0, 8, 1, 9, 4, 12, 5, 13);
        const V() d = SHUFFLE(rows[i + 2], rows[i + 3], 2, 10, 3, 11, 6, 14, 7, 15);
        quads[i] = SHUFFLE(a, c, 0, 1, 8, 9, 4, 5, 12, 13);
        quads[i + 1] = SHUFFLE(a, c, 2, 3, 10, 11, 6, 7, 14, 15);
        quads[i + 2] = SHUFFLE(b, d, 0, 1, 8, 9, 4, 5, 12, 13);
        quads[i + 3] = SHUFFLE(b, d, 2, 3, 10, 11, 6, 7, 14, 15);
    }
    UNROLL
    for (int i = 0; i < 4; i++) {
        rows[i] = SHUFFLE(quads[i], quads[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
        rows[i + 4] = SHUFFLE(quads[i], quads[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
    }
#endif
}

#undef V
#undef ELEMENT_BITS
#undef ELEMENT
#undef ELEMENT_MASK
#undef COUNT
#undef SSE
#undef AVX
#undef NEON
#undef X86
#undef SHUFFLE
