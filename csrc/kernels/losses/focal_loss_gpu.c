// A team of threads shares each row's classes, a few to a thread.
#include "kernels/losses/focal_loss.h"

#include "primitives/long_sum_gpu.h"
#include "runtime/gpu/together.h"

// After the GPU's stand-ins for libm, which it calls.
#include "kernels/losses/terms.h"

enum { THREADS = 256 };

typedef double team_memory[THREADS / WARP];

typedef struct {
    focal_loss_args args;
    int team_bits;
    int32_t *status;
} focal_job;

GPU_KERNEL(check_targets, focal_job, THREADS, 4) {
    FOR_OWN_ITEMS (row, job->args.input.shape[0], THREADS)
        if (!is_target(&job->args, target_at(&job->args.target, row)))
            *job->status = STATUS_BAD_INDEX;
}

// The teams after the last row have no classes.
typedef struct {
    sample s;
    real *output, *gradient;
    int member, team;
    bool leads;
} share;

INLINE share share_of_thread(const focal_job *job, bool backward) {
    const focal_loss_args *args = &job->args;
    const isize own_row = ((isize)block_x() * THREADS + thread_index()) >> job->team_bits;
    const isize row = imin(own_row, args->input.shape[0] - 1);
    const int team = 1 << job->team_bits, member = thread_index() & (team - 1);
    share own = {sample_at(args, row),
                 tensor_at(&args->output, row, 0, 0, 0),
                 backward ? tensor_at(&args->grad_input, row, 0, 0, 0) : NULL,
                 member,
                 team,
                 member == 0 && row == own_row};
    own.s.classes = row == own_row ? own.s.classes : 0;
    return own;
}

INLINE void share_sigmoids(const focal_job *job, const bool backward) {
    const focal_loss_args *args = &job->args;
    const share own = share_of_thread(job, backward);
    const real positive = (real)(backward ? -args->alpha : args->alpha) * own.s.weight;
    const real negative = (real)(1 - args->alpha) * own.s.weight;
    const isize step = args->by_row ? 0 : args->output.stride[1];
    real sum = 0;
    rare_total total;
    term_count terms = 0;
    for (isize c = own.member; c < own.s.classes; c += own.team) {
        const real logit = own.s.logits[c * own.s.stride];
        const vec wrong = vec_splat(c == own.s.label ? -logit : logit);
        const real term = sigmoid_term(wrong, (real)args->gamma, backward)[0] *
                          (c == own.s.label ? positive : negative);
        if (backward) {
            own.gradient[c] = term * own.output[c * step];
        } else if (args->by_row) {
            sum += term;
            carry_if_long(&terms, 1, &sum, 1, &total, 1);
        } else {
            own.output[c] = term;
        }
    }
    if (backward || !args->by_row)
        return;
    settle_if_long(terms, &sum, 1, &total, 1);
    const double loss = reduce_team(sum, job->team_bits, false);
    if (own.leads)
        *own.output = (real)loss;
}

GPU_KERNEL(sigmoid_forward, focal_job, THREADS, 4) {
    share_sigmoids(job, false);
}

GPU_KERNEL(sigmoid_backward, focal_job, THREADS, 4) {
    share_sigmoids(job, true);
}

INLINE real odds_of(const sample *s, isize c, real largest) {
    return vec_exp_negative(vec_splat(smaller(0, s->logits[c * s->stride] - largest)))[0];
}

GPU_KERNEL(softmax_rows, focal_job, THREADS, 4) {
    const share own = share_of_thread(job, job->args.grad_input.data);
    const sample *s = &own.s;
    real own_largest = -INFINITY, sum = 0;
    for (isize c = own.member; c < s->classes; c += own.team)
        own_largest =
            s->logits[c * s->stride] > own_largest ? s->logits[c * s->stride] : own_largest;
    const real largest = (real)reduce_team(own_largest, job->team_bits, true);
    rare_total total;
    term_count count = 0;
    for (isize c = own.member; c < s->classes; c += own.team) {
        sum += c == s->label ? 0 : odds_of(s, c, largest);
        carry_if_long(&count, 1, &sum, 1, &total, 1);
    }
    settle_if_long(count, &sum, 1, &total, 1);
    const double others = reduce_team(sum, job->team_bits, false);

    const softmax_terms terms =
        s->label < 0 ? (softmax_terms){0} : softmax_terms_of(&job->args, s, largest, others);
    const real without_label = __builtin_isnan(s->weight) ? NAN : 0;
    if (!own.gradient) {
        if (own.leads)
            *own.output = s->label < 0 ? without_label : (real)terms.loss;
        return;
    }
    const real by_odds = (real)(*own.output * terms.by_odds),
               by_own = (real)(*own.output * terms.by_own);
    for (isize c = own.member; c < s->classes; c += own.team)
        own.gradient[c] = s->label < 0    ? without_label
                          : c == s->label ? by_own
                                          : odds_of(s, c, largest) * by_odds;
}

// A block for each class.
GPU_KERNEL(sum_classes, class_sums_args, THREADS, 4) {
    double sum = 0;
    for (isize row = thread_index(); row < job->losses.shape[0]; row += THREADS)
        if (target_at(&job->target, row) == block_x())
            sum += weighted_row(job, row);
    sum = reduce_team(sum, __builtin_ctz(THREADS), false);
    if (thread_index() == 0)
        ((real *)job->sums.data)[block_x()] = (real)sum;
}

#ifdef ON_HOST
// The host waits only for the targets, and goes on while the losses are found.
status KERNEL(focal_loss)(const focal_loss_args *args, gpu *device) {
    const isize rows = args->input.shape[0];
    focal_job job = {*args, team_bits_for(args->input.shape[1], THREADS)};
    if (rows > 0 && args->checks_targets) {
        job.status = gpu_status_word(device);
        LAUNCH(device, check_targets, blocks_for(rows, THREADS), 0, &job);
        const status checked = gpu_await_status(device, job.status);
        if (checked != STATUS_OK)
            return checked;
    }
    gpu_kernel *sigmoid =
        args->grad_input.data ? &sigmoid_backward_kernel : &sigmoid_forward_kernel;
    gpu_launch(device, args->softmax ? &softmax_rows_kernel : sigmoid,
               (gpu_grid){ceil_div(rows << job.team_bits, THREADS)}, sizeof(team_memory), &job);
    return STATUS_OK;
}

status KERNEL(sum_by_class)(const class_sums_args *args, gpu *device) {
    LAUNCH(device, sum_classes, (gpu_grid){args->sums.shape[0]}, sizeof(team_memory), args);
    return STATUS_OK;
}
#endif
