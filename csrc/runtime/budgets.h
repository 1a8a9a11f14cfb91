// The sizes that kernels fit their work to, in bytes. None of them changes a result.
#pragma once

enum {
    CACHE_BUDGET = 128 << 10,    // what stays in the second-level cache, beside what streams by
    RESIDENT_BUDGET = 768 << 10, // what may fill that cache, when all else is fetched ahead
    CORE_BUDGET = 1 << 20,       // what one core writes in one step and reads in the next
    ROUND_BUDGET = 48 << 20,     // all that one round takes, which is then kept between calls
};
