// Both passes gather: a task owns a block of the result's rows, and takes the taps in order.
#include "kernels/sparse/max_pool.h"

#include "kernels/sparse/pairs.h"
#include "runtime/parallel.h"
#include "runtime/strided.h"

enum { BLOCK = 256 };

typedef struct {
    const sparse_pool_args *args;
    atomic_bool *bad_index;
} pool_job;

// Plain rows are contiguous, and whole vectors.
static bool has_plain_rows(const sparse_pool_args *args) {
    const tensor *inputs[] = {&args->features, &args->maxima, &args->grads, &args->winning_taps};
    for (size_t i = 0; i < sizeof inputs / sizeof *inputs; i++)
        if (inputs[i]->data && inputs[i]->stride[1] != 1)
            return false;
    return args->result.shape[1] % LANES == 0;
}

INLINE vec row_part(const tensor *t, isize row, isize channel, const bool plain) {
    if (plain)
        return vec_load(tensor_at(t, row, 0, 0, 0) + channel);
    return vec_load_first(tensor_at(t, row, channel, 0, 0), t->stride[1], t->shape[1] - channel);
}

INLINE void store_part(const tensor *t, isize row, isize channel, const bool plain, vec value) {
    vec_store_first(tensor_at(t, row, 0, 0, 0) + channel, 1, plain ? LANES : t->shape[1] - channel,
                    value);
}

INLINE void take_larger(const sparse_pool_args *args, isize own, isize other, vec tap,
                        bool is_first, const bool plain) {
    const tensor *taps = &args->winning_taps;
    for (isize c = 0; c < args->result.shape[1]; c += LANES) {
        const vec value = row_part(&args->features, other, c, plain);
        const vec best = is_first ? value : row_part(&args->result, own, c, plain);
        const vec_mask wins = vec_beats(value, best);
        store_part(&args->result, own, c, plain, vec_select(wins, value, best));
        if (taps->data)
            store_part(taps, own, c, plain,
                       is_first ? tap : vec_select(wins, tap, row_part(taps, own, c, plain)));
    }
}

INLINE void add_gradient(const sparse_pool_args *args, isize own, isize other, vec tap,
                         const bool plain) {
    for (isize c = 0; c < args->result.shape[1]; c += LANES) {
        const vec_mask wins = args->winning_taps.data
                                  ? row_part(&args->winning_taps, other, c, plain) == tap
                                  : row_part(&args->features, own, c, plain) ==
                                        row_part(&args->maxima, other, c, plain);
        const vec share = vec_keep(wins, row_part(&args->grads, other, c, plain));
        store_part(&args->result, own, c, plain, row_part(&args->result, own, c, plain) + share);
    }
}

INLINE void pool_blocks_as(const pool_job *job, range blocks, const bool plain) {
    const sparse_pool_args args = *job->args;
    const isize *shape = args.result.shape,
                others = (args.grads.data ? args.grads : args.features).shape[0];
    pair_list pairs;
    for (isize b = blocks.begin; b < blocks.end; b++) {
        const range block = clip_range(b * BLOCK, (b + 1) * BLOCK, shape[0]);
        for (isize i = block.begin * shape[1]; i < block.end * shape[1]; i++)
            ((real *)args.result.data)[i] = (real)args.initial;
        bool has_input[BLOCK] = {0};
        for (isize tap = 0; tap < args.table.shape[0]; tap++) {
            list_pairs(&pairs, &job->args->table, tap, block, others, job->bad_index);
            for (isize i = 0; i < pairs.count; i++) {
                const isize row = pairs.outputs[i], own = block.begin + row;
                if (args.grads.data)
                    add_gradient(&args, own, pairs.inputs[i], vec_splat((real)tap), plain);
                else
                    take_larger(&args, own, pairs.inputs[i], vec_splat((real)tap),
                                !args.has_initial && !has_input[row], plain);
                has_input[row] = true;
            }
        }
    }
}

static void pool_blocks(const void *context, range blocks, int worker) {
    const pool_job *job = context;
    if (has_plain_rows(job->args))
        pool_blocks_as(job, blocks, true);
    else
        pool_blocks_as(job, blocks, false);
}

status KERNEL(sparse_max_pool)(const sparse_pool_args *args, scratch *memory) {
    const isize *shape = args->result.shape;
    atomic_bool bad_index = false;
    parallel_for(parallel_workers((double)shape[0] * (double)(shape[1] + args->table.shape[0])),
                 ceil_div(shape[0], BLOCK), pool_blocks, &(pool_job){args, &bad_index});
    return bad_index ? STATUS_BAD_INDEX : STATUS_OK;
}
