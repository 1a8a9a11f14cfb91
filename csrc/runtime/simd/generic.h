// Plain GNU C vectors of any width, for any CPU. This header defines what each operation means;
// the others give the same operations for one instruction set each.

// `yes` where the mask is set, and `no` elsewhere.
INLINE V() V(_select)(V(_mask) mask, V() yes, V() no) {
    return (V())((mask & (V(_mask))yes) | (~mask & (V(_mask))no));
}

// Bit l is set if lane l is.
INLINE unsigned V(_bits)(V(_mask) mask) {
    unsigned bits = 0;
    UNROLL
    for (int lane = 0; lane < COUNT; lane++)
        bits |= (unsigned)mask[lane] & (1U << lane);
    return bits;
}

// Both give `b` if either is NaN.
INLINE V() V(_min)(V() a, V() b) {
    return V(_select)(a < b, a, b);
}

INLINE V() V(_max)(V() a, V() b) {
    return V(_select)(a > b, a, b);
}

INLINE V() V(_sqrt)(V() value) {
    for (int lane = 0; lane < COUNT; lane++)
        value[lane] = BY_ELEMENT(__builtin_sqrtf, __builtin_sqrt)(value[lane]);
    return value;
}

// a * b + c, rounded once where the instruction set can.
INLINE V() V(_fma)(V() a, V() b, V() c) {
#if VECTOR_BYTES == 8 // a thread of a GPU
    UNROLL
    for (int lane = 0; lane < COUNT; lane++)
        c[lane] = BY_ELEMENT(__builtin_fmaf, __builtin_fma)(a[lane], b[lane], c[lane]);
    return c;
#else
    return a * b + c;
#endif
}

// Lane l is from[l] if l is in `lanes`, and otherwise 0, with nothing read.
INLINE V() V(_load_range)(const ELEMENT *from, range lanes) {
    return V(_load_one_by_one)(from, 1, lanes);
}

// Stores the first `count` lanes, which are fewer than all.
INLINE void V(_store_some)(ELEMENT *to, isize count, V() value) {
    V(_store_in_halves)(to, count, value);
}

// As many floats as there are lanes.
INLINE V() V(_load_floats)(const float *from) {
    return V(_convert_floats)(from);
}
