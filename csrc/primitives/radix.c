// Lowest digit first. Digits are of equal width, and few enough for their counts to stay in cache.
// Each chunk of the items counts its own digits, and so knows where its part of each goes.
#include "primitives/radix.h"

#include "runtime/parallel.h"

#include <string.h>

enum { MOST_DIGIT_BITS = 11, COUNTERS = 1 << 13, MOST_CHUNKS = 64 };

typedef struct {
    const keyed *from;
    keyed *to;
    isize count, chunks, digits;
    int shift;
    isize *counters; // [chunk][digit]
} sort_pass;

static void count_digits(const void *context, range chunks, int worker) {
    const sort_pass p = *(const sort_pass *)context;
    for (isize chunk = chunks.begin; chunk < chunks.end; chunk++) {
        isize *counts = p.counters + chunk * p.digits;
        memset(counts, 0, (size_t)p.digits * sizeof *counts);
        const range own = part_of(p.count, p.chunks, chunk);
        for (isize i = own.begin; i < own.end; i++)
            counts[p.from[i].key >> p.shift & (uint64_t)(p.digits - 1)]++;
    }
}

static void move_items(const void *context, range chunks, int worker) {
    const sort_pass p = *(const sort_pass *)context;
    for (isize chunk = chunks.begin; chunk < chunks.end; chunk++) {
        isize *next = p.counters + chunk * p.digits;
        const range own = part_of(p.count, p.chunks, chunk);
        for (isize i = own.begin; i < own.end; i++)
            p.to[next[p.from[i].key >> p.shift & (uint64_t)(p.digits - 1)]++] = p.from[i];
    }
}

static void counts_to_places(const sort_pass *p) {
    isize total = 0;
    for (isize digit = 0; digit < p->digits; digit++) {
        for (isize chunk = 0; chunk < p->chunks; chunk++) {
            isize *counter = &p->counters[chunk * p->digits + digit];
            const isize own = *counter;
            *counter = total;
            total += own;
        }
    }
}

keyed *radix_sort(keyed *items, keyed *spare, isize count, int bits) {
    // Items change cores in every pass, which takes three threads to repay.
    const int workers = parallel_workers(6 * (double)count);
    const isize chunks = workers < 3 ? 1 : imin(workers, MOST_CHUNKS);
    // Each pass also clears and sums a count for every digit, so a few items get narrow ones.
    const isize widest = imin(iclamp(bits_for((uint64_t)count) - 1, 4, MOST_DIGIT_BITS),
                              bits_for((uint64_t)(COUNTERS / chunks)) - 1);
    const int width = (int)ceil_div(bits, imax(ceil_div(bits, widest), 1));
    isize counters[COUNTERS];
    for (int shift = 0; shift < bits; shift += width) {
        const sort_pass pass = {.from = items,
                                .to = spare,
                                .count = count,
                                .chunks = chunks,
                                .digits = (isize)1 << width,
                                .shift = shift,
                                .counters = counters};
        parallel_for((int)chunks, chunks, count_digits, &pass);
        counts_to_places(&pass);
        parallel_for((int)chunks, chunks, move_items, &pass);
        spare = items;
        items = pass.to;
    }
    return items;
}
