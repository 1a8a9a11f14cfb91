// Each kernel source is compiled once for every dtype and instruction set. These macros name the
// copies and choose between them, so that no table lists the kernels.
#pragma once

#include "runtime/scratch.h"

typedef enum {
    STATUS_OK,
    STATUS_NO_MEMORY,
    STATUS_BAD_INDEX, // an index array points outside the array that it indexes
} status;

// In order of preference, lowest first. setup.py has each one's compiler flags.
#ifdef HAVE_AVX2_KERNELS
#define ISA_NAMES "baseline", "avx2"
#define VARIANTS_OF(f) f##_f32_baseline, f##_f64_baseline, f##_f32_avx2, f##_f64_avx2
#else
#define ISA_NAMES "baseline"
#define VARIANTS_OF(f) f##_f32_baseline, f##_f64_baseline
#endif

#define PASTE_EXPANDED(a, b) a##_##b
#define PASTE(a, b) PASTE_EXPANDED(a, b)

// The name of this translation unit's copy of an external function.
#define KERNEL(name) PASTE(name, VARIANT)

#ifdef VARIANT
#define DECLARED_VARIANTS(name) KERNEL(name)
#else
#define DECLARED_VARIANTS(name) VARIANTS_OF(name)
#endif

#define DECLARE_KERNEL(name, arguments)                                                            \
    typedef status name##_kernel(const arguments *args, scratch *memory);                          \
    name##_kernel DECLARED_VARIANTS(name)

#define SELECT_KERNEL(name, is_double)                                                             \
    ((name##_kernel *const[]){VARIANTS_OF(name)}[2 * isa_current() + (is_double)])

// Instruction sets are numbered from 0, and this CPU runs the first isa_count() of them.
int isa_count(void);
const char *isa_name(int isa);
int isa_current(void);
void isa_select(int isa);
