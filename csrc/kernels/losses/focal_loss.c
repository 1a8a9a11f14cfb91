// Vectors run across the classes, or for the sigmoid loss of a few classes, across the rows.
#include "kernels/losses/focal_loss.h"

#include "kernels/losses/terms.h"
#include "primitives/long_sum.h"
#include "runtime/parallel.h"

enum { ROWS_IN_TURN = 16, LOGITS_IN_TURN = 2048 }; // which stay in the first-level cache

INLINE vec logits_at(const sample *s, isize c) {
    return vec_load_first(s->logits + c * s->stride, s->stride, s->classes - c);
}

INLINE vec_mask is_label(const sample *s, isize c) {
    return vec_iota() == (real)(s->label - c);
}

INLINE vec_mask is_class(const sample *s, isize c) {
    return vec_iota() < (real)(s->classes - c);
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

// Up to LANES rows from `first`.
INLINE void sigmoid_rows(const focal_loss_args *args, isize first, isize count,
                         const bool backward) {
    real labels[LANES] = {0}, weights[LANES] = {0};
    for (isize lane = 0; lane < count; lane++) {
        const sample s = sample_at(args, first + lane);
        labels[lane] = (real)s.label;
        weights[lane] = s.weight;
    }
    const vec positive = (real)(backward ? -args->alpha : args->alpha) * vec_load(weights),
              negative = (real)(1 - args->alpha) * vec_load(weights);
    const isize classes = args->input.shape[1], step = args->output.stride[0];
    vec sum = {0};
    for (isize c = 0; c < classes; c++) {
        const vec x =
            vec_load_first(tensor_at(&args->input, first, c, 0, 0), args->input.stride[0], count);
        const vec_mask own = vec_load(labels) == (real)c;
        const vec term = sigmoid_term(vec_select(own, -x, x), (real)args->gamma, backward) *
                         vec_select(own, positive, negative);
        real *output = tensor_at(&args->output, first, args->by_row ? 0 : c, 0, 0);
        if (backward)
            vec_store_first(tensor_at(&args->grad_input, first, c, 0, 0), classes, count,
                            term * vec_load_first(output, step, count));
        else if (!args->by_row)
            vec_store_first(output, step, count, term);
        sum += term;
    }
    if (!backward && args->by_row)
        vec_store_first(tensor_at(&args->output, first, 0, 0, 0), step, count, sum);
}

static void run_narrow_rows(const void *context, range vectors, int worker) {
    const focal_loss_args args = *(const focal_loss_args *)context;
    for (isize first = vectors.begin * LANES; first < vectors.end * LANES; first += LANES) {
        const isize count = imin(LANES, args.input.shape[0] - first);
        if (args.grad_input.data)
            sigmoid_rows(&args, first, count, true);
        else
            sigmoid_rows(&args, first, count, false);
    }
}

INLINE real largest_logit(const sample *s) {
    vec most = vec_splat(-INFINITY);
    for (isize c = 0; c < s->classes; c += LANES)
        most = vec_select(is_class(s, c), vec_max(logits_at(s, c), most), most);
    return -vec_least(-most)[0];
}

typedef struct {
    sample sample;
    real *output, *grad;
    real largest;
    double others;
    softmax_terms terms;
} softmax_row;

// Backward, every class's odds are also left in the gradient.
INLINE double sum_wrong_odds(const softmax_row *row, const bool backward) {
    const sample *s = &row->sample;
    vec sum = {0};
    vec_wide total = {0};
    for (isize c = 0; c < s->classes; c += LANES) {
        const vec odds = vec_exp_negative(vec_min((vec){0}, logits_at(s, c) - row->largest));
        sum += vec_keep(is_class(s, c) & ~is_label(s, c), odds);
        carry_now_and_then(&total, &sum, c / LANES);
        if (backward)
            vec_store_first(row->grad + c, 1, s->classes - c, odds);
    }
    return vec_sum(settled(&total, sum, ceil_div(s->classes, LANES)));
}

INLINE void scale_odds(const softmax_row *row) {
    const isize classes = row->sample.classes;
    real *grad = row->grad;
    const real by_odds = (real)(*row->output * row->terms.by_odds);
    for (isize c = 0; c < classes; c += LANES)
        vec_store_first(grad + c, 1, classes - c,
                        vec_load_first(grad + c, 1, classes - c) * by_odds);
    grad[row->sample.label] = (real)(*row->output * row->terms.by_own);
}

// A row's steps each wait for the one before, so every step takes several rows in turn.
INLINE void softmax_rows(const focal_loss_args *args, range numbers, const bool backward) {
    softmax_row rows[ROWS_IN_TURN], *end = rows;
    for (isize i = numbers.begin; i < numbers.end; i++) {
        end->sample = sample_at(args, i);
        end->output = tensor_at(&args->output, i, 0, 0, 0);
        end->grad = backward ? tensor_at(&args->grad_input, i, 0, 0, 0) : NULL;
        if (end->sample.label < 0) {
            zero_row(backward ? end->grad : end->output, backward ? end->sample.classes : 1);
            continue;
        }
        end->largest = largest_logit(&end->sample);
        end++;
    }
    for (softmax_row *row = rows; row < end; row++)
        row->others = sum_wrong_odds(row, backward);
    for (softmax_row *row = rows; row < end; row++)
        row->terms = softmax_terms_of(args, &row->sample, row->largest, row->others);
    for (const softmax_row *row = rows; row < end; row++) {
        if (backward)
            scale_odds(row);
        else
            *row->output = (real)row->terms.loss;
    }
}

static void run_softmax_rows(const void *context, range rows, int worker) {
    const focal_loss_args args = *(const focal_loss_args *)context;
    const isize at_once = iclamp(LOGITS_IN_TURN / imax(args.input.shape[1], 1), 1, ROWS_IN_TURN);
    for (isize first = rows.begin; first < rows.end; first += at_once) {
        const range some = clip_range(first, first + at_once, rows.end);
        if (args.grad_input.data)
            softmax_rows(&args, some, true);
        else
            softmax_rows(&args, some, false);
    }
}

static void run_sigmoid_rows(const void *context, range rows, int worker) {
    const focal_loss_args args = *(const focal_loss_args *)context;
    for (isize row = rows.begin; row < rows.end; row++) {
        if (args.grad_input.data)
            sigmoid_row(&args, row, true);
        else
            sigmoid_row(&args, row, false);
    }
}

status KERNEL(focal_loss)(const focal_loss_args *args, scratch *memory) {
    const isize *shape = args->input.shape;
    const int workers = parallel_workers((double)(shape[0] * (shape[1] + 16)));
    if (!args->softmax && shape[1] <= LANES / 2)
        parallel_for(workers, ceil_div(shape[0], LANES), run_narrow_rows, args);
    else
        parallel_for(workers, shape[0], args->softmax ? run_softmax_rows : run_sigmoid_rows, args);
    return STATUS_OK;
}

status KERNEL(sum_by_class)(const class_sums_args *args, scratch *memory) {
    enum { AT_ONCE = 2048 };
    for (isize first = 0; first < args->sums.shape[0]; first += AT_ONCE) {
        const range classes = clip_range(first, first + AT_ONCE, args->sums.shape[0]);
        double totals[AT_ONCE] = {0};
        for (isize row = 0; row < args->losses.shape[0]; row++) {
            const int64_t target = target_at(&args->target, row);
            if (in_range(target, classes))
                totals[target - first] += weighted_row(args, row);
        }
        for (isize c = first; c < classes.end; c++)
            ((real *)args->sums.data)[c] = (real)totals[c - first];
    }
    return STATUS_OK;
}
