// Orders the boxes for the suppression core, and its findings for the caller.
#include "kernels/boxes/nms.h"

#include "kernels/boxes/rivalries.h"

// Each box's leader, by index. `ranking` gets the indices by falling score.
static status find_leaders(const nms_args *args, int64_t *ranking, int64_t *leaders,
                           scratch *memory) {
    const isize count = args->boxes.shape[0];
    status result = rank_scores(&args->scores, ranking, memory);
    if (result != STATUS_OK)
        return result;
    const grouping groups = group_by_label(&args->labels, ranking, count, memory);
    const rivalry rivals = KERNEL(rivalry_of)(args, &groups, memory);
    int64_t *in_order = SCRATCH_ARRAY(memory, int64_t, count);
    result = memory->exhausted ? STATUS_NO_MEMORY : KERNEL(suppress)(&rivals, in_order, memory);
    for (isize i = 0; result == STATUS_OK && i < count; i++)
        leaders[groups.order[i]] = groups.order[in_order[i]];
    return result;
}

status KERNEL(nms)(const nms_args *args, scratch *memory) {
    const isize count = args->boxes.shape[0];
    int64_t *ranking = SCRATCH_ARRAY(memory, int64_t, count);
    int64_t *leaders = SCRATCH_ARRAY(memory, int64_t, count), *keep = args->keep.data;
    const status result =
        memory->exhausted ? STATUS_NO_MEMORY : find_leaders(args, ranking, leaders, memory);
    isize kept = 0;
    for (isize i = 0; result == STATUS_OK && i < count; i++) {
        keep[kept] = ranking[i];
        kept += leaders[ranking[i]] == ranking[i];
    }
    *args->kept_count = kept;
    return result;
}

status KERNEL(nms_match)(const nms_match_args *args, scratch *memory) {
    int64_t *ranking = SCRATCH_ARRAY(memory, int64_t, args->leaders.shape[0]);
    return memory->exhausted ? STATUS_NO_MEMORY
                             : find_leaders(&args->nms, ranking, args->leaders.data, memory);
}

// Each box's score at the end, by index. `order` is for its own use.
static status decay_by_index(const soft_nms_args *args, int64_t *order, double *decayed,
                             scratch *memory) {
    const tensor *scores = &args->nms.scores.values;
    const isize count = scores->shape[0];
    for (isize i = 0; i < count; i++)
        order[i] = i;
    const grouping groups = group_by_label(&args->nms.labels, order, count, memory);
    const rivalry rivals = KERNEL(rivalry_of)(&args->nms, &groups, memory);
    double *in_order = SCRATCH_ARRAY(memory, double, count);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    for (isize i = 0; i < count; i++)
        in_order[i] = ((const double *)scores->data)[groups.order[i] * scores->stride[0]];
    const status result = KERNEL(decay_scores)(&rivals, args->rule, in_order, memory);
    for (isize i = 0; i < count; i++)
        decayed[groups.order[i]] = in_order[i];
    return result;
}

status KERNEL(soft_nms)(const soft_nms_args *args, scratch *memory) {
    const isize count = args->decayed.shape[0];
    int64_t *order = SCRATCH_ARRAY(memory, int64_t, count);
    double *decayed = SCRATCH_ARRAY(memory, double, count);
    status result =
        memory->exhausted ? STATUS_NO_MEMORY : decay_by_index(args, order, decayed, memory);
    if (result == STATUS_OK)
        result = rank_scores(&(numbers){{decayed, {count}, {1}}, NUMBER_FLOAT64}, order, memory);
    for (isize i = 0; result == STATUS_OK && i < count; i++) {
        ((int64_t *)args->nms.keep.data)[i] = order[i];
        ((double *)args->decayed.data)[i] = decayed[order[i]];
    }
    return result;
}
