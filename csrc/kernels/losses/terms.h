// The focal losses' terms, for either processor. Both work from logarithms of probabilities that
// are never rounded to 0 or 1 first, so they are accurate for any logit.
#pragma once

#include "kernels/losses/focal_loss.h"
#include "primitives/exponential.h"
#include "runtime/strided.h"

#include <math.h>

INLINE int64_t target_at(const tensor *targets, isize row) {
    return READ_ONCE((const int64_t *)targets->data + row * targets->stride[0]);
}

// The sigmoid loss has one more, for the background.
INLINE bool is_target(const focal_loss_args *args, int64_t target) {
    return target < args->input.shape[1] + !args->softmax;
}

typedef struct {
    const real *logits;
    isize stride, classes, label; // -1 for none
    real weight;                  // NaN for a bad target, which only a GPU's graph lets through
} sample;

INLINE sample sample_at(const focal_loss_args *args, isize row) {
    const int64_t target = target_at(&args->target, row);
    sample s = {.logits = tensor_at(&args->input, row, 0, 0, 0),
                .stride = args->input.stride[1],
                .classes = args->input.shape[1],
                .label = -1,
                .weight = is_target(args, target) ? (real)args->scale : NAN};
    if (in_range(target, (range){0, s.classes})) {
        s.label = target;
        s.weight *= args->weight.data ? *tensor_at(&args->weight, target, 0, 0, 0) : 1;
    }
    return s;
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

// Of one row. Each class's odds are exp(logit - largest).
typedef struct {
    double loss, by_odds, by_own; // the slope of another class is `by_odds` times its odds
} softmax_terms;

// `others` is the sum of the wrong answers' odds.
INLINE softmax_terms softmax_terms_of(const focal_loss_args *args, const sample *s, real largest,
                                      double others) {
    const double lead = (double)s->logits[s->label * s->stride] - largest;
    const double own = exp(lead), all = own + others, wrong = others / all;
    const double surprise = (lead == 0 ? log1p(others) : log(all) - lead) + 0 * all;
    const double focus =
        args->alpha * s->weight * (args->gamma == 2 ? wrong * wrong : pow(wrong, args->gamma));
    // The surprise tends to the probability of the wrong answers, as both vanish.
    const double ratio = wrong > 0 ? fmin(surprise, DBL_MAX) / wrong : 1;
    const double slope = focus * (1 + args->gamma * (own / all) * ratio);
    return (softmax_terms){focus * surprise, slope / all, -slope * wrong};
}

// A row's part of its class's gradient.
INLINE double weighted_row(const class_sums_args *args, isize row) {
    double sum = 0;
    for (isize c = 0; c < args->losses.shape[1]; c++)
        sum += (double)*tensor_at(&args->losses, row, c, 0, 0) *
               *tensor_at(&args->upstream, row, c, 0, 0);
    return sum;
}
