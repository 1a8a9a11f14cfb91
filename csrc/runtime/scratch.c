// Large blocks are kept for the next call. malloc would often hand them back to the system, and
// faulting their pages in again can take longer than the kernel that uses them.
#include "runtime/scratch.h"

#include <stdatomic.h>
#include <stdlib.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

// It lies just before its array.
typedef struct scratch_block {
    struct scratch_block *next;
    void *allocation;
    isize bytes, capacity;
} scratch_block;

enum { IDLE_SLOTS = 16, OVERHEAD = sizeof(scratch_block) + CACHE_LINE };

// A thread owns a block once it has exchanged it out of its slot, so nothing needs a lock.
static scratch_block *_Atomic idle[IDLE_SLOTS];
static _Atomic isize idle_bytes;
static _Atomic unsigned next_slot; // slots are filled in turn, so this one is the oldest

static _Atomic isize limit = PTRDIFF_MAX;
static _Atomic isize peak;
static atomic_bool fills_with_junk;

static void *array_of(scratch_block *block) {
    return block + 1;
}

static void discard(scratch_block *block) {
    if (block) {
        idle_bytes -= block->capacity;
        free(block->allocation);
    }
}

static void give_back(scratch_block *block) {
    if (block->capacity < LEAST_IDLE_BYTES || block->capacity > MOST_IDLE_BYTES) {
        free(block->allocation);
        return;
    }
    idle_bytes += block->capacity;
    for (unsigned i = 0; i < IDLE_SLOTS && idle_bytes > MOST_IDLE_BYTES; i++)
        discard(atomic_exchange(&idle[(next_slot + i) % IDLE_SLOTS], NULL));
    discard(atomic_exchange(&idle[next_slot++ % IDLE_SLOTS], block));
}

static scratch_block *find_block(isize bytes, isize slack) {
    for (int slot = 0; slot < IDLE_SLOTS && bytes >= LEAST_IDLE_BYTES; slot++) {
        scratch_block *block = atomic_exchange(&idle[slot], NULL);
        if (block && block->capacity >= bytes && block->capacity - bytes <= slack) {
            idle_bytes -= block->capacity;
            return block;
        }
        if (block)
            discard(atomic_exchange(&idle[slot], block));
    }
    // Aligned by hand: glibc's aligned_alloc splits its blocks, and so keeps faulting in new pages.
    char *allocation = malloc(OVERHEAD + (size_t)bytes);
    if (!allocation)
        return NULL;
    char *end = allocation + OVERHEAD;
    scratch_block *block = (scratch_block *)(end - (uintptr_t)end % CACHE_LINE) - 1;
    *block = (scratch_block){.allocation = allocation, .capacity = bytes};
    return block;
}

// A NaN in either dtype, and far too large for an index.
static void fill_with_junk(void *start, isize bytes) {
    for (isize i = 0; i < bytes / 4; i++)
        ((uint32_t *)start)[i] = 0x7ff7a5a5;
}

static scratch_block *new_block(isize bytes, isize slack) {
    scratch_block *block = find_block(bytes, slack);
    if (!block)
        return NULL;
    block->bytes = bytes;
#ifdef __SANITIZE_ADDRESS__ // so that the slack cannot hide an overrun
    char *start = array_of(block), *end = (char *)block->allocation + OVERHEAD + block->capacity;
    ASAN_POISON_MEMORY_REGION(start, (size_t)(end - start));
    ASAN_UNPOISON_MEMORY_REGION(start, (size_t)bytes);
#endif
    if (fills_with_junk)
        fill_with_junk(array_of(block), bytes);
    return block;
}

void *scratch_take(scratch *memory, isize count, isize item_size) {
    isize bytes = 0;
    scratch_block *block = NULL;
    if (!__builtin_mul_overflow(count, item_size, &bytes) &&
        bytes <= limit - OVERHEAD - memory->bytes)
        block = new_block(bytes, bytes);
    if (!block) {
        memory->exhausted = true;
        return NULL;
    }
    memory->bytes += bytes;
    block->next = atomic_exchange(&memory->blocks, block);
    return array_of(block);
}

// It may be held for long, so it must fit closely.
void *scratch_lend(isize bytes) {
    scratch_block *block = new_block(bytes, bytes / 8);
    return block ? array_of(block) : NULL;
}

isize scratch_lent_bytes(const void *array) {
    return ((const scratch_block *)array - 1)->bytes;
}

void scratch_take_back(void *array) {
    give_back((scratch_block *)array - 1);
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
            give_back(block);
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

void scratch_set_junk(bool fills) {
    fills_with_junk = fills;
}

isize scratch_read_peak(void) {
    return atomic_exchange(&peak, 0);
}
