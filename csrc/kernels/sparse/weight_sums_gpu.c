// The weights' gradient. A block sums a tile of one tap over a chunk of the sites, and the chunks
// are added in order. They depend on the shapes alone, so every card gives the same bits.
#include "kernels/sparse/convolve.h"

#include "kernels/sparse/pairs_gpu.h"

enum {
    WINDOW = 1024,                      // the sites that are listed at once
    STAGE_QUADS = 8192 / sizeof(real4), // of each operand
    GRADIENT_BLOCKS = 3000,             // about
    LONG_CHUNK = 16 * WINDOW,           // beyond which a float32 sum would lose digits
};

typedef struct {
    quad_rows features, grads;
    sized_table table;
    real *shares; // [chunk][tap][channel][output]
    isize chunk_sites;
    int channels, outputs, row_tiles, column_tiles;
} gradient_job;

typedef union {
    struct {
        real4 features[2][STAGE_QUADS], grads[2][STAGE_QUADS];
        uint32_t pair_inputs[WINDOW];
        uint16_t pair_sites[WINDOW];
        int counts[WARPS];
    };
    real4 sums[THREADS * 2 * QUAD * 2]; // at the end, each team's tile
} gradient_memory;

INLINE int list_window(const sized_table *table, gradient_memory *m, isize tap, isize first,
                       isize end) {
    enum { WORDS = WINDOW / THREADS };
    const int warp = thread_index() / WARP;
    int32_t entries[WORDS];
    int own = 0, before = 0, count = 0;
    read_entries(table, tap, first + warp * WORDS * WARP, end, entries, WORDS);
    UNROLL_ALL
    for (int i = 0; i < WORDS; i++)
        own += __builtin_popcount(warp_ballot(entries[i] >= 0));
    m->counts[warp] = own;
    block_barrier();
    UNROLL_ALL
    for (int other = 0; other < WARPS; other++)
        before += other < warp ? m->counts[other] : 0, count += m->counts[other];
    list_pairs(entries, WORDS, warp * WORDS * WARP + lane_index(), WARP, m->pair_inputs + before,
               m->pair_sites + before);
    block_barrier();
    return count;
}

// Copies `side` columns of both rows of some pairs. Those from `count` on are zeros.
INLINE void start_pairs(const gradient_job *job, gradient_memory *m, uint32_t first_site,
                        seat corner, int first_pair, int count, int stage, const int side) {
    enum { COPIES = STAGE_QUADS / THREADS };
    const unsigned thread = (unsigned)thread_index(), across = side / QUAD;
    const int channel = (int)(corner.row + QUAD * (thread % across)),
              output = (int)(corner.column + QUAD * (thread % across));
    const real4 *features = job->features.data + (unsigned)channel / QUAD;
    const real4 *grads =
        rows_below(job->grads.data + (unsigned)output / QUAD, first_site, job->grads.row_bytes);
    const int pair = (int)(first_pair + thread / across), down = (int)(THREADS / across);
    uint32_t inputs[COPIES], sites[COPIES];
    UNROLL_ALL
    for (int i = 0; i < COPIES; i++)
        inputs[i] = (m->pair_inputs + pair)[i * down], sites[i] = (m->pair_sites + pair)[i * down];
    UNROLL_ALL
    for (int i = 0; i < COPIES; i++) {
        copy_quad(m->features[stage] + thread + i * THREADS,
                  rows_below(features, inputs[i], job->features.row_bytes),
                  i * down < count - pair && channel < job->channels);
        copy_quad(m->grads[stage] + thread + i * THREADS,
                  rows_below(grads, sites[i], job->grads.row_bytes),
                  i * down < count - pair && output < job->outputs);
    }
    copies_commit();
}

// A team of threads covers the block's square tile, with 2 by 2 squares of QUAD each. The teams
// share the pairs.
INLINE void sum_pairs(const gradient_job *job, const int side) {
    gradient_memory *m = block_memory();
    const unsigned lanes = side / (2 * QUAD), teams = THREADS / (lanes * lanes),
                   across = side / QUAD;
    const unsigned team = thread_index() / (lanes * lanes), pairs_at_once = STAGE_QUADS / across;
    const seat own = seat_of(thread_index() % (lanes * lanes), lanes);
    const unsigned tiles = job->row_tiles * job->column_tiles,
                   taps = (unsigned)job->table.entries.shape[0];
    const unsigned tile = block_x() % tiles, share = block_x() / tiles;
    const seat corner = {(int)(tile / job->column_tiles * side),
                         (int)(tile % job->column_tiles * side)};
    const isize begin = share / taps * job->chunk_sites;
    const isize end = imin(begin + job->chunk_sites, job->table.entries.shape[1]);
    real4 sums[2 * QUAD][2] = {0};
    for (isize first = begin; first < end; first += WINDOW) {
        const int count = list_window(&job->table, m, share % taps, first, end);
        if (count > 0)
            start_pairs(job, m, first, corner, 0, count, 0, side);
        for (int pair = 0, stage = 0; pair < count;
             pair = (int)(pair + pairs_at_once), stage ^= 1) {
            copies_wait(0);
            block_barrier();
            if (pair + (int)pairs_at_once < count)
                start_pairs(job, m, first, corner, (int)(pair + pairs_at_once), count, stage ^ 1,
                            side);
            const real4 *features = m->features[stage] + team * across + own.row;
            const real4 *grads = m->grads[stage] + team * across + own.column;
            UNROLL_ALL
            for (unsigned i = 0; i < STAGE_QUADS; i += teams * across) {
                const real4 values[2] = {features[i], features[i + lanes]};
                UNROLL_ALL
                for (int r = 0; r < 2 * QUAD; r++) {
                    // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): it loses a vector's lanes
                    sums[r][0] = add_crossed(sums[r][0], values[r / QUAD][r % QUAD], grads[i]);
                    sums[r][1] =
                        add_crossed(sums[r][1], values[r / QUAD][r % QUAD], grads[i + lanes]);
                }
            }
        }
    }
    block_barrier();
    UNROLL_ALL
    for (int r = 0; r < 2 * QUAD; r++) {
        real4 *row =
            m->sums + (team * side + (r / QUAD * lanes + own.row) * QUAD + r % QUAD) * across;
        row[own.column] = sums[r][0], row[own.column + lanes] = sums[r][1];
    }
    block_barrier();
    real *to = job->shares + (isize)share * job->channels * job->outputs;
    for (int i = thread_index(); i < side * side; i += THREADS) {
        const int channel = corner.row + i / side, output = corner.column + i % side;
        real sum = 0;
        UNROLL_ALL
        for (unsigned t = 0; t < teams; t++)
            sum += ((const real *)m->sums)[t * side * side + (i ^ 1)];
        if (channel < job->channels && output < job->outputs)
            to[(isize)channel * job->outputs + output] = sum;
    }
}

GPU_KERNEL(sum_pairs_16, gradient_job, THREADS, 4 - REAL_WORDS) {
    sum_pairs(job, 16);
}
GPU_KERNEL(sum_pairs_32, gradient_job, THREADS, 4 - REAL_WORDS) {
    sum_pairs(job, 32);
}
GPU_KERNEL(sum_pairs_64, gradient_job, THREADS, 4 - REAL_WORDS) {
    sum_pairs(job, 64);
}

typedef struct {
    const real *shares;
    real *totals;
    isize chunks, count;
} total_job;

GPU_KERNEL(add_chunks, total_job, PLAIN_THREADS, 4) {
    FOR_OWN_ITEMS (item, job->count, PLAIN_THREADS) {
        double sum = 0;
        UNROLL_BY(8)
        for (isize chunk = 0; chunk < job->chunks; chunk++)
            sum += job->shares[chunk * job->count + item];
        job->totals[item] = (real)sum;
    }
}

#ifdef ON_HOST
// Where a sum would be too long, the chunks' sums together are at most half the size of the output.
static isize sites_in_chunk(const sparse_conv_args *args, isize blocks_each) {
    const isize *shape = args->weights.shape,
                to_fill = args->table.shape[1] / ceil_div(GRADIENT_BLOCKS, blocks_each) + 1;
    return round_up(imin(to_fill, imax(LONG_CHUNK, 2 * shape[0] * shape[1])), WINDOW);
}

status KERNEL(sparse_weight_gradient)(const sparse_conv_args *args, gpu *device) {
    const isize *shape = args->weights.shape, count = shape[0] * shape[1] * shape[2];
    const isize narrower = imin(shape[1], shape[2]), side = narrower <= 16   ? 16
                                                            : narrower <= 32 ? 32
                                                                             : 64;
    const isize row_tiles = ceil_div(shape[1], side), column_tiles = ceil_div(shape[2], side);
    const isize blocks_each = shape[0] * row_tiles * column_tiles,
                chunk_sites = sites_in_chunk(args, blocks_each);
    const isize chunks = ceil_div(gpu_small_count(device, args->table.shape[1]), chunk_sites);
    const gradient_job job = {.features = in_quads(device, args->features),
                              .grads = in_quads(device, args->output),
                              .table = {args->table, args->features.shape[0]},
                              .shares = GPU_ARRAY(device, real, chunks * count),
                              .chunk_sites = chunk_sites,
                              .channels = (int)shape[1],
                              .outputs = (int)shape[2],
                              .row_tiles = (int)row_tiles,
                              .column_tiles = (int)column_tiles};
    gpu_kernel *kernel = side == 16   ? &sum_pairs_16_kernel
                         : side == 32 ? &sum_pairs_32_kernel
                                      : &sum_pairs_64_kernel;
    gpu_launch(device, kernel, (gpu_grid){chunks * blocks_each}, sizeof(gradient_memory), &job);
    const total_job total = {job.shares, args->weights.data, chunks, count};
    LAUNCH(device, add_chunks, blocks_for(count, PLAIN_THREADS), 0, &total);
    return STATUS_OK;
}
#endif
