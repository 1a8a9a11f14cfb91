// A kernel's source is compiled once for each of its variants: a dtype and an instruction set.
// These macros name the copies and choose between them, so that no table lists the kernels.
//
// The header that a source includes first states which variants pay for it. setup.py reads that:
//
//     ONE_COPY        integer code
//     UP_TO_256_BITS  float32 and float64, for the baseline and AVX2
//     UP_TO_512_BITS  and for AVX-512 too
//
// A GPU is one more variant, with a source of its own. DECLARE_LAUNCHER says that a kernel has it,
// and for which dtypes: INTEGERS, FLOATS, or HALVES_TOO for one that also stores float16 and
// bfloat16.
#pragma once

#include "runtime/scratch.h"

typedef enum {
    STATUS_OK,
    STATUS_NO_MEMORY,
    STATUS_BAD_INDEX, // an index array points outside the array that it indexes
    STATUS_BAD_COUNT, // a count is not that of the things that it counts
    STATUS_NAN,       // a score is NaN
} status;

typedef struct gpu gpu; // see gpu/launch.h

typedef enum { REAL_FLOAT32, REAL_FLOAT64, REAL_FLOAT16, REAL_BFLOAT16 } real_type;

// The copy that serves each instruction set, as float32 and then float64.
#define BOTH(f, isa) f##_f32_##isa, f##_f64_##isa
#define FLOATS(f) BOTH(f, gpu)
#define INTEGERS(f) f##_f32_gpu, f##_f32_gpu
#define HALVES_TOO(f) FLOATS(f), f##_f16_gpu, f##_bf16_gpu
#ifdef __APPLE__ // which has no driver, so a call fails before it needs one
#define ON_GPU(copies) NULL
#else
#define ON_GPU(copies) copies
#endif
#define TWICE(f) f##_f32_baseline, f##_f32_baseline
#ifdef __x86_64__
#define ISA_NAMES "baseline", "avx2", "avx512"
#define ONE_COPY(f) TWICE(f), TWICE(f), TWICE(f)
#define UP_TO_256_BITS(f) BOTH(f, baseline), BOTH(f, avx2), BOTH(f, avx2)
#define UP_TO_512_BITS(f) BOTH(f, baseline), BOTH(f, avx2), BOTH(f, avx512)
#else
#define ISA_NAMES "baseline"
#define ONE_COPY(f) TWICE(f)
#define UP_TO_256_BITS(f) BOTH(f, baseline)
#define UP_TO_512_BITS(f) BOTH(f, baseline)
#endif

#define PASTE_EXPANDED(a, b) a##_##b
#define PASTE(a, b) PASTE_EXPANDED(a, b)

// The name of this translation unit's copy of an external function.
#define KERNEL(name) PASTE(name, VARIANT)

// A kernel's source sees its own copy. A wrapper sees NAME_variant, which gives the current one.
#if defined(GPU_MODULE)
#define DECLARE_KERNEL(name, arguments, variants) BUILT_FOR(variants)
#define DECLARE_LAUNCHER(name, arguments, dtypes)                                                  \
    status KERNEL(name)(const arguments *args, gpu *device)
#elif defined(VARIANT)
#define DECLARE_KERNEL(name, arguments, variants)                                                  \
    status KERNEL(name)(const arguments *args, scratch *memory)
#define DECLARE_LAUNCHER(name, arguments, dtypes) BUILT_FOR(ON_GPU)
#else
#define DECLARE_KERNEL(name, arguments, variants)                                                  \
    typedef status name##_kernel(const arguments *args, scratch *memory);                          \
    name##_kernel variants(name);                                                                  \
    static inline name##_kernel *name##_variant(real_type type) {                                  \
        static name##_kernel *const copies[] = {variants(name)};                                   \
        return copies[2 * isa_current() + (type == REAL_FLOAT64)];                                 \
    }                                                                                              \
    name##_kernel name##_f32_baseline
#define DECLARE_LAUNCHER(name, arguments, dtypes)                                                  \
    typedef status name##_launcher(const arguments *args, gpu *device);                            \
    name##_launcher dtypes(name);                                                                  \
    static inline name##_launcher *name##_gpu_variant(real_type type) {                            \
        static name##_launcher *const copies[REAL_BFLOAT16 + 1] = {ON_GPU(dtypes(name))};          \
        return copies[type];                                                                       \
    }                                                                                              \
    name##_launcher name##_f32_gpu
#endif

// For the header of code that kernels call. It needs every variant that they have.
#define BUILT_FOR(variants) _Static_assert(true, "read by setup.py")

// Instruction sets are numbered from 0, and this CPU runs the first isa_count() of them.
int isa_count(void);
const char *isa_name(int isa);
int isa_current(void);
void isa_select(int isa);
