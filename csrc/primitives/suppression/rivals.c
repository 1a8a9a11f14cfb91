#include "primitives/suppression/rivals.h"

// A detector's own boxes span fewer classes than this, and are searched fastest in one tree.
enum { FEWEST_WORTHWHILE = 12, LEAST_MEAN_MEMBERS = 64 };

// A positive double's bits are nearly its logarithm, with 2^52 ranks in each factor of two.
static int64_t rank_of(double size) {
    int64_t bits;
    memcpy(&bits, &size, sizeof bits);
    return bits & INT64_MAX;
}

static isize class_of(const rival_index *index, double size) {
    return iclamp((rank_of(size) - index->least_rank) / index->ranks_per_class, 0,
                  index->classes - 1);
}

void KERNEL(reserve_rivals)(rival_index *index, isize capacity, scratch *memory) {
    const isize most_classes = iclamp(capacity / LEAST_MEAN_MEMBERS, 1, MOST_SIZE_CLASSES);
    index->room = KERNEL(reserve_trees)(capacity, most_classes, memory);
    index->centroids =
        SCRATCH_ARRAY(memory, bounds, most_classes < FEWEST_WORTHWHILE ? 0 : capacity);
}

// A class is at least as wide as the least share, so a search visits at most three or four.
static void choose_classes(rival_index *index, const bounds *all, const double *sizes,
                           isize count) {
    int64_t least = INT64_MAX, most = 0;
    for (isize i = 0; i < count; i++) {
        if (!__builtin_isnan(all[i].low[0])) {
            least = imin(least, rank_of(sizes[i]));
            most = imax(most, rank_of(sizes[i]));
        }
    }
    const int64_t spread = imax(most - least, 0), narrowest = (int64_t)1 << 51;
    const int64_t width = imax(rank_of(1) - rank_of(index->least_share), narrowest);
    const isize classes =
        imin(spread / width + 1, imin(count / LEAST_MEAN_MEMBERS, MOST_SIZE_CLASSES));
    index->classes = classes < FEWEST_WORTHWHILE ? 1 : classes;
    index->least_rank = least;
    index->ranks_per_class = spread / index->classes + 1;
}

typedef struct {
    double low, high;
} extent;

// Of the corners along a direction, widened at both ends by `margin` times itself and by rounding.
static extent extent_of(const outline *o, double dx, double dy, double margin, double magnitude) {
    extent e = {INFINITY, -INFINITY};
    for (int k = 0; k < 4; k++) {
        const double along = o->x[k] * dx + o->y[k] * dy;
        e = (extent){lesser(e.low, along), greater(e.high, along)};
    }
    const double more =
        margin * (e.high - e.low) + 8 * REAL_EPSILON * magnitude * (1 + margin) + REAL_MIN;
    return more < INFINITY ? (extent){e.low - more, e.high + more} : (extent){-INFINITY, INFINITY};
}

static double magnitude_of(const outline *o) {
    double largest = 0;
    for (int k = 0; k < 4; k++)
        largest = greater(fabs(o->x[k]) + fabs(o->y[k]), largest);
    return largest;
}

static bounds bounds_around(const outline *o, double margin, double magnitude) {
    const extent x = extent_of(o, 1, 0, margin, magnitude),
                 y = extent_of(o, 0, 1, margin, magnitude);
    return (bounds){{(real)x.low, (real)y.low}, {(real)x.high, (real)y.high}};
}

// A shape that is not convex, or is too thin to tell, is represented by all of itself.
static bounds centroid_of(const outline *o) {
    double turns[4], longest = 0; // twice the area of the triangle at each corner
    for (int k = 0; k < 4; k++) {
        const int before = (k + 3) % 4, after = (k + 1) % 4;
        const double dx = o->x[after] - o->x[k], dy = o->y[after] - o->y[k];
        turns[k] = (o->x[k] - o->x[before]) * dy - (o->y[k] - o->y[before]) * dx;
        longest = greater(dx * dx + dy * dy, longest);
    }
    const double area = turns[1] + turns[3], magnitude = magnitude_of(o);
    bool is_convex = fabs(area) > 1e-10 * longest && longest > 1e-200 && longest < 1e200;
    for (int k = 0; k < 4; k++)
        is_convex &= turns[k] / area >= 0;
    if (!is_convex)
        return bounds_around(o, 0, magnitude);
    const double share = turns[1] / area;
    const double x = (o->x[0] + o->x[2] + share * o->x[1] + (1 - share) * o->x[3]) / 3;
    const double y = (o->y[0] + o->y[2] + share * o->y[1] + (1 - share) * o->y[3]) / 3;
    return bounds_around(&(outline){{x, x, x, x}, {y, y, y, y}}, 0, magnitude);
}

void KERNEL(index_rivals)(rival_index *index, const rivalry *rivals, range group) {
    const bounds *all = rivals->bounds + group.begin;
    const double *sizes = rivals->sizes + group.begin;
    const isize count = range_size(group);
    index->rivals = rivals;
    index->first_shape = group.begin;
    index->least_share = least_share(rivals);
    choose_classes(index, all, sizes, count);
    if (index->classes == 1) {
        index->trees[0] = index->room;
        KERNEL(build_tree)(index->trees, all, count);
        return;
    }
    isize starts[MOST_SIZE_CLASSES + 1] = {0}, members[MOST_SIZE_CLASSES] = {0};
    for (isize i = 0; i < count; i++)
        starts[class_of(index, sizes[i])] += !__builtin_isnan(all[i].low[0]);
    counts_to_starts(starts, index->classes);
    for (isize i = 0; i < count; i++) {
        if (__builtin_isnan(all[i].low[0]))
            continue;
        const isize class = class_of(index, sizes[i]);
        const outline o = rivals->outline_of(rivals->shapes, group.begin + i);
        index->centroids[i] = centroid_of(&o);
        index->room.items[2 * starts[class] + members[class]++].index = (int32_t)i;
    }
    bounds_block *blocks = index->room.levels[0];
    for (isize class = 0; class < index->classes; class++) {
        bounds_tree *tree = &index->trees[class];
        *tree = (bounds_tree){index->room.items + 2 * starts[class], {blocks}};
        KERNEL(build_tree_of_items)(tree, index->centroids, members[class]);
        blocks = tree->levels[tree->top] + 1;
    }
}

// A rival has over t of its area inside any slab around the shape. Of a convex one, at most 5/9
// lies on either side of its centroid, and its chords from there to the slab are at least 2/3 of
// those inside. So the centroid is within 1.5 (5 / (9 t) - 1) times the slab's width of it.
void KERNEL(begin_by_classes)(rival_search *s, isize shape) {
    const rival_index *index = s->index;
    const rivalry *rivals = index->rivals;
    const outline o = rivals->outline_of(rivals->shapes, index->first_shape + shape);
    const double size = rivals->sizes[index->first_shape + shape], share = index->least_share;
    const double margin = 0.01 + greater(1.5 * (5 / (9 * share * share) - 1), 0);
    double dx = 1, dy = 0, longest = 0;
    for (int k = 0; k < 4; k++) {
        const double x = o.x[(k + 1) % 4] - o.x[k], y = o.y[(k + 1) % 4] - o.y[k],
                     length = fabs(x) + fabs(y);
        if (length > longest && length < INFINITY) {
            longest = length;
            dx = (real)(y / length);
            dy = (real)(-x / length);
        }
    }
    const double magnitude = magnitude_of(&o);
    const extent across = extent_of(&o, dx, dy, margin, 4 * magnitude);
    s->within = (slab){{(real)dx, (real)dy}, (real)across.low, (real)across.high};
    s->least = size * share;
    s->most = size / share;
    s->class = class_of(index, s->least);
    s->last_class = class_of(index, s->most);
    begin_search(&s->in_class, &index->trees[s->class], bounds_around(&o, margin, magnitude),
                 &s->within);
}
