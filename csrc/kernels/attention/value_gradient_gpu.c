#include "kernels/attention/value_gradient_gpu.h"

BUILT_FOR(HALVES_TOO);

enum { OWNER_WARPS = 2, OWNER_THREADS = OWNER_WARPS * WARP, OWNER_BLOCKS = 10 / REAL_WORDS };
enum { MOST_OWNED = 64, VISITS_AT_ONCE = 8 };

// Whether the point reads the pixel that lies `tap` from its cell, and with what weight.
INLINE bool reaches(noted_point p, int tap) {
    return !(tap & 1 && __builtin_signbit(p.right)) & !(tap & 2 && __builtin_signbit(p.down));
}

INLINE real weight_on(noted_point p, int tap) {
    const real across = tap & 1 ? p.right : 1 - magnitude(p.right);
    return across * (tap & 2 ? p.down : 1 - magnitude(p.down)) * p.weight;
}

// One query's gradient, to be added to one pixel's.
typedef struct {
    _Alignas(16) uintptr_t grad;
    real weight;
    int place; // among an owner's pixels, or -1
} visit;

// ---- With many queries

// The numbers are now in the order of (cell, plane, level, query, point).
GPU_KERNEL(list_points, point_notes, THREADS, BLOCKS) {
    const unsigned place = (unsigned)block_x() * THREADS + (unsigned)thread_index();
    mark_list_ends(&job->by_cell, place);
    if (place < job->by_cell.count)
        job->listed[place] = job->noted[job->by_cell.room.pairs.values[place]];
}

// The lists of the cells whose points have a pixel as their tap 0, 1, 2 and 3, laid end to end.
typedef struct {
    int ends[4], shifts[4];
} joined_lists;

INLINE joined_lists lists_around(const point_notes *notes, int plane, int pixel, level on,
                                 bool is_on_level) {
    const int own_tap = member_index() % 4, cell = pixel - own_tap / 2 * on.width - own_tap % 2;
    const bool has_list = is_on_level && cell >= on.first;
    const item_list own =
        has_list ? list_of(&notes->by_cell, (unsigned)cell, (unsigned)plane) : (item_list){0};
    joined_lists joined;
    UNROLL_ALL
    for (int tap = 0, end = 0; tap < 4; tap++) {
        joined.shifts[tap] = warp_get(own.begin, lane_index() - own_tap + tap) - end;
        joined.ends[tap] = end += warp_get(own.end - own.begin, lane_index() - own_tap + tap);
    }
    return joined;
}

typedef struct {
    noted_point point;
    int tap; // or -1 after the last
} list_item;

INLINE list_item item_at(const point_notes *notes, const joined_lists *lists, int index) {
    int tap = 0, shift = lists->shifts[0];
    UNROLL_ALL
    for (int later = 1; later < 4; later++)
        if (index >= lists->ends[later - 1])
            tap = later, shift = lists->shifts[later];
    return index < lists->ends[3] ? (list_item){notes->listed[index + shift], tap}
                                  : (list_item){.tap = -1};
}

typedef visit posted_visits[TEAMS][TEAM + 1];

INLINE real4 sum_lists(const attention_job *job, const point_notes *notes, const char *grads,
                       unsigned offset, joined_lists lists, int l) {
    visit *visits = (*(posted_visits *)block_memory())[thread_index() / TEAM];
    list_item next = item_at(notes, &lists, member_index());
    real4 sum = {0};
    rare_total totals[4];
    term_count terms = 0;
    for (int first = 0; warp_ballot(first < lists.ends[3]); first += TEAM) {
        const int query = (int)(next.point.source >> notes->level_bits);
        const bool is_on_level =
            next.point.source == ((unsigned)query << notes->level_bits | (unsigned)l);
        const bool counts = next.tap >= 0 && is_on_level && reaches(next.point, next.tap);
        const visit own = {row_address(grads, counts ? query : -1, job->output_step),
                           counts ? weight_on(next.point, next.tap) : 0};
        next = item_at(notes, &lists, first + TEAM + member_index());
        warp_barrier();
        visits[member_index()] = own;
        warp_barrier();
        real4 part = {0};
        UNROLL_ALL
        for (int member = 0; member < TEAM; member++) {
            const visit v = LOAD_WHOLE(visits[member]);
            part = add_scaled(part, v.weight, read_quad(v.grad + offset));
        }
        sum += part;
        carry_if_long(&terms, 1, (real *)&sum, 1, totals, 4);
    }
    settle_if_long(terms, (real *)&sum, 1, totals, 4);
    return sum;
}

// The last pixels go first: they are those of the coarsest level, which have the longest lists.
INLINE void gather_lists(const attention_job *job, const point_notes *notes) {
    const int block = blocks_in_x() - 1 - block_x(), group = quotient(block, job->planes);
    const int plane = block - group * job->planes, image = quotient(plane, job->heads);
    const int head = plane - image * job->heads, pixel = group * TEAMS + thread_index() / TEAM;
    for (int first_channel = 0; first_channel < job->channels; first_channel += SLAB) {
        const char *grads = slab_of(&job->output, image, head, first_channel);
        real4 sum = {0};
        for (int l = 0; l < job->levels; l++) {
            const level on = job->table->levels[l];
            const bool is_on_level = (unsigned)(pixel - on.first) < (unsigned)on.area;
            if (warp_ballot(is_on_level))
                sum += sum_lists(job, notes, grads, lane_offset(job, first_channel),
                                 lists_around(notes, plane, pixel, on, is_on_level), l);
        }
        const tensor *result = &job->grad_value;
        if (pixel < job->pixels)
            write_quad(job, result, offset_of(result, image, pixel, head), first_channel, sum);
    }
}

GPU_KERNEL(gather_from_lists, backward_job, THREADS, BLOCKS) {
    gather_lists(&job->job, &job->notes);
}

// ---- With few queries

typedef struct {
    real4 sums[MOST_OWNED][TEAM];
    visit visits[4][WARP + 1]; // for each tap of WARP points
    int indices[WARP];
} owner_memory;

typedef struct {
    owner_memory *memory;
    const lane_marks *marks;
    const char *grads;
    unsigned offset; // of this lane in a slab
    int plane, first, size;
} owner;

// Adds the points in `indices`, one after the other. Each of the warp's four teams takes one tap.
INLINE void add_points(const attention_job *job, const point_notes *notes, const owner *o,
                       int first_number, int width, int count) {
    const int number = first_number + o->memory->indices[lane_index() < count ? lane_index() : 0];
    const noted_point p = notes->noted[number];
    const int corner = notes->cells[number] - o->first;
    const bool is_present = lane_index() < count && corner != -1 - o->first;
    UNROLL_ALL
    for (int tap = 0; tap < 4; tap++) {
        const unsigned place = (unsigned)corner + (unsigned)(tap / 2 * width + tap % 2);
        const bool is_owned = is_present && reaches(p, tap) && place < (unsigned)o->size;
        o->memory->visits[tap][lane_index()] =
            (visit){row_address(o->grads, (int)(p.source >> notes->level_bits), job->output_step),
                    weight_on(p, tap), is_owned ? (int)place : -1};
    }
    warp_barrier();
    for (int first = 0; first < count; first += VISITS_AT_ONCE) {
        visit visits[VISITS_AT_ONCE];
        real4 grads[VISITS_AT_ONCE];
        UNROLL_ALL
        for (int i = 0; i < VISITS_AT_ONCE; i++) {
            visits[i] = LOAD_WHOLE(o->memory->visits[lane_index() / TEAM][first + i]);
            grads[i] = read_quad(visits[i].grad + o->offset);
        }
        UNROLL_ALL
        for (int i = 0; i < VISITS_AT_ONCE; i++) {
            if (visits[i].place >= 0) {
                real4 *sum = &o->memory->sums[visits[i].place][member_index()];
                *sum = add_scaled(*sum, visits[i].weight, grads[i]);
            }
            warp_barrier();
        }
    }
}

INLINE int take_lowest(lane_marks *marks) {
    const int bit = marks->low ? __builtin_ctzll(marks->low) : 64 + __builtin_ctzll(marks->high);
    marks->high &= marks->high - !marks->low;
    marks->low &= marks->low - 1;
    return bit;
}

INLINE void add_marked_points(const attention_job *job, const point_notes *notes, const owner *o,
                              int l, int width) {
    const int first_number = (o->plane * job->levels + l) * job->queries * job->points_per_level;
    for (int first = 0; first < notes->marks_per_owner; first += WARP) {
        const int own = first + lane_index();
        lane_marks marks = own < notes->marks_per_owner ? o->marks[own] : (lane_marks){0};
        const int count = __builtin_popcountll(marks.low) + __builtin_popcountll(marks.high);
        const int end = warp_running_sum(count), total = warp_get(end, WARP - 1);
        for (int done = 0, place = end - count; done < total; done += WARP) {
            for (; place < end && place < done + WARP; place++)
                o->memory->indices[place - done] =
                    own * 8 * (int)sizeof marks + take_lowest(&marks);
            warp_barrier();
            add_points(job, notes, o, first_number, width, least(total - done, WARP));
        }
    }
}

INLINE void gather_marks(const attention_job *job, const point_notes *notes) {
    const int warp = warp_index(), group = quotient(block_x(), job->levels);
    const int groups = notes->owners / OWNER_WARPS, plane = quotient(group, groups),
              image = quotient(plane, job->heads);
    const int head = plane - image * job->heads,
              index = (group - plane * groups) * OWNER_WARPS + warp;
    const territory t = territory_of(job, notes, block_x() - group * job->levels);
    const int size = (int)imin(t.size - ((isize)index << t.shift), 1 << t.shift);
    if (size <= 0 || t.index != block_x() - group * job->levels)
        return;
    for (int first_channel = 0; first_channel < job->channels; first_channel += SLAB) {
        const owner o = {(owner_memory *)block_memory() + warp,
                         marks_of(job, notes, plane, t, index),
                         slab_of(&job->output, image, head, first_channel),
                         lane_offset(job, first_channel),
                         plane,
                         t.first + (index << t.shift),
                         size};
        for (int place = lane_index() / TEAM; place < size; place += WARP / TEAM)
            o.memory->sums[place][member_index()] = (real4){0};
        for (int l = 0; l < job->levels; l++) {
            const level on = job->table->levels[l];
            if (on.first < o.first + size && on.first + on.area > o.first)
                add_marked_points(job, notes, &o, l, on.width);
        }
        const tensor *result = &job->grad_value;
        isize offset = offset_of(result, image, o.first + lane_index() / TEAM, head);
        for (int place = lane_index() / TEAM; place < size; place += WARP / TEAM) {
            write_quad(job, result, offset, first_channel, o.memory->sums[place][member_index()]);
            offset += WARP / TEAM * result->stride[1];
        }
    }
}

GPU_KERNEL(gather_from_marks, backward_job, OWNER_THREADS, OWNER_BLOCKS) {
    gather_marks(&job->job, &job->notes);
}

#ifdef ON_HOST
static isize points_in_plane(const attention_job *job) {
    return (isize)job->queries * job->points;
}

// The bit sets grow with the pixels times the points, and an owner's work with the points for each
// pixel.
static bool has_few_points(const attention_job *job) {
    const isize count = points_in_plane(job);
    return count > 0 && count <= imin(1 << 15, 4 * (isize)job->pixels) && job->levels <= 16;
}

static isize count_owners(const attention_job *job, const point_notes *notes) {
    return (isize)job->planes * job->levels * notes->owners;
}

point_notes KERNEL(reserve_notes)(gpu *device, const attention_job *largest) {
    const isize count = largest->planes * points_in_plane(largest);
    point_notes notes = {GPU_ARRAY(device, noted_point, count), bits_of(largest->levels - 1)};
    if (!has_few_points(largest)) {
        notes.by_cell = reserve_lists(device, largest->pixels, largest->planes, count);
        notes.listed = GPU_ARRAY(device, noted_point, count);
        return notes;
    }
    notes.owners = (int)round_up(ceil_div(largest->pixels, MOST_OWNED), OWNER_WARPS);
    notes.marks_per_owner =
        (int)ceil_div(points_in_plane(largest) / largest->levels, 8 * sizeof(lane_marks));
    notes.cells = GPU_ARRAY(device, int32_t, count);
    notes.marks =
        GPU_ARRAY(device, lane_marks, count_owners(largest, &notes) * notes.marks_per_owner);
    return notes;
}

void KERNEL(clear_notes)(gpu *device, backward_job *both) {
    point_notes *notes = &both->notes;
    begin_lists(&notes->by_cell, both->job.planes, points_in_plane(&both->job));
    gpu_zero(device, notes->marks,
             count_owners(&both->job, notes) * notes->marks_per_owner * (isize)sizeof(lane_marks));
}

void KERNEL(gather_value_gradient)(gpu *device, const backward_job *both) {
    const point_notes *notes = &both->notes;
    if (notes->marks) {
        LAUNCH(device, gather_from_marks, (gpu_grid){count_owners(&both->job, notes) / OWNER_WARPS},
               sizeof(owner_memory[OWNER_WARPS]), both);
        return;
    }
    sort_by_cell(device, &notes->by_cell);
    LAUNCH(device, list_points, blocks_for(notes->by_cell.count + 1, THREADS), 0, notes);
    LAUNCH(device, gather_from_lists, teams_for(&both->job, both->job.pixels),
           sizeof(posted_visits), both);
}
#endif
