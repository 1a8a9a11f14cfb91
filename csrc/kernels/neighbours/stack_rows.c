#include "kernels/neighbours/stack_rows.h"

status KERNEL(stack_rows)(const stack_rows_args *args, scratch *memory) {
    const isize *shape = args->indices.shape, *stride = args->indices.stride;
    const int64_t *indices = args->indices.data;
    int64_t *rows = args->rows.data;
    bool are_counted = true, are_inside = true;
    range cloud = {0};
    isize group = 0;
    for (isize c = 0; c < args->of_features.count; c++) {
        cloud = (range){cloud.end, end_of_cloud(&args->of_features, c, cloud.end, args->features,
                                                &are_counted)};
        const isize end = end_of_cloud(&args->of_indices, c, group, shape[0], &are_counted);
        for (; group < end; group++) {
            for (isize s = 0; s < shape[1]; s++, rows++) {
                *rows = row_in_stack(READ_ONCE(indices + group * stride[0] + s * stride[1]), cloud);
                are_inside &= *rows != BAD_ROW;
            }
        }
    }
    return !are_counted || group < shape[0] ? STATUS_BAD_COUNT
           : are_inside                     ? STATUS_OK
                                            : STATUS_BAD_INDEX;
}
