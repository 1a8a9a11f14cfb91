// PSA mask is a shear of memory. One row h of positions and one row i of targets make a tile,
// in which map[w][j] = masks[w][j - w + centre]. A strip of the tile is transposed into a small
// buffer with one row for each w; reading that buffer with a row stride one shorter is the shear.
// Backward makes the same two copies in reverse.
//
// A tile's rows lie a whole plane apart, which no hardware prefetcher follows, so each strip
// prefetches its counterpart in the next tile.
#include "kernels/attention/psa_mask.h"

#include "runtime/parallel.h"
#include "runtime/strided.h"

// A strip is transposed in square blocks of vectors.
enum { STRIP = LANES > 8 ? LANES : 8 };

_Static_assert(STRIP % LANES == 0, "a strip is whole blocks");

typedef struct {
    const psa_mask_args *args;
    real *buffers;
    isize pitch;
} psa_job;

typedef struct {
    matrix masks; // [w][mask column]; no data if the mask does not reach row i
    matrix map;   // [w][j]
} tile;

static tile tile_at(const psa_mask_args *args, isize index) {
    const tensor *masks = &args->masks, *map = &args->map;
    const isize height = map->shape[2], width = map->shape[3];
    // Consecutive tiles share i - h, and so continue along the same planes of the masks.
    const isize n = index / (height * height), h = index % height;
    const isize i = (index / height + h) % height;

    tile tile = {.masks = {NULL, masks->stride[3], masks->stride[1]}};
    const isize mask_row = i - h + args->centre_row;
    if (mask_row >= 0 && mask_row < args->mask_height)
        tile.masks.data = tensor_at(masks, n, mask_row * args->mask_width, h, 0);
    if (args->distribute)
        tile.map = (matrix){tensor_at(map, n, h * width, i, 0), map->stride[1], map->stride[3]};
    else
        tile.map = (matrix){tensor_at(map, n, i * width, h, 0), map->stride[3], map->stride[1]};
    return tile;
}

static void prefetch_matrix(matrix m, isize rows, isize columns) {
    if (m.column_stride != 1) {
        const isize swapped = rows;
        rows = columns;
        columns = swapped;
        m = transposed(m);
    }
    for (isize i = 0; i < rows; i++)
        for (isize j = 0; j < columns; j += CACHE_LINE / sizeof(real))
            __builtin_prefetch(matrix_at(m, i, j), 0, 2);
}

static void move_tile(const psa_job *job, tile now, tile next, real *buffer) {
    const psa_mask_args *args = job->args;
    const isize width = args->map.shape[3];
    for (isize w = 0; w < width; w += STRIP) {
        const isize rows = imin(STRIP, width - w), span = width + rows - 1;
        // Column 0 of the buffer is the mask column at which the strip's last row meets j = 0.
        const isize origin = args->centre_column - (w + rows - 1);
        const range cells = clip_range(origin, origin + span, args->mask_width);
        const isize count = now.masks.data ? range_size(cells) : 0;
        const matrix straight = {buffer, job->pitch, 1};
        const matrix sheared = {buffer + rows - 1, job->pitch - 1, 1};
        const matrix map = matrix_from(now.map, w, 0);

        if (next.masks.data && range_size(cells))
            prefetch_matrix(matrix_from(next.masks, w, cells.begin), rows, range_size(cells));
        prefetch_matrix(matrix_from(next.map, w, 0), rows, width);

        if (args->backward) {
            if (count == 0)
                continue;
            zero_row(buffer, rows * job->pitch);
            copy_matrix_inline(sheared, map, rows, width);
            copy_matrix_inline(matrix_from(now.masks, w, cells.begin),
                               matrix_from(straight, 0, cells.begin - origin), rows, count);
        } else {
            if (count < span)
                zero_row(buffer, rows * job->pitch);
            if (count > 0)
                copy_matrix_inline(matrix_from(straight, 0, cells.begin - origin),
                                   matrix_from(now.masks, w, cells.begin), rows, count);
            copy_matrix_inline(map, sheared, rows, width);
        }
    }
}

static void move_tiles(const void *context, range tiles, int worker) {
    const psa_job *job = context;
    real *buffer = job->buffers + job->pitch * STRIP * worker;
    tile now = tile_at(job->args, tiles.begin);
    for (isize index = tiles.begin; index < tiles.end; index++) {
        const tile next = tile_at(job->args, imin(index + 1, tiles.end - 1));
        move_tile(job, now, next, buffer);
        now = next;
    }
}

status KERNEL(psa_mask)(const psa_mask_args *args, scratch *memory) {
    const isize *shape = args->map.shape;
    const isize tiles = shape[0] * shape[2] * shape[2];
    const int workers = parallel_workers((double)(tiles * shape[3] * shape[3]));
    psa_job job = {args, .pitch = round_up(shape[3] + STRIP - 1, LANES)};
    job.buffers = SCRATCH_ARRAY(memory, real, job.pitch * STRIP * workers);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    parallel_for(workers, tiles, move_tiles, &job);
    return STATUS_OK;
}
