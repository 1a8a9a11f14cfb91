#include "primitives/geometry/size_classes.h"

// A detector's own boxes span fewer classes than this, and are searched fastest in one tree.
enum { FEWEST_WORTHWHILE = 12, LEAST_MEAN_MEMBERS = 64 };

void KERNEL(reserve_classes)(size_classes *classes, isize capacity, scratch *memory) {
    const isize most_classes = iclamp(capacity / LEAST_MEAN_MEMBERS, 1, MOST_SIZE_CLASSES);
    classes->room = KERNEL(reserve_trees)(capacity, most_classes, memory);
}

// A class is at least as wide as the least share, so a search visits at most three or four.
static void choose_classes(size_classes *c, isize count) {
    int64_t least = INT64_MAX, most = 0;
    for (isize i = 0; i < count; i++) {
        if (!isnan(c->bounds[i].low[0])) {
            least = imin(least, rank_of(c->sizes[i]));
            most = imax(most, rank_of(c->sizes[i]));
        }
    }
    const int64_t spread = imax(most - least, 0), narrowest = (int64_t)1 << 51;
    const int64_t width = imax(rank_of(1) - rank_of(c->least_share), narrowest);
    c->count = imin(spread / width + 1, imin(count / LEAST_MEAN_MEMBERS, MOST_SIZE_CLASSES));
    c->count = c->count < FEWEST_WORTHWHILE ? 1 : c->count;
    c->least_rank = least;
    c->ranks_per_class = spread / c->count + 1;
}

void KERNEL(build_classes)(size_classes *c, const bounds *all, const double *sizes, isize count,
                           double least_share) {
    c->bounds = all;
    c->sizes = sizes;
    c->least_share = least_share;
    choose_classes(c, count);
    isize starts[MOST_SIZE_CLASSES + 1] = {0}, members[MOST_SIZE_CLASSES] = {0};
    for (isize i = 0; i < count && c->count > 1; i++)
        starts[class_of(c, sizes[i])] += !isnan(all[i].low[0]);
    counts_to_starts(starts, c->count);
    for (isize i = 0; i < count; i++) {
        const isize class = class_of(c, sizes[i]);
        if (!isnan(all[i].low[0]))
            c->room.items[2 * starts[class] + members[class]++].index = (int32_t)i;
    }
    bounds_block *blocks = c->room.levels[0];
    for (isize class = 0; class < c->count; class++) {
        bounds_tree *tree = &c->trees[class];
        *tree = (bounds_tree){c->room.items + 2 * starts[class], {blocks}};
        KERNEL(build_tree_of_items)(tree, all, members[class]);
        blocks = tree->levels[tree->top] + 1;
    }
}
