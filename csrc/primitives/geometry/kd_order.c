// Each step cuts a run into up to four along its widest axis. A counting sort by position nearly
// sorts it without a branch, and only a crowded bin that holds a cut is sorted again.
#include "primitives/geometry/kd_order.h"

#include "runtime/parallel.h"

#include <math.h>

enum { WAYS = 4, MOST_BINS = 512, CROWD = 8 };

typedef struct {
    kd_item *items, *spare;
    isize count, leaf;
    isize part; // cuts fall at its multiples
} kd_run;

typedef struct {
    int axis;
    real low, width; // both halved, so that they cannot overflow
} extent;

static extent widest_extent(const kd_item *items, isize count) {
    real low[3] = {INFINITY, INFINITY, INFINITY}, high[3] = {-INFINITY, -INFINITY, -INFINITY};
    for (isize i = 0; i < count; i++) {
        UNROLL
        for (int axis = 0; axis < 3; axis++) {
            low[axis] = low[axis] < items[i].at[axis] ? low[axis] : items[i].at[axis];
            high[axis] = high[axis] > items[i].at[axis] ? high[axis] : items[i].at[axis];
        }
    }
    extent widest = {0};
    for (int axis = 0; axis < 3; axis++)
        if (high[axis] / 2 - low[axis] / 2 > widest.width)
            widest = (extent){axis, low[axis] / 2, high[axis] / 2 - low[axis] / 2};
    return widest;
}

static void sort_around_cuts(const kd_run *run, range own, int retries) {
    const isize count = range_size(own), bins = imin(count, MOST_BINS);
    kd_item *items = run->items + own.begin, *spare = run->spare + own.begin;
    const extent e = widest_extent(items, count);
    const real scale = ((real)bins - (real)0.5) / e.width;
    if (!(scale < REAL_MAX)) // they are all in one place
        return;
    int32_t ends[MOST_BINS + 1];
    memset(ends, 0, (size_t)(bins + 1) * sizeof *ends);
    for (isize i = 0; i < count; i++) {
        spare[i] = items[i];
        ends[(isize)((items[i].at[e.axis] / 2 - e.low) * scale) + 1]++;
    }
    for (isize bin = 1; bin < bins; bin++)
        ends[bin] += ends[bin - 1];
    for (isize i = 0; i < count; i++)
        items[ends[(isize)((spare[i].at[e.axis] / 2 - e.low) * scale)]++] = spare[i];

    const isize crowd = imax(CROWD, run->part / 16);
    for (isize bin = 0, begin = own.begin; bin < bins && retries > 0 && count > crowd; bin++) {
        const isize end = own.begin + ends[bin];
        if (end - begin > crowd && begin / run->part != (end - 1) / run->part)
            sort_around_cuts(run, (range){begin, end}, retries - 1);
        begin = end;
    }
}

static void order_parts(const void *context, range parts, int worker) {
    const kd_run *run = context;
    for (isize first = parts.begin * run->part; first < parts.end * run->part; first += run->part)
        KERNEL(kd_order)(run->items + first, run->spare + first,
                         imin(run->part, run->count - first), run->leaf);
}

void KERNEL(kd_order)(kd_item *items, kd_item *spare, isize count, isize leaf) {
    if (count <= leaf)
        return;
    kd_run run = {items, spare, count, leaf, leaf};
    while (WAYS * run.part < count)
        run.part *= 2;
    // Each retry magnifies by the number of bins, so these reach past any real outlier.
    sort_around_cuts(&run, (range){0, count}, 16);
    const range parts = {0, ceil_div(count, run.part)};
    if (run.part > 32 * leaf)
        parallel_for(parallel_workers(20 * (double)count), parts.end, order_parts, &run);
    else if (run.part > leaf)
        order_parts(&run, parts, 0);
}
