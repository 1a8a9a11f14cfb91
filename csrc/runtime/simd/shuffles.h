// The operations that move data between lanes. They depend only on how many lanes there are.

_Static_assert(COUNT == 2 || COUNT == 4 || COUNT == 8 || COUNT == 16, "no shuffles for this width");

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (V(_mask)){__VA_ARGS__})
#endif

// from[0], from[2], ... The two loads overlap by one, so that none passes the last of them.
INLINE V() V(_load_alternate)(const ELEMENT *from) {
    const V() low = V(_load)(from), high = V(_load)(from + COUNT - 1);
#if COUNT == 2
    return SHUFFLE(low, high, 0, 3);
#elif COUNT == 4
    return SHUFFLE(low, high, 0, 2, 5, 7);
#elif COUNT == 8
    return SHUFFLE(low, high, 0, 2, 4, 6, 9, 11, 13, 15);
#elif COUNT == 16
    return SHUFFLE(low, high, 0, 2, 4, 6, 8, 10, 12, 14, 17, 19, 21, 23, 25, 27, 29, 31);
#endif
}

// The even lanes of `a` and then `b`, and the odd ones.
INLINE void V(_unzip)(V() a, V() b, V() parts[2]) {
#if COUNT == 2
    parts[0] = SHUFFLE(a, b, 0, 2);
    parts[1] = SHUFFLE(a, b, 1, 3);
#elif COUNT == 4
    parts[0] = SHUFFLE(a, b, 0, 2, 4, 6);
    parts[1] = SHUFFLE(a, b, 1, 3, 5, 7);
#elif COUNT == 8
    parts[0] = SHUFFLE(a, b, 0, 2, 4, 6, 8, 10, 12, 14);
    parts[1] = SHUFFLE(a, b, 1, 3, 5, 7, 9, 11, 13, 15);
#elif COUNT == 16
    parts[0] = SHUFFLE(a, b, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
    parts[1] = SHUFFLE(a, b, 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31);
#endif
}

// Adds the lanes to to[0], to[2], ..., and 0 to the elements between.
INLINE void V(_add_alternate)(ELEMENT *to, V() value) {
    const V() zero = {0}, low = V(_load)(to), high = V(_load)(to + COUNT - 1);
#if COUNT == 2
    const V() first = SHUFFLE(value, zero, 0, 2), second = SHUFFLE(value, zero, 2, 1);
#elif COUNT == 4
    const V() first = SHUFFLE(value, zero, 0, 4, 1, 4), second = SHUFFLE(value, zero, 4, 2, 4, 3);
#elif COUNT == 8
    const V() first = SHUFFLE(value, zero, 0, 8, 1, 8, 2, 8, 3, 8);
    const V() second = SHUFFLE(value, zero, 8, 4, 8, 5, 8, 6, 8, 7);
#elif COUNT == 16
    const V() first = SHUFFLE(value, zero, 0, 16, 1, 16, 2, 16, 3, 16, 4, 16, 5, 16, 6, 16, 7, 16);
    const V() second =
        SHUFFLE(value, zero, 16, 8, 16, 9, 16, 10, 16, 11, 16, 12, 16, 13, 16, 14, 16, 15);
#endif
    V(_store)(to, low + first);
    V(_store)(to + COUNT - 1, high + second);
}

// The sum of the lanes, by halves.
INLINE ELEMENT V(_sum)(V() value) {
#if COUNT == 2
    value += SHUFFLE(value, value, 1, 0);
#elif COUNT == 4
    value += SHUFFLE(value, value, 2, 3, 0, 1);
    value += SHUFFLE(value, value, 1, 0, 3, 2);
#elif COUNT == 8
    value += SHUFFLE(value, value, 4, 5, 6, 7, 0, 1, 2, 3);
    value += SHUFFLE(value, value, 2, 3, 0, 1, 6, 7, 4, 5);
    value += SHUFFLE(value, value, 1, 0, 3, 2, 5, 4, 7, 6);
#elif COUNT == 16
    value += SHUFFLE(value, value, 8, 9, 10, 11, 12, 13, 14, 15, 0, 1, 2, 3, 4, 5, 6, 7);
    value += SHUFFLE(value, value, 4, 5, 6, 7, 0, 1, 2, 3, 12, 13, 14, 15, 8, 9, 10, 11);
    value += SHUFFLE(value, value, 2, 3, 0, 1, 6, 7, 4, 5, 10, 11, 8, 9, 14, 15, 12, 13);
    value += SHUFFLE(value, value, 1, 0, 3, 2, 5, 4, 7, 6, 9, 8, 11, 10, 13, 12, 15, 14);
#endif
    return value[0];
}

// The least lane, in every lane. None may be NaN.
INLINE V() V(_least)(V() value) {
#if COUNT == 2
    return V(_min)(value, SHUFFLE(value, value, 1, 0));
#elif COUNT == 4
    value = V(_min)(value, SHUFFLE(value, value, 2, 3, 0, 1));
    return V(_min)(value, SHUFFLE(value, value, 1, 0, 3, 2));
#elif COUNT == 8
    value = V(_min)(value, SHUFFLE(value, value, 4, 5, 6, 7, 0, 1, 2, 3));
    value = V(_min)(value, SHUFFLE(value, value, 2, 3, 0, 1, 6, 7, 4, 5));
    return V(_min)(value, SHUFFLE(value, value, 1, 0, 3, 2, 5, 4, 7, 6));
#elif COUNT == 16
    value =
        V(_min)(value, SHUFFLE(value, value, 8, 9, 10, 11, 12, 13, 14, 15, 0, 1, 2, 3, 4, 5, 6, 7));
    value =
        V(_min)(value, SHUFFLE(value, value, 4, 5, 6, 7, 0, 1, 2, 3, 12, 13, 14, 15, 8, 9, 10, 11));
    value =
        V(_min)(value, SHUFFLE(value, value, 2, 3, 0, 1, 6, 7, 4, 5, 10, 11, 8, 9, 14, 15, 12, 13));
    return V(_min)(value,
                   SHUFFLE(value, value, 1, 0, 3, 2, 5, 4, 7, 6, 9, 8, 11, 10, 13, 12, 15, 14));
#endif
}

#if VECTOR_BYTES == 64
// The low halves of both vectors, and then their high halves.
INLINE void V(_transpose_halves)(V() pair[2]) {
    const V() a = pair[0], b = pair[1];
#if COUNT == 8
    pair[0] = SHUFFLE(a, b, 0, 1, 2, 3, 8, 9, 10, 11);
    pair[1] = SHUFFLE(a, b, 4, 5, 6, 7, 12, 13, 14, 15);
#else
    pair[0] = SHUFFLE(a, b, 0, 1, 2, 3, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23);
    pair[1] = SHUFFLE(a, b, 8, 9, 10, 11, 12, 13, 14, 15, 24, 25, 26, 27, 28, 29, 30, 31);
#endif
}
#endif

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
#elif COUNT == 8
    V() fours[8];
    UNROLL
    for (int i = 0; i < 8; i += 4) {
        const V() a = SHUFFLE(rows[i], rows[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
        const V() b = SHUFFLE(rows[i], rows[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
        const V() c = SHUFFLE(rows[i + 2], rows[i + 3], 0, 8, 1, 9, 4, 12, 5, 13);
        const V() d = SHUFFLE(rows[i + 2], rows[i + 3], 2, 10, 3, 11, 6, 14, 7, 15);
        fours[i] = SHUFFLE(a, c, 0, 1, 8, 9, 4, 5, 12, 13);
        fours[i + 1] = SHUFFLE(a, c, 2, 3, 10, 11, 6, 7, 14, 15);
        fours[i + 2] = SHUFFLE(b, d, 0, 1, 8, 9, 4, 5, 12, 13);
        fours[i + 3] = SHUFFLE(b, d, 2, 3, 10, 11, 6, 7, 14, 15);
    }
    UNROLL
    for (int i = 0; i < 4; i++) {
        rows[i] = SHUFFLE(fours[i], fours[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
        rows[i + 4] = SHUFFLE(fours[i], fours[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
    }
#elif COUNT == 16
    // Zipping the top half of the rows with the bottom half rotates the bits of each element's
    // index by one. Four rounds exchange its row and its column.
    UNROLL
    for (int round = 0; round < 4; round++) {
        V() zipped[16];
        UNROLL
        for (isize i = 0; i < 8; i++) {
            const V() a = rows[i], b = rows[i + 8];
            zipped[2 * i] = SHUFFLE(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            zipped[2 * i + 1] =
                SHUFFLE(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
        }
        UNROLL
        for (int i = 0; i < 16; i++)
            rows[i] = zipped[i];
    }
#endif
}

#undef SHUFFLE
