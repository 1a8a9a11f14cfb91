// Each step cuts a run into up to four along its widest axis. A counting sort by position nearly
// sorts it without a branch, and only a crowded bin that holds a cut is sorted again.
#include "primitives/geometry/kd_order.h"

#include "runtime/parallel.h"

#include <math.h>

enum { WAYS = 4, MOST_BINS = 512, CROWD = 8, MOST_RUNS = 256 };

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

// Cuts the run, and returns the size of its parts.
static isize cut_run(kd_run run) {
    run.part = run.leaf;
    while (WAYS * run.part < run.count)
        run.part *= 2;
    // Each retry magnifies by the number of bins, so these reach past any real outlier.
    if (run.count > run.leaf)
        sort_around_cuts(&run, (range){0, run.count}, 16);
    return run.part;
}

INLINE kd_run part_from(kd_run run, isize first, isize size) {
    return (kd_run){run.items + first, run.spare + first, imin(size, run.count - first), run.leaf};
}

static void order_run(kd_run run) {
    const isize part = cut_run(run);
    for (isize first = 0; part > run.leaf && first < run.count; first += part)
        order_run(part_from(run, first, part));
}

static void cut_runs(const void *context, range runs, int worker) {
    kd_run *all = (kd_run *)context;
    for (isize i = runs.begin; i < runs.end; i++)
        all[i].part = cut_run(all[i]);
}

static void order_runs(const void *context, range runs, int worker) {
    for (isize i = runs.begin; i < runs.end; i++)
        order_run(((const kd_run *)context)[i]);
}

// The first levels are cut one at a time, until every thread has several runs to finish.
void KERNEL(kd_order)(kd_item *items, kd_item *spare, isize count, isize leaf) {
    const int workers = parallel_workers(50 * (double)count);
    const isize enough = workers > 1 ? imin(2 * (isize)workers, MOST_RUNS / WAYS) : 1;
    kd_run runs[MOST_RUNS];
    runs[0] = (kd_run){items, spare, count, leaf};
    isize run_count = 1;
    while (run_count < enough && runs[0].count > leaf) {
        parallel_for(workers, run_count, cut_runs, runs);
        isize parts = 0;
        for (isize i = 0; i < run_count; i++)
            parts += ceil_div(runs[i].count, runs[i].part);
        for (isize i = run_count - 1, end = parts; i >= 0; i--) { // in place, from the end
            const kd_run run = runs[i];
            for (isize k = ceil_div(run.count, run.part) - 1; k >= 0; k--)
                runs[--end] = part_from(run, k * run.part, run.part);
        }
        run_count = parts;
    }
    parallel_for(workers, run_count, order_runs, runs);
}
