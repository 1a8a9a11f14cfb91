// All three operations go through the windows a row at a time. Neighbouring points then meet almost
// the same pixels, which stay in the first-level cache; a whole window of RAFT's is 100 kB. Up to
// TILE cells of a row have their weights or sums in registers while the channels go by.
#include "primitives/bilinear/windows.h"

#include "primitives/long_sum.h"
#include "runtime/parallel.h"

enum { TILE = 10, PREFETCH_POINTS = 32 };

typedef enum { DOT, LONG_DOT, BLEND, SPREAD } operation;

static real long_dot(const vec *a, const vec *b, isize count) {
    vec_wide total = {0};
    vec sum = {0};
    for (isize c = 0; c < count; c++) {
        sum = vec_fma(a[c], b[c], sum);
        carry_now_and_then(&total, &sum, c);
    }
    return vec_sum(settled(&total, sum, count));
}

// Returns `count`, the cells that it has done.
INLINE int run_tile(const operation op, vec *vector, vec *pixel, isize pixel_vectors, real *cells,
                    isize stride, const int count) {
    if (op == LONG_DOT) {
        for (int k = 0; k < count; k++)
            cells[k * stride] = long_dot(vector, pixel + k * pixel_vectors, pixel_vectors);
        return count;
    }
    vec held[TILE] = {0};
    if (op != DOT) {
        UNROLL
        for (int k = 0; k < count; k++)
            held[k] = vec_splat(cells[k * stride]);
    }
    for (isize c = 0; c < pixel_vectors; c++) {
        vec own = vector[c];
        UNROLL
        for (int k = 0; k < count; k++) {
            vec *other = pixel + k * pixel_vectors + c;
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

// One row of one window, on row y of the image. `cells` starts at the window's edge.
INLINE void run_row(const operation op, vec *vector, const image_block *image, isize width, isize y,
                    corner c, isize side, real *cells, isize stride) {
    const isize pixel_vectors = (isize)((size_t)image->column_stride / LANES);
    if (side == 2 && c.x >= 0 && c.x + 1 < width) { // or this overhead would be the work
        run_tile(op, vector, (vec *)pixel_at(image, y, c.x), pixel_vectors, cells, stride, 2);
        return;
    }
    const range inside = columns_inside(c, side, width);
    for (isize q = inside.begin; q < inside.end;) {
        vec *pixel = (vec *)pixel_at(image, y, c.x + q);
        if (inside.end - q >= TILE)
            q += run_tile(op, vector, pixel, pixel_vectors, cells + q * stride, stride, TILE);
        else if (inside.end - q >= 4)
            q += run_tile(op, vector, pixel, pixel_vectors, cells + q * stride, stride, 4);
        else
            q += run_tile(op, vector, pixel, pixel_vectors, cells + q * stride, stride, 1);
    }
}

INLINE void run_windows(const operation op, const packed_image *packed, isize n, windows w) {
    if (packed->blocks == 0)
        return;
    const image_block image = KERNEL(block_at)(packed, n, 0);
    const isize height = packed->input.shape[2], width = packed->input.shape[3];
    const isize pixel_vectors = image.column_stride / LANES;
    for (int32_t turn = 0; turn < w.side; turn++) {
        for (isize i = 0; i < w.count; i++) {
            const corner c = w.corners[i];
            // Each takes its row that equals `turn` modulo the side, so all meet the same pixels.
            const int32_t side = (int32_t)w.side;
            const isize p = side == 2 ? turn : (turn + side - c.y % side) % side;
            if (in_range(c.y + p, (range){0, height}))
                run_row(op, w.vectors + i * pixel_vectors, &image, width, c.y + p, c, w.side,
                        w.cells + p * w.side * w.cell_stride + i, w.cell_stride);
        }
    }
}

void KERNEL(dot_windows)(const packed_image *image, isize n, const windows *w) {
    zero_row(w->cells, w->side * w->side * w->cell_stride);
    if (image->input.shape[1] > (isize)LONG_SUM * LANES)
        run_windows(LONG_DOT, image, n, *w);
    else
        run_windows(DOT, image, n, *w);
}

void KERNEL(blend_windows)(const packed_image *image, isize n, const windows *w) {
    zero_row((real *)w->vectors, w->count * round_up(image->input.shape[1], LANES));
    run_windows(BLEND, image, n, *w);
}

packed_image KERNEL(pack_for_windows)(const tensor *image, const footprint *reads, isize count,
                                      scratch *memory) {
    packed_image packed = KERNEL(plan_image)(image, whole_pixels(image), reads, count, memory);
    KERNEL(pack_image)(&packed, memory);
    return packed;
}

window_index KERNEL(reserve_window_index)(const sampling *s, isize side, scratch *memory) {
    const isize points = count_points(s), *shape = s->coords.shape;
    return (window_index){.corners = SCRATCH_ARRAY(memory, corner, points),
                          .keys = SCRATCH_ARRAY(memory, isize, points),
                          .by_top_row =
                              reserve_buckets(points, shape[0] * (s->height + side - 1), memory),
                          .side = side,
                          .points_per_image = shape[2] * shape[3],
                          .height = s->height,
                          .width = s->width};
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

static void build_window_index(const window_index *index) {
    const isize points = index->by_top_row.item_count;
    parallel_for(parallel_workers(4 * (double)points), points, find_keys, index);
    fill_buckets(&index->by_top_row, index->keys);
}

typedef struct {
    const tensor *image;
    const window_index *index;
    vec *vectors;
    const real *cells;
    isize pixel_vectors, points_per_sum;
    vec *rows;      // one for each worker
    double *totals; // likewise, if any row has more points than a sum takes
} spread_job;

INLINE void spread_points(const spread_job *job, range listed, isize y, real *sums) {
    const isize side = job->index->side, width = job->index->width,
                pixel_vectors = job->pixel_vectors;
    const isize *items = job->index->by_top_row.items;
    const isize last = job->index->by_top_row.starts[job->index->by_top_row.bucket_count] - 1;
    const image_block row = {sums, .column_stride = pixel_vectors * LANES};
    for (isize i = listed.begin; i < listed.end; i++) {
        // The points of a row are scattered, so no hardware prefetcher follows them.
        const isize point = items[i], later = items[imin(i + PREFETCH_POINTS, last)];
        __builtin_prefetch(job->index->corners + later);
        __builtin_prefetch(job->vectors + later * pixel_vectors);
        __builtin_prefetch(job->cells + later * side * side);
        const corner c = job->index->corners[point];
        run_row(SPREAD, job->vectors + point * pixel_vectors, &row, width, 0, c, side,
                (real *)job->cells + (point * side + y - c.y) * side, 1);
    }
}

static void spread_rows(const void *context, range rows, int worker) {
    const spread_job job = *(const spread_job *)context;
    const isize height = job.index->height, width = job.index->width,
                size = width * job.pixel_vectors;
    for (isize row = rows.begin; row < rows.end; row++) {
        const run r = {.n = row / height, .row = row % height};
        const range meeting = points_meeting(job.index, r.n, r.row);
        if (range_size(meeting) == 0) {
            for (isize c = 0; c < job.image->shape[1]; c++)
                zero_row(tensor_at(job.image, r.n, c, r.row, 0), width);
            continue;
        }
        long_sums sums = {(real *)(job.rows + worker * size),
                          job.totals ? job.totals + worker * size * LANES : NULL, size * LANES};
        zero_row(sums.sums, sums.count);
        for (isize i = meeting.begin; i < meeting.end; i += job.points_per_sum) {
            if (sums.totals && i > meeting.begin)
                carry(&sums);
            spread_points(&job, clip_range(i, i + job.points_per_sum, meeting.end), r.row,
                          sums.sums);
        }
        settle(&sums);
        KERNEL(unpack_vectors)(by_point(job.image, r), (vec *)sums.sums, width,
                               job.image->shape[1]);
    }
}

status KERNEL(spread_windows)(const tensor *image, const window_index *index, const vec *vectors,
                              const real *cells, int workers, scratch *memory) {
    const isize rows = image->shape[0] * index->height, width = index->width;
    // A carry takes a pass over the row, which this many points repay.
    spread_job job = {image,
                      index,
                      (vec *)vectors,
                      cells,
                      .pixel_vectors = ceil_div(image->shape[1], LANES),
                      .points_per_sum = imax(LONG_SUM, 3 * width)};
    if (rows * width * job.pixel_vectors == 0)
        return STATUS_OK;
    build_window_index(index);
    isize most_points = 0;
    for (isize n = 0; n < image->shape[0]; n++)
        for (isize y = 0; y < index->height; y++)
            most_points = imax(most_points, range_size(points_meeting(index, n, y)));
    workers = (int)imin(imax(workers, parallel_workers((double)(rows * width * job.pixel_vectors))),
                        rows);
    job.rows = SCRATCH_ARRAY(memory, vec, workers * width * job.pixel_vectors);
    if (most_points > job.points_per_sum)
        job.totals = SCRATCH_ARRAY(memory, double, workers * width * job.pixel_vectors * LANES);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    parallel_for(workers, rows, spread_rows, &job);
    return STATUS_OK;
}
