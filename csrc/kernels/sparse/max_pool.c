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

// One vector's channels. The loops are inlined apart for whole and contiguous ones.
typedef struct {
    isize first;
    bool is_plain;
} part;

INLINE vec load_part(const tensor *t, isize row, part p) {
    const real *start = tensor_at(t, row, 0, 0, 0);
    return p.is_plain ? vec_load(start + p.first)
                      : vec_load_first(start + p.first * t->stride[1], t->stride[1],
                                       t->shape[1] - p.first);
}

INLINE void store_part(const tensor *t, isize row, part p, vec value) {
    real *start = tensor_at(t, row, 0, 0, 0);
    vec_store_first(start + p.first, 1, p.is_plain ? LANES : t->shape[1] - p.first, value);
}

// A row of the result, and one that a tap joins to it.
typedef struct {
    isize own, other;
    vec tap;
    bool is_first;
} pairing;

INLINE void take_larger(const sparse_pool_args *args, pairing rows, part p) {
    const tensor *taps = &args->winning_taps;
    const vec value = load_part(&args->features, rows.other, p);
    const vec best = load_part(&args->result, rows.own, p);
    const vec_mask wins = vec_beats(value, best) | -(int)rows.is_first;
    store_part(&args->result, rows.own, p, vec_select(wins, value, best));
    if (taps->data)
        store_part(taps, rows.own, p, vec_select(wins, rows.tap, load_part(taps, rows.own, p)));
}

INLINE void add_gradient(const sparse_pool_args *args, pairing rows, part p) {
    const vec_mask wins =
        args->winning_taps.data
            ? load_part(&args->winning_taps, rows.other, p) == rows.tap
            : load_part(&args->features, rows.own, p) == load_part(&args->maxima, rows.other, p);
    const vec share = vec_keep(wins, load_part(&args->grads, rows.other, p));
    store_part(&args->result, rows.own, p, load_part(&args->result, rows.own, p) + share);
}

INLINE void join_part(const sparse_pool_args *args, pairing rows, part p, const bool backward) {
    if (backward)
        add_gradient(args, rows, p);
    else
        take_larger(args, rows, p);
}

INLINE void join_rows(const sparse_pool_args *args, pairing rows, isize plain_channels,
                      const bool backward) {
    isize c = 0;
    for (; c < plain_channels; c += LANES)
        join_part(args, rows, (part){c, true}, backward);
    for (; c < args->result.shape[1]; c += LANES)
        join_part(args, rows, (part){c, false}, backward);
}

static isize count_plain_channels(const sparse_pool_args *args) {
    const tensor *inputs[] = {&args->features, &args->maxima, &args->grads, &args->winning_taps};
    for (size_t i = 0; i < sizeof inputs / sizeof *inputs; i++)
        if (inputs[i]->data && inputs[i]->stride[1] != 1)
            return 0;
    return args->result.shape[1] / LANES * LANES;
}

static void pool_blocks(const void *context, range blocks, int worker) {
    const pool_job *job = context;
    const sparse_pool_args args = *job->args;
    const isize *shape = args.result.shape,
                others = (args.grads.data ? args.grads : args.features).shape[0];
    const isize plain_channels = count_plain_channels(job->args);
    pair_list pairs;
    for (isize b = blocks.begin; b < blocks.end; b++) {
        const range block = clip_range(b * BLOCK, (b + 1) * BLOCK, shape[0]);
        for (isize i = block.begin * shape[1]; i < block.end * shape[1]; i++)
            ((real *)args.result.data)[i] = (real)args.initial;
        bool has_input[BLOCK] = {0};
        for (isize tap = 0; tap < args.table.shape[0]; tap++) {
            list_pairs(&pairs, &job->args->table, tap, block, others, job->bad_index);
            for (isize i = 0; i < pairs.count; i++) {
                const isize row = pairs.outputs[i];
                const pairing rows = {block.begin + row, pairs.inputs[i], vec_splat((real)tap),
                                      !args.has_initial && !has_input[row]};
                if (args.grads.data)
                    join_rows(&args, rows, plain_channels, true);
                else
                    join_rows(&args, rows, plain_channels, false);
                has_input[row] = true;
            }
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
