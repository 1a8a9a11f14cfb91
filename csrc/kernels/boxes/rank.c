// A radix sort of the scores' bits. NumPy's argsort would take a third of a suppression's time.
#include "kernels/boxes/rank.h"

#include "primitives/radix.h"
#include "runtime/vector.h"

// Rises as the score falls. A float's bits rise with its magnitude, and negative ones come last.
static uint64_t key_of(real score) {
    const uint64_t sign = (uint64_t)1 << (REAL_BITS - 1);
    const real canonical = score + 0; // -0 ties with 0
#if REAL_BITS == 32
    uint32_t bits;
#else
    uint64_t bits;
#endif
    memcpy(&bits, &canonical, sizeof bits);
    return bits & sign ? bits : bits ^ (sign - 1);
}

status KERNEL(rank_scores)(const rank_args *args, scratch *memory) {
    const isize count = args->scores.shape[0];
    keyed *items = SCRATCH_ARRAY(memory, keyed, 2 * count);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    const real *scores = args->scores.data;
    for (isize i = 0; i < count; i++)
        items[i] = (keyed){key_of(scores[i * args->scores.stride[0]]), i};
    const keyed *sorted = radix_sort(items, items + count, count, REAL_BITS);
    int64_t *order = args->order.data;
    for (isize i = 0; i < count; i++)
        order[i] = sorted[i].index;
    return STATUS_OK;
}
