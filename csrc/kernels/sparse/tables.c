// A site's coordinates are packed into the bits of one key, and the keys are sorted. Nothing has
// the size of the grid.
//
// A submanifold tap adds a constant to every key, so its neighbours come from one walk along the
// sorted keys, which serves a whole row of the kernel. An odd kernel needs only half its rows, as
// its table is symmetric. Other layers list the output key of every pair of a site and a tap, and
// sort those.
#include "kernels/sparse/tables.h"

#include "primitives/radix.h"
#include "runtime/parallel.h"

#include <string.h>

enum { KEY_BITS = 62, SENTINELS = 3, WALKED_AT_ONCE = 512 };

typedef struct {
    int widths[MOST_SPARSE_AXES], bits;
} key_layout;

static inline int64_t coordinate(const tensor *t, isize site, isize column) {
    return ((const int32_t *)t->data)[site * t->stride[0] + column * t->stride[1]];
}

// Each axis has room for `padding` beyond its sites, so a step off one end of a row never lands on
// a site of the next. With a width of 3 bits for 6 sites, (y, x) = (2, 0) minus 1 is (1, 7).
static key_layout layout_of(const sparse_table_args *args, bool of_output) {
    uint64_t batches = 0;
    for (isize site = 0; site < args->coordinates.shape[0]; site++)
        batches |= (uint64_t)coordinate(&args->coordinates, site, 0);
    key_layout layout = {.bits = bits_for(batches)};
    for (isize i = 0; i + 1 < args->coordinates.shape[1]; i++) {
        const sparse_axis *axis = &args->axes[i];
        const isize room = of_output ? axis->output_size : axis->size + axis->padding;
        layout.bits += layout.widths[i] = bits_for((uint64_t)room - 1);
    }
    return layout;
}

// The sites by rising key and then the sentinels, or NULL for bad sites. Both arrays have that
// room.
static const keyed *sort_sites(const sparse_table_args *args, keyed *items, keyed *spare) {
    const tensor sites = args->coordinates;
    const key_layout layout = layout_of(args, false);
    const isize count = sites.shape[0];
    bool on_grid = layout.bits <= KEY_BITS, in_order = true;
    for (isize site = 0; site < count && on_grid; site++) {
        uint64_t key = (uint64_t)coordinate(&sites, site, 0);
        for (isize i = 0; i + 1 < sites.shape[1]; i++) {
            const uint64_t position = (uint64_t)coordinate(&sites, site, i + 1);
            on_grid &= position < (uint64_t)args->axes[i].size;
            key = key << layout.widths[i] | position;
        }
        items[site] = (keyed){key, site};
        in_order &= site == 0 || items[site - 1].key < key;
    }
    if (!on_grid)
        return NULL;
    keyed *sorted = in_order ? items : radix_sort(items, spare, count, layout.bits);
    for (isize i = 1; i < count && !in_order; i++)
        if (sorted[i].key == sorted[i - 1].key)
            return NULL;
    for (isize i = count; i < count + SENTINELS; i++)
        sorted[i] = (keyed){INT64_MAX, -1};
    return sorted;
}

typedef struct {
    const sparse_table_args *args;
    const keyed *sorted;
    key_layout layout;
    isize walked_taps; // the others mirror them
} walk_job;

// What a tap adds to a key.
static int64_t step_of(const walk_job *job, isize tap) {
    int64_t step = 0, unit = 1;
    for (isize i = job->args->coordinates.shape[1] - 2; i >= 0; i--) {
        const sparse_axis *axis = &job->args->axes[i];
        step += unit * (tap % axis->kernel * axis->dilation - axis->padding);
        unit <<= job->layout.widths[i];
        tap /= axis->kernel;
    }
    return step;
}

static const keyed *first_from(const keyed *sorted, isize count, int64_t key) {
    while (count > 0) {
        const isize half = count / 2;
        const bool is_later = (int64_t)sorted[half].key < key;
        sorted += is_later ? half + 1 : 0;
        count = is_later ? count - half - 1 : half;
    }
    return sorted;
}

typedef struct {
    const keyed *site, *first_neighbour;
} meeting;

// Lists the sites that have another from `step` to `step + span` beyond their key. Most have none.
static isize find_meetings(const walk_job *job, range sites, int64_t step, int64_t span,
                           meeting *meetings) {
    const keyed *next = first_from(job->sorted, job->args->coordinates.shape[0],
                                   (int64_t)job->sorted[sites.begin].key + step);
    isize count = 0;
    for (const keyed *site = job->sorted + sites.begin; site < job->sorted + sites.end; site++) {
        const int64_t wanted = (int64_t)site->key + step;
        // It moves by one on average, so the first steps take no branch.
        next += ((int64_t)next[0].key < wanted) + ((int64_t)next[1].key < wanted) +
                ((int64_t)next[2].key < wanted);
        while ((int64_t)next->key < wanted)
            next++;
        meetings[count] = (meeting){site, next};
        count += (int64_t)next->key <= wanted + span;
    }
    return count;
}

static void walk_row(const walk_job *job, range sites, isize first_tap) {
    const isize count = job->args->coordinates.shape[0], taps = job->args->taps;
    const sparse_axis last = job->args->axes[job->args->coordinates.shape[1] - 2];
    const int64_t step = step_of(job, first_tap);
    const int64_t span = (imin(last.kernel, job->walked_taps - first_tap) - 1) * last.dilation;
    const bool mirrors = job->walked_taps < taps;
    int32_t *table = job->args->table.data;
    meeting meetings[WALKED_AT_ONCE];
    const isize met = find_meetings(job, sites, step, span, meetings);
    for (isize i = 0; i < met; i++) {
        const keyed own = *meetings[i].site;
        const int64_t start = (int64_t)own.key + step;
        for (const keyed *other = meetings[i].first_neighbour; (int64_t)other->key <= start + span;
             other++) {
            const int64_t gap = (int64_t)other->key - start,
                          t = last.dilation > 1 ? gap / last.dilation : gap;
            if (t * last.dilation != gap)
                continue;
            table[(first_tap + t) * count + own.index] = (int32_t)other->index;
            if (mirrors)
                table[(taps - 1 - first_tap - t) * count + other->index] = (int32_t)own.index;
        }
    }
}

static void walk_sites(const void *context, range sites, int worker) {
    const walk_job *job = context;
    const isize row_size = job->args->axes[job->args->coordinates.shape[1] - 2].kernel;
    for (isize tap = 0; tap < job->walked_taps; tap += row_size)
        for (isize first = sites.begin; first < sites.end; first += WALKED_AT_ONCE)
            walk_row(job, clip_range(first, first + WALKED_AT_ONCE, sites.end), tap);
}

// The middle tap of an odd kernel is each site itself.
static void start_rows(const void *context, range taps, int worker) {
    const walk_job *job = context;
    const isize count = job->args->coordinates.shape[0];
    for (isize tap = taps.begin; tap < taps.end; tap++) {
        int32_t *row = (int32_t *)job->args->table.data + tap * count;
        if (tap == job->walked_taps)
            for (isize site = 0; site < count; site++)
                row[site] = (int32_t)site;
        else
            memset(row, -1, (size_t)count * sizeof *row);
    }
}

status KERNEL(submanifold_table)(const sparse_table_args *args, scratch *memory) {
    const isize count = args->coordinates.shape[0];
    keyed *items = SCRATCH_ARRAY(memory, keyed, 2 * (count + SENTINELS));
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    const walk_job job = {args, sort_sites(args, items, items + count + SENTINELS),
                          layout_of(args, false), args->taps % 2 ? args->taps / 2 : args->taps};
    if (!job.sorted)
        return STATUS_BAD_INDEX;
    const int workers = parallel_workers((double)(count * args->taps));
    parallel_for(workers, args->taps, start_rows, &job);
    parallel_for(workers, count, walk_sites, &job);
    return STATUS_OK;
}

// Going back from a site, only one tap in every `period` can land on a multiple of the stride.
static isize most_reached(const sparse_axis *axis, bool transposed) {
    isize period = 1;
    while (!transposed && period < axis->kernel && period * axis->dilation % axis->stride)
        period++;
    return imin(ceil_div(axis->kernel, period), imax(axis->output_size, 1));
}

// A pair's key is its output site, and its index the input site above TAP_BITS of the tap. This
// extends each by one axis, with every tap that reaches the output. `to` has one spare place.
static isize extend_pairs(const sparse_table_args *args, isize column, int width, const keyed *from,
                          isize count, keyed *to) {
    const sparse_axis axis = args->axes[column - 1];
    const tensor sites = args->coordinates;
    const bool transposed = args->transposed;
    const isize whole_step = transposed ? axis.dilation : -(axis.dilation / axis.stride);
    const isize rest_step = transposed ? 0 : axis.dilation % axis.stride;
    isize written = 0;
    for (isize i = 0; i < count; i++) {
        const isize site = from[i].index >> TAP_BITS, tap = from[i].index - (site << TAP_BITS);
        const isize position = coordinate(&sites, site, column);
        // Not transposed: position + padding - t * dilation = output * stride + rest.
        isize output = transposed ? position * axis.stride - axis.padding
                                  : (position + axis.padding) / axis.stride;
        isize rest = transposed ? 0 : position + axis.padding - output * axis.stride;
        for (isize t = 0; t < axis.kernel; t++) {
            to[written] = (keyed){from[i].key << width | (uint64_t)output,
                                  (site << TAP_BITS) + tap * axis.kernel + t};
            written += (rest == 0) & ((uint64_t)output < (uint64_t)axis.output_size);
            const isize borrows = rest < rest_step;
            output += whole_step - borrows;
            rest += borrows * axis.stride - rest_step;
        }
    }
    return written;
}

static status number_outputs(const sparse_table_args *args, key_layout layout, const keyed *pairs,
                             isize pair_count, scratch *memory) {
    const isize axes = args->coordinates.shape[1] - 1;
    isize count = pair_count > 0;
    for (isize i = 1; i < pair_count; i++)
        count += pairs[i].key != pairs[i - 1].key;
    uint64_t *keys = SCRATCH_ARRAY(memory, uint64_t, count);
    int32_t *coordinates = SCRATCH_ARRAY(memory, int32_t, count * (1 + axes));
    int32_t *table = scratch_take(memory, count, args->taps * (isize)sizeof *table);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    memset(table, -1, (size_t)(count * args->taps) * sizeof *table);
    for (isize i = 0, output = 0; i < pair_count; i++) {
        output += i > 0 && pairs[i].key != pairs[i - 1].key;
        keys[output] = pairs[i].key;
        const isize site = pairs[i].index >> TAP_BITS;
        table[(pairs[i].index - (site << TAP_BITS)) * count + output] = (int32_t)site;
    }
    for (isize output = 0; output < count; output++) {
        uint64_t key = keys[output];
        for (isize i = axes; i > 0; key >>= layout.widths[--i])
            coordinates[output * (1 + axes) + i] =
                (int32_t)(key & (((uint64_t)1 << layout.widths[i - 1]) - 1));
        coordinates[output * (1 + axes)] = (int32_t)key;
    }
    *args->result = (reached_sites){count, coordinates, table};
    return STATUS_OK;
}

status KERNEL(reach_sites)(const sparse_table_args *args, scratch *memory) {
    const isize axes = args->coordinates.shape[1] - 1;
    isize count = args->coordinates.shape[0], room = count;
    for (isize i = 0; i < axes; i++)
        room *= most_reached(&args->axes[i], args->transposed);
    keyed *pairs[2] = {SCRATCH_ARRAY(memory, keyed, room + SENTINELS),
                       SCRATCH_ARRAY(memory, keyed, room + SENTINELS)};
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    const key_layout layout = layout_of(args, true);
    if (layout.bits > KEY_BITS || !sort_sites(args, pairs[0], pairs[1]))
        return STATUS_BAD_INDEX;
    for (isize site = 0; site < count; site++)
        pairs[0][site] =
            (keyed){(uint64_t)coordinate(&args->coordinates, site, 0), site << TAP_BITS};
    for (isize i = 0; i < axes; i++)
        count = extend_pairs(args, i + 1, layout.widths[i], pairs[i % 2], count, pairs[1 - i % 2]);
    const keyed *sorted = radix_sort(pairs[axes % 2], pairs[1 - axes % 2], count, layout.bits);
    return number_outputs(args, layout, sorted, count, memory);
}
