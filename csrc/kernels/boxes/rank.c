// A radix sort of the numbers' leading bits, which nearly always tell them apart.
#include "kernels/boxes/rank.h"

#include "primitives/radix.h"

#include <string.h>

enum { EXTRA_BITS = 6, SHORT_RUN = 32 };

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

// Stable. Only the indices of the result are of use. `items` has room for twice the keys.
static const keyed *sort_keys(const uint64_t *keys, isize count, keyed *items) {
    uint64_t least = UINT64_MAX, most = 0;
    for (isize i = 0; i < count; i++) {
        least = keys[i] < least ? keys[i] : least;
        most = keys[i] > most ? keys[i] : most;
    }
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
    return sorted;
}

status KERNEL(rank_scores)(const numbers *scores, int64_t *ranking, scratch *memory) {
    const numbers own = *scores;
    const isize count = own.values.shape[0];
    const void *mark = scratch_mark(memory);
    keyed *items = SCRATCH_ARRAY(memory, keyed, 2 * count);
    uint64_t *keys = SCRATCH_ARRAY(memory, uint64_t, count);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    bool has_nan = false;
    for (isize i = 0; i < count; i++) {
        const ordinal score = ordinal_at(&own, i);
        keys[i] = score.key;
        has_nan |= score.is_nan;
    }
    const keyed *sorted = sort_keys(keys, count, items);
    for (isize i = 0; i < count; i++)
        ranking[i] = sorted[i].index;
    scratch_rewind(memory, mark, NULL);
    return has_nan ? STATUS_NAN : STATUS_OK;
}

grouping KERNEL(group_by_label)(const numbers *labels, const int64_t *ranking, isize count,
                                scratch *memory) {
    static bool never = false;
    const numbers own = *labels;
    if (!own.values.data)
        return (grouping){ranking, {&never, {count}}};
    int64_t *order = SCRATCH_ARRAY(memory, int64_t, count);
    bool *starts = SCRATCH_ARRAY(memory, bool, count);
    const void *mark = scratch_mark(memory);
    keyed *items = SCRATCH_ARRAY(memory, keyed, 2 * count);
    uint64_t *keys = SCRATCH_ARRAY(memory, uint64_t, count);
    if (memory->exhausted)
        return (grouping){0};
    for (isize i = 0; i < count; i++)
        keys[i] = ordinal_at(&own, ranking[i]).key;
    const keyed *sorted = sort_keys(keys, count, items);
    const bool are_floats = own.type <= NUMBER_FLOAT64;
    for (isize i = 0; i < count; i++) {
        const uint64_t key = keys[sorted[i].index];
        order[i] = ranking[sorted[i].index];
        // NaN equals no label.
        starts[i] = i == 0 || key != keys[sorted[i - 1].index] || (are_floats && key == 0);
    }
    scratch_rewind(memory, mark, NULL);
    return (grouping){order, {starts, {count}, {1}}};
}
