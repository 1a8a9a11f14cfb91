#include "primitives/suppression/groups.h"

#include "runtime/parallel.h"

static void visit_groups(const void *context, range groups, int worker) {
    const group_loop *loop = context;
    for (isize i = groups.begin; i < groups.end; i++)
        loop->body(loop->context, loop->groups[i], &loop->workspaces[worker]);
}

static void run_groups(group_loop loop, isize count, int workers, scratch *memory) {
    if (count == 0)
        return;
    isize largest = 0;
    for (isize i = 0; i < count; i++)
        largest = imax(largest, range_size(loop.groups[i]));
    workers = (int)imin(workers, count);
    const void *mark = scratch_mark(memory);
    loop.workspaces = SCRATCH_ARRAY(memory, workspace, workers);
    for (int worker = 0; worker < workers && !memory->exhausted; worker++) {
        workspace *w = &loop.workspaces[worker];
        KERNEL(reserve_rivals)(&w->index, largest, memory);
        w->sieve = SCRATCH_ARRAY(memory, sieve, loop.needs_sieve && largest > SIEVE_SIZE);
        w->per_shape = scratch_take(memory, largest, loop.per_shape_bytes);
    }
    if (!memory->exhausted)
        parallel_for(workers, count, visit_groups, &loop);
    scratch_rewind(memory, mark, NULL);
}

status KERNEL(for_each_group)(const rivalry *rivals, group_loop loop, int workers,
                              isize most_shared, scratch *memory) {
    const unsigned char *starts = rivals->starts_group->data;
    const isize count = rivals->starts_group->shape[0], stride = rivals->starts_group->stride[0];
    isize room = 1, small = 0, large = 0;
    for (isize i = 1; i < count; i++)
        room += starts[i * stride] != 0;
    range *groups = SCRATCH_ARRAY(memory, range, room);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    for (range g = {0}; g.end < count && small + large < room;) {
        g = (range){g.end, g.end + 1};
        while (g.end < count && !starts[g.end * stride])
            g.end++;
        groups[range_size(g) <= most_shared ? small++ : room - ++large] = g;
    }
    loop.groups = groups;
    run_groups(loop, small, workers, memory);
    loop.groups = groups + room - large;
    run_groups(loop, large, 1, memory);
    return memory->exhausted ? STATUS_NO_MEMORY : STATUS_OK;
}
