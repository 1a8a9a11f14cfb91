// Builds the tree: items are put in k-d order, and every FAN neighbours get a parent.
#include "primitives/geometry/bounds.h"

INLINE void extend(bounds *b, int axis, real low, real high) {
    b->low[axis] = low < b->low[axis] ? low : b->low[axis];
    b->high[axis] = high > b->high[axis] ? high : b->high[axis];
}

static const bounds inside_out = {{INFINITY, INFINITY}, {-INFINITY, -INFINITY}};

bounds_tree KERNEL(reserve_trees)(isize capacity, isize trees, scratch *memory) {
    return (bounds_tree){
        SCRATCH_ARRAY(memory, kd_item, 2 * capacity),
        {SCRATCH_ARRAY(memory, bounds_block, capacity / (FAN - 1) + trees * (MAX_LEVELS + 1))}};
}

void KERNEL(build_tree)(bounds_tree *tree, const bounds *all, isize count) {
    isize entries = 0;
    for (isize i = 0; i < count; i++)
        if (!__builtin_isnan(all[i].low[0]))
            tree->items[entries++].index = (int32_t)i;
    KERNEL(build_tree_of_items)(tree, all, entries);
}

void KERNEL(build_tree_of_items)(bounds_tree *tree, const bounds *all, isize entries) {
    for (kd_item *item = tree->items; item < tree->items + entries; item++) {
        item->at[2] = 0;
        for (int axis = 0; axis < 2; axis++) {
            const real centre = all[item->index].low[axis] / 2 + all[item->index].high[axis] / 2;
            item->at[axis] = __builtin_isfinite(centre) ? centre : 0;
        }
    }
    KERNEL(kd_order)(tree->items, tree->items + entries, entries, FAN);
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
