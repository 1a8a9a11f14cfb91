#pragma once

#include <stdint.h>

// Of the bits of a float that is not -0, whose sign is this one. The key rises as the float falls:
// its bits rise with its magnitude, and negative ones come last.
static inline uint64_t falling_key(uint64_t bits, uint64_t sign) {
    return bits & sign ? bits : bits ^ (sign - 1);
}
