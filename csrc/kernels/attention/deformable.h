#pragma once

#include "runtime/dispatch.h"

enum { MOST_UNEVEN_LEVELS = 64 }; // a GPU gets their counts among a kernel's parameters

// K counts the points of all L levels.
typedef struct {
    tensor value;     // (B, S, heads * D)
    tensor sizes;     // (L, 2) int64: each level's height and width
    tensor starts;    // (L,) int64: its first pixel. Without data, the levels follow one another.
    tensor locations; // (B, Q, heads, K, 2): x, then y, from 0 to 1
    tensor weights;   // (B, Q, heads, K)
    tensor output;    // (B, Q, heads, D); backward reads its gradient here
    tensor grad_value, grad_locations, grad_weights;
    const int32_t *counts; // (L,), on the host: each level's points. NULL if they are as many.
    bool has_wide_points;  // on a GPU: locations and weights are float32, though the values are
                           // halves
} deformable_attention_args;

typedef struct {
    _Alignas(16) int32_t first;
    int32_t height, width, area;
} level;

static inline isize points_on(const deformable_attention_args *args, isize index) {
    return args->counts ? args->counts[index] : args->weights.shape[3] / args->sizes.shape[0];
}

// Sets `found` only if the level lies among the values, and says whether it does.
static inline bool read_level(const deformable_attention_args *args, isize index, isize last_end,
                              level *found) {
    const int64_t *sizes = (const int64_t *)args->sizes.data + index * args->sizes.stride[0];
    const int64_t *starts = args->starts.data;
    const int64_t height = READ_ONCE(sizes), width = READ_ONCE(sizes + args->sizes.stride[1]);
    const int64_t first = starts ? READ_ONCE(starts + index * args->starts.stride[0]) : last_end;
    const range sides = {0, OPTION_LIMIT + 1};
    if (!in_range(height, sides) || !in_range(width, sides) || first < 0 ||
        first > args->value.shape[1] - height * width)
        return false;
    *found = (level){(int32_t)first, (int32_t)height, (int32_t)width, (int32_t)(height * width)};
    return true;
}

DECLARE_KERNEL(deformable_attention_forward, deformable_attention_args, UP_TO_256_BITS);
DECLARE_KERNEL(deformable_attention_backward, deformable_attention_args, UP_TO_256_BITS);
DECLARE_LAUNCHER(deformable_attention_forward, deformable_attention_args, HALVES_TOO);
DECLARE_LAUNCHER(deformable_attention_backward, deformable_attention_args, HALVES_TOO);
