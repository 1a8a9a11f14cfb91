// Copies into block memory that, from Ampere on, run beside the arithmetic. A source that includes
// this is therefore compiled for Ampere as well as for Turing.
//
// copy_async starts to copy 4, 8 or 16 aligned bytes, or zeros if not `present`. They are there
// after copies_commit, copies_wait (for all but the newest `pending` commits) and a barrier.
#pragma once

#include "runtime/gpu/kernel.h"

#if GPU_ARCH >= 80 && defined(EMULATED)
#define copy_async emulated_copy
#define copies_commit emulated_commit
#define copies_wait emulated_wait
#elif GPU_ARCH >= 80
#define copy_async(to, from, bytes, present)                                                       \
    __asm__ volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(                        \
                         (unsigned)(uintptr_t)(__attribute__((address_space(3))) void *)(to)),     \
                     "l"(from), "n"(bytes), "r"((present) ? (bytes) : 0)                           \
                     : "memory")
#define copies_commit() __asm__ volatile("cp.async.commit_group;" ::: "memory")
#define copies_wait(pending) __asm__ volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory")
#else
#define copy_async(to, from, bytes, present)                                                       \
    do {                                                                                           \
        typedef int words __attribute__((vector_size(bytes), may_alias));                          \
        *(words *)(to) = (present) ? *(const words *)(from) : (words){0};                          \
    } while (0)
#define copies_commit() ((void)0)
#define copies_wait(pending) ((void)0)
#endif
