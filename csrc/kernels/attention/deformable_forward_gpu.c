// teams_gpu.h has the method.
#include "kernels/attention/teams_gpu.h"

BUILT_FOR(HALVES_TOO);

// A pixel that is read twice has half its weight each time: a weight of 0 would turn infinity into
// NaN.
INLINE real axis_weight(line_taps line, bool is_second) {
    const real first = 1 - line.fraction, second = line.fraction;
    return reads_both(line) ? (is_second ? second : first)
                            : (line.reads_first ? first : second) / 2;
}

GPU_KERNEL(attend, attention_job, THREADS, BLOCKS) {
    posted_taps *posted = ((posted_points *)block_memory())->taps[thread_index() / TEAM];
    real4 *weights = ((posted_points *)block_memory())->weights[thread_index() / TEAM];
    const team_task task = query_of_team(job);
    const given_point first_point = load_point(job, task, member_index());
    for (int first_channel = 0; first_channel < job->channels; first_channel += SLAB) {
        const char *slab = slab_of(&job->value, task.image, task.head, first_channel);
        given_point next = first_point;
        real4 sum = {0};
        rare_total totals[4];
        term_count terms = 0;
        for (int first = 0; first < job->points; first += TEAM) {
            const point p = find_point(job, next, first + member_index());
            const real upper = axis_weight(p.y, 0) * p.weight,
                       lower = axis_weight(p.y, 1) * p.weight;
            const real left = axis_weight(p.x, 0), right = axis_weight(p.x, 1);
            next = load_point(job, task, first + TEAM + member_index());
            warp_barrier();
            posted[member_index()] = taps_of(job, slab, &p);
            weights[member_index()] =
                (real4){upper * left, upper * right, lower * left, lower * right};
            warp_barrier();
            UNROLL_ALL
            for (int member = 0; member < TEAM; member++) {
                real4 pixels[4];
                read_taps(job, LOAD_WHOLE(posted[member]), lane_offset(job, first_channel), pixels);
                const real4 weight = weights[member];
                UNROLL_ALL
                for (int tap = 0; tap < 4; tap++)
                    sum = add_scaled(sum, weight[tap], pixels[tap]);
            }
            carry_if_long(&terms, CORNERS * TEAM, (real *)&sum, 1, totals, 4);
        }
        settle_if_long(terms, (real *)&sum, 1, totals, 4);
        const tensor *output = &job->output;
        if (task.is_present)
            write_quad(job, output, offset_of(output, task.image, task.query, task.head),
                       first_channel, sum);
    }
}

#ifdef ON_HOST
// The host waits only for the levels, and goes on while the queries attend.
status KERNEL(deformable_attention_forward)(const deformable_attention_args *args, gpu *device) {
    attention_job job = plan_attention(device, args);
    const status checked = gpu_await_status(device, (const int32_t *)job.table);
    if (checked != STATUS_OK)
        return checked;
    job.value_step = put_in_quads(device, &job.value);
    const chunking chunks = cut_attention(device, &job);
    for (isize i = 0; i < chunks.count; i++) {
        const attention_job part = part_of_job(job, chunk_at(&chunks, i).images);
        LAUNCH(device, attend, teams_for(&part, part.queries), sizeof(posted_points), &part);
    }
    return STATUS_OK;
}
#endif
