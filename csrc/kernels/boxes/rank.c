// A radix sort of the scores' leading bits, which nearly always tell them apart. NumPy's argsort
// would take a third of a suppression's time.
#include "kernels/boxes/rank.h"

#include "primitives/radix.h"
#include "primitives/score_key.h"
#include "runtime/vector.h"

#include <math.h>

enum { EXTRA_BITS = 6, SHORT_RUN = 32 };

static uint64_t key_of(real score) {
    const real canonical = score + 0; // -0 ties with 0
#if REAL_BITS == 32
    uint32_t bits;
#else
    uint64_t bits;
#endif
    memcpy(&bits, &canonical, sizeof bits);
    return falling_key(bits, (uint64_t)1 << (REAL_BITS - 1));
}

// For the few items whose leading bits tie. A long run of them goes back to the radix sort.
static void sort_run(keyed *run, keyed *spare, isize count, int bits) {
    if (count > SHORT_RUN) {
        memmove(run, radix_sort(run, spare, count, bits), (size_t)count * sizeof *run);
        return;
    }
    for (isize i = 1; i < count; i++) {
        const keyed item = run[i];
        isize place = i;
        for (; place > 0 && run[place - 1].key > item.key; place--)
            run[place] = run[place - 1];
        run[place] = item;
    }
}

status KERNEL(rank_scores)(const rank_args *args, scratch *memory) {
    const isize count = args->scores.shape[0], stride = args->scores.stride[0];
    keyed *items = SCRATCH_ARRAY(memory, keyed, 2 * count);
    uint64_t *keys = SCRATCH_ARRAY(memory, uint64_t, count);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    const real *scores = args->scores.data;
    uint64_t least = UINT64_MAX, most = 0;
    for (isize i = 0; i < count; i++) {
        keys[i] = key_of(scores[i * stride]);
        least = keys[i] < least ? keys[i] : least;
        most = keys[i] > most ? keys[i] : most;
    }
    *args->has_nan = least < key_of(INFINITY) || most > key_of(-INFINITY);

    const int bits = bits_for(most - least);
    const int leading = (int)imin(bits, bits_for((uint64_t)count) + EXTRA_BITS),
              rest = bits - leading;
    for (isize i = 0; i < count; i++)
        items[i] = (keyed){(keys[i] - least) >> rest, i};
    keyed *sorted = radix_sort(items, items + count, count, leading);
    keyed *spare = sorted == items ? items + count : items;
    for (isize begin = 0, end; rest > 0 && begin < count; begin = end) {
        end = next_new_key(sorted, count, begin + 1);
        if (end - begin == 1)
            continue;
        for (isize i = begin; i < end; i++)
            sorted[i].key = (keys[sorted[i].index] - least) & (((uint64_t)1 << rest) - 1);
        sort_run(sorted + begin, spare, end - begin, rest);
    }
    int64_t *order = args->order.data;
    for (isize i = 0; i < count; i++)
        order[i] = sorted[i].index;
    return STATUS_OK;
}
