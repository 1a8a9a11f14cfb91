// Gives the order of a serial pass, with memory that follows the points and not the grid.
//
// A hash table gives each occupied cell an entry, whose first point an atomic finds. Counting the
// first points before each then numbers the voxels. A voxel's points are listed in whatever order
// they arrive, and a point's slot is the number of lower ones on its list. So atomics decide no
// result.
#include "kernels/points/assign_slots.h"

#include "kernels/points/cells_gpu.h"

typedef struct {
    slot_sizes sizes;
    int listed; // how much of `lists` has been handed out
} tallies;

typedef struct {
    assign_slots_args args;
    cell_table table;
    tallies *tallies;
    ticket *tickets;
    int *firsts_by_block;
    int *starts, *numbers; // at each first point: of its list, and of its voxel
    int *lists;
} slots_job;

GPU_KERNEL(enter_points, slots_job, THREADS, 2) {
    const int point = own_point();
    if (point < job->table.cells.shape[0])
        job->tickets[point] = coordinate_of(&job->table.cells, point, 0) < 0
                                  ? (ticket){-1}
                                  : enter_point(&job->table, point);
}

// An empty one for a point that is off the grid, or beyond the last.
INLINE cell_entry entry_of(const slots_job *job, int point) {
    const int at = point < job->table.cells.shape[0] ? job->tickets[point].entry : -1;
    return at < 0 ? (cell_entry){0} : job->table.entries[at];
}

GPU_KERNEL(reserve_point_lists, slots_job, THREADS, 2) {
    int (*by_warp)[WARP] = block_memory(), *start = by_warp[2];
    const cell_entry own = entry_of(job, own_point());
    const bool is_first = first_point_of(own) == own_point();
    const block_sum sizes = sum_over_block(is_first ? own.size : 0, by_warp[0], THREADS);
    if (thread_index() == 0)
        *start = __atomic_fetch_add(&job->tallies->listed, sizes.total, __ATOMIC_RELAXED);
    count_flags(is_first, job->firsts_by_block, by_warp[1]); // whose barrier publishes the start
    if (is_first)
        job->starts[own_point()] = *start + sizes.before;
}

// Also fills the lists.
GPU_KERNEL(number_voxels, slots_job, THREADS, 2) {
    const assign_slots_args *args = &job->args;
    const int point = own_point(), room = (int)args->counts.shape[0];
    const cell_entry own = entry_of(job, point);
    const bool is_first = first_point_of(own) == point;
    if (own.size)
        job->lists[job->starts[first_point_of(own)] + job->tickets[point].arrival] = point;
    const int voxel = flags_before(is_first, job->firsts_by_block, block_memory());
    slot_sizes *sizes = &job->tallies->sizes;
    if (point == job->table.cells.shape[0] - 1)
        sizes->used = least(voxel + is_first, room);
    if (is_first)
        job->numbers[point] = voxel;
    if (!is_first || voxel >= room)
        return;
    const int count = ((int32_t *)args->counts.data)[voxel] =
        least(own.size, (int)args->max_points);
    UNROLL_ALL
    for (int axis = 0; axis < 3; axis++)
        ((int32_t *)args->voxels.data)[3 * (isize)voxel + axis] =
            coordinate_of(&job->table.cells, point, axis);
    if (count > READ_ONCE(&sizes->fullest))
        atomic_max(&sizes->fullest, count);
}

// It stops counting at `cap`.
INLINE int count_below(const int *list, int size, int point, int cap) {
    enum { AT_ONCE = 16 };
    int count = 0;
    for (int done = 0; done < size && count < cap; done += AT_ONCE) {
        int others[AT_ONCE];
        UNROLL_ALL
        for (int i = 0; i < AT_ONCE; i++)
            others[i] = done + i < size ? list[done + i] : INT32_MAX;
        UNROLL_ALL
        for (int i = 0; i < AT_ONCE; i++)
            count += others[i] < point;
    }
    return count;
}

GPU_KERNEL(rank_points, slots_job, THREADS, 2) {
    const int point = own_point(), cap = (int)job->args.max_points;
    if (point >= job->table.cells.shape[0])
        return;
    const cell_entry own = entry_of(job, point);
    const int first = first_point_of(own), voxel = own.size ? job->numbers[first] : INT32_MAX;
    const int slot = voxel < job->args.counts.shape[0]
                         ? count_below(job->lists + job->starts[first], own.size, point, cap)
                         : cap;
    int32_t *to = (int32_t *)job->args.slots.data + 2 * (isize)point;
    to[0] = slot < cap ? voxel : -1, to[1] = slot;
}

#ifdef ON_HOST
// The host goes on while the points are ranked.
status KERNEL(assign_slots)(const assign_slots_args *args, gpu *device) {
    const isize points = args->coordinates.shape[0];
    const gpu_grid blocks = blocks_for(points, THREADS);
    void *zeros = NULL;
    const cell_table table = reserve_table(device, &args->coordinates, sizeof(tallies), &zeros);
    const slots_job job = {*args,
                           table,
                           zeros,
                           .tickets = GPU_ARRAY(device, ticket, points),
                           .firsts_by_block = GPU_ARRAY(device, int, blocks.x),
                           .starts = GPU_ARRAY(device, int, points),
                           .numbers = GPU_ARRAY(device, int, points),
                           .lists = GPU_ARRAY(device, int, points)};
    LAUNCH(device, enter_points, blocks, 0, &job);
    LAUNCH(device, reserve_point_lists, blocks, sizeof(int[3][WARP]), &job);
    LAUNCH(device, number_voxels, blocks, sizeof(int[2][WARP]), &job);
    gpu_fetch(device, args->sizes, job.tallies, sizeof *args->sizes);
    LAUNCH(device, rank_points, blocks, 0, &job);
    return STATUS_OK;
}
#endif
