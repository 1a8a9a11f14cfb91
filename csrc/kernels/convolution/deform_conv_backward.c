#include "kernels/convolution/deform_conv.h"

#include "kernels/convolution/gradients.h"

status KERNEL(deform_conv_backward)(const deform_conv_args *args, scratch *memory) {
    const bool for_points = args->grad_offset.data || args->grad_mask.data;
    convolution conv = KERNEL(describe_convolution)(args, memory);
    if (for_points || args->grad_weight.data) {
        conv.image = KERNEL(plan_image)(&args->input, conv.cut, NULL, 0, memory);
        KERNEL(pack_image)(&conv.image, memory);
    }
    status result = memory->exhausted ? STATUS_NO_MEMORY : STATUS_OK;
    const void *mark = scratch_mark(memory);
    if (result == STATUS_OK && args->grad_weight.data)
        result = KERNEL(find_weight_gradient)(&conv, memory);
    scratch_rewind(memory, mark, NULL);
    if (result == STATUS_OK && (for_points || args->grad_input.data))
        result = KERNEL(find_data_gradients)(&conv, memory);
    return result;
}
