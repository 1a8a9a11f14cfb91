// Lowest digit first. Digits are of equal width, and few enough for their counts to stay in cache.
#include "primitives/radix.h"

#include <string.h>

enum { MOST_DIGIT_BITS = 11 };

keyed *radix_sort(keyed *items, keyed *spare, isize count, int bits) {
    // Each pass also clears and sums a count for every digit, so a few items get narrow ones.
    const isize widest = imin(imax(bits_for((uint64_t)count) - 2, 4), MOST_DIGIT_BITS);
    const int width = (int)ceil_div(bits, imax(ceil_div(bits, widest), 1));
    const uint64_t digit = ((uint64_t)1 << width) - 1;
    for (int shift = 0; shift < bits; shift += width) {
        isize next[(1 << MOST_DIGIT_BITS) + 1];
        memset(next, 0, (digit + 2) * sizeof *next);
        for (isize i = 0; i < count; i++)
            next[(items[i].key >> shift & digit) + 1]++;
        for (uint64_t value = 1; value <= digit; value++)
            next[value] += next[value - 1];
        for (isize i = 0; i < count; i++)
            spare[next[items[i].key >> shift & digit]++] = items[i];
        keyed *const sorted = spare;
        spare = items;
        items = sorted;
    }
    return items;
}
