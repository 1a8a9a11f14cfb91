// Both losses work from logarithms of probabilities that are never rounded to 0 or 1 first, so they
// are accurate for any logit. Vectors run across the classes.
#include "kernels/losses/focal_loss.h"

#include "primitives/exponential.h"
#include "primitives/long_sum.h"
#include "runtime/parallel.h"
#include "runtime/strided.h"

#include <math.h>

typedef struct {
    const real *logits;
    isize stride, classes, label; // -1 for none
    real weight;
} sample;

INLINE sample sample_at(const focal_loss_args *args, isize row) {
    const int64_t target =
        READ_ONCE((const int64_t *)args->target.data + row * args->target.stride[0]);
    sample s = {.logits = tensor_at(&args->input, row, 0, 0, 0),
                .stride = args->input.stride[1],
                .classes = args->input.shape[1],
                .label = -1,
                .weight = 1};
    if (in_range(target, (range){0, s.classes})) {
        s.label = target;
        s.weight = args->weight.data ? *tensor_at(&args->weight, target, 0, 0, 0) : 1;
    }
    return s;
}

INLINE vec logits_at(const sample *s, isize c) {
    return vec_load_first(s->logits + c * s->stride, s->stride, s->classes - c);
}

INLINE vec_mask is_label(const sample *s, isize c) {
    return vec_iota() == (real)(s->label - c);
}

INLINE vec_mask is_class(const sample *s, isize c) {
    return vec_iota() < (real)(s->classes - c);
}

// With z the logit of the wrong answer, the loss is sigmoid(z)^gamma * softplus(z).
INLINE vec sigmoid_term(vec z, real gamma, const bool slope) {
    const vec zero = {0}, one = vec_splat(1);
    const vec small = vec_exp_negative(-vec_abs(z)), rest = vec_log1p_fraction(small);
    const vec larger = 1 / (1 + small), softplus = vec_max(z, zero) + rest;
    const vec wrong = vec_select(z > 0, larger, small * larger);
    const vec focus = gamma == 2   ? wrong * wrong
                      : gamma == 0 ? one
                                   : vec_exp_negative(gamma * (vec_min(z, zero) - rest));
    if (!slope)
        return focus * softplus;
    const vec right = vec_select(z > 0, small * larger, larger);
    return focus * vec_fma(gamma * right, vec_min(vec_splat(REAL_MAX), softplus), wrong);
}

INLINE void sigmoid_row(const focal_loss_args *args, isize row, const bool backward) {
    const sample s = sample_at(args, row);
    const real gamma = (real)args->gamma, sign = backward ? -1 : 1;
    const vec positive = vec_splat(sign * (real)args->alpha * s.weight),
              negative = vec_splat((real)(1 - args->alpha) * s.weight);
    real *output = tensor_at(&args->output, row, 0, 0, 0);
    const isize step = args->by_row ? 0 : args->output.stride[1];
    vec sum = {0};
    vec_wide total = {0};
    for (isize c = 0; c < s.classes; c += LANES) {
        const vec x = logits_at(&s, c);
        const vec_mask own = is_label(&s, c);
        const vec term = sigmoid_term(vec_select(own, -x, x), gamma, backward) *
                         vec_select(own, positive, negative);
        if (backward)
            vec_store_first(tensor_at(&args->grad_input, row, c, 0, 0), 1, s.classes - c,
                            term * (step ? vec_load_first(output + c * step, step, s.classes - c)
                                         : vec_splat(*output)));
        else if (args->by_row)
            sum += vec_keep(is_class(&s, c), term);
        else
            vec_store_first(output + c, 1, s.classes - c, term);
        if (!backward)
            carry_now_and_then(&total, &sum, c / LANES);
    }
    if (!backward && args->by_row)
        *output = vec_sum(settled(&total, sum, ceil_div(s.classes, LANES)));
}

static real largest_logit(const sample *s) {
    vec most = vec_splat(-INFINITY);
    for (isize c = 0; c < s->classes; c += LANES)
        most = vec_select(is_class(s, c), vec_max(logits_at(s, c), most), most);
    real largest = most[0];
    for (int lane = 1; lane < LANES; lane++)
        largest = most[lane] > largest ? most[lane] : largest;
    return largest;
}

static void softmax_row(const focal_loss_args *args, isize row) {
    const sample s = sample_at(args, row);
    real *output = tensor_at(&args->output, row, 0, 0, 0);
    real *grad = args->grad_input.data ? tensor_at(&args->grad_input, row, 0, 0, 0) : NULL;
    if (s.label < 0) {
        zero_row(grad ? grad : output, grad ? s.classes : 1);
        return;
    }
    const real largest = largest_logit(&s);
    vec sum = {0};
    vec_wide total = {0};
    for (isize c = 0; c < s.classes; c += LANES) {
        const vec odds = vec_exp_negative(vec_min((vec){0}, logits_at(&s, c) - largest));
        sum += vec_keep(is_class(&s, c) & ~is_label(&s, c), odds);
        carry_now_and_then(&total, &sum, c / LANES);
        if (grad)
            vec_store_first(grad + c, 1, s.classes - c, odds);
    }
    const double others = vec_sum(settled(&total, sum, ceil_div(s.classes, LANES))),
                 lead = (double)s.logits[s.label * s.stride] - largest;
    const double own = exp(lead), all = own + others, wrong = others / all;
    const double surprise = lead == 0 ? log1p(others) : log(all) - lead;
    const double focus =
        args->alpha * s.weight * (args->gamma == 2 ? wrong * wrong : pow(wrong, args->gamma));
    if (!grad) {
        *output = (real)(focus * surprise);
        return;
    }
    // The surprise tends to the probability of the wrong answers, as both vanish.
    const double ratio = wrong > 0 ? fmin(surprise, DBL_MAX) / wrong : 1;
    const double slope = *output * focus * (1 + args->gamma * (own / all) * ratio);
    for (isize c = 0; c < s.classes; c += LANES)
        vec_store_first(grad + c, 1, s.classes - c,
                        vec_load_first(grad + c, 1, s.classes - c) * (real)(slope / all));
    grad[s.label] = (real)(-slope * wrong);
}

static void run_rows(const void *context, range rows, int worker) {
    const focal_loss_args args = *(const focal_loss_args *)context;
    for (isize row = rows.begin; row < rows.end; row++) {
        if (args.softmax)
            softmax_row(&args, row);
        else if (args.grad_input.data)
            sigmoid_row(&args, row, true);
        else
            sigmoid_row(&args, row, false);
    }
}

status KERNEL(focal_loss)(const focal_loss_args *args, scratch *memory) {
    const isize *shape = args->input.shape;
    parallel_for(parallel_workers((double)(shape[0] * (shape[1] + 16))), shape[0], run_rows, args);
    return STATUS_OK;
}
