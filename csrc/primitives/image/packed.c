// Footprints mark the tiles that they touch, and the marked tiles are numbered in row order. A span
// of one footprint is thus contiguous. In a row of 40 pixels whose first and last tiles are marked,
// and which 100 stored pixels precede, the entries are 100, none and 84: pixel 35 is number 119.
#include "primitives/image/packed.h"

#include "primitives/copy.h"
#include "runtime/budgets.h"
#include "runtime/parallel.h"

// Footprints that add up to this many times their images leave too few gaps to look for.
enum { COVERINGS_OF_A_WHOLE = 2 };
// With more of the pixels than this, looking tiles up costs more than packing the rest.
#define MOST_SHARE_IN_TILES 0.9
// A tap from planes costs about as much as packing this many pixels.
enum { PIXELS_PER_TAP_IN_PLACE = 2 };
enum { SHORTEST_RUN = 32, LONGEST_RUN = 256 }; // of pixels that are packed at once

#define UNMARKED PTRDIFF_MIN

// Channels vary slowest, so that only LANES planes are read at a time, each in order.
void KERNEL(pack_vectors)(vec *to, matrix from, isize count, isize channels) {
    const isize pixel_vectors = ceil_div(channels, LANES);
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
                to[(i + k) * pixel_vectors] = block[k];
        }
        for (; i < count; i++)
            to[i * pixel_vectors] =
                vec_load_first(matrix_at(from, i, c), from.column_stride, channels - c);
    }
}

void KERNEL(unpack_vectors)(matrix to, const vec *from, isize count, isize channels) {
    const isize pixel_vectors = ceil_div(channels, LANES);
    for (isize c = 0; c < channels; c += LANES, from++) {
        isize i = 0;
        for (; i + LANES <= count; i += LANES) { // an output's points are contiguous
            vec block[LANES];
            UNROLL
            for (int k = 0; k < LANES; k++)
                block[k] = from[(i + k) * pixel_vectors];
            vec_transpose(block);
            UNROLL
            for (int k = 0; k < LANES; k++)
                if (c + k < channels)
                    vec_store(to.data + (c + k) * to.column_stride + i, block[k]);
        }
        for (; i < count; i++)
            vec_store_first(matrix_at(to, i, c), to.column_stride, channels - c,
                            from[i * pixel_vectors]);
    }
}

static double covered_pixels(const tensor *input, const footprint *reads, isize count) {
    double pixels = 0;
    for (isize i = 0; i < count; i++)
        pixels += (double)area_of_footprint(clip_footprint(reads[i], input));
    return pixels;
}

static double all_pixels(const tensor *input) {
    return (double)input->shape[0] * (double)(input->shape[2] * input->shape[3]);
}

// Sets each image's start to its stored pixels, and returns their sum. Rows that nothing reads have
// no table.
static isize mark_tiles(packed_image *image, const footprint *reads, isize count, scratch *memory) {
    const isize height = image->input.shape[2], width = image->input.shape[3];
    const isize rows = image->input.shape[0] * height, per_row = ceil_div(width, PIXEL_TILE);
    isize most_rows = 0;
    for (isize i = 0; i < count; i++)
        most_rows += range_size(clip_footprint(reads[i], &image->input).rows);
    image->tiles = SCRATCH_ARRAY(memory, isize *, rows);
    isize *tables = SCRATCH_ARRAY(memory, isize, imin(most_rows, rows) * per_row);
    if (memory->exhausted)
        return PTRDIFF_MAX;
    for (isize row = 0; row < rows; row++)
        image->tiles[row] = NULL;
    for (isize i = 0; i < count; i++) {
        const footprint f = clip_footprint(reads[i], &image->input);
        for (isize y = f.rows.begin; y < f.rows.end; y++) {
            isize **row = &image->tiles[f.n * height + y];
            if (!*row) {
                *row = tables;
                for (; tables < *row + per_row; tables++)
                    *tables = UNMARKED;
            }
            for (isize t = f.columns.begin / PIXEL_TILE; t * PIXEL_TILE < f.columns.end; t++)
                (*row)[t] = 0;
        }
    }
    isize total = 0;
    for (isize n = 0; n < image->input.shape[0]; n++) {
        isize stored = 0;
        for (isize y = 0; y < height; y++) {
            isize *row = image->tiles[n * height + y];
            for (isize x = 0; row && x < width; x += PIXEL_TILE) {
                if (row[x / PIXEL_TILE] != UNMARKED) {
                    row[x / PIXEL_TILE] = stored - x;
                    stored += imin(PIXEL_TILE, width - x);
                }
            }
        }
        total += image->starts[n] = stored;
    }
    return total;
}

packed_image KERNEL(plan_image)(const tensor *input, blocking cut, const footprint *reads,
                                isize count, scratch *memory) {
    const isize images = input->shape[0], area = input->shape[2] * input->shape[3];
    packed_image image = image_in_place(input, cut);
    image.starts = SCRATCH_ARRAY(memory, isize, images + 1);
    image.offsets = SCRATCH_ARRAY(memory, isize, image.blocks + 1);
    if (memory->exhausted)
        return image;
    for (isize block = 0; block < image.blocks; block++)
        image.offsets[block] = pixel_size(cut, range_size(channels_of(cut, block)));
    counts_to_starts(image.offsets, image.blocks);
    if (reads && covered_pixels(input, reads, count) < COVERINGS_OF_A_WHOLE * all_pixels(input) &&
        (double)mark_tiles(&image, reads, count, memory) <
            MOST_SHARE_IN_TILES * all_pixels(input)) {
        counts_to_starts(image.starts, images);
        return image;
    }
    image.tiles = NULL;
    for (isize n = 0; n < images; n++)
        image.starts[n] = reads ? 0 : area;
    for (isize i = 0; reads && i < count; i++)
        image.starts[reads[i].n] = area;
    counts_to_starts(image.starts, images);
    return image;
}

packed_image KERNEL(plan_if_it_pays)(const tensor *input, blocking cut, const image_items *items,
                                     scratch *memory) {
    const double covered = covered_pixels(input, items->footprints, items->count);
    const double to_pack = covered < all_pixels(input) ? covered : all_pixels(input);
    const bool in_planes = input->stride[1] != 1 && input->shape[1] > 2;
    return in_planes && PIXELS_PER_TAP_IN_PLACE * all_touches(items) > to_pack
               ? KERNEL(plan_image)(input, cut, items->footprints, items->count, memory)
               : image_in_place(input, cut);
}

// Among the elements of all units. The unit after the last may be asked for too.
static isize unit_start(const packed_image *image, isize unit) {
    const isize n = unit / image->blocks, block = unit % image->blocks;
    const isize before = image->starts[n] * image->offsets[image->blocks];
    return block ? before + (image->starts[n + 1] - image->starts[n]) * image->offsets[block]
                 : before;
}

image_block KERNEL(block_at)(const packed_image *image, isize n, isize block) {
    const tensor *input = &image->input;
    const range channels = channels_of(image->cut, block);
    if (!image->starts)
        return (image_block){.data = tensor_at(input, n, channels.begin, 0, 0),
                             .channels = range_size(channels),
                             .channel_stride = input->stride[1],
                             .row_stride = input->stride[2],
                             .column_stride = input->stride[3]};
    const isize size = pixel_size(image->cut, range_size(channels));
    return (image_block){
        .data = image->data + (unit_start(image, n * image->blocks + block) - image->first_held),
        .channels = range_size(channels),
        .channel_stride = 1,
        .row_stride = input->shape[3] * size,
        .column_stride = size,
        .tiles = image->tiles ? (const isize *const *)image->tiles + n * input->shape[2] : NULL};
}

typedef struct {
    const packed_image *image;
    isize first_unit;
    isize height, width, run_length, runs_per_row; // a dense image counts as one long row
    bool is_whole_vectors;                         // in every block, so that all are aligned
} pack_job;

static void pack_span(const pack_job *job, const image_block *to, matrix from, isize y, range xs) {
    real *first = pixel_at(to, y, xs.begin);
    from = matrix_from(from, xs.begin, 0);
    if (job->image->cut.padded || (job->is_whole_vectors && from.row_stride == 1))
        KERNEL(pack_vectors)((vec *)first, from, range_size(xs), to->channels);
    else
        copy_matrix((matrix){first, to->column_stride, 1}, from, range_size(xs), to->channels);
}

static void pack_marked(const pack_job *job, const image_block *to, matrix from, isize y) {
    const isize *row = to->tiles[y];
    for (isize x = 0; row && x < job->width; x += PIXEL_TILE) {
        const isize first = x;
        while (x < job->width && row[x / PIXEL_TILE] != UNMARKED)
            x += PIXEL_TILE;
        if (x > first)
            pack_span(job, to, from, y, (range){first, imin(x, job->width)});
    }
}

static void pack_runs(const void *context, range runs, int worker) {
    const pack_job *job = context;
    const packed_image *image = job->image;
    const isize per_unit = job->height * job->runs_per_row;
    for (isize i = runs.begin / per_unit; i * per_unit < runs.end; i++) {
        const isize unit = job->first_unit + i, n = unit / image->blocks;
        if (image->starts[n + 1] == image->starts[n])
            continue;
        const image_block to = KERNEL(block_at)(image, n, unit % image->blocks);
        const isize channel = channels_of(image->cut, unit % image->blocks).begin;
        const range own = clip_range(runs.begin - i * per_unit, runs.end - i * per_unit, per_unit);
        for (isize run = own.begin; run < own.end; run++) {
            const isize y = run / job->runs_per_row, x = run % job->runs_per_row * job->run_length;
            const matrix from = {tensor_at(&image->input, n, channel, y, 0), image->input.stride[3],
                                 image->input.stride[1]};
            if (to.tiles)
                pack_marked(job, &to, from, y);
            else
                pack_span(job, &to, from, y, clip_range(x, x + job->run_length, job->width));
        }
    }
}

static void pack_units(packed_image *image, range units) {
    const tensor *input = &image->input;
    image->first_held = unit_start(image, units.begin);
    const isize elements = unit_start(image, units.end) - image->first_held;
    const int workers = parallel_workers((double)elements);
    pack_job job = {image, units.begin, .height = input->shape[2], .width = input->shape[3],
                    .runs_per_row = 1};
    job.is_whole_vectors = image->cut.period % LANES == 0 && image->cut.width % LANES == 0;
    if (!image->tiles) {
        if (input->stride[2] == job.width * input->stride[3]) {
            job.width *= job.height;
            job.height = 1;
        }
        const isize each = range_size(units) * job.height * job.width / (4 * (isize)workers);
        job.run_length = iclamp(each / SHORTEST_RUN * SHORTEST_RUN, SHORTEST_RUN, LONGEST_RUN);
        job.runs_per_row = ceil_div(job.width, job.run_length);
    }
    if (elements > 0)
        parallel_for(workers, range_size(units) * job.height * job.runs_per_row, pack_runs, &job);
}

void KERNEL(pack_image)(packed_image *image, scratch *memory) {
    if (memory->exhausted || !image->starts || image->blocks == 0)
        return;
    const isize units = image->input.shape[0] * image->blocks;
    image->data = SCRATCH_ARRAY(memory, real, unit_start(image, units));
    if (!memory->exhausted)
        pack_units(image, (range){0, units});
}

typedef struct {
    const packed_image *image;
    const isize *starts;
    block_body *body;
    const void *context;
    range units;
} read_job;

// A task is one item on one block. With 2 blocks, and 3 items in image 0, unit 1 has tasks 3 to 5,
// and image 1 starts at task 6.
static isize first_task(const read_job *job, isize unit) {
    const isize blocks = job->image->blocks, n = unit / blocks, block = unit % blocks;
    return job->starts[n] * blocks + (block ? block * (job->starts[n + 1] - job->starts[n]) : 0);
}

static void read_tasks(const void *context, range tasks, int worker) {
    const read_job *job = context;
    const isize base = first_task(job, job->units.begin);
    isize unit = job->units.begin;
    for (isize last = job->units.end - 1; unit < last;) {
        const isize middle = last - (last - unit) / 2;
        if (first_task(job, middle) - base <= tasks.begin)
            unit = middle;
        else
            last = middle - 1;
    }
    for (isize first; (first = first_task(job, unit) - base) < tasks.end; unit++) {
        const isize n = unit / job->image->blocks, block = unit % job->image->blocks;
        const isize start = job->starts[n];
        const range own =
            clip_range(tasks.begin - first, tasks.end - first, job->starts[n + 1] - start);
        if (range_size(own) > 0)
            job->body(job->context,
                      &(block_task){.pixels = KERNEL(block_at)(job->image, n, block),
                                    .n = n,
                                    .block = block,
                                    .channels = channels_of(job->image->cut, block),
                                    .items = {start + own.begin, start + own.end}},
                      worker);
    }
}

// A unit for each worker, so that it mostly reads what it has packed itself.
static isize round_elements(const packed_image *image, isize units, int workers) {
    isize largest = 0;
    for (isize unit = 0; unit < units; unit += image->blocks)
        largest = imax(largest, unit_start(image, unit + 1) - unit_start(image, unit));
    const isize wanted = workers * imax(largest, CORE_BUDGET / sizeof(real));
    return imin(imax(largest, imin(wanted, ROUND_BUDGET / sizeof(real))), unit_start(image, units));
}

status KERNEL(read_blocks)(packed_image *image, const isize *starts, int workers, block_body *body,
                           const void *context, scratch *memory) {
    const isize units = image->input.shape[0] * image->blocks;
    isize room = 0;
    if (image->starts && units > 0 && !memory->exhausted) {
        room = round_elements(image, units, workers);
        image->data = SCRATCH_ARRAY(memory, real, room);
    }
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    read_job job = {image, starts, body, context};
    while (job.units.end < units) {
        job.units = (range){job.units.end, image->starts ? job.units.end + 1 : units};
        if (image->starts) {
            const isize end = unit_start(image, job.units.begin) + room;
            while (job.units.end < units && unit_start(image, job.units.end + 1) <= end)
                job.units.end++;
            pack_units(image, job.units);
        }
        parallel_for(workers, first_task(&job, job.units.end) - first_task(&job, job.units.begin),
                     read_tasks, &job);
    }
    return STATUS_OK;
}
