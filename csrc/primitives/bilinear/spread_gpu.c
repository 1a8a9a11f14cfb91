#include "primitives/bilinear/spread_gpu.h"

#include "primitives/long_sum_gpu.h"

BUILT_FOR(HALVES_TOO);

enum { THREADS = 256, TAPS_AT_ONCE = PACKET > 4 ? 2 : 3 };
enum { CELLS_ACROSS = 8, CELLS_DOWN = 8, CELL_THREADS = CELLS_ACROSS * CELLS_DOWN * SLAB };

typedef struct {
    column_layout layout;
    tap_table table;
    tensor gradient;
    bool adds;
} spread_job;

GPU_KERNEL(list_taps, cell_lists, THREADS, 4) {
    mark_list_ends(job, (unsigned)block_x() * THREADS + (unsigned)thread_index());
}

INLINE void sum_taps(const tap_table *table, item_list list, const char *grads, uint32_t tap_bytes,
                     real *sums, const int width) {
    const int32_t *sorted = table->by_cell.room.pairs.values;
    rare_total totals[CORNERS * PACKET];
    term_count terms = 0;
    int32_t next[TAPS_AT_ONCE]; // read a turn ahead
    UNROLL_ALL
    for (int i = 0; i < TAPS_AT_ONCE; i++)
        next[i] = i < list.end - list.begin ? sorted[list.begin + i] : -1;
    for (int place = list.begin; place < list.end;) {
        packet grad[TAPS_AT_ONCE];
        real4 weights[TAPS_AT_ONCE];
        place += TAPS_AT_ONCE;
        UNROLL_ALL
        for (int i = 0; i < TAPS_AT_ONCE; i++) {
            grad[i] = load_packet((const stored *)(grads + (size_t)(uint32_t)next[i] * tap_bytes),
                                  next[i] >= 0, width);
            weights[i] = next[i] >= 0 ? table->weights[next[i]] : (real4){0};
            next[i] = i < list.end - place ? (sorted + place)[i] : -1;
        }
        UNROLL_ALL
        for (int i = 0; i < TAPS_AT_ONCE; i++) {
            UNROLL_ALL
            for (int k = 0; k < CORNERS * width; k++)
                sums[k] = fused(weights[i][k / width], widen(grad[i][k % width]), sums[k]);
        }
        carry_if_long(&terms, TAPS_AT_ONCE, sums, 1, totals, CORNERS * width);
    }
    settle_if_long(terms, sums, 1, totals, CORNERS * width);
}

// A thread sums a cell's taps for its four corners. The block's first row and column of cells only
// serve their neighbours, and each other thread then owns the pixel at its cell's top left.
INLINE void spread_tile(const spread_job *job, const int width) {
    const column_layout *l = &job->layout;
    const duty d = duty_of(l, width);
    const unsigned thread = (unsigned)thread_index(), seat_y = thread / SLAB / CELLS_ACROSS,
                   seat_x = thread / SLAB % CELLS_ACROSS;
    const int y = d.tile_y * (CELLS_DOWN - 1) + (int)seat_y,
              x = d.tile_x * (CELLS_ACROSS - 1) + (int)seat_x;
    const int height = job->table.height, across = job->table.width;
    const unsigned plane = d.n * (unsigned)l->deform_groups + d.deform_group;
    const bool has_cell = d.has_channels && y <= height && x <= across;
    const cell_lists *lists = &job->table.by_cell;
    const item_list list =
        has_cell ? list_of(lists, (unsigned)(y * (across + 1) + x), plane) : (item_list){0};
    const uint32_t tap_bytes = l->group_channels.value * sizeof(stored);
    const char *grads =
        (const char *)d.column - (size_t)(plane * lists->plane_items.value) * tap_bytes;
    real sums[CORNERS * PACKET] = {0}; // [corner][channel]
    sum_taps(&job->table, list, grads, tap_bytes, sums, width);
    real(*passed)[CELL_THREADS] = block_memory(); // [corner after the first, channel][thread]
    UNROLL_ALL
    for (int k = width; k < CORNERS * width; k++)
        passed[k - width][thread] = sums[k];
    block_barrier();
    if (!has_cell || seat_y == 0 || seat_x == 0)
        return;
    const isize *stride = job->gradient.stride;
    stored *to = (stored *)job->gradient.data + d.n * stride[0] + d.channel * stride[1] +
                 (y - 1) * stride[2] + (x - 1) * stride[3];
    UNROLL_ALL
    for (int c = 0; c < width; c++, to += stride[1]) {
        real sum = sums[c];
        UNROLL_ALL
        for (int corner = 1; corner < CORNERS; corner++)
            sum += passed[(corner - 1) * width + c]
                         [thread - (corner / 2 * CELLS_ACROSS + corner % 2) * SLAB];
        if (!job->adds)
            *to = narrow(sum);
        else if (sum != 0)
            *to = narrow(widen(*to) + sum);
    }
}

GPU_KERNEL(spread_packets, spread_job, CELL_THREADS, 2) {
    spread_tile(job, PACKET);
}
GPU_KERNEL(spread_singles, spread_job, CELL_THREADS, 2) {
    spread_tile(job, 1);
}

#ifdef ON_HOST
void KERNEL(spread_taps)(gpu *device, const tap_table *table, const column_layout *l, chunk c,
                         const tensor *gradient) {
    spread_job job = {*l, *table, stored_part(*gradient, 0, c.images), !begins_image(c)};
    sort_by_cell(device, &table->by_cell);
    LAUNCH(device, list_taps, blocks_for(table->by_cell.count + 1, THREADS), 0, &table->by_cell);
    const gpu_grid blocks =
        cover(&job.layout, table->height, table->width, CELLS_DOWN - 1, CELLS_ACROSS - 1);
    gpu_launch(device, l->width == PACKET ? &spread_packets_kernel : &spread_singles_kernel, blocks,
               (CORNERS - 1) * l->width * (isize)sizeof(real[CELL_THREADS]), &job);
}
#endif
