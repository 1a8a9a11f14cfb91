// Wrappers for the run-time settings.
#include "python/call.h"
#include "python/device.h"
#include "runtime/parallel.h"

WRAPPER(get_num_threads) {
    return_integer(call, parallel_get_threads());
}

WRAPPER(set_num_threads) {
    const isize threads = take_integer(call, "threads", 1, INT_MAX);
    if (all_taken(call))
        parallel_set_threads((int)threads);
}

WRAPPER(set_thread_cap) {
    const isize threads = take_integer(call, "threads", 1, INT_MAX);
    if (all_taken(call))
        return_integer(call, parallel_set_cap((int)threads));
}

WRAPPER(set_openmp) {
    const isize run = take_integer(call, "run", 1, PTRDIFF_MAX);
    const isize thread_number = take_integer(call, "thread_number", 1, PTRDIFF_MAX);
    // NOLINTBEGIN(performance-no-int-to-ptr): ctypes has found the functions
    if (all_taken(call))
        parallel_lend_threads((openmp){(void (*)(void (*)(void *), void *, unsigned, unsigned))run,
                                       (int (*)(void))thread_number});
    // NOLINTEND(performance-no-int-to-ptr)
}

WRAPPER(set_grain) {
    const isize nanoseconds = take_integer(call, "nanoseconds", 1, PTRDIFF_MAX);
    if (all_taken(call))
        return_integer(call, parallel_set_grain(nanoseconds));
}

WRAPPER(count_isas) {
    return_integer(call, isa_count());
}

WRAPPER(get_isa_name) {
    call->result =
        PyUnicode_FromString(isa_name((int)take_integer(call, "isa", 0, isa_count() - 1)));
    call->failed |= !call->result;
}

WRAPPER(get_isa) {
    return_integer(call, isa_current());
}

WRAPPER(set_isa) {
    const isize isa = take_integer(call, "isa", 0, isa_count() - 1);
    if (all_taken(call))
        isa_select((int)isa);
}

WRAPPER(set_scratch_limit) {
    const isize bytes = take_integer(call, "limit", 0, PTRDIFF_MAX);
    if (all_taken(call))
        scratch_set_limit(bytes);
}

WRAPPER(read_scratch_peak) {
    return_integer(call, scratch_read_peak());
}

WRAPPER(set_scratch_junk) {
    const bool fills = take_flag(call, "fills");
    if (all_taken(call))
        scratch_set_junk(fills);
}

WRAPPER(read_wide_loops) {
    return_integer(call, parallel_read_wide_loops());
}

// Another thread may hold the driver's lock for seconds, but never waits for the GIL meanwhile.
WRAPPER(get_driver_version) {
    gpu device = {0};
    const int version = all_taken(call) ? gpu_driver_version(&device) : 0;
    raise_any_failure(call, &device);
    return_integer(call, version);
}

// Its name and compute capability, or None after the last.
WRAPPER(get_card) {
    gpu device = {(int)take_integer(call, "ordinal", 0, INT_MAX)};
    gpu_card card = {0};
    if (all_taken(call) && gpu_describe(&device, &card)) {
        call->result = Py_BuildValue("si", card.name, card.capability);
        call->failed = !call->result;
    }
    raise_any_failure(call, &device);
}

PyMethodDef runtime_methods[] = {
    METHOD(get_num_threads),   METHOD(set_num_threads),
    METHOD(set_thread_cap),    METHOD(set_openmp),
    METHOD(set_grain),         METHOD(count_isas),
    METHOD(get_isa_name),      METHOD(get_isa),
    METHOD(set_isa),           METHOD(set_scratch_limit),
    METHOD(read_scratch_peak), METHOD(set_scratch_junk),
    METHOD(read_wide_loops),   METHOD(get_driver_version),
    METHOD(get_card),          {0},
};
