#include "runtime/scratch.h"

#include <stdatomic.h>
#include <stdlib.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

typedef struct scratch_block {
    struct scratch_block *next;
    isize bytes;
} scratch_block;

static _Atomic isize limit = PTRDIFF_MAX;
static _Atomic isize peak;

// Aligned by hand: glibc's aligned_alloc splits its blocks, and so keeps faulting in new pages.
static char *array_of(scratch_block *block) {
    char *start = (char *)(block + 1);
    return start + -(uintptr_t)start % CACHE_LINE;
}

void *scratch_take(scratch *memory, isize count, isize item_size) {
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
    block->bytes = bytes;
    char *start = array_of(block);
#ifdef __SANITIZE_ADDRESS__ // so that the slack cannot hide an overrun
    ASAN_POISON_MEMORY_REGION(block + 1, (size_t)(CACHE_LINE + bytes));
    ASAN_UNPOISON_MEMORY_REGION(start, (size_t)bytes);
#endif
    return start;
}

const void *scratch_mark(const scratch *memory) {
    return memory->blocks;
}

void scratch_rewind(scratch *memory, const void *mark, const void *spared) {
    if (memory->bytes > peak)
        peak = memory->bytes;
    scratch_block *block = memory->blocks, *kept = NULL;
    while (block != mark) {
        scratch_block *next = block->next;
        if (array_of(block) == spared) {
            kept = block;
        } else {
            memory->bytes -= block->bytes;
            free(block);
        }
        block = next;
    }
    if (kept)
        kept->next = block;
    memory->blocks = kept ? kept : block;
}

void scratch_release(scratch *memory) {
    scratch_rewind(memory, NULL, NULL);
}

void scratch_set_limit(isize bytes) {
    limit = imax(bytes, 0);
}

isize scratch_read_peak(void) {
    return atomic_exchange(&peak, 0);
}
