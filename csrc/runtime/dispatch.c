#include "runtime/dispatch.h"

static _Atomic int current;

int isa_count(void) {
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return 1;
#ifndef EMULATE_AVX512 // for tests: with -mno-avx512f, the variant is generic 512-bit code
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512dq") ||
        !__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512vl"))
        return 2;
#endif
    return 3;
#else
    return 1;
#endif
}

const char *isa_name(int isa) {
    static const char *const names[] = {ISA_NAMES};
    return names[isa];
}

int isa_current(void) {
    return current;
}

void isa_select(int isa) {
    current = isa;
}
