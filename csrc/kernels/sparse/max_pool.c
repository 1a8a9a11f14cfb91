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

INLINE vec row_part(const tensor *t, isize row, isize channel) {
    return vec_load_first(tensor_at(t, row, channel, 0, 0), t->stride[1], t->shape[1] - channel);
}

INLINE void add_pair(const sparse_pool_args *args, isize own, isize other) {
    const isize channels = args->result.shape[1];
    real *row = (real *)args->result.data + own * channels;
    for (isize c = 0; c < channels; c += LANES) {
        vec result = vec_load_first(row + c, 1, channels - c);
        if (args->grads.data) {
            const vec_mask wins =
                row_part(&args->features, own, c) == row_part(&args->maxima, other, c);
            result += vec_keep(wins, row_part(&args->grads, other, c));
        } else {
            const vec value = row_part(&args->features, other, c);
            result = vec_select((value > result) | (value != value), value, result);
        }
        vec_store_first(row + c, 1, channels - c, result);
    }
}

static void pool_blocks(const void *context, range blocks, int worker) {
    const pool_job *job = context;
    const sparse_pool_args args = *job->args;
    const isize *shape = args.result.shape,
                others = (args.grads.data ? args.grads : args.features).shape[0];
    pair_list pairs;
    for (isize b = blocks.begin; b < blocks.end; b++) {
        const range block = clip_range(b * BLOCK, (b + 1) * BLOCK, shape[0]);
        for (isize i = block.begin * shape[1]; i < block.end * shape[1]; i++)
            ((real *)args.result.data)[i] = (real)args.initial;
        for (isize tap = 0; tap < args.table.shape[0]; tap++) {
            list_pairs(&pairs, &args.table, tap, block, others, job->bad_index);
            for (isize i = 0; i < pairs.count; i++)
                add_pair(&args, block.begin + pairs.outputs[i], pairs.inputs[i]);
        }
    }
}

status KERNEL(sparse_max_pool)(const sparse_pool_args *args, scratch *memory) {
    const isize *shape = args->result.shape;
    atomic_bool bad_index = false;
    parallel_for(parallel_workers((double)shape[0] * (double)(shape[1] + args->table.shape[0])),
                 ceil_div(shape[0], BLOCK), pool_blocks, &(pool_job){args, &bad_index});
    return bad_index ? STATUS_BAD_INDEX : STATUS_OK;
}
