#include "runtime/scratch.h"

#include <stdatomic.h>
#include <stdlib.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

typedef struct scratch_block {
    struct scratch_block *next;
} scratch_block;

static _Atomic isize limit = PTRDIFF_MAX;
static _Atomic isize peak;

void *scratch_take(scratch *memory, isize count, isize item_size) {
    // Aligned by hand: glibc's aligned_alloc splits its blocks, and so keeps faulting in new pages.
    const isize header = (isize)sizeof(scratch_block) + CACHE_LINE;
    isize bytes = 0;
    scratch_block *block = NULL;
    if (!__builtin_mul_overflow(count, item_size, &bytes) &&
        bytes <= limit - header - memory->bytes)
        block = malloc((size_t)(header + bytes));
    if (!block) {
        memory->exhausted = true;
        return NULL;
    }
    memory->bytes += bytes;
    block->next = atomic_exchange(&memory->blocks, block);
    char *start = (char *)(block + 1);
    start += -(uintptr_t)start % CACHE_LINE;
#ifdef __SANITIZE_ADDRESS__ // so that the slack cannot hide an overrun
    ASAN_POISON_MEMORY_REGION(block + 1, (size_t)(CACHE_LINE + bytes));
    ASAN_UNPOISON_MEMORY_REGION(start, (size_t)bytes);
#endif
    return start;
}

void scratch_release(scratch *memory) {
    if (memory->bytes > peak)
        peak = memory->bytes;
    for (scratch_block *block = memory->blocks; block;) {
        scratch_block *next = block->next;
        free(block);
        block = next;
    }
}

void scratch_set_limit(isize bytes) {
    limit = imax(bytes, 0);
}

isize scratch_read_peak(void) {
    return atomic_exchange(&peak, 0);
}
