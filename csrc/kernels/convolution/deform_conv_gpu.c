// Deformable convolution, a chunk of the output at a time. The samples go into columns, and the
// caller's library multiplies those: it has the tensor cores, and follows the user's TF32 setting.
// This source has no kernel of its own.
#include "kernels/convolution/samples_gpu.h"
#include "primitives/transpose_gpu.h"

BUILT_FOR(HALVES_TOO);

#ifdef ON_HOST
// What all chunks share.
typedef struct {
    const deform_conv_args *args;
    chunking chunks;
    isize taps, group_channels, outputs;
    const stored *image; // (N, H, W, C)
    tensor filters;      // (groups, O / groups, T * C / groups)
    stored *columns;
    stored *by_position; // (positions, O): a chunk's output, or its gradient
} convolution;

static tensor with_rows_and_columns(const deform_conv_args *args, tensor t) {
    t.shape[2] = args->axes[0].outputs, t.shape[3] = args->axes[1].outputs;
    t.stride[3] = t.stride[2], t.stride[2] *= t.shape[3];
    return t;
}

static const stored *channels_last(gpu *device, const tensor *input) {
    const isize *shape = input->shape, *stride = input->stride, pixels = shape[2] * shape[3];
    if (stride[1] == 1 && stride[3] == shape[1] && stride[2] == shape[3] * shape[1] &&
        (shape[0] == 1 || stride[0] == pixels * shape[1]) &&
        (uintptr_t)input->data % sizeof(packet) == 0)
        return input->data;
    stored *copy = GPU_ARRAY(device, stored, shape[0] * pixels * shape[1]);
    copy_channels_last(device, input, copy);
    return copy;
}

static tensor pack_filters(gpu *device, const tensor *weight, isize groups) {
    const isize outputs = weight->shape[0], channels = weight->shape[1], taps = weight->shape[2];
    stored *filters = GPU_ARRAY(device, stored, outputs * taps * channels);
    const tensor from = {weight->data,
                         {1, outputs, taps, 1, channels},
                         {0, weight->stride[0], weight->stride[2], 0, weight->stride[1]}};
    KERNEL(transpose)(device,
                      &(transposition){from, dense_stack(filters, 1, outputs * taps, channels)});
    const isize inner = taps * channels;
    return (tensor){
        filters, {groups, outputs / groups, inner}, {outputs / groups * inner, inner, 1}};
}

// A matrix with a column for each output channel, as a stack of its groups.
static tensor by_group(const convolution *conv, stored *data, isize rows) {
    const isize groups = conv->args->groups, each = conv->outputs / groups;
    return (tensor){data, {groups, rows, each}, {each, conv->outputs, 1}};
}

static tensor flipped(tensor t) {
    return (tensor){
        t.data, {t.shape[0], t.shape[2], t.shape[1]}, {t.stride[0], t.stride[2], t.stride[1]}};
}

static void multiply(gpu *device, tensor left, tensor right, tensor product) {
    const isize size = product.shape[0] * product.shape[1] * product.shape[2];
    if (left.shape[2] == 0)
        gpu_zero(device, product.data, size * (isize)sizeof(stored));
    else if (size > 0)
        device->multiply(device, &left, &right, &product);
}

static convolution plan_chunks(gpu *device, const deform_conv_args *args) {
    const isize taps = gpu_small_count(device, args->weight.shape[2]),
                outputs = args->weight.shape[0];
    const isize pixel_bytes = gpu_small_count(device, args->input.shape[1] * (isize)sizeof(stored));
    const isize points = gpu_small_count(device, 2 * taps * args->deform_groups) / 2;
    const isize position_bytes =
        taps * pixel_bytes + points * BYTES_PER_TAP + outputs * (isize)sizeof(stored);
    convolution conv = {args,
                        cut_into_chunks(gpu_is_well(device) ? args->input.shape[0] : 0,
                                        args->axes[0].outputs, args->axes[1].outputs,
                                        chunk_bytes(device) / imax(position_bytes, 1)),
                        taps, args->weight.shape[1], outputs};
    const isize positions = conv.chunks.count ? positions_in(chunk_at(&conv.chunks, 0)) : 0;
    conv.columns = device->take(device, positions * taps * pixel_bytes);
    conv.by_position = GPU_ARRAY(device, stored, positions * outputs);
    return conv;
}

static deform_chunk describe(const convolution *conv, chunk c) {
    const deform_conv_args *args = conv->args;
    const isize *shape = args->input.shape;
    return (deform_chunk){
        .layout = lay_out_columns(conv->columns, c, conv->taps, shape[1], args->groups,
                                  args->deform_groups),
        .image = conv->image ? conv->image + c.images.begin * shape[1] * shape[2] * shape[3] : NULL,
        .offset = part_in(c, with_rows_and_columns(args, args->offset)),
        .mask = part_in(c, with_rows_and_columns(args, args->mask)),
        .grad_offset = part_in(c, with_rows_and_columns(args, args->grad_offset)),
        .grad_mask = part_in(c, with_rows_and_columns(args, args->grad_mask)),
        .axes = {args->axes[0], args->axes[1]},
        .height = (int)shape[2],
        .width = (int)shape[3],
        .channels = (int)shape[1],
        .first_row = (int)c.rows.begin,
        .first_column = (int)c.columns.begin,
        .kernel_width = divisor_of(args->axes[1].kernel)};
}

static void store_output(gpu *device, const convolution *conv, chunk c) {
    const tensor part = part_in(c, with_rows_and_columns(conv->args, conv->args->output));
    const isize images = part.shape[0], outputs = conv->outputs, positions = positions_in_image(c);
    const tensor from = {conv->by_position,
                         {images, 1, outputs, 1, positions},
                         {positions * outputs, 0, 1, 0, outputs}};
    const tensor to = {
        part.data, {images, 1, outputs, 1, positions}, {part.stride[0], 0, part.stride[1], 0, 1}};
    KERNEL(transpose)(
        device, &(transposition){from, to, conv->args->bias.data, conv->args->bias.stride[0]});
}

status KERNEL(deform_conv_forward)(const deform_conv_args *args, gpu *device) {
    convolution conv = plan_chunks(device, args);
    conv.image = channels_last(device, &args->input);
    conv.filters = pack_filters(device, &args->weight, args->groups);
    for (isize i = 0; i < conv.chunks.count && gpu_is_well(device); i++) {
        const chunk c = chunk_at(&conv.chunks, i);
        const deform_chunk own = describe(&conv, c);
        KERNEL(sample_columns)(device, &own);
        multiply(device, own.layout.columns, flipped(conv.filters),
                 by_group(&conv, conv.by_position, positions_in(c)));
        store_output(device, &conv, c);
    }
    return STATUS_OK;
}

// Each chunk has left its share as (T, C / groups, O).
static void sum_weight_shares(gpu *device, const convolution *conv, stored *shares) {
    const isize outputs = conv->outputs, channels = conv->group_channels,
                inner = channels * conv->taps;
    stored *result = conv->args->grad_weight.data;
    if (conv->chunks.count == 0) {
        gpu_zero(device, result, inner * outputs * (isize)sizeof(stored));
        return;
    }
    const tensor from = {
        shares, {1, 1, outputs, channels, conv->taps}, {0, 0, 1, outputs, channels * outputs}};
    KERNEL(transpose)(device, &(transposition){from, dense_stack(result, 1, outputs, inner),
                                               .more_terms = conv->chunks.count - 1,
                                               .term_stride = inner * outputs});
}

typedef struct {
    tap_table table;
    real *slopes;
    stored *weight_shares;
} backward_room;

static backward_room reserve_backward(gpu *device, const convolution *conv) {
    const deform_conv_args *args = conv->args;
    backward_room room = {0};
    if (conv->chunks.count == 0)
        return room;
    const column_layout l = describe(conv, chunk_at(&conv->chunks, 0)).layout;
    if (args->grad_input.data)
        room.table = reserve_taps(device, &l, args->input.shape[2], args->input.shape[3]);
    if ((args->grad_offset.data || args->grad_mask.data) && l.shares > 1)
        room.slopes = GPU_ARRAY(device, real,
                                taps_in_plane(&l) * l.images * l.deform_groups * l.shares * SLOPES);
    if (args->grad_weight.data)
        room.weight_shares =
            GPU_ARRAY(device, stored, conv->chunks.count * l.columns.shape[2] * conv->outputs);
    return room;
}

static void differentiate_chunk(gpu *device, const convolution *conv, backward_room *room,
                                isize index) {
    const deform_conv_args *args = conv->args;
    const chunk c = chunk_at(&conv->chunks, index);
    deform_chunk own = describe(conv, c);
    own.shared_slopes = room->slopes;
    const tensor columns = own.layout.columns,
                 upstream = by_group(conv, conv->by_position, positions_in(c));
    const tensor given = part_in(c, with_rows_and_columns(args, args->output));
    copy_channels_last(device, &given, conv->by_position);
    if (conv->filters.data)
        multiply(device, upstream, conv->filters, columns);
    if (args->grad_input.data) {
        begin_taps(&room->table, &own.layout);
        KERNEL(note_taps)(device, &own, &room->table);
        KERNEL(spread_taps)(device, &room->table, &own.layout, c, &args->grad_input);
    }
    if (conv->image)
        KERNEL(sample_columns)(device, &own);
    if (args->grad_weight.data) { // cuBLAS is up to twice as slow at this product's transpose
        const isize inner = columns.shape[2];
        multiply(device, flipped(columns), upstream,
                 by_group(conv, room->weight_shares + index * inner * conv->outputs, inner));
    }
}

status KERNEL(deform_conv_backward)(const deform_conv_args *args, gpu *device) {
    const bool for_slopes = args->grad_offset.data || args->grad_mask.data;
    convolution conv = plan_chunks(device, args);
    if (for_slopes || args->grad_weight.data)
        conv.image = channels_last(device, &args->input);
    if (for_slopes || args->grad_input.data)
        conv.filters = pack_filters(device, &args->weight, args->groups);
    backward_room room = reserve_backward(device, &conv);
    for (isize i = 0; i < conv.chunks.count && gpu_is_well(device); i++)
        differentiate_chunk(device, &conv, &room, i);
    if (args->grad_weight.data)
        sum_weight_shares(device, &conv, room.weight_shares);
    return STATUS_OK;
}
#endif
