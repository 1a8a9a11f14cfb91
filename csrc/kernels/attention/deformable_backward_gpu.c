// Teams find the points' gradients, as teams_gpu.h explains, and note each point for the values'.
#include "kernels/attention/value_gradient_gpu.h"

BUILT_FOR(HALVES_TOO);

INLINE real dot(real4 a, real4 b) {
    return fused(a[3], b[3], fused(a[2], b[2], fused(a[1], b[1], a[0] * b[0])));
}

// Each lane sums one of the two with the lane that differs in `bit`: the second, if its own bit is
// set.
INLINE real4 sum_either(real4 first, real4 second, int bit) {
    const bool is_second = member_index() & bit;
    real4 sum;
    UNROLL_ALL
    for (int tap = 0; tap < 4; tap++)
        sum[tap] = (is_second ? second : first)[tap] +
                   warp_swap_real((is_second ? first : second)[tap], bit);
    return sum;
}

INLINE int bits_read(line_taps line, int second) {
    return line.reads_first + second * line.reads_second;
}

// The products of the output's gradient with each of the four pixels of this lane's point.
INLINE real4 find_dots(const attention_job *job, team_task task, const point *p) {
    posted_taps *posted = ((posted_points *)block_memory())->taps[thread_index() / TEAM];
    real4 dots = {0};
    rare_total totals[4];
    term_count terms = 0;
    for (int first_channel = 0; first_channel < job->channels; first_channel += SLAB) {
        const char *grads = slab_of(&job->output, task.image, task.head, first_channel);
        const unsigned offset = lane_offset(job, first_channel);
        const real4 grad = read_quad(row_address(grads, task.query, job->output_step) + offset);
        warp_barrier();
        posted[member_index()] =
            taps_of(job, slab_of(&job->value, task.image, task.head, first_channel), p);
        warp_barrier();
        const bool is_repeat = first_channel + 4 * member_index() >= job->channels;
        real4 parts[TEAM]; // summed as a tree, each node as soon as it can be
        UNROLL_ALL
        for (int member = 0; member < TEAM; member++) {
            real4 pixels[4];
            read_taps(job, LOAD_WHOLE(posted[member]), offset, pixels);
            UNROLL_ALL
            for (int tap = 0; tap < 4; tap++)
                parts[member][tap] = is_repeat ? 0 : dot(grad, pixels[tap]);
            UNROLL_ALL
            for (int bit = 1; bit < TEAM; bit *= 2)
                if ((member + 1) % (2 * bit) == 0)
                    parts[member] = sum_either(parts[member - bit], parts[member], bit);
        }
        dots += parts[TEAM - 1];
        carry_if_long(&terms, 1, (real *)&dots, 1, totals, 4);
    }
    settle_if_long(terms, (real *)&dots, 1, totals, 4);
    const int taps_read = p->cell < 0 ? 15 : bits_read(p->x, 2) * bits_read(p->y, 4);
    UNROLL_ALL
    for (int tap = 0; tap < 4; tap++)
        dots[tap] = taps_read >> tap & 1 ? dots[tap] : 0;
    return dots;
}

INLINE void set_point_field(const attention_job *job, const tensor *t, isize offset, real value) {
    if (t->data && job->args.has_wide_points)
        ((real *)t->data)[offset] = value;
    else if (t->data)
        ((stored *)t->data)[offset] = narrow(value);
}

INLINE void write_point_gradients(const attention_job *job, isize index, const point *p,
                                  real4 dots) {
    const blended found = blend_corners(dots, p->y.fraction, p->x.fraction, p->weight);
    set_point_field(job, &job->args.grad_weights, index, p->on.first < 0 ? NAN : found.value);
    set_point_field(job, &job->args.grad_locations, 2 * index, found.by_x * (real)p->on.width);
    set_point_field(job, &job->args.grad_locations, 2 * index + 1, found.by_y * (real)p->on.height);
}

// The point is number `index` of its level.
INLINE void mark_point(const attention_job *job, const point_notes *notes, int plane,
                       const point *p, int index) {
    const territory t = territory_of(job, notes, p->level);
    int last_owner = -1;
    UNROLL_ALL
    for (int tap = 0; tap < 4; tap++) {
        const int pixel = p->cell + (tap / 2 && reads_both(p->y) ? p->on.width : 0) +
                          (tap % 2 && reads_both(p->x));
        const int owner = (pixel - t.first) >> t.shift;
        unsigned *words = (unsigned *)marks_of(job, notes, plane, t, owner);
        if (owner > last_owner)
            __atomic_fetch_or(words + (index >> 5), 1U << (index & 31), __ATOMIC_RELAXED),
                last_owner = owner;
    }
}

INLINE real signed_fraction(line_taps line) {
    return !line.reads_first   ? -(1 - line.fraction)
           : line.reads_second ? line.fraction
                               : -line.fraction;
}

INLINE void note_point(const attention_job *job, const point_notes *notes, team_task task,
                       const point *p, int k) {
    const int plane = task.image * job->heads + task.head;
    const int index = (task.query - p->level) * job->points_per_level + k;
    const int number =
        (plane * job->levels + p->level) * job->queries * job->points_per_level + index;
    notes->noted[number] =
        (noted_point){(unsigned)task.query << notes->level_bits | (unsigned)p->level,
                      signed_fraction(p->x), signed_fraction(p->y), p->weight};
    if (!notes->marks) {
        put_in_cell(&notes->by_cell, (unsigned)number, p->cell);
        return;
    }
    notes->cells[number] = p->cell;
    if (p->cell >= 0)
        mark_point(job, notes, plane, p, index);
}

INLINE void differentiate(const attention_job *job, const point_notes *notes) {
    const team_task task = query_of_team(job);
    const int row = (task.image * job->queries + task.query) * job->heads + task.head;
    given_point next = load_point(job, task, member_index());
    for (int first = 0; first < job->points; first += TEAM) {
        const int k = first + member_index();
        const bool is_present = task.is_present && k < job->points;
        const point p = find_point(job, next, k);
        if (notes->noted && is_present)
            note_point(job, notes, task, &p, k);
        const bool needs_dots = job->args.grad_locations.data || job->args.grad_weights.data;
        const real4 dots = needs_dots ? find_dots(job, task, &p) : (real4){0};
        next = load_point(job, task, k + TEAM);
        if (is_present)
            write_point_gradients(job, row * job->points + k, &p, dots);
    }
}

GPU_KERNEL(differentiate_points, backward_job, THREADS, BLOCKS) {
    differentiate(&job->job, &job->notes);
}

#ifdef ON_HOST
status KERNEL(deformable_attention_backward)(const deformable_attention_args *args, gpu *device) {
    attention_job job = plan_attention(device, args);
    if (args->grad_locations.data || args->grad_weights.data)
        job.value_step = put_in_quads(device, &job.value);
    job.output_step = put_in_quads(device, &job.output);
    const chunking chunks = cut_attention(device, &job);
    const bool for_values = args->grad_value.data && job.pixels > 0 && job.channels > 0;
    backward_job both = {0};
    for (isize i = 0; i < chunks.count; i++) {
        both.job = part_of_job(job, chunk_at(&chunks, i).images);
        if (for_values && i == 0)
            both.notes = KERNEL(reserve_notes)(device, &both.job);
        if (for_values)
            KERNEL(clear_notes)(device, &both);
        LAUNCH(device, differentiate_points, teams_for(&both.job, job.queries),
               sizeof(posted_taps[TEAMS][TEAM + 1]), &both);
        if (for_values)
            KERNEL(gather_value_gradient)(device, &both);
    }
    return STATUS_OK;
}
#endif
