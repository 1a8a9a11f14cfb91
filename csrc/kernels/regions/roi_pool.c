// All the poolings of upright regions differ only in their table of bins.
#include "kernels/regions/roi_pool.h"

#include "kernels/regions/bins.h"

status KERNEL(roi_pool_forward)(const roi_pool_args *args, scratch *memory) {
    bin_table table;
    const status result = KERNEL(find_bins)(args, &table, memory);
    return result == STATUS_OK ? KERNEL(read_bins)(args, &table, memory) : result;
}

status KERNEL(roi_pool_backward)(const roi_pool_args *args, scratch *memory) {
    bin_table table;
    status result = KERNEL(find_bins)(args, &table, memory);
    const void *mark = scratch_mark(memory);
    if (result == STATUS_OK && args->grad_offset.data)
        result = KERNEL(read_bins)(args, &table, memory);
    scratch_rewind(memory, mark, NULL);
    if (result == STATUS_OK && args->grad_input.data)
        result = KERNEL(spread_bins)(args, &table, memory);
    return result;
}
