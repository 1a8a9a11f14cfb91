// A breadth-first flood on a grid with a closed border. The queue starts in the order of the rows,
// so of two seeds that reach a pixel at the same step, the one that starts earlier gets it.
#include "kernels/regions/grow.h"

#include "runtime/strided.h"

enum { OPEN = -1 };

typedef struct {
    int32_t y, x;
} place;

typedef struct {
    const grow_args *args;
    isize height, width, channels;
    int32_t *grid;         // a label, 0 or OPEN
    double *areas, *means; // for each label: one, and `channels`
    place *queue;
} flood;

INLINE int32_t *cell_at(const flood *f, isize y, isize x) {
    return f->grid + (y + 1) * (f->width + 2) + x + 1;
}

INLINE bool is_set(const tensor *flags, isize y, isize x) {
    return ((const unsigned char *)flags->data)[y * flags->stride[0] + x * flags->stride[1]];
}

// Also finds each seed's area and mean embedding. Returns whether all labels are in range.
static bool read_seeds(const flood *f) {
    const grow_args *args = f->args;
    const isize *stride = args->seeds.stride;
    for (isize y = 0; y < f->height; y++) {
        for (isize x = 0; x < f->width; x++) {
            const int32_t label =
                READ_ONCE((const int32_t *)args->seeds.data + y * stride[0] + x * stride[1]);
            if (label == 0) {
                *cell_at(f, y, x) = is_set(&args->mask, y, x) ? OPEN : 0;
                continue;
            }
            if (label < 0 || label >= args->labels)
                return false;
            *cell_at(f, y, x) = label;
            f->areas[label]++;
            for (isize d = 0; d < f->channels; d++)
                f->means[label * f->channels + d] += *tensor_at(&args->embedding, y, x, d, 0);
        }
    }
    for (isize i = 0; i < args->labels * f->channels; i++)
        f->means[i] /= f->areas[i / f->channels];
    return true;
}

// Opens the seeds that are too small, and returns how many pixels start.
static isize queue_starts(const flood *f) {
    const grow_args *args = f->args;
    isize count = 0;
    for (int32_t y = 0; y < f->height; y++) {
        for (int32_t x = 0; x < f->width; x++) {
            int32_t *cell = cell_at(f, y, x);
            if (*cell <= 0)
                continue;
            if (f->areas[*cell] < (double)args->min_area)
                *cell = is_set(&args->mask, y, x) ? OPEN : 0;
            else if (!args->starts.data || is_set(&args->starts, y, x))
                f->queue[count++] = (place){y, x};
        }
    }
    return count;
}

INLINE bool may_join(const flood *f, place p, int32_t label) {
    double squares = 0;
    for (isize d = 0; d < f->channels; d++) {
        const double gap =
            *tensor_at(&f->args->embedding, p.y, p.x, d, 0) - f->means[label * f->channels + d];
        squares += gap * gap;
    }
    return !f->args->embedding.data || squares < f->args->distance * f->args->distance;
}

static void spread(const flood *f, isize count) {
    for (isize i = 0; i < count; i++) {
        const place p = f->queue[i];
        const place beside[4] = {{p.y - 1, p.x}, {p.y + 1, p.x}, {p.y, p.x - 1}, {p.y, p.x + 1}};
        const int32_t label = *cell_at(f, p.y, p.x);
        UNROLL
        for (int k = 0; k < 4; k++) {
            int32_t *cell = cell_at(f, beside[k].y, beside[k].x);
            if (*cell == OPEN && may_join(f, beside[k], label)) {
                *cell = label;
                f->queue[count++] = beside[k];
            }
        }
    }
}

static void average_scores(const flood *f, double *sums) {
    const grow_args *args = f->args;
    memset(f->areas, 0, (size_t)args->labels * sizeof *f->areas);
    for (isize y = 0; y < f->height; y++) {
        for (isize x = 0; x < f->width; x++) {
            const int32_t label = *cell_at(f, y, x);
            if (label > 0) {
                sums[label] += *tensor_at(&args->scores, y, x, 0, 0);
                f->areas[label]++;
            }
        }
    }
    for (isize label = 0; label < args->labels; label++)
        ((real *)args->mean_scores.data)[label] =
            f->areas[label] > 0 ? (real)(sums[label] / f->areas[label]) : 0;
}

status KERNEL(grow_regions)(const grow_args *args, scratch *memory) {
    flood f = {args, args->seeds.shape[0], args->seeds.shape[1], args->embedding.shape[2]};
    const isize cells = (f.height + 2) * (f.width + 2), totals = args->labels * (2 + f.channels);
    f.grid = SCRATCH_ARRAY(memory, int32_t, cells);
    f.queue = SCRATCH_ARRAY(memory, place, f.height * f.width);
    f.areas = SCRATCH_ARRAY(memory, double, totals);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    double *score_sums = f.areas + args->labels;
    f.means = score_sums + args->labels;
    memset(f.grid, 0, (size_t)cells * sizeof *f.grid);
    memset(f.areas, 0, (size_t)totals * sizeof *f.areas);
    if (!read_seeds(&f))
        return STATUS_BAD_INDEX;
    spread(&f, queue_starts(&f));
    for (isize y = 0; y < f.height; y++) {
        const int32_t *restrict row = cell_at(&f, y, 0);
        int32_t *restrict to = (int32_t *)args->output.data + y * f.width;
        for (isize x = 0; x < f.width; x++)
            to[x] = row[x] > 0 ? row[x] : 0;
    }
    if (args->scores.data)
        average_scores(&f, score_sums);
    return STATUS_OK;
}
