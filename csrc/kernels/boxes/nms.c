// Orders the boxes for the suppression core, and its findings for the caller.
#include "kernels/boxes/nms.h"

#include "kernels/boxes/rivalries.h"

typedef struct {
    int64_t *ranking;     // the indices by falling score
    const int64_t *order; // and with equal labels together
    int64_t *leaders;     // of each place in that order, as such a place
} verdicts;

static status judge(const nms_args *args, verdicts *v, scratch *memory) {
    const isize count = args->boxes.shape[0];
    v->ranking = SCRATCH_ARRAY(memory, int64_t, count);
    v->leaders = SCRATCH_ARRAY(memory, int64_t, count);
    const status ranked = memory->exhausted
                              ? STATUS_NO_MEMORY
                              : KERNEL(rank_scores)(&args->scores, v->ranking, memory);
    if (ranked != STATUS_OK)
        return ranked;
    const grouping groups = KERNEL(group_by_label)(&args->labels, v->ranking, count, memory);
    const rivalry rivals = KERNEL(rivalry_of)(args, &groups, memory);
    v->order = groups.order;
    return memory->exhausted ? STATUS_NO_MEMORY : KERNEL(suppress)(&rivals, v->leaders, memory);
}

status KERNEL(nms)(const nms_args *args, scratch *memory) {
    const isize count = args->boxes.shape[0];
    bool *stays = SCRATCH_ARRAY(memory, bool, count);
    verdicts v;
    const status result = judge(args, &v, memory);
    if (result != STATUS_OK)
        return result;
    const bool is_regrouped = v.order != v.ranking;
    for (isize i = 0; is_regrouped && i < count; i++)
        stays[v.order[i]] = v.leaders[i] == i;
    int64_t *keep = args->keep.data;
    isize kept = 0;
    for (isize i = 0; i < count; i++) {
        keep[kept] = v.ranking[i];
        kept += is_regrouped ? stays[v.ranking[i]] : v.leaders[i] == i;
    }
    *args->kept_count = kept;
    return STATUS_OK;
}

status KERNEL(nms_match)(const nms_match_args *args, scratch *memory) {
    verdicts v;
    const status result = judge(&args->nms, &v, memory);
    for (isize i = 0; result == STATUS_OK && i < args->leaders.shape[0]; i++)
        ((int64_t *)args->leaders.data)[v.order[i]] = v.order[v.leaders[i]];
    return result;
}

// Each box's score at the end, by index. `order` is for its own use.
static status decay_by_index(const soft_nms_args *args, int64_t *order, double *decayed,
                             scratch *memory) {
    const tensor *scores = &args->nms.scores.values;
    const isize count = scores->shape[0];
    for (isize i = 0; i < count; i++)
        order[i] = i;
    const grouping groups = KERNEL(group_by_label)(&args->nms.labels, order, count, memory);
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
        result =
            KERNEL(rank_scores)(&(numbers){{decayed, {count}, {1}}, NUMBER_FLOAT64}, order, memory);
    for (isize i = 0; result == STATUS_OK && i < count; i++) {
        ((int64_t *)args->nms.keep.data)[i] = order[i];
        ((double *)args->decayed.data)[i] = decayed[order[i]];
    }
    return result;
}
