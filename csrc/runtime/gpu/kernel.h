// A GPU source holds some kernels and the host code that launches them. It is compiled three ways:
//
//     to PTX         the kernels, for the GPU_ARCH of Turing (75) or Ampere (80)
//     with EMULATED  the same for a CPU, where tools/emulator/ gives each thread a fiber
//     with ON_HOST   the launchers
//
// Blocks are one-dimensional and whole warps. Every lane of a warp that has not returned must reach
// each warp operation, and every such thread of a block each barrier. A block may wait for
// another only through `latest`, and only for one that is known to have started: take a ticket.
// Atomics are the compiler's __atomic_ builtins, on integers alone: floats would add in any order.
//
// A dvec has one lane, so each thread runs the CPU's geometry, operation for operation.
#pragma once

#include "runtime/gpu/launch.h"
#include "runtime/gpu/libm.h"
#include "runtime/strided.h"

enum { WARP = 32, REAL_WORDS = REAL_BITS / 32 }; // the second is a number's registers

// Each takes one load or store for 16 bytes, and must be aligned for that.
typedef real real2 __attribute__((vector_size(2 * sizeof(real))));
typedef real real4 __attribute__((vector_size(4 * sizeof(real)), aligned(16)));
typedef uint32_t words4 __attribute__((vector_size(16)));

// GPU_KERNEL(name, job_type, threads, blocks) { ... job->field ... }, where `blocks` of them should
// fit the registers of one processor. The launchers' copy never calls the body.
#define GPU_KERNEL(name, job_type, threads, blocks)                                                \
    __attribute__((unused)) INLINE void name##_body(const job_type *job);                          \
    DEFINE_KERNEL(name, job_type, threads, blocks)                                                 \
    INLINE void name##_body(const job_type *job)

#ifdef __NVPTX__
// C has no launch_bounds, so the build turns the comment into .maxntid and .minnctapersm.
#define DEFINE_KERNEL(name, job_type, threads, blocks)                                             \
    __attribute__((nvptx_kernel)) void KERNEL(name)(const job_type job) {                          \
        __asm__ volatile("// bounds %0 %1" ::"n"(threads), "n"(blocks));                           \
        name##_body(&job);                                                                         \
    }
#define PRAGMA(text) _Pragma(#text)
#define UNROLL_ALL PRAGMA(unroll)
#define UNROLL_BY(count) PRAGMA(unroll count)
#define UNROLL_NONE PRAGMA(nounroll)

extern __attribute__((address_space(3), aligned(32))) char gpu_block_memory[];
#define block_memory() ((void *)gpu_block_memory)
#define thread_index __nvvm_read_ptx_sreg_tid_x
#define block_x __nvvm_read_ptx_sreg_ctaid_x
#define block_y __nvvm_read_ptx_sreg_ctaid_y
#define blocks_in_x __nvvm_read_ptx_sreg_nctaid_x
#define block_barrier __syncthreads
#define warp_barrier() __nvvm_bar_warp_sync(~0U)
#define warp_get(value, lane) __nvvm_shfl_sync_idx_i32(~0U, value, lane, WARP - 1)
#define warp_swap(value, lane_bits) __nvvm_shfl_sync_bfly_i32(~0U, value, lane_bits, WARP - 1)
#define warp_match(value) __nvvm_match_any_sync_i32(~0U, (unsigned)(value))
#define warp_ballot(vote) __nvvm_vote_ballot_sync(~0U, vote)
#define let_others_run() ((void)0)
#define atomic_max(to, value) __atomic_fetch_max(to, value, __ATOMIC_RELAXED)

#else
#include "runtime/gpu/emulated.h"

#define UNROLL_ALL
#define UNROLL_BY(count)
#define UNROLL_NONE

#ifdef EMULATED
#define DEFINE_KERNEL(name, job_type, threads, blocks)                                             \
    static void name##_untyped(const void *job) {                                                  \
        name##_body(job);                                                                          \
    }                                                                                              \
    const emulated_kernel PASTE(KERNEL(name), GPU_ARCH) = {name##_untyped, sizeof(job_type)};
#else
extern gpu_module GPU_MODULE; // which the build writes
#define QUOTED_AS_IS(name) #name
#define QUOTED(name) QUOTED_AS_IS(name)
#define DEFINE_KERNEL(name, job_type, threads, blocks)                                             \
    static gpu_kernel name##_kernel = {&GPU_MODULE, QUOTED(KERNEL(name)), threads};
#endif
#endif

// Reads a word that another block of this launch may have written.
#define latest(pointer) (let_others_run(), READ_ONCE(pointer))

INLINE int lane_index(void) {
    return thread_index() % WARP;
}

// The exchange tells the compiler that all lanes agree, so what follows from this takes one
// register.
INLINE int warp_index(void) {
    return warp_get(thread_index() / WARP, 0);
}

// These keep to 32 bits, unlike imin and imax.
INLINE int least(int a, int b) {
    return a < b ? a : b;
}

INLINE int most(int a, int b) {
    return a > b ? a : b;
}

INLINE real fused(real a, real b, real c) {
#if REAL_BITS == 32
    return __builtin_fmaf(a, b, c);
#else
    return __builtin_fma(a, b, c);
#endif
}

INLINE real round_down(real value) {
    return REAL_BITS == 32 ? __builtin_floorf((float)value) : (real)__builtin_floor(value);
}

INLINE real magnitude(real value) {
    return REAL_BITS == 32 ? __builtin_fabsf((float)value) : (real)__builtin_fabs(value);
}

// `b` if either is NaN.
INLINE real smaller(real a, real b) {
    return a < b ? a : b;
}

// The first maximum wins, and the first NaN beats everything.
INLINE bool beats(real value, real best) {
    return !(value <= best) & !__builtin_isnan(best);
}

INLINE real4 add_scaled(real4 sum, real weight, real4 values) {
    UNROLL_ALL
    for (int i = 0; i < 4; i++)
        sum[i] = fused(weight, values[i], sum[i]);
    return sum;
}

// NaN if a check has left a status, which in a graph no one reads. There may be no word.
INLINE real unless_refused(const int32_t *status_word, real value) {
    return status_word && *status_word != STATUS_OK ? NAN : value;
}

// Takes the fastest digit off a flat index.
INLINE isize take_digit(isize *index, isize base) {
    const isize digit = *index % base;
    *index /= base;
    return digit;
}

// For a kernel with a thread for each of `count` items, however many those are.
#define FOR_OWN_ITEMS(item, count, threads)                                                        \
    for (isize item = (isize)block_x() * (threads) + thread_index(); (item) < (count);             \
         (item) += (isize)blocks_in_x() * (threads))

static inline gpu_grid blocks_for(isize count, int threads) {
    return (gpu_grid){imin(ceil_div(count, threads), INT32_MAX)};
}
