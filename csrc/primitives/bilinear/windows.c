// All three operations go through the windows a row at a time. Neighbouring points then meet almost
// the same pixels, which stay in the first-level cache; a whole window of RAFT's is 100 kB. Up to
// TILE cells of a row have their weights or sums in registers while the channels go by.
#include "primitives/bilinear/windows.h"

#include "runtime/parallel.h"

enum { TILE = 10, PACK_RUN = 256, PREFETCH_POINTS = 32 };

// Channels vary slowest, so that only LANES planes are read at a time, each in order.
void KERNEL(pack_vectors)(vec *to, matrix from, isize count, isize channels) {
    const isize depth = ceil_div(channels, LANES);
    for (isize c = 0; c < channels; c += LANES, to++) {
        isize i = 0;
        for (; from.row_stride == 1 && i + LANES <= count; i += LANES) {
            vec block[LANES];
            UNROLL
            for (int k = 0; k < LANES; k++)
                block[k] = c + k < channels ? vec_load(from.data + (c + k) * from.column_stride + i)
                                            : (vec){0};
            vec_transpose(block);
            UNROLL
            for (int k = 0; k < LANES; k++)
                to[(i + k) * depth] = block[k];
        }
        for (; i < count; i++)
            to[i * depth] = vec_load_first(matrix_at(from, i, c), from.column_stride, channels - c);
    }
}

void KERNEL(unpack_vectors)(matrix to, const vec *from, isize count, isize channels) {
    const isize depth = ceil_div(channels, LANES);
    for (isize c = 0; c < channels; c += LANES, from++) {
        isize i = 0;
        for (; i + LANES <= count; i += LANES) { // an output's points are contiguous
            vec block[LANES];
            UNROLL
            for (int k = 0; k < LANES; k++)
                block[k] = from[(i + k) * depth];
            vec_transpose(block);
            UNROLL
            for (int k = 0; k < LANES; k++)
                if (c + k < channels)
                    vec_store(to.data + (c + k) * to.column_stride + i, block[k]);
        }
        for (; i < count; i++)
            vec_store_first(matrix_at(to, i, c), to.column_stride, channels - c, from[i * depth]);
    }
}

typedef enum { DOT, BLEND, SPREAD } operation;

// Returns `count`, the cells that it has done.
INLINE int run_tile(const operation op, vec *vector, vec *pixel, isize depth, real *cells,
                    isize stride, const int count) {
    vec held[TILE] = {0};
    if (op != DOT) {
        UNROLL
        for (int k = 0; k < count; k++)
            held[k] = vec_splat(cells[k * stride]);
    }
    for (isize c = 0; c < depth; c++) {
        vec own = vector[c];
        UNROLL
        for (int k = 0; k < count; k++) {
            vec *other = pixel + k * depth + c;
            if (op == DOT)
                held[k] = vec_fma(own, *other, held[k]);
            else if (op == BLEND)
                own = vec_fma(held[k], *other, own);
            else
                *other = vec_fma(held[k], own, *other);
        }
        if (op == BLEND)
            vector[c] = own;
    }
    if (op == DOT) {
        UNROLL
        for (int k = 0; k < count; k++)
            cells[k * stride] = vec_sum(held[k]);
    }
    return count;
}

// One row of one window. `row` is that row of the image, and `cells` starts at the window's edge.
INLINE void run_row(const operation op, vec *vector, vec *row, const pixels *image, corner c,
                    isize side, real *cells, isize stride) {
    const isize depth = image->depth;
    if (side == 2 && c.x >= 0 && c.x + 1 < image->width) { // or this overhead would be the work
        run_tile(op, vector, row + c.x * depth, depth, cells, stride, 2);
        return;
    }
    const range inside = columns_inside(c, side, image->width);
    for (isize q = inside.begin; q < inside.end;) {
        vec *pixel = row + (c.x + q) * depth;
        if (inside.end - q >= TILE)
            q += run_tile(op, vector, pixel, depth, cells + q * stride, stride, TILE);
        else if (inside.end - q >= 4)
            q += run_tile(op, vector, pixel, depth, cells + q * stride, stride, 4);
        else
            q += run_tile(op, vector, pixel, depth, cells + q * stride, stride, 1);
    }
}

INLINE void run_windows(const operation op, const pixels *given, isize n, windows w) {
    const pixels image = *given;
    for (int32_t turn = 0; turn < w.side; turn++) {
        for (isize i = 0; i < w.count; i++) {
            const corner c = w.corners[i];
            // Each takes its row that equals `turn` modulo the side, so all meet the same pixels.
            const int32_t side = (int32_t)w.side;
            const isize p = side == 2 ? turn : (turn + side - c.y % side) % side;
            if (in_range(c.y + p, (range){0, image.height}))
                run_row(op, w.vectors + i * image.depth, pixel_at(&image, n, c.y + p, 0), &image, c,
                        w.side, w.cells + p * w.side * w.cell_stride + i, w.cell_stride);
        }
    }
}

void KERNEL(dot_windows)(const pixels *image, isize n, const windows *w) {
    zero_row(w->cells, w->side * w->side * w->cell_stride);
    run_windows(DOT, image, n, *w);
}

void KERNEL(blend_windows)(const pixels *image, isize n, const windows *w) {
    zero_row((real *)w->vectors, w->count * image->depth * LANES);
    run_windows(BLEND, image, n, *w);
}

typedef struct {
    const tensor *image;
    const window_index *index;
    pixels vectors, rows;
    const real *cells;
} spread_job;

static void spread_rows(const void *context, range rows, int worker) {
    const spread_job job = *(const spread_job *)context;
    const isize side = job.index->side, height = job.index->height, width = job.rows.width;
    const isize *items = job.index->by_top_row.items;
    const isize last = job.index->by_top_row.starts[job.index->by_top_row.bucket_count] - 1;
    vec *sums = pixel_at(&job.rows, worker, 0, 0);
    for (isize row = rows.begin; row < rows.end; row++) {
        const isize n = row / height, y = row % height;
        zero_row((real *)sums, width * job.rows.depth * LANES);
        const range meeting = points_meeting(job.index, n, y);
        for (isize i = meeting.begin; i < meeting.end; i++) {
            // The points of a row are scattered, so no hardware prefetcher follows them.
            const isize point = items[i], later = items[imin(i + PREFETCH_POINTS, last)];
            __builtin_prefetch(job.index->corners + later);
            __builtin_prefetch(job.vectors.data + later * job.rows.depth);
            __builtin_prefetch(job.cells + later * side * side);
            const corner c = job.index->corners[point];
            run_row(SPREAD, job.vectors.data + point * job.rows.depth, sums, &job.rows, c, side,
                    (real *)job.cells + (point * side + y - c.y) * side, 1);
        }
        KERNEL(unpack_vectors)(by_point(job.image, (run){n, y}), sums, width, job.image->shape[1]);
    }
}

void KERNEL(spread_windows)(const tensor *image, const window_index *index, const pixels *vectors,
                            const real *cells, vec *rows, int workers) {
    const spread_job job = {image, index, *vectors, {rows, 1, index->width, vectors->depth}, cells};
    if (index->width > 0 && vectors->depth > 0)
        parallel_for(workers, image->shape[0] * index->height, spread_rows, &job);
}

pixels KERNEL(reserve_pixels)(const tensor *image, scratch *memory) {
    const isize *shape = image->shape, depth = ceil_div(shape[1], LANES);
    return (pixels){SCRATCH_ARRAY(memory, vec, shape[0] * shape[2] * shape[3] * depth), shape[2],
                    shape[3], depth};
}

typedef struct {
    const pixels *packed;
    sampling grid;
} pack_job;

static void pack_runs(const void *context, range runs, int worker) {
    const pack_job *job = context;
    const tensor *image = &job->grid.coords;
    for (isize index = runs.begin; index < runs.end; index++) {
        const run r = run_at(&job->grid, PACK_RUN, index);
        KERNEL(pack_vectors)(pixel_at(job->packed, r.n, r.row, r.column), by_point(image, r),
                             r.count, image->shape[1]);
    }
}

void KERNEL(pack_pixels)(const pixels *packed, const tensor *image) {
    const pack_job job = {packed, {*image}};
    const double vectors = (double)count_points(&job.grid) * (double)packed->depth;
    parallel_for(parallel_workers(3 * vectors), count_runs(&job.grid, PACK_RUN), pack_runs, &job);
}

window_index KERNEL(reserve_window_index)(const sampling *s, isize side, scratch *memory) {
    const isize points = count_points(s), *shape = s->coords.shape;
    return (window_index){SCRATCH_ARRAY(memory, corner, points),
                          SCRATCH_ARRAY(memory, isize, points),
                          reserve_buckets(points, shape[0] * (s->height + side - 1), memory),
                          side,
                          shape[2] * shape[3],
                          s->height,
                          s->width};
}

// A window meets the image if its top row is from 1 - side to height - 1: a bucket for each.
static void find_keys(const void *context, range points, int worker) {
    const window_index index = *(const window_index *)context;
    const isize top_rows = index.height + index.side - 1;
    for (isize i = points.begin; i < points.end;) {
        const isize n = i / index.points_per_image;
        for (; i < imin(points.end, (n + 1) * index.points_per_image); i++) {
            const corner c = index.corners[i];
            const bool meets = in_range(c.y, (range){1 - index.side, index.height}) &&
                               in_range(c.x, (range){1 - index.side, index.width});
            index.keys[i] = meets ? n * top_rows + c.y + index.side - 1 : -1;
        }
    }
}

void KERNEL(build_window_index)(const window_index *index) {
    const isize points = index->by_top_row.item_count;
    parallel_for(parallel_workers((double)points), points, find_keys, index);
    fill_buckets(&index->by_top_row, index->keys);
}
