#include "runtime/dispatch.h"

static _Atomic int current;

// It asks the CPU itself. __builtin_cpu_supports needs a compiler's runtime, and zig's says no.
#ifdef __x86_64__
#include <cpuid.h>
#ifdef __APPLE__
#include <stdlib.h>
#include <sys/sysctl.h>
#endif

// Bits of XCR0: the registers that the system saves when it switches threads.
enum { SAVES_256_BITS = 0x06, SAVES_512_BITS = 0xe6 };

static bool has_all(unsigned bits, unsigned wanted) {
    return (bits & wanted) == wanted;
}

static unsigned saved_registers(void) {
    unsigned low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}

static bool system_allows_avx512(void) {
#ifdef __APPLE__
    // macOS sets XCR0's bits only once a thread has used the registers. Until version 12.2 it lost
    // the masks in signal handlers, so we ask for 13, whose kernel is release 22.
    int allows = 0;
    char release[32] = "";
    sysctlbyname("hw.optional.avx512f", &allows, &(size_t){sizeof allows}, NULL, 0);
    sysctlbyname("kern.osrelease", release, &(size_t){sizeof release - 1}, NULL, 0);
    return allows && strtol(release, NULL, 10) >= 22;
#else
    return has_all(saved_registers(), SAVES_512_BITS);
#endif
}

static int detect_isas(void) {
    unsigned basic, extended, unused;
    if (!__get_cpuid(1, &unused, &unused, &basic, &unused) ||
        !__get_cpuid_count(7, 0, &unused, &extended, &unused, &unused) ||
        !has_all(basic, bit_OSXSAVE | bit_AVX | bit_FMA) || !has_all(extended, bit_AVX2) ||
        !has_all(saved_registers(), SAVES_256_BITS))
        return 1;
    const unsigned avx512 = bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL;
    return has_all(extended, avx512) && system_allows_avx512() ? 3 : 2;
}

int isa_count(void) {
    const int count = detect_isas();
#ifdef EMULATE_AVX512 // for tests: with -mno-avx512f, the variant is generic 512-bit code
    return count == 2 ? 3 : count;
#else
    return count;
#endif
}
#else
int isa_count(void) {
    return 1;
}
#endif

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
