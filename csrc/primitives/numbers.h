// Scores and labels of any dtype, as integers that sort and compare as they do.
#pragma once

#include "runtime/tensor.h"

typedef struct {
    tensor values; // (N,)
    enum { NUMBER_FLOAT32, NUMBER_FLOAT64, NUMBER_INT64, NUMBER_UINT64 } type;
} numbers;

// It rises as the number falls. A float32's fits the low word.
typedef struct {
    uint64_t key;
    bool is_nan; // its key is then 0, which no other float has
} ordinal;

// Of the bits of a float that is not -0, whose sign is this one. They rise with its magnitude, and
// negative ones come last.
static inline ordinal float_ordinal(bool is_nan, uint64_t bits, uint64_t sign) {
    return (ordinal){is_nan ? 0 : bits & sign ? bits : bits ^ (sign - 1), is_nan};
}

static inline __attribute__((always_inline)) ordinal ordinal_at(const numbers *all, isize index) {
    const isize at = index * all->values.stride[0];
    const uint64_t sign = (uint64_t)1 << 63;
    if (all->type == NUMBER_FLOAT32) {
        const union {
            float number;
            uint32_t bits;
        } own = {((const float *)all->values.data)[at] + 0}; // -0 ties with 0
        return float_ordinal(__builtin_isnan(own.number), own.bits, sign >> 32);
    }
    const union {
        double number;
        uint64_t bits;
    } given = {.bits = ((const uint64_t *)all->values.data)[at]}, own = {given.number + 0};
    if (all->type == NUMBER_FLOAT64)
        return float_ordinal(__builtin_isnan(own.number), own.bits, sign);
    return (ordinal){~given.bits ^ (all->type == NUMBER_INT64 ? sign : 0)};
}
