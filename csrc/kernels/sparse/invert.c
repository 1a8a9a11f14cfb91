#include "kernels/sparse/tables.h"

#include "kernels/sparse/pairs.h"
#include "runtime/parallel.h"

#include <string.h>

typedef struct {
    const invert_table_args *args;
    atomic_bool *bad_index;
} invert_job;

static void invert_taps(const void *context, range taps, int worker) {
    const invert_job *job = context;
    const isize outputs = job->args->table.shape[1], inputs = job->args->inverse.shape[1];
    pair_list pairs;
    for (isize tap = taps.begin; tap < taps.end; tap++) {
        int32_t *row = (int32_t *)job->args->inverse.data + tap * inputs, all_before = -1;
        memset(row, -1, (size_t)inputs * sizeof *row);
        for (isize first = 0; first < outputs; first += MOST_PAIRS) {
            const range block = clip_range(first, first + MOST_PAIRS, outputs);
            list_pairs(&pairs, &job->args->table, tap, block, inputs, job->bad_index);
            for (isize i = 0; i < pairs.count; i++) {
                all_before &= row[pairs.inputs[i]];
                row[pairs.inputs[i]] = (int32_t)first + pairs.outputs[i];
            }
        }
        if (all_before != -1)
            *job->bad_index = true;
    }
}

status KERNEL(invert_table)(const invert_table_args *args, scratch *memory) {
    const isize *shape = args->table.shape;
    atomic_bool bad_index = false;
    parallel_for(parallel_workers((double)(shape[0] * shape[1])), shape[0], invert_taps,
                 &(invert_job){args, &bad_index});
    return bad_index ? STATUS_BAD_INDEX : STATUS_OK;
}
