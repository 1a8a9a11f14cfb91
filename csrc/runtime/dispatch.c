#include "runtime/dispatch.h"

static _Atomic int current;

int isa_count(void) {
#ifdef HAVE_AVX2_KERNELS
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return 2;
#endif
    return 1;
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
