// Builds the tree: items are put in k-d order, and every FAN neighbours get a parent. Splitting
// by rank, unlike a grid, is not upset by outliers or by boxes of very different sizes.
#include "primitives/geometry/bounds.h"

// Moves the `rank` lowest items to the front.
static void partition_at(tree_item *items, isize count, isize rank, int axis) {
    uint64_t random = (uint64_t)count;
    for (isize low = 0, high = count - 1; low < high;) {
        random = random * 6364136223846793005U + 1442695040888963407U;
        const real pivot = items[low + (isize)(random >> 16) % (high - low + 1)].centre[axis];
        isize i = low, j = high;
        while (i <= j) {
            while (items[i].centre[axis] < pivot)
                i++;
            while (items[j].centre[axis] > pivot)
                j--;
            if (i <= j) {
                const tree_item swapped = items[i];
                items[i++] = items[j];
                items[j--] = swapped;
            }
        }
        if (rank > j)
            low = i;
        if (rank < i)
            high = j;
    }
}

INLINE void extend(bounds *b, int axis, real low, real high) {
    b->low[axis] = low < b->low[axis] ? low : b->low[axis];
    b->high[axis] = high > b->high[axis] ? high : b->high[axis];
}

static const bounds inside_out = {{INFINITY, INFINITY}, {-INFINITY, -INFINITY}};

// Splits fall at powers of two, so that blocks coincide with subtrees.
static void arrange(tree_item *items, isize count) {
    if (count <= FAN)
        return;
    bounds spread = inside_out;
    for (isize i = 0; i < count; i++)
        for (int axis = 0; axis < 2; axis++)
            extend(&spread, axis, items[i].centre[axis], items[i].centre[axis]);
    isize half = FAN;
    while (2 * half < count)
        half *= 2;
    partition_at(items, count, half,
                 spread.high[1] - spread.low[1] > spread.high[0] - spread.low[0]);
    arrange(items, half);
    arrange(items + half, count - half);
}

bounds_tree KERNEL(reserve_tree)(isize capacity, scratch *memory) {
    return (bounds_tree){
        SCRATCH_ARRAY(memory, tree_item, capacity),
        {SCRATCH_ARRAY(memory, bounds_block, capacity / (FAN - 1) + MAX_LEVELS + 1)}};
}

void KERNEL(build_tree)(bounds_tree *tree, const bounds *all, isize count) {
    isize entries = 0;
    for (isize i = 0; i < count; i++) {
        if (isnan(all[i].low[0]))
            continue;
        tree_item *item = &tree->items[entries++];
        item->index = i;
        for (int axis = 0; axis < 2; axis++) {
            const real centre = all[i].low[axis] / 2 + all[i].high[axis] / 2;
            item->centre[axis] = isfinite(centre) ? centre : 0;
        }
    }
    arrange(tree->items, entries);
    for (isize i = 0; i < entries; i++)
        set_bounds(tree->levels[0], i, all[tree->items[i].index]);
    if (entries == 0)
        set_bounds(tree->levels[0], entries++, NO_BOUNDS);

    for (tree->top = 0;; tree->top++) {
        bounds_block *blocks = tree->levels[tree->top];
        pad_bounds(blocks, entries);
        if (entries <= FAN)
            return;
        entries = ceil_div(entries, FAN);
        tree->levels[tree->top + 1] = blocks + entries;
        for (isize parent = 0; parent < entries; parent++) {
            bounds whole = inside_out;
            for (int axis = 0; axis < 2; axis++)
                for (int i = 0; i < FAN; i++)
                    extend(&whole, axis, blocks[parent].low[axis][i], blocks[parent].high[axis][i]);
            set_bounds(blocks + entries, parent, whole);
        }
    }
}
